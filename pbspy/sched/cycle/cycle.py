"""One pass over the waiting jobs."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field

from pbspy.model.decisions import Decision, Explain, Preempt, Resume, StartJob
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.wait_reason import WaitReason
from pbspy.sched.api import Backfill, Refusal, Victim
from pbspy.sched.capacity.timeline import Claim
from pbspy.sched.cycle.backfill_plans import BackfillPlans
from pbspy.sched.cycle.candidate import Candidate, Slot
from pbspy.sched.cycle.ordering import TurnOrder
from pbspy.sched.cycle.preempt import clear_the_way
from pbspy.sched.cycle.skip_cache import SkipCache
from pbspy.sched.effort import LONGEST, SLOW, Overtime, Stint
from pbspy.sched.faults import one_line
from pbspy.sched.mirror.backlog import Shape
from pbspy.sched.mirror.mirror import Mirror
from pbspy.sched.policies.loader import PolicyFailed
from pbspy.sched.policies.view import ClusterView

_NOT_STARTED = Refusal("Queue not started.")
_NO_RESERVATION = Refusal("Reservation is not running")
_TOO_MANY_SUBJOBS = Refusal("Number of concurrent running subjobs limit reached.")
OUT_OF_ORDER = Refusal("Job would break strict sorted order")
_FAULT = Refusal("The scheduler failed on this job; see its log")
_PREEMPTING = Refusal("Waiting for preempted jobs to end")
_TOO_LARGE = Refusal(f"No place for it was found in {LONGEST} s; ask for fewer kinds of chunk")
_POSTPONED = Refusal("Its owner's large requests have had their share of the scheduler's time")
UNTRIED = _FAULT, _TOO_LARGE, _POSTPONED  # trying such a job again tells no more
LONGEST_COMMENT = 1000
# An error that meets more jobs than this is not theirs. The rest only wait, and are not held.
MAX_BLAMED = 25
_GIVEN_UP_SECONDS = 600
# With more kinds of chunk, even a look at a shape takes milliseconds.
_FEW_KINDS = 16
JOINED_AT_ONCE = 2000
# One turn costs about as much as finding that so many shapes need none.
_LOOKS_PER_TURN = 32


@dataclass
class CycleMemory:
    """What one cycle leaves to the next."""

    immune: set[str] = field(default_factory=set)  # the jobs that the server would not preempt
    # Jobs are being preempted for these. They go first, or a requeued victim could take its nodes back.
    owed: set[str] = field(default_factory=set)
    jobs_blamed: int = 0
    commented_at: int | None = None  # when comments last went out, if `attr_update_period` is set


class Cycle:
    def __init__(
        self, view: ClusterView, plans: BackfillPlans, skip_cache: SkipCache, memory: CycleMemory
    ) -> None:
        self._view = view
        self._mirror = view.mirror
        self._policies = view.policies
        self._plans = plans
        self._skip_cache = skip_cache
        self._memory = memory
        self._backfill: Backfill | None = view.policies.first("backfill", view)
        self._shapes = [shape for shape in view.mirror.known_jobs.backlog.shapes.values() if shape.seek(0)]
        keys = sorted(view.policies.joined("sort_keys", view), key=lambda each: each.stage)
        self._turns = TurnOrder(self._shapes, keys, view.policies)
        if first := set(memory.owed):
            self._turns.prefer(lambda shape: shape.job.id not in first)
            memory.owed.clear()
        self._reordered = False
        self._halted_queues: set[str] = set()  # where no job may pass one that does not fit
        self._blockers: set[Shape] = set()  # whose next job has halted them
        self._kept_clear: list[Claim] = []  # for jobs whose victims have yet to go
        self._skipped: list[Shape] = []  # those that cannot start, and so get no turn
        self._vain_turns = 0  # since the last look for shapes to skip
        self._look_now = True
        self._open_queues: set[str] = set()  # where a job that does not fit may be planned, or hold up others

    def run(self, out_of_time: Callable[[], bool], on_turn: Callable[[Shape], None]) -> Iterator[Decision]:
        self._plans.begin(self._backfill)
        self._skip_cache.begin_cycle(self._shapes)
        try:
            while shape := self._next():
                on_turn(shape)
                try:
                    if _may_be_slow(shape.job):
                        yield from self._timed_turn(shape)
                    else:
                        yield from self._take_turn(shape)
                except Exception as error:
                    self._failed(shape, error)
                if len(self._turns) > 0 and out_of_time():
                    self._view.wake_at(self._mirror.now)
                    break
            self._explain_skipped()
        finally:
            for claim in self._kept_clear:
                self._mirror.stop_keeping(claim)
            if self._plans.end_cycle():
                self._view.wake_at(self._mirror.now)
        # After the starts, which the server should not have to wait for.
        yield from self._plans.estimates(self._view.faults)
        for shape in self._shapes if self._comments_are_due() else self._with_other_accrual():
            if self._blockers or shape.told_apart:
                yield from self._explain_blocker(shape)
            elif shape.verdict is not shape.told or shape.untold:
                yield from _explain(shape, shape.verdict)

    def _comments_are_due(self) -> bool:
        now = self._mirror.now
        period = self._mirror.scheduler.comment_period
        last = self._memory.commented_at
        if last is not None and last <= now < last + period:
            self._view.wake_at(last + period)
            return False
        self._memory.commented_at = now if period else None
        return True

    def _with_other_accrual(self) -> list[Shape]:
        """Those whose eligible time starts or stops with their comment, which therefore cannot wait."""
        if not self._mirror.server.eligible_time_enable:
            return []
        return [each for each in self._shapes if _is_ineligible(each.verdict) or _is_ineligible(each.told)]

    def _explain_blocker(self, shape: Shape) -> Iterator[Explain]:
        """A job that holds up the rest of its shape has a comment of its own."""
        verdict, earlier = shape.verdict, shape.told_apart
        apart = None
        if verdict and shape in self._blockers and len(shape.jobs) > 1:
            apart = shape.job.id, verdict
        if earlier and earlier[0] != (apart and apart[0]):
            _, its_shape = self._mirror.known_jobs.backlog.jobs.get(earlier[0], (None, None))
            if its_shape is shape:
                shape.untold[earlier[0]] = None
        is_news = apart != earlier or shape.job.id in shape.untold
        shape.told_apart = apart
        yield from _explain(shape, OUT_OF_ORDER if apart else verdict)
        if apart and is_news:
            reason = wait_reason(apart[1])
            yield Explain(-shape.group, reason.comment, (apart[0],), reason=reason)

    def _failed(self, shape: Shape, error: Exception) -> None:
        """One job must not stop the others."""
        self._skip_cache.forget(shape)
        if isinstance(error, PolicyFailed | Overtime):
            shape.verdict = refusal_after(error)
            return
        shape.verdict = _FAULT
        if self._memory.jobs_blamed < MAX_BLAMED:
            self._memory.jobs_blamed += 1
            self._view.faults.blame("job", shape.job.id, error)
        else:
            self._policies.failed("the scheduler keeps failing on jobs, which wait", error)

    def _next(self) -> Shape | None:
        if self._look_now or self._vain_turns * _LOOKS_PER_TURN > len(self._turns):
            self._look_now = False
            self._vain_turns = 0
            self._skip_those_that_cannot_start()
        return self._turns.pop()

    def _skip_those_that_cannot_start(self) -> None:
        backfill = self._backfill
        plans = self._plans
        queues = self._mirror.queues
        if backfill and any(backfill.queue_depths.get(name, backfill.depth) == 0 for name in queues):
            return  # Each comment then depends on the order.
        self._open_queues = {
            name
            for name in queues
            if not plans.all_confirmed or (backfill and plans.has_room(name, backfill))
        }
        self._skipped += self._turns.take_out(self._cannot_start)

    def _cannot_start(self, shape: Shape) -> bool:
        try:
            return self._skip_cache.cannot_start(shape, shape.job.queue in self._open_queues)
        except Exception:
            return False  # Its turn reports that.

    def _explain_skipped(self) -> None:
        explain = self._skip_cache.explain
        barred = self._barred
        for shape in self._skipped:
            try:
                explain(shape, barred)
            except Exception as error:
                self._failed(shape, error)

    def _timed_turn(self, shape: Shape) -> Iterator[Decision]:
        effort = self._view.effort
        now = self._mirror.now
        request = shape.request
        if request.given_up is not None and 0 <= now - request.given_up < _GIVEN_UP_SECONDS:
            shape.verdict = _TOO_LARGE
            return
        if not self._pass_paused_owners(shape):
            return
        job = shape.job
        intricate = len(job.chunks) > _FEW_KINDS
        with Stint(effort, job.owner, now, 0 if intricate else SLOW) as stint:
            try:
                yield from self._take_turn(shape)
            except Overtime:
                request.given_up = now
                raise
            if job.id in self._plans.plans and not intricate:
                stint.least = LONGEST  # The site has asked for its top jobs to be planned.
        if intricate or stint.charged:
            self._skip_cache.forget(shape)  # The look at a skipped shape is not timed.

    def _pass_paused_owners(self, shape: Shape) -> bool:
        """Whether a job is left whose owner has a share of the time to spend. A top job keeps its turn."""
        effort = self._view.effort
        now = self._mirror.now
        while (until := effort.paused_until(shape.job.owner, now)) is not None:
            if shape.job.id in self._plans.plans:
                break
            self._view.wake_at(until)
            if not shape.seek(shape.passed + 1):
                shape.verdict = _POSTPONED
                self._skip_cache.forget(shape)
                return False
        return True

    def _take_turn(self, shape: Shape) -> Iterator[Decision]:
        self._vain_turns += 1
        if refusal := self._barred(shape):
            shape.verdict = refusal
            self._skip_cache.note_barred(shape, refusal)
            return
        self._skip_cache.forget(shape)
        is_halted = shape.job.queue in self._halted_queues
        if is_halted and shape.verdict is OUT_OF_ORDER:
            return
        candidate = Candidate(shape, self._view)
        if refusal := candidate.hopeless():
            shape.verdict = refusal
            self._skip_cache.note_waiting(candidate, refusal)
        elif refusal := self._closed(candidate):
            shape.verdict = refusal
        elif is_halted and candidate.calendar is self._mirror.calendar:
            shape.verdict = OUT_OF_ORDER
        elif self._may_plan(candidate) and self._plans.confirm(candidate):
            shape.verdict = shape.verdict or candidate.misfit()
            self._planned(candidate)
        elif slot := self._try_now(candidate) or (yield from self._preempt_for(candidate)):
            yield start(self._mirror, candidate, slot)
            self._vain_turns -= 1
            self._turns.note_start()
            if shape.seek(shape.passed):
                self._turns.push(shape)
        elif shape.verdict is not _PREEMPTING:
            self._wait(candidate)

    def _barred(self, shape: Shape) -> Refusal | None:
        job = shape.job
        mirror = self._mirror
        queue = mirror.queues.get(job.queue)
        if queue is None or not (queue.started or job.state == "S"):
            return _NOT_STARTED
        if queue.reservation and job.queue not in mirror.bookings.calendars:
            return _NO_RESERVATION
        if job.state != "S" and (job.array or job.index is not None):
            array = mirror.known_jobs.by_id.get(job.script_id, job)
            if (
                array.max_run_subjobs is not None
                and mirror.known_jobs.subjobs_begun[array.id] >= array.max_run_subjobs
            ):
                return _TOO_MANY_SUBJOBS
        refusal: Refusal | None = self._policies.first("admit", shape, self._view)
        return refusal

    def _closed(self, candidate: Candidate) -> Refusal | None:
        now = self._mirror.now
        closure = candidate.closure(now, candidate.length_for_closures)
        if closure is None:
            return None
        self._view.wake_at(closure.start if closure.start > now else closure.end)
        return Refusal(closure.reason_inside if closure.start <= now else closure.reason_crossing)

    def _try_now(self, candidate: Candidate) -> Slot | None:
        if candidate.calendar is self._mirror.calendar:
            self._plans.make_way_for(candidate.job.id)
        if not candidate.is_known_misfit() and (slot := candidate.now()):
            return slot
        candidate.shape.verdict = candidate.remembered_misfit()
        return None

    def _must_resume(self, job: Job) -> bool:
        return job.state == "S" and bool(self._mirror.scheduler.sched_preempt_enforce_resumption)

    def _may_plan(self, candidate: Candidate) -> bool:
        job = candidate.job
        backfill = self._backfill
        if candidate.calendar is not self._mirror.calendar or job.topjob_ineligible:
            return False
        return self._must_resume(job) or (backfill is not None and self._plans.has_room(job.queue, backfill))

    def _wait(self, candidate: Candidate) -> None:
        backfill = self._backfill
        shape = candidate.shape
        if self._may_plan(candidate):
            if slot := candidate.earliest():
                self._plans.add(candidate, slot)
                self._planned(candidate)
        elif backfill and candidate.calendar is self._mirror.calendar and not candidate.job.topjob_ineligible:
            queue = shape.job.queue
            if backfill.queue_depths.get(queue, backfill.depth) == 0:
                # A depth of 0 that is only the queue's own holds up no other queue.
                self._halted_queues.update(self._mirror.queues if backfill.depth == 0 else [queue])
                self._blockers.add(shape)

    def _planned(self, candidate: Candidate) -> None:
        backfill = self._backfill
        shape = candidate.shape
        if backfill is None or self._must_resume(candidate.job):
            return
        self._plans.count(candidate.job.queue, backfill)
        if any(self._policies.answers("job_planned", candidate.job, self._view)):
            self._turns.note_start()
        if self._plans.has_room(candidate.job.queue, backfill):
            if shape.seek(shape.passed + 1):
                self._turns.push(shape)
            return
        self._look_now = True
        if backfill.order and not self._reordered:
            self._reordered = True
            self._turns.prefer(backfill.order)

    def _preempt_for(self, candidate: Candidate) -> Generator[Decision, None, Slot | None]:
        mirror = self._mirror
        offered: list[Victim] | None = None
        if candidate.demand.pinned is None and candidate.calendar is mirror.calendar:
            offered = self._policies.first("victims", candidate.shape, self._view)
        if offered is None:
            self._skip_cache.note_waiting(candidate)
        if not offered:
            return None
        clearance = clear_the_way(
            candidate, [v for v in offered if v.job.id not in self._memory.immune], self._view
        )
        if clearance is None:
            return None
        for victim in clearance.to_preempt_now:
            yield preempt(mirror, victim)
        if not clearance.slow_victims:
            mirror.settle()
            for victim in clearance.victims:
                self._give_turn(victim.job.id)
            while self._skipped:  # More may have come free than this job needs.
                self._turns.push(self._skipped.pop())
            return candidate.now() or Slot(mirror.now, candidate.length, clearance.fit)
        claim = Claim(candidate.job.id, 0, mirror.now + candidate.length.expected, clearance.fit.takes())
        mirror.keep_clear(claim)
        self._kept_clear.append(claim)
        self._memory.owed.add(candidate.job.id)
        candidate.shape.verdict = _PREEMPTING
        return None

    def _give_turn(self, suspended: str) -> None:
        """In this very cycle, so that it is planned before later jobs take what it has freed."""
        if waiting := self._mirror.known_jobs.backlog.jobs.get(suspended):
            _, shape = waiting
            self._turns.push(shape)


def start(mirror: Mirror, candidate: Candidate, slot: Slot) -> StartJob | Resume:
    """Decide to start a job, and assume from now on that it runs."""
    job = candidate.job
    known_jobs = mirror.known_jobs
    if job.state == "S" and job.run:
        known_jobs.put(replace(job, state="R", run=job.run.resumed(mirror.now)))
        mirror.claim(job.id)
        return Resume(job.id, job.run.attempt)
    # Whatever can fail comes before anything is assumed.
    placement = slot.fit.placement()
    takes = slot.fit.takes()
    walltime = None if candidate.longest is None else min(slot.length.limit, candidate.longest)
    if job.array:
        job = known_jobs.next_subjob(job)
    known_jobs.assume_started(job, placement, mirror.now, walltime)
    mirror.claim(job.id, takes)
    return StartJob(job.id, job.version, placement, walltime)


def preempt(mirror: Mirror, victim: Victim) -> Preempt:
    job = mirror.known_jobs.running[victim.job.id]
    assert job.run
    if victim.how == "suspend":
        mirror.known_jobs.put(replace(job, state="S", run=job.run.suspended("scheduler", mirror.now)))
    else:
        mirror.known_jobs.put(replace(job, run=replace(job.run, stopping=victim.how)))
    return Preempt(job.id, job.run.attempt, victim.how)


def _may_be_slow(job: Job) -> bool:
    return len(job.chunks) != 1 or job.chunks[0].count > 1 or bool(job.place.group)


def _is_ineligible(verdict: Refusal | None) -> bool:
    return verdict is not None and verdict.ineligible


def _explain(shape: Shape, verdict: Refusal | None) -> Iterator[Explain]:
    if verdict is None or not shape.jobs or shape.job.state == "S":
        return
    if verdict == shape.told and not shape.untold:
        return
    joined = tuple(shape.untold)
    reason = wait_reason(verdict)
    comment = reason.comment
    shape.untold = {}
    shape.told = verdict
    for at in range(0, max(1, len(joined)), JOINED_AT_ONCE):
        portion = joined[at : at + JOINED_AT_ONCE]
        yield Explain(shape.group, comment, portion, bool(verdict.ineligible), reason)


def wait_reason(refusal: Refusal) -> WaitReason:
    return WaitReason(one_line(refusal.reason, LONGEST_COMMENT), bool(refusal.never))


def refusal_after(error: PolicyFailed | Overtime) -> Refusal:
    if isinstance(error, Overtime):
        return _TOO_LARGE
    return Refusal(str(error), culprit="`pbspy status` shows the error")
