"""The server's jobs as the scheduler last heard of them, with its own decisions assumed to hold."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from pbspy.model.chunks import Placement
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job, JobName
from pbspy.model.record import replace
from pbspy.model.run import Phase, Run, Seat
from pbspy.model.site import Queue
from pbspy.model.stages.job import READY
from pbspy.sched.faults import Culprits
from pbspy.sched.mirror.backlog import Backlog
from pbspy.sched.mirror.stamps import Stamps


def holds_nodes(job: Job) -> bool:
    return job.run is not None and job.run.holds_nodes and not job.finished


def is_suspended(job: Job) -> bool:
    return job.run is not None and bool(job.run.suspended_by)


def same_use(one: Job, other: Job) -> bool:
    """Whether two records of a job that holds nodes hold the same, for the same owner."""
    assert one.run and other.run
    return (
        (one.queue, one.user, one.group, one.project, one.account, one.run.suspended_by)
        == (other.queue, other.user, other.group, other.project, other.account, other.run.suspended_by)
        and one.run.attempt == other.run.attempt
        and one.resources == other.resources
        and one.run.held == other.run.held
    )


class KnownJobs:
    """`notify` gets the name of a hook, and the job that started or stopped."""

    def __init__(
        self,
        queues: Mapping[str, Queue],
        notify: Callable[[str, Job], None],
        faults: Culprits,
        stamps: Stamps,
    ) -> None:
        self.by_id: dict[str, Job] = {}
        self.running: dict[str, Job] = {}
        self.holding: dict[str, Job] = {}  # the running and the suspended
        self.backlog = Backlog(queues)
        self.to_claim: set[str] = set()  # whose claim on the timeline is out of date
        self.subjobs_begun: Counter[str] = Counter()
        self.news = 0  # rises with each change that a cycle could act on
        self._stamps = stamps
        self._notify = notify
        self._faults = faults
        self._provisional: dict[str, Job | None] = {}
        self._parked: dict[str, int] = {}  # refused by the server, with the version that was
        self._indices: dict[str, tuple[int, Iterator[int]]] = {}  # of each array: the next, and the rest

    def put(self, job: Job) -> None:
        try:
            self._put(job)
        except Exception as error:
            self.backlog.discard(job.id)
            self._faults.blame("job", job.id, error)

    def _put(self, job: Job) -> None:
        if job.finished:
            self.drop(job.id)
            return
        self.by_id[job.id] = job
        self._hold(job.id, job if holds_nodes(job) else None)
        if job.array:
            self._line_up(job.id, iter(job.array.ready))
        if self._parked.get(job.id, job.version) != job.version:
            del self._parked[job.id]
        if self._may_start(job):
            self.news += 1
            self.backlog.put(job)
        else:
            if job.id in self.backlog.jobs:
                self.news += 1
            self.backlog.discard(job.id)

    def drop(self, job_id: str) -> None:
        self.by_id.pop(job_id, None)
        self._indices.pop(job_id, None)
        self._parked.pop(job_id, None)
        self._hold(job_id, None)
        self.backlog.discard(job_id)

    def _may_start(self, job: Job) -> bool:
        if job.in_routing_queue or job.id in self._parked:
            return False
        if job.array:
            return job.state in READY and job.id in self._indices
        if job.run and job.run.holds_nodes:
            return job.state == "S" and job.run.suspended_by == "scheduler" and not job.run.stopping
        return job.state == "Q"

    def _hold(self, job_id: str, job: Job | None) -> None:
        old = self.holding.get(job_id)
        if old and job and same_use(old, job):
            self.holding[job_id] = job
            if job_id in self.running:
                self.running[job_id] = job
            if old.run and job.run and old.run.started + old.run.paused != job.run.started + job.run.paused:
                # The server started or resumed it later than was assumed, so it ends later.
                self.news += 1
                self.to_claim.add(job_id)
            return
        if old:
            del self.holding[job_id]
            self._count(old, -1)
            if self.running.pop(job_id, None):
                self._notify("job_stopped", old)
        if job:
            self.holding[job_id] = job
            self._count(job, 1)
            if not is_suspended(job):
                self.running[job_id] = job
                self._notify("job_started", job)

    def _count(self, job: Job, change: int) -> None:
        self.news += 1
        self._stamps.job_started_or_stopped()
        self.to_claim.add(job.id)
        if array := job.array_id:
            self.subjobs_begun[array] += change
            if not self.subjobs_begun[array]:
                del self.subjobs_begun[array]

    def _line_up(self, array_id: str, indices: Iterator[int]) -> None:
        index = next(indices, None)
        if index is None:
            self._indices.pop(array_id, None)
            self.backlog.discard(array_id)
        else:
            self._indices[array_id] = index, indices

    def take_out_of_turn(self, job: Job) -> None:
        """Before a start for qrun, which is assumed for one cycle only: the server is silent if it fails."""
        self._provisional.setdefault(job.id, self.by_id.get(job.id))
        parent = self.by_id.get(job.array_id or "")
        if parent and parent.array and job.index is not None:
            self._provisional.setdefault(parent.id, parent)
            pending = parent.array.pending - IndexSet.of(job.index)
            self.put(replace(parent, array=replace(parent.array, pending=pending)))

    def undo_provisional(self) -> None:
        while self._provisional:
            job_id, job = self._provisional.popitem()
            if job:
                self.put(job)
            else:
                self.drop(job_id)

    def next_subjob(self, array: Job) -> Job:
        index, rest = self._indices[array.id]
        self._line_up(array.id, rest)
        return subjob_of(array, index)

    def assume_started(self, job: Job, placement: Placement, now: int, walltime: int | None) -> None:
        first = placement[0][0].node
        attempt = job.attempts + 1
        run = Run(attempt, now, placement, (Seat(first, first, 0, 0, 1, 1),), {first: Phase.ORDERED})
        resources = job.resources if walltime is None else job.resources | {"walltime": walltime}
        self.put(replace(job, state="R", run=run, attempts=attempt, resources=resources))

    def array_of(self, subjob_id: str) -> Job | None:
        name = JobName.parse(subjob_id)
        if name is None or name.index is None:
            return None
        return self.by_id.get(f"{name.number}[].{name.server}")

    def park(self, job_id: str) -> None:
        """The server refused to start it. Trying again at once would never end."""
        job = self.by_id.get(job_id) or self.array_of(job_id)
        if job:
            self._parked[job.id] = job.version
            self.backlog.discard(job.id)

    def unpark(self) -> None:
        parked = self._parked
        self._parked = {}
        for job_id in parked:
            self.put(self.by_id[job_id])


def subjob_of(array: Job, index: int) -> Job:
    return replace(array, id=array.subjob_id(index), index=index, array=None, state="Q")
