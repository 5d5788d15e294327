"""The jobs that could start, grouped so that a cycle costs the number of shapes and not of jobs."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from pbspy.model.job import Job
from pbspy.model.site import Queue
from pbspy.model.values import LARGEST, amount
from pbspy.sched.api import Refusal
from pbspy.sched.fit.demand import Demand


@dataclass(eq=False, slots=True)
class SharedRequest:
    """What is known of all jobs that ask the same of one queue. Each finding comes after its stamp
    and whatever else it depends on: see `Stamps`."""

    key: Hashable
    shapes: int = 0
    demand: tuple[int, Demand] | None = None
    hopeless: tuple[Hashable, Refusal | None, bool] | None = None
    misfit: tuple[Hashable, Refusal] | None = None
    given_up: int | None = None  # when placing it last took too long


def _arrival(job: Job) -> tuple[int, int, int]:
    """A subjob that was requeued comes before those of its array that have yet to start."""
    return job.rank, job.number, LARGEST if job.index is None else job.index


@dataclass(eq=False, slots=True)
class Shape:
    """See `api.JobShape`."""

    key: Hashable
    request: SharedRequest
    queues: Mapping[str, Queue]
    job: Job
    group: int = 0  # of the comment that its jobs share
    jobs: list[Job] = field(default_factory=list)
    passed: int = 0  # how many of `jobs` this cycle has left waiting
    verdict: Refusal | None = None  # why they wait, as of their last turn
    told: Refusal | None = None
    told_apart: tuple[str, Refusal] | None = None  # a job that is in the group `-group` instead, and why
    untold: dict[str, None] = field(default_factory=dict)  # jobs that have yet to join the group
    forced: bool = False

    @property
    def queue(self) -> Queue:
        return self.queues[self.job.queue]

    def requests(self, resource: str) -> int | float:
        return amount(self.job.resources.get(resource))

    def seek(self, passed: int) -> bool:
        """Whether a job is left after that many."""
        self.passed = passed
        if passed < len(self.jobs):
            self.job = self.jobs[passed]
        return passed < len(self.jobs)


class Backlog:
    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self.shapes: dict[Hashable, Shape] = {}
        self.jobs: dict[str, tuple[Job, Shape]] = {}
        self._queues = queues
        self._requests: dict[Hashable, SharedRequest] = {}
        self._fields: tuple[str, ...] = ()
        self._groups: Iterator[int] = count(1)

    def put(self, job: Job) -> None:
        asked = request_key(job)
        key = asked, self._traits(job)
        old, shape = self.jobs.get(job.id, (None, None))
        if old and shape and shape.key == key and (old.version, old.rank) == (job.version, job.rank):
            shape.jobs[bisect_left(shape.jobs, _arrival(job), key=_arrival)] = job
        else:
            self.discard(job.id)
            shape = self.shapes.get(key) or self._new_shape(key, asked, job)
            if shape.jobs and _arrival(job) < _arrival(shape.jobs[-1]):
                insort(shape.jobs, job, key=_arrival)
            else:
                shape.jobs.append(job)
            shape.untold[job.id] = None
        self.jobs[job.id] = job, shape

    def _traits(self, job: Job) -> Hashable:
        # Subjobs that are limited in number are refused by the array.
        array = job.id if job.array and job.max_run_subjobs is not None else job.array_id
        return array, job.topjob_ineligible, *[getattr(job, name) for name in self._fields]

    def _new_shape(self, key: Hashable, asked: Hashable, job: Job) -> Shape:
        request = self._requests.get(asked) or self._requests.setdefault(asked, SharedRequest(asked))
        request.shapes += 1
        shape = self.shapes[key] = Shape(key, request, self._queues, job, next(self._groups))
        return shape

    def discard(self, job_id: str) -> None:
        if job_id not in self.jobs:
            return
        job, shape = self.jobs.pop(job_id)
        del shape.jobs[0 if shape.jobs[0] is job else bisect_left(shape.jobs, _arrival(job), key=_arrival)]
        shape.untold.pop(job_id, None)
        if not shape.jobs:
            del self.shapes[shape.key]
            shape.request.shapes -= 1
            if not shape.request.shapes:
                del self._requests[shape.request.key]

    def split_by(self, fields: tuple[str, ...]) -> None:
        """Have shapes differ by these fields of a job too."""
        if fields != self._fields:
            jobs = sorted((job for job, _ in self.jobs.values()), key=_arrival)
            self._fields = fields
            for index in self.shapes, self.jobs, self._requests:
                index.clear()
            for job in jobs:
                self.put(job)


def request_key(job: Job) -> Hashable:
    if job.state == "S":
        return job.id, job.version, job.attempts
    chunks = tuple([(chunk.count, *chunk.resources.items()) for chunk in job.chunks])
    return job.queue, job.place, chunks, *job.resources.items()
