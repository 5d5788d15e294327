"""The two tables of jobs. A row is a job's id, then the values of the table's `columns`."""

from __future__ import annotations

import time
from itertools import groupby

from pbspy.cli.lib.listing import fit, visible
from pbspy.cli.pbs.qstat.values import seconds, short_size, short_start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    Row = Sequence[str]

_BLANK = " -- "
_USAGE = ("resources_used.cput", "resources_used.walltime", "Resource_List.cput", "Resource_List.walltime")


def _values(row: Row) -> Row:
    """Neighbours often differ in their ids alone, and share the rest of a line (benchmark: qstat.plain)."""
    return row[1:]


def _fit_id(job_id: str, width: int) -> str:
    """Only the server's name is ever cut, so that the result still names the job."""
    if len(job_id) <= width:
        return job_id
    number = job_id.partition(".")[0]
    return fit(job_id, width) if len(number) < width - 1 else number


def _has_long_ids(server: dict[str, str]) -> bool:
    return int(server.get("max_job_sequence_id", 0)) > 9_999_999


def _percent_done(state: str, *usage: str) -> str:
    cput, walltime, cput_limit, walltime_limit, counts = usage
    if state in ("Q", "T", "W"):
        return "-- "
    if state == "X":
        return "100"
    if counts:
        subjobs = [int(count.partition(":")[2]) for count in counts.split()]
        shares = [(subjobs[-1], sum(subjobs))]
    else:
        pairs = ((cput or "0", cput_limit), (walltime, walltime_limit))
        shares = [(seconds(used), seconds(limit)) for used, limit in pairs if used]
    done = [part * 100 // whole for part, whole in shares if whole]
    return f"{max(done)} " if done else "-- "


class PlainTable:
    def __init__(self, flags: str) -> None:
        self._wide = "w" in flags
        self._percent = "p" in flags
        self.columns: tuple[str, ...] = ("Job_Name", "Job_Owner", "job_state", "queue")
        self.columns += (*_USAGE, "array_state_count") if self._percent else ("resources_used.cput",)

    def _id_width(self, server: dict[str, str]) -> int:
        if self._wide:
            return 30
        return 22 if _has_long_ids(server) else 17

    def heading(self, name: str, server: dict[str, str]) -> str:
        width = self._id_width(server)
        progress = " % done " if self._percent else "Time Use"
        text = visible(server["comment"]) + "\n" if "comment" in server else ""
        names, user, queue = (15, 15, 15) if self._wide else (16, 16, 5)
        text += f"{'Job id':{width}} {'Name':{names}} {'User':{user}}  {progress} S Queue\n"
        return text + f"{'-' * (width - 1)}  {'-' * names} {'-' * user}  -------- - {'-' * queue}\n"

    def lines(self, rows: list[Row], server: dict[str, str]) -> str:
        id_width = self._id_width(server)
        width = 15 if self._wide else 16
        lines = []
        for values, alike in groupby(rows, _values):
            rest = self._after_id(values, width)
            for row in alike:
                job_id = row[0]
                if not self._wide and (len(job_id) > id_width or job_id.count(".") > 1):
                    job_id = _fit_id(".".join(job_id.split(".")[:2]), id_width)
                lines.append(job_id.ljust(id_width) + rest)
        return "".join(lines)

    def _after_id(self, values: Row, width: int) -> str:
        name, owner, state, queue = values[:4]
        progress = _percent_done(state, *values[4:]) if self._percent else fit(values[4] or "0", 8)
        name = fit(visible(name), width)
        owner = fit(owner.partition("@")[0], width)
        queue = fit(queue.partition("@")[0], width)
        return (
            f" {name.ljust(width)} {owner.ljust(width)}  {progress.rjust(8)} {state} {queue.ljust(width)}\n"
        )


class RequestTable:
    """The alternative layout, which shows what each job asked for."""

    def __init__(self, flags: str) -> None:
        self._flags = flags
        self._wide = "w" in flags
        self._unit = ""
        if "G" in flags:
            self._unit = "gb"
        elif "M" in flags:
            self._unit = "mw"
        self.columns: tuple[str, ...] = (
            *("Job_Owner", "queue", "Job_Name", "session_id", "Resource_List.nodect", "Resource_List.ncpus"),
            *("Resource_List.mem", "job_state", *_USAGE),
        )
        if "n" in flags:
            self.columns += ("exec_host",)
        if "s" in flags:
            self.columns += ("comment",)
        if "T" in flags:
            self.columns += ("stime", "estimated.start_time")

    def _widths(self, server: dict[str, str]) -> tuple[int, ...]:
        if self._wide:
            return (30, 15, 15, 15, 8, 4, 5)
        return (20 if _has_long_ids(server) else 15, 8, 8, 10, 6, 3, 3)

    def heading(self, name: str, server: dict[str, str]) -> str:
        widths = self._widths(server)
        indent = " " * (sum(widths) + len(widths))
        titles = ("Job ID", "Username", "Queue", "Jobname", "SessID", "NDS", "TSK")
        lines = ["", f"{name}: {visible(server.get('comment', ''))}"]
        if "T" in self._flags:
            lines += [f"{indent}{'Est':>18}", f"{indent}Req'd  Req'd   Start"]
        else:
            lines.append(f"{indent}Req'd  Req'd   Elap")
        lines.append(" ".join(map(str.ljust, titles, widths)) + " Memory Time  S Time")
        lines.append(" ".join("-" * width for width in (*widths, 6, 5, 1, 5)))
        return "\n".join(lines) + "\n"

    def lines(self, rows: list[Row], server: dict[str, str]) -> str:
        widths = self._widths(server)
        lines = []
        for values, alike in groupby(rows, _values):
            job = dict(zip(self.columns, values, strict=True))
            rest = self._after_id(job, widths) + self._details(job)
            for row in alike:
                lines.append((row[0] if self._wide else _fit_id(row[0], widths[0])).ljust(widths[0]) + rest)
        return "".join(lines)

    def _after_id(self, job: dict[str, str], widths: tuple[int, ...]) -> str:
        names = (job["Job_Owner"].partition("@")[0], job["queue"], visible(job["Job_Name"]))
        cpus = job["Resource_List.ncpus"]
        counts = (job["session_id"], job["Resource_List.nodect"], "" if cpus == "0" else cpus)
        cells = [fit(text or _BLANK, w).ljust(w) for text, w in zip(names, widths[1:4], strict=True)]
        cells += [(fit(text, w) or _BLANK[:w]).rjust(w) for text, w in zip(counts, widths[4:], strict=True)]
        # PBS has room for five characters, so 2000mb shows as 2000m.
        memory = short_size(job["Resource_List.mem"], self._unit)[:5] or _BLANK
        clock = "cput" if job["Resource_List.cput"] else "walltime"
        limit = job[f"Resource_List.{clock}"] or _BLANK
        last = job[f"resources_used.{clock}"] or _BLANK
        if "T" in self._flags:
            start = job["estimated.start_time"] if job["job_state"] in ("Q", "S", "B") else ""
            last = short_start(int(start), time.time()) if start else "--"
        return f" {' '.join(cells)} {memory:>6} {limit:>5.5} {job['job_state']} {last:>5.5}"

    def _details(self, job: dict[str, str]) -> str:
        one_line = "1" in self._flags
        text = " " if one_line else "\n"
        if "n" in self._flags:
            lines = _host_lines(job["exec_host"] or _BLANK)
            text += "".join(lines) + "\n" if one_line else "".join(f"   {line}\n" for line in lines)
        if "s" in self._flags:
            comment = visible(job["comment"] or _BLANK)
            room = 114 if self._wide else 74
            text += f"   {comment if len(comment) <= room else comment[: room - 4] + '...'}\n"
        return text


def _host_lines(exec_host: str) -> list[str]:
    lines = [""]
    for chunk in exec_host.split("+"):
        host, slash, slots = chunk.partition("/")
        if not host.replace(".", "").isdigit():
            chunk = host.partition(".")[0] + slash + slots
        if lines[-1] and len(lines[-1]) + len(chunk) >= 77:
            lines.append("")
        lines[-1] += chunk + "+"
    lines[-1] = lines[-1][:-1]
    return lines
