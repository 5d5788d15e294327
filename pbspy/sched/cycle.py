"""One pass over the waiting jobs."""

from collections.abc import Callable, Generator, Iterator

from pbspy.model.decisions import Decision, Explain, Preempt, Resume, StartJob
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.sched.api import Backfill, Refusal, Victim
from pbspy.sched.backlog import Shape
from pbspy.sched.mirror import Mirror
from pbspy.sched.ordering import Turns
from pbspy.sched.plans import Plans
from pbspy.sched.preempt import clear_the_way, is_leaving
from pbspy.sched.resting import Resting
from pbspy.sched.timeline import Claim
from pbspy.sched.trial import Slot, Trial
from pbspy.sched.view import View

_NOT_STARTED = Refusal("Queue not started.")
_NO_RESERVATION = Refusal("Reservation is not running")
_TOO_MANY_SUBJOBS = Refusal("Number of concurrent running subjobs limit reached.", ineligible=True)
OUT_OF_ORDER = Refusal("Job would break strict sorted order")
_FAULT = Refusal("The scheduler failed on this job; see its log")
_PREEMPTING = Refusal("Waiting for preempted jobs to end")
# One turn costs about as much as finding that so many shapes need none.
_LOOKS_PER_TURN = 32


class Cycle:
    """`immune` are the jobs that the server would not preempt. `owed` are those for which jobs are being
    preempted: they go first, or a requeued victim could take its nodes back."""

    def __init__(self, view: View, plans: Plans, resting: Resting, immune: set[str], owed: set[str]) -> None:
        self._view, self._mirror, self._policies = view, view.mirror, view.policies
        self._plans, self._resting, self._immune, self._owed = plans, resting, immune, owed
        self._backfill: Backfill | None = view.policies.first("backfill", view)
        self._shapes = [shape for shape in view.mirror.roster.backlog.shapes.values() if shape.seek(0)]
        keys = sorted(view.policies.joined("sort_keys", view), key=lambda each: each.stage)
        self._turns = Turns(self._shapes, keys, view.policies)
        if first := set(owed):
            self._turns.prefer(lambda shape: shape.job.id not in first)
            owed.clear()
        self._halted = self._reordered = False
        self._kept_clear: list[Claim] = []  # for jobs whose victims have yet to go
        self._aside: list[Shape] = []  # those that cannot start, and so get no turn
        self._vain_turns = 0  # since shapes were last set aside
        self._look_now = True
        self._open_queues: set[str] = set()  # where a job that does not fit may be planned, or hold up others

    def run(self, out_of_time: Callable[[], bool]) -> Iterator[Decision]:
        self._plans.begin(self._backfill)
        self._resting.begin_cycle()
        try:
            while shape := self._next():
                try:
                    yield from self._take_turn(shape)
                except Exception as error:
                    self._failed(shape, error)
                if out_of_time():
                    self._view.wake_at(self._mirror.now)
                    break
            self._explain_aside()
        finally:
            for claim in self._kept_clear:
                self._mirror.ledger.planned.remove(claim)
                self._mirror.relief += 1
            if self._plans.withdraw_unconfirmed():
                self._mirror.relief += 1
                self._view.wake_at(self._mirror.now)
        # After the starts, which the server should not have to wait for.
        yield from self._plans.estimates()
        yield from filter(None, map(_explain, self._shapes))

    def _failed(self, shape: Shape, error: Exception) -> None:
        """Such as on nonsense inside a policy's answer. One job must not stop the others."""
        self._policies.failed("a job could not be tried", error)
        shape.verdict, shape.rest = _FAULT, None

    def _next(self) -> Shape | None:
        if self._look_now or self._vain_turns * _LOOKS_PER_TURN > len(self._turns):
            self._look_now, self._vain_turns = False, 0
            self._set_aside()
        return self._turns.pop()

    def _set_aside(self) -> None:
        backfill, plans, queues = self._backfill, self._plans, self._mirror.queues
        if backfill and any(backfill.queue_depths.get(name, backfill.depth) == 0 for name in queues):
            return  # Each comment then depends on the order.
        self._open_queues = {
            name
            for name in queues
            if not plans.all_confirmed or (backfill and plans.has_room(name, backfill))
        }
        self._resting.catch_up()
        self._aside += self._turns.take_out(self._cannot_start)

    def _cannot_start(self, shape: Shape) -> bool:
        try:
            return self._resting.cannot_start(shape, shape.job.queue in self._open_queues)
        except Exception:
            return False  # Its turn reports that.

    def _explain_aside(self) -> None:
        self._resting.catch_up()
        explain, barred = self._resting.explain, self._barred
        for shape in self._aside:
            try:
                explain(shape, barred)
            except Exception as error:
                self._failed(shape, error)

    def _take_turn(self, shape: Shape) -> Iterator[Decision]:
        self._vain_turns += 1
        if refusal := self._barred(shape):
            shape.verdict = refusal
            self._resting.note_barred(shape, refusal)
            return
        shape.rest = None
        if self._halted and shape.verdict is OUT_OF_ORDER:
            return
        trial = Trial(shape, self._view)
        if refusal := trial.hopeless():
            shape.verdict = refusal
            self._resting.note_waiting(trial, refusal)
        elif refusal := self._closed(trial):
            shape.verdict = refusal
        elif self._halted and trial.ledger is self._mirror.ledger:
            shape.verdict = OUT_OF_ORDER
        elif self._may_plan(trial) and self._plans.confirm(trial):
            shape.verdict = shape.verdict or trial.misfit()
            self._planned(trial)
        elif slot := self._try_now(trial) or (yield from self._preempt_for(trial)):
            yield start(self._mirror, trial, slot)
            self._vain_turns -= 1
            self._turns.note_start()
            if shape.seek(shape.passed):
                self._turns.push(shape)
        elif shape.verdict is not _PREEMPTING:
            self._wait(trial)

    def _barred(self, shape: Shape) -> Refusal | None:
        job, mirror = shape.job, self._mirror
        queue = mirror.queues.get(job.queue)
        if queue is None or not (queue.started or job.state == "S"):
            return _NOT_STARTED
        if queue.reservation and job.queue not in mirror.bookings.ledgers:
            return _NO_RESERVATION
        if job.state != "S" and (job.array or job.index is not None):
            array = mirror.roster.jobs.get(job.script_id, job)
            if (
                array.max_run_subjobs is not None
                and mirror.roster.subjobs_begun[array.id] >= array.max_run_subjobs
            ):
                return _TOO_MANY_SUBJOBS
        refusal: Refusal | None = self._policies.first("admit", shape, self._view)
        return refusal

    def _closed(self, trial: Trial) -> Refusal | None:
        now = self._mirror.now
        closure = trial.closure(now, trial.length.limit)
        if closure is None:
            return None
        self._view.wake_at(closure.start if closure.start > now else closure.end)
        return Refusal(closure.reason_inside if closure.start <= now else closure.reason_crossing)

    def _try_now(self, trial: Trial) -> Slot | None:
        if trial.ledger is self._mirror.ledger:
            self._plans.make_way_for(trial.job.id)
        withdrawn = self._plans.withdrawn
        if not trial.known_misfit(withdrawn) and (slot := trial.now()):
            return slot
        trial.shape.verdict = trial.misfit_since(withdrawn)
        return None

    def _must_resume(self, job: Job) -> bool:
        return job.state == "S" and bool(self._mirror.scheduler.sched_preempt_enforce_resumption)

    def _may_plan(self, trial: Trial) -> bool:
        job, backfill = trial.job, self._backfill
        if trial.ledger is not self._mirror.ledger or job.topjob_ineligible:
            return False
        return self._must_resume(job) or (backfill is not None and self._plans.has_room(job.queue, backfill))

    def _wait(self, trial: Trial) -> None:
        backfill, shape = self._backfill, trial.shape
        if self._may_plan(trial):
            if slot := trial.earliest():
                self._plans.add(trial, slot)
                self._planned(trial)
        elif backfill and trial.ledger is self._mirror.ledger and not trial.job.topjob_ineligible:
            self._halted = backfill.queue_depths.get(shape.job.queue, backfill.depth) == 0

    def _planned(self, trial: Trial) -> None:
        backfill, shape = self._backfill, trial.shape
        if backfill is None or self._must_resume(trial.job):
            return
        self._plans.count(trial.job.queue, backfill)
        if self._plans.has_room(trial.job.queue, backfill):
            if shape.seek(shape.passed + 1):
                self._turns.push(shape)
            return
        self._look_now = True
        if backfill.order and not self._reordered:
            self._reordered = True
            self._turns.prefer(backfill.order)

    def _preempt_for(self, trial: Trial) -> Generator[Decision, None, Slot | None]:
        mirror = self._mirror
        offered: list[Victim] | None = None
        if trial.demand.pinned is None and trial.ledger is mirror.ledger:
            offered = self._policies.first("victims", trial.shape, self._view)
        if offered is None:
            self._resting.note_waiting(trial)
        clearance = offered and clear_the_way(
            trial, [v for v in offered if v.job.id not in self._immune], mirror
        )
        if not clearance:
            return None
        # Nothing is suspended until the job can start at once.
        slow = [victim for victim in clearance.victims if victim.how != "suspend" or is_leaving(victim)]
        for victim in slow or clearance.victims:
            if not is_leaving(victim):
                yield preempt(mirror, victim)
        if not slow:
            mirror.settle()
            while self._aside:  # More may have come free than this job needs.
                self._turns.push(self._aside.pop())
            return trial.now() or Slot(mirror.now, trial.length, clearance.fit)
        claim = Claim(trial.job.id, 0, mirror.now + trial.length.expected, clearance.fit.takes())
        mirror.ledger.planned.add(claim)
        self._kept_clear.append(claim)
        self._owed.add(trial.job.id)
        trial.shape.verdict = _PREEMPTING
        return None


