"""How many jobs, and how much of each resource, each user, group and project has queued."""

from collections import Counter
from collections.abc import Mapping
from operator import attrgetter
from typing import cast

from pbspy.model.job import Job
from pbspy.model.values import amount

WHOLE_SERVER = ""
JOBS = ""  # counts the jobs themselves, in place of a resource
_WHOSE = attrgetter("queue", "user", "group", "project")


def entities(job: Job) -> tuple[str, ...]:
    return "o:PBS_ALL", f"u:{job.user}", f"g:{job.group}", f"p:{job.project}"


def weight(job: Job) -> int:
    """Subjobs with a record count by themselves."""
    return len(job.array.pending) if job.array else 1


def share_of(job: Job, scope: str, entity: str, resource: str, *, waiting_only: bool) -> float:
    """What one such job, or one of its subjobs, adds to a total."""
    if scope not in (WHOLE_SERVER, job.queue) or entity not in entities(job) or (waiting_only and job.run):
        return 0
    return 1 if resource == JOBS else amount(job.resources.get(resource))


class QueuedCounts:
    """Kept only once a limit has needed it."""

    def __init__(self, jobs: Mapping[str, Job]) -> None:
        self._jobs = jobs
        self._uncounted: dict[str, None] | None = None  # None until counting begins
        # By queue, entity, whether the jobs have yet to start, and resource.
        self._totals: Counter[tuple[str, str, bool, str]] = Counter()

    def update(self, job_id: str, old: Job | None, new: Job | None) -> None:
        if self._uncounted is None or job_id in self._uncounted or (old and new and _count_alike(old, new)):
            return
        if old:
            self._count(old, -weight(old))
        if new:
            self._count(new, weight(new))

    def catch_up(self, most: int | None = None) -> bool:
        """Count so many of the jobs that came before the first limit, or all. Returns whether it is done."""
        if self._uncounted is None:
            self._uncounted = dict.fromkeys(self._jobs)
        alike: dict[object, list[Job]] = {}
        for _ in range(len(self._uncounted) if most is None else min(most, len(self._uncounted))):
            if job := self._jobs.get(self._uncounted.popitem()[0]):
                alike.setdefault((_WHOSE(job), job.run is None, *job.resources.items()), []).append(job)
        for jobs in alike.values():
            self._count(jobs[0], sum(map(weight, jobs)))
        return not self._uncounted

    def total(self, scope: str, entity: str, resource: str, *, waiting_only: bool) -> int:
        self.catch_up()
        running = 0 if waiting_only else self._totals[scope, entity, False, resource]
        return self._totals[scope, entity, True, resource] + running

    def _count(self, job: Job, copies: int) -> None:
        waiting = job.run is None
        amounts = [(JOBS, copies)]
        amounts += [(name, cast(int, amount(v)) * copies) for name, v in job.resources.items() if amount(v)]
        for scope in WHOLE_SERVER, job.queue:
            for entity in entities(job):
                for name, value in amounts:
                    self._totals[scope, entity, waiting, name] += value


def _count_alike(one: Job, other: Job) -> bool:
    return (
        _WHOSE(one) == _WHOSE(other)
        and (one.run is None) == (other.run is None)
        and one.resources == other.resources
        and (one.array and one.array.pending) is (other.array and other.array.pending)
    )
