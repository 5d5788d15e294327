"""The start times promised to top jobs. They are kept while planning again would give the same."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from pbspy.model.chunks import format_placement
from pbspy.model.decisions import Estimate
from pbspy.model.job import Job
from pbspy.model.values import LAST_TIME, Resources
from pbspy.sched.api import FOREVER, Backfill
from pbspy.sched.capacity.timeline import Claim
from pbspy.sched.cycle.candidate import Candidate, Slot
from pbspy.sched.faults import Culprits
from pbspy.sched.mirror.mirror import Mirror
from pbspy.sched.mirror.node_calendar import NodeCalendar


@dataclass(frozen=True, slots=True)
class BackfillPlan:
    slot: Slot
    claim: Claim
    calendar: NodeCalendar
    version: int  # of the job
    nodes: int  # that it could choose from
    stamp: int  # `Stamps.shortages`, when it was made


class BackfillPlans:
    def __init__(self, mirror: Mirror) -> None:
        self.plans: dict[str, BackfillPlan] = {}
        self._mirror = mirror
        self._keep = False
        self._unconfirmed: dict[str, None] = {}  # from earlier cycles, in their order
        self._counts: Counter[str] = Counter()
        self._published: dict[str, tuple[object, ...]] = {}

    def begin(self, backfill: Backfill | None) -> None:
        mirror = self._mirror
        self._keep = backfill is not None and backfill.keep
        self._counts.clear()
        self._unconfirmed = dict.fromkeys(self.plans)
        for job_id, plan in list(self.plans.items()):
            waiting = mirror.known_jobs.backlog.jobs.get(job_id)
            gone = waiting is None or waiting[0].version != plan.version
            if self._keep:
                outdated = plan.slot.start < mirror.now
            else:
                outdated = gone or plan.slot.start <= mirror.now or plan.stamp != mirror.stamps.shortages
            if outdated or plan.calendar is not mirror.calendar:
                self.withdraw_unconfirmed()
                return
            if gone:
                self.withdraw(job_id)
                mirror.stamps.resources_freed()

    @property
    def all_confirmed(self) -> bool:
        return not self._unconfirmed

    def has_room(self, queue: str, backfill: Backfill) -> bool:
        if queue in backfill.queue_depths:
            return self._counts[queue] < backfill.queue_depths[queue]
        return self._counts[""] < backfill.depth

    def count(self, queue: str, backfill: Backfill) -> None:
        self._counts[queue if queue in backfill.queue_depths else ""] += 1

    def confirm(self, candidate: Candidate) -> bool:
        """Whether the job has a plan that still stands."""
        if not self._unconfirmed:
            return False
        job_id = candidate.job.id
        mirror = self._mirror
        plan = self.plans.get(job_id)
        if (
            plan
            and (self._keep or job_id == next(iter(self._unconfirmed)))
            and plan.stamp == mirror.stamps.shortages
            and plan.nodes == candidate.nodes
            and plan.slot.length == candidate.length
            and plan.slot.start > mirror.now
        ):
            del self._unconfirmed[job_id]
            return True
        return False

    def make_way_for(self, job_id: str) -> None:
        """Before a job is tried afresh. It need not respect the plans of jobs that now come after it."""
        if not self._keep and self._unconfirmed:
            self.withdraw_unconfirmed()
        elif job_id in self.plans:
            self.withdraw(job_id)

    def add(self, candidate: Candidate, slot: Slot) -> None:
        job = candidate.job
        claim = Claim(job.id, slot.start, slot.start + slot.length.expected, slot.fit.takes())
        candidate.calendar.planned.add(claim)
        self.plans[job.id] = BackfillPlan(
            slot, claim, candidate.calendar, job.version, candidate.nodes, self._mirror.stamps.shortages
        )

    def withdraw(self, job_id: str) -> None:
        plan = self.plans.pop(job_id)
        plan.calendar.planned.remove(plan.claim)
        self._unconfirmed.pop(job_id, None)
        self._mirror.stamps.plan_withdrawn()

    def withdraw_unconfirmed(self) -> None:
        for job_id in reversed(list(self._unconfirmed)):
            self.withdraw(job_id)

    def end_cycle(self) -> bool:
        """Withdraw the plans that no turn confirmed. Whether they may have been in another job's way."""
        were_in_the_way = self._keep and bool(self._unconfirmed)
        self.withdraw_unconfirmed()
        if were_in_the_way:
            self._mirror.stamps.resources_freed()
        return were_in_the_way

    def withdraw_all(self) -> None:
        for job_id in reversed(list(self.plans)):
            self.withdraw(job_id)

    @property
    def next_start(self) -> int:
        return min((plan.slot.start for plan in self.plans.values()), default=FOREVER)

    def estimates(self, faults: Culprits) -> Iterator[Estimate]:
        """Those that have changed."""
        known_jobs = self._mirror.known_jobs
        for job_id in [job_id for job_id in self._published if job_id not in self.plans]:
            del self._published[job_id]
            if job_id in known_jobs.by_id and job_id not in known_jobs.running:
                yield Estimate(job_id, {})
        for job_id, plan in self.plans.items():
            slot = plan.slot
            estimate = slot.start, slot.fit.pieces, self._mirror.stamps.layout, plan.version
            if self._published.get(job_id) != estimate:
                self._published[job_id] = estimate
                try:
                    values = _estimated(slot, known_jobs.by_id[job_id])
                except Exception as error:
                    faults.blame("job", job_id, error)
                else:
                    yield Estimate(job_id, values)


def _estimated(slot: Slot, job: Job) -> Resources:
    if slot.start > LAST_TIME:
        return {}  # behind a job that never ends
    placement = slot.fit.placement() or (job.run.placement if job.run else ())
    return {"exec_vnode": format_placement(placement), "start_time": slot.start}
