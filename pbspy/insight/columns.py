"""The columns of `pbspy history`, and the totals over its rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from pbspy.ifl.calls.insight import HistoryRow, SubjobCounts
from pbspy.insight.server import Json
from pbspy.insight.text import moment, percent, size, span

_INDICES_SHOWN = 30


def _plain(value: object) -> str:
    return "-" if value is None else str(value)


def _hours(value: float) -> str:
    return f"{value:.2f}"


# How each is shown in a table. JSON and CSV have the values themselves.
COLUMNS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(("id", "name", "user", "project", "account", "queue", "outcome", "result"), _plain),
    **dict.fromkeys(("submitted", "started", "ended"), moment),
    **dict.fromkeys(("exit_status", "nodes", "ncpus", "ngpus"), _plain),
    **dict.fromkeys(("wait", "walltime", "walltime_requested", "cput"), span),
    **dict.fromkeys(("mem", "mem_requested"), size),
    **dict.fromkeys(("cpu_use", "mem_use"), percent),
    "comment": _plain,
}
USUAL = ("id", "name", "user", "ended", "walltime", "ncpus", "cpu_use", "mem", "mem_requested", "result")
TOTALS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(("jobs", "failed"), _plain),
    **dict.fromkeys(("cpu_hours", "cpu_hours_used", "gpu_hours"), _hours),
    **dict.fromkeys(("cpu_use", "mem_use"), percent),
}
WORDS = frozenset(("id", "name", "user", "project", "account", "queue", "outcome", "result", "comment"))
_ENDINGS = {
    -1: "could not start",
    -4: "lost its node",
    -14: "lost a node",
    -19: "deleted by a hook",
    -26: "over vmem",
    -27: "over mem",
    -28: "over cput",
    -29: "over walltime",
}


def _ratio(part: float | None, whole: float | None) -> float | None:
    return round(part / whole, 4) if whole and part is not None else None


def completed(row: HistoryRow) -> Json:
    """With the columns that follow from the server's."""
    return {
        **row,
        "result": result_of(row),
        "cpu_use": _ratio(row["cput"], row["ncpus"] * (row["walltime"] or 0)),
        "mem_use": _ratio(row["mem"], row["mem_requested"]),
    }


def result_of(row: HistoryRow) -> str:
    if counts := row["array"]:
        return _array_result(counts)
    status = row["exit_status"]
    if row["outcome"] != "failed" or status is None:
        return str(row["outcome"] or "not finished")
    return _ENDINGS.get(status) or (f"signal {status - 256}" if status > 256 else f"exit {status}")


def _array_result(counts: SubjobCounts) -> str:
    figures = {
        "ok": counts["ok"],
        "running": counts["running"],
        "waiting": counts["waiting"],
        "deleted": counts["deleted"],
        "failed": counts["failed"],
    }
    parts = [f"{count} {word}" for word, count in figures.items() if count]
    indices = counts["failed_indices"]
    if len(indices) > _INDICES_SHOWN:
        indices = indices[:_INDICES_SHOWN].rpartition(",")[0] + ",..."
    return ", ".join(parts) + (indices and f": [{indices}]")


def totals(rows: Iterable[Json], by: str) -> list[Json]:
    """The largest first. Memory counts for as long as it was asked for, and only where it was."""
    sums: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for row in rows:
        walltime = row["walltime"] or 0
        asked = row["mem_requested"] or 0
        sums[row[by]].update(
            jobs=1,
            failed=int(row["outcome"] != "ok"),
            cpu=row["ncpus"] * walltime,
            cput=row["cput"] or 0,
            gpu=row["ngpus"] * walltime,
            mem_requested=asked * walltime,
            mem=(row["mem"] or 0) * walltime if asked else 0,
        )
    return [
        {
            by: name,
            "jobs": total["jobs"],
            "failed": total["failed"],
            "cpu_hours": round(total["cpu"] / 3600, 4),
            "cpu_hours_used": round(total["cput"] / 3600, 4),
            "gpu_hours": round(total["gpu"] / 3600, 4),
            "cpu_use": _ratio(total["cput"], total["cpu"]),
            "mem_use": _ratio(total["mem"], total["mem_requested"]),
        }
        for name, total in sorted(sums.items(), key=lambda item: -item[1]["cpu"])
    ]
