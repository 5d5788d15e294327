"""The figures by which schedules are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pbspy.simulate.replay import Served

SHORTEST_RUN = 10  # seconds; without this bound, the slowdown of the shortest jobs would swamp the mean


@dataclass(frozen=True)
class PolicyResult:
    policy: str
    figures: dict[str, int | float]
    waits: list[int]  # ascending


def measure(policy: str, served: Sequence[Served], procs: int) -> PolicyResult:
    waits = sorted(job.wait for job in served)
    slowdown = fmean(max(1, (job.wait + job.runtime) / max(job.runtime, SHORTEST_RUN)) for job in served)
    span = max(job.ended for job in served) - min(job.submitted for job in served)
    figures = {
        "jobs": len(served),
        "mean_wait_s": round(fmean(waits), 1),
        "mean_bounded_slowdown": round(slowdown, 2),
        "max_wait_s": waits[-1],
        "utilisation": round(sum(job.ncpus * job.runtime for job in served) / (procs * span), 4),
    }
    return PolicyResult(policy, figures, waits)


def format_table(results: Sequence[PolicyResult]) -> str:
    """A row for each figure and a column for each policy."""
    rows = [["policy", *(result.policy for result in results)]]
    rows += [[name, *(str(result.figures[name]) for result in results)] for name in results[0].figures]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