def start(mirror: Mirror, trial: Trial, slot: Slot) -> StartJob | Resume:
    """Decide to start a job, and assume from now on that it runs."""
    job, roster = trial.job, mirror.roster
    if job.state == "S" and job.run:
        roster.put(replace(job, state="R", run=replace(job.run, suspended_by="")))
        mirror.claim(job.id)
        return Resume(job.id, job.run.attempt)
    if job.array:
        job = roster.next_subjob(job)
    walltime = None if trial.longest is None else slot.length.limit
    placement = slot.fit.placement()
    roster.assume_started(job, placement, mirror.now, walltime)
    mirror.claim(job.id, slot.fit.takes())
    return StartJob(job.id, job.version, placement, walltime)


def preempt(mirror: Mirror, victim: Victim) -> Preempt:
    job = mirror.roster.running[victim.job.id]
    assert job.run
    if victim.how == "suspend":
        mirror.roster.put(replace(job, state="S", run=replace(job.run, suspended_by="scheduler")))
    else:
        mirror.roster.put(replace(job, run=replace(job.run, stopping=victim.how)))
    return Preempt(job.id, job.run.attempt, victim.how)


def _explain(shape: Shape) -> Explain | None:
    verdict = shape.verdict
    if verdict is shape.told and not shape.untold:
        return None
    if (
        verdict is None
        or not shape.jobs
        or shape.job.state == "S"
        or (verdict == shape.told and not shape.untold)
    ):
        return None
    joined, shape.untold, shape.told = tuple(shape.untold), {}, verdict
    return Explain(shape.group, comment_for(verdict), joined, verdict.ineligible)


def comment_for(refusal: Refusal) -> str:
    return f"{'Can Never Run' if refusal.never else 'Not Running'}: {refusal.reason}"
