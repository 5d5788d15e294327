"""How many jobs, and how much of each resource, each user, group and project has queued."""

from collections import Counter
from collections.abc import Iterable
from typing import cast

from pbspy.model.job import Job
from pbspy.model.values import amount

WHOLE_SERVER = ""
JOBS = ""  # counts the jobs themselves, in place of a resource


def entities(job: Job) -> tuple[str, ...]:
    return "o:PBS_ALL", f"u:{job.user}", f"g:{job.group}", f"p:{job.project}"


def weight(job: Job) -> int:
    """Subjobs with a record count by themselves."""
    return len(job.array.pending) if job.array else 1


class Tally:
    def __init__(self, jobs: Iterable[Job]) -> None:
        # By queue, entity, whether the jobs have yet to start, and resource.
        self._totals: Counter[tuple[str, str, bool, str]] = Counter()
        for job in jobs:
            self.count(job, 1)

    def count(self, job: Job, sign: int) -> None:
        jobs, waiting = weight(job) * sign, job.run is None
        amounts = [(JOBS, jobs)]
        amounts += [(name, cast(int, amount(v)) * jobs) for name, v in job.resources.items() if amount(v)]
        for scope in WHOLE_SERVER, job.queue:
            for entity in entities(job):
                for name, value in amounts:
                    self._totals[scope, entity, waiting, name] += value

    def total(self, scope: str, entity: str, resource: str, *, waiting_only: bool) -> int:
        running = 0 if waiting_only else self._totals[scope, entity, False, resource]
        return self._totals[scope, entity, True, resource] + running
