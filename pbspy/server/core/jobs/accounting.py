"""The text of a job's accounting records."""

import re
from collections.abc import Iterable

from pbspy.model.chunks import format_placement, sum_of
from pbspy.model.job import Job
from pbspy.model.job_attributes import format_depend
from pbspy.model.resources import by_name, format_resource
from pbspy.model.run import Allocation, format_seats
from pbspy.model.values import Resources
from pbspy.server.core.indexes.placements import by_node, freed_by_suspension
from pbspy.server.core.txn import Txn

_NEEDS_QUOTES = re.compile(r"""[\s"';]""")
_ASCII_NEEDING_QUOTES = [chr(code) for code in range(128) if _NEEDS_QUOTES.match(chr(code))]
_LONG_TEXT = 1000
_QUOTED_WORDS = re.compile(r"""(?:"[^\s"';=]*",?)+""")


def field(name: str, value: object, *, always_quoted: bool = False) -> str:
    """A user's text can neither end its field nor pass for another record."""
    text = str(value)
    if not always_quoted and not _needs_quotes(text):
        return f"{name}={text}"
    if not text.isprintable():
        text = text.translate({ord(c): f"%{ord(c) & 0xFF:02X}" for c in set(text) if not c.isprintable()})
    text = text.replace(";", "%3B")
    if '"' in text and "'" not in text:
        return f"{name}='{text}'"
    return name + '="' + text.replace('"', "%22") + '"'


def _needs_quotes(text: str) -> bool:
    if len(text) > _LONG_TEXT and text.isascii():
        # An `exec_vnode` may have megabytes, and this is ten times as quick.
        return any(character in text for character in _ASCII_NEEDING_QUOTES)
    return bool(_NEEDS_QUOTES.search(text))


def resource_fields(prefix: str, resources: Resources) -> list[str]:
    fields = []
    for name, value in resources.items():
        text = format_resource(name, value)
        # A list whose words have quotes of their own stays as it is, as in PBS.
        if isinstance(value, tuple) and text.isprintable() and _QUOTED_WORDS.fullmatch(text):
            fields.append(f"{prefix}.{name}={text}")
        else:
            fields.append(field(f"{prefix}.{name}", text))
    return fields


def queued(txn: Txn, job: Job) -> None:
    depend = [field("depend", format_depend(job.depend))] if job.depend else []
    _write(txn, "Q", job, [*_who(txn, job), *depend, *_indices(job), *_asked(job.resources)])


def started(txn: Txn, job: Job, kind: str = "S", used: Resources | None = None) -> None:
    """Also the `c` record, which opens a new phase after nodes were released."""
    assigned = sum_of(by_node(job.run.placement).values()) if job.run else {}
    fields = [*_who(txn, job), *_where(job, None), *resource_fields("resource_assigned", by_name(assigned))]
    _write(txn, kind, job, fields + resource_fields("resources_used", used or {}))


def suspended(txn: Txn, job: Job) -> None:
    assert job.run
    fields = resource_fields("resources_used", by_name(job.run.resources_used()))
    if txn.state.server.restrict_res_to_release_on_suspend:
        freed = freed_by_suspension(job.run, txn.state.server)
        fields.append(field("resources_released", format_placement(freed)))
    _write(txn, "z", job, fields)


def resumed(txn: Txn, job: Job) -> None:
    _write(txn, "r", job, [])


def phase_ended(txn: Txn, job: Job, kind: str, used: Resources) -> None:
    """`u` at a release of nodes, and `e` for the phase after the last one."""
    session = [f"session={job.run.session_id or 0}"] if job.run else []
    fields = [*_who(txn, job), *_where(job, None), *session, f"end={txn.now}", f"run_count={job.run_count}"]
    _write(txn, kind, job, fields + resource_fields("resources_used", used))


def ended(txn: Txn, job: Job, kind: str, exit_status: int) -> None:
    """`E`, or `R` for a run that will be tried again. Both show what the run had at its start."""
    run = job.run
    fields = [*_who(txn, job), *_where(job, run.original if run else None)]
    fields += [f"session={(run and run.session_id) or 0}", f"end={txn.now}", f"Exit_status={exit_status}"]
    if run:
        fields += resource_fields("resources_used", by_name(run.resources_used()))
    if txn.state.server.eligible_time_enable:
        fields.append(field("eligible_time", format_resource("walltime", job.eligible_time(txn.now))))
    _write(txn, kind, job, [*fields, f"run_count={job.run_count or 0}"])


def _write(txn: Txn, kind: str, job: Job, fields: Iterable[str]) -> None:
    txn.account(kind, job.id, " ".join(fields))


def _who(txn: Txn, job: Job) -> list[str]:
    fields = [field("user", job.user), field("group", job.group)]
    if job.account:
        fields.append(field("account", job.account, always_quoted=True))
    fields += [field("project", job.project), field("jobname", job.name), f"queue={job.queue}"]
    queue = txn.state.queues.get(job.queue)
    if queue and queue.reservation:
        name = txn.state.reservations[queue.reservation].terms.name
        fields += [field("resvname", name), f"resvID={queue.reservation}"]
    return [*fields, f"ctime={job.created} qtime={job.queued} etime={job.first_eligible or 0}"]


def _where(job: Job, original: Allocation | None) -> list[str]:
    if not job.run:
        return [f"start={job.array and job.array.started}", *_indices(job), *_asked(job.resources)]
    had = original or Allocation(job.run.placement, job.run.seats, job.resources)
    return [
        f"start={job.run.started}",
        field("exec_host", format_seats(had.seats)),
        field("exec_vnode", format_placement(had.placement)),
        *_asked(had.resources),
    ]


def _indices(job: Job) -> list[str]:
    return [f"array_indices={job.array.submitted}"] if job.array else []


def _asked(resources: Resources) -> list[str]:
    return resource_fields("Resource_List", resources)
