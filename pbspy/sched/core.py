"""The scheduler without I/O or a clock: `apply` what changed, then take the decisions of a `cycle`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pbspy.model.decisions import (
    Answer,
    Changes,
    Decision,
    Estimate,
    Preempt,
    Question,
    QuestionKind,
    Resume,
    StartJob,
)
from pbspy.model.job import Job
from pbspy.sched.api import FOREVER
from pbspy.sched.capacity.timeline import Claim
from pbspy.sched.cycle.backfill_plans import BackfillPlans
from pbspy.sched.cycle.cycle import Cycle, CycleMemory
from pbspy.sched.cycle.skip_cache import SkipCache
from pbspy.sched.effort import Effort
from pbspy.sched.faults import one_line
from pbspy.sched.mirror.backlog import Shape
from pbspy.sched.mirror.known_jobs import holds_nodes
from pbspy.sched.policies.config import DISABLED, RESOURCES, SchedConfig
from pbspy.sched.policies.loader import Policies, PolicyFailed
from pbspy.sched.policies.view import ClusterView
from pbspy.sched.questions import answer, make_room
from pbspy.sched.reservations.confirm import Confirmer

_IN_EVERY_SHAPE = frozenset({"queue", "resources", "chunks", "place"})
_UNHASHABLE = frozenset({"inert", "estimated", "run"})
# Only a copy of the scheduler can answer these, and making one is I/O: see `take_inquiries`.
_INQUIRIES = QuestionKind.WHY, QuestionKind.SHARE
QRUN_PATIENCE = 50  # seconds that qrun waits for preempted jobs to end; the server waits 60
LONGEST_PROBLEM = 2000


class Core:
    """`folder` is where policies may write. `cpu_clock` is for `Effort` alone."""

    def __init__(
        self,
        policies: Policies,
        config: SchedConfig,
        folder: Path | None = None,
        cpu_clock: Callable[[], float] = lambda: 0,
    ) -> None:
        self.view = ClusterView(policies, config, folder, Effort(cpu_clock))
        self.mirror = self.view.mirror
        self._policies = policies
        self.plans = BackfillPlans(self.mirror)
        self._skip_cache = SkipCache(self.view)
        self._confirmer = Confirmer(self.view, self.plans)
        policies.switch_off(config.value(DISABLED))
        self._configured = False
        self._questions: list[Question] = []
        self._forced: list[tuple[Question, int]] = []  # each qrun that waits for victims, and until when
        self._kept_clear: list[Claim] = []  # for those, during a cycle
        self._inquiries: list[Question] = []
        self._late_answers: list[Answer] = []  # to those
        self._asked: dict[str, StartJob | Preempt | Resume] = {}  # what the server has yet to confirm
        self._memory = CycleMemory()
        self._timed_cycle = 0
        self._has_cause = True  # something has happened that could change a decision
        self._following_up = False

    def configure(self, config: SchedConfig) -> None:
        self.view.config = config
        self._memory.jobs_blamed = 0
        self._configured = False

    def _set_time(self, now: int) -> None:
        if now >= self.mirror.now:
            self.mirror.now = now
            return
        self.mirror.turn_back(now)
        self.view.effort.forget()
        self._timed_cycle = now
        self._forced = [(question, min(until, now + QRUN_PATIENCE)) for question, until in self._forced]

    def _take_config(self) -> None:
        if not self._configured:
            self._configured = self._has_cause = True
            self.mirror.schedule_only(self.view.config.value(RESOURCES))
            self.mirror.stamps.settings_changed()
            self._policies.answers("configured", self.view)

    def apply(self, changes: Changes, now: int) -> None:
        mirror = self.mirror
        known_jobs = self.mirror.known_jobs
        self._set_time(now)
        mirror.apply_site(changes)
        if mirror.steering.apply(changes.barred, mirror.now):
            mirror.stamps.settings_changed()
            self._has_cause = True
        if mirror.lacks.apply(changes.lacking):
            mirror.stamps.settings_changed()
            self._has_cause = True
        self._take_config()
        news = known_jobs.news
        known_jobs.undo_provisional()
        refused = self._unconfirmed(changes)
        by_hand = bool(refused) and any(
            holds_nodes(job) and job.id not in known_jobs.holding for job in changes.jobs
        )
        for job in changes.ended_jobs:
            known_jobs.drop(job.id)
            self._memory.immune.discard(job.id)
        for job in *changes.jobs, *changes.usage_changed:
            known_jobs.put(job)
        for job_id in refused:
            known_jobs.park(job_id)
        for job in *changes.usage_changed, *changes.jobs, *changes.ended_jobs:
            if job.run:
                self._policies.answers("usage_changed", job, self.view)
        self._questions += changes.questions
        if self._confirmer.apply(changes):
            known_jobs.unpark()
            self._has_cause = True
        site = (
            changes.server or changes.scheduler or changes.queues or changes.gone_queues or changes.resources
        )
        if site or by_hand or changes.nodes or changes.gone_nodes or changes.ended_jobs:
            # Whatever the server objected to may have changed too.
            known_jobs.unpark()
            self._has_cause = True
        if known_jobs.news != news or refused or changes.questions:
            self._has_cause = True

    def _unconfirmed(self, changes: Changes) -> list[str]:
        """The starts and resumptions that did not happen."""
        asked = self._asked
        self._asked = {}
        refused = list(changes.refused)
        if not asked:
            return refused
        sent = {job.id: job for job in (*changes.jobs, *changes.ended_jobs)}
        for job_id, decision in asked.items():
            job = sent.get(job_id)
            if job is None:
                # A subjob that did not start has no record, so only its array's comes back.
                if (assumed := self.mirror.known_jobs.by_id.get(job_id)) and assumed.array_id in sent:
                    self.mirror.known_jobs.drop(job_id)
            elif holds_nodes(job) and job.run:
                if isinstance(decision, Resume) and job.state == "S":
                    refused.append(job_id)
                elif isinstance(decision, Preempt) and job.state == "R" and not job.run.stopping:
                    self._memory.immune.add(job_id)
                    self._has_cause = True
        return refused

    def will_schedule(self, now: int) -> bool:
        """After `apply`: whether a cycle would look at any waiting job."""
        if self._forced or any(question.kind == QuestionKind.RUN for question in self._questions):
            return True
        is_due = self._has_cause or self._following_up or now >= self.next_wake
        return is_due and bool(self.mirror.server.scheduling)

    def cycle(
        self,
        now: int,
        out_of_time: Callable[[], bool] = lambda: False,
        on_turn: Callable[[Shape], None] = lambda _: None,
    ) -> Iterator[Decision]:
        """Decides nothing if nothing has happened and no timer is due."""
        mirror = self.mirror
        view = self.view
        self._set_time(now)
        self._take_config()
        if mirror.now >= self._timed_cycle:
            mirror.known_jobs.unpark()
            self._memory.immune.clear()
        has_cause = self._has_cause or mirror.now >= self.next_wake
        if not (has_cause or self._following_up):
            return
        view.following_up = not has_cause
        self._has_cause = False
        self._following_up = False
        if (
            mirror.now >= self._timed_cycle
            or mirror.server.scheduler_iteration < self._timed_cycle - mirror.now
        ):
            self._timed_cycle = mirror.now + max(1, mirror.server.scheduler_iteration)
        view.wake = FOREVER
        try:
            for decision in self._decide(out_of_time, on_turn):
                if isinstance(decision, StartJob | Preempt | Resume):
                    self._asked[decision.job_id] = decision
                yield decision
        finally:
            while self._kept_clear:
                mirror.stop_keeping(self._kept_clear.pop())

    def _decide(
        self, out_of_time: Callable[[], bool], on_turn: Callable[[Shape], None]
    ) -> Iterator[Decision]:
        mirror = self.mirror
        view = self.view
        prime = self._policies.first("is_prime", view) is not False
        if prime != view.prime:
            view.prime = prime
            mirror.stamps.settings_changed()
        self._confirmer.update_bookings()
        if self._needs_the_timeline():
            mirror.settle()
        questions = self._questions
        self._questions = []
        forced = self._forced
        self._forced = []
        for question, until in forced:
            yield from self._force(question, until)
        for question in questions:
            if question.kind == QuestionKind.RUN:
                yield from self._force(question, mirror.now + QRUN_PATIENCE)
            elif question.kind in _INQUIRIES:
                self._inquiries.append(question)
            else:
                yield answer(question, view, self.plans)
        while self._late_answers:
            yield self._late_answers.pop()
        if mirror.server.scheduling:
            self._policies.answers("begin_cycle", view)
            yield from self._confirmer.decide()
            if mirror.known_jobs.backlog.shapes or self.plans.plans:
                mirror.settle()
                mirror.known_jobs.backlog.split_by(self._job_fields())
                yield from Cycle(view, self.plans, self._skip_cache, self._memory).run(out_of_time, on_turn)
            self._policies.answers("end_cycle", view)
        while mirror.new_guesses:
            job_id, seconds = mirror.new_guesses.popitem()
            yield Estimate(job_id, {"soft_walltime": seconds})

    def _needs_the_timeline(self) -> bool:
        """An idle site's is not built: its nodes may be arriving by the thousand."""
        mirror = self.mirror
        if mirror.server.scheduling and mirror.known_jobs.backlog.shapes:
            return True
        if self._questions or self._forced or mirror.holdings or mirror.known_jobs.holding:
            return True
        return mirror.next_change < FOREVER

    def take_inquiries(self) -> list[Question]:
        """After a cycle, the questions that it left for `why` to answer."""
        inquiries = self._inquiries
        self._inquiries = []
        return inquiries

    def answer_later(self, answer: Answer) -> None:
        """To one of those. The next cycle passes it on."""
        self._late_answers.append(answer)

    def _job_fields(self) -> tuple[str, ...]:
        failures = self._policies.failures
        fields = set(self._policies.joined("job_fields", self.view))
        fields.update(self.mirror.steering.job_fields(self.mirror.now))
        fields.update(self.mirror.lacks.job_fields())
        if unknown := fields.difference(Job.__struct_fields__):
            self._policies.failed(
                "a policy failed in job_fields", LookupError(f"jobs have no {min(unknown)}")
            )
        if self._policies.failures != failures:
            fields.add("id")  # or one job's answer would stand for jobs that differ
        # Fields that hold a dict cannot be compared by hash; the id tells jobs apart as well.
        return tuple(
            sorted({"id" if name in _UNHASHABLE else name for name in fields - unknown} - _IN_EVERY_SHAPE)
        )

    def _force(self, question: Question, until: int) -> Iterator[Decision]:
        claim = None
        try:
            if self.mirror.now < until:
                claim = yield from make_room(question, self.view, self.plans, self._memory.immune)
        except PolicyFailed:
            pass  # The answer says so.
        except Exception as error:
            self._policies.failed("no room could be made for qrun", error)
        if claim:
            self.mirror.keep_clear(claim)
            self._kept_clear.append(claim)
            self._forced.append((question, until))
            self.view.wake_at(until)
        else:
            yield answer(question, self.view, self.plans)

    @property
    def next_wake(self) -> int:
        """When a cycle is due even if nothing changes."""
        planned = self.plans.next_start if self.mirror.server.scheduling else FOREVER
        return min(self.view.wake, self._timed_cycle, self.mirror.next_change, planned)

    @property
    def problems(self) -> tuple[str, ...]:
        """With the records to be set aside, until those are taken for the server."""
        view = self.view
        lines = (
            *view.config.problems,
            *view.config.unknown(RESOURCES, "resource", self.mirror.catalog),
            *view.config.unknown(DISABLED, "policy", self._policies.names),
            *self._policies.problems.values(),
            *view.reports.values(),
            *(f"{each.kind} {each.key}: {each.cause}" for each in view.faults.unreported.values()),
        )
        return tuple(one_line(str(line), LONGEST_PROBLEM) for line in lines)

    def finish_background(self, result: Callable[[], Any], done: Callable[[Any], None]) -> None:
        """`result` returns or raises what the work did."""
        self._following_up = True
        try:
            done(result())
        except (Exception, SystemExit) as error:
            self._policies.failed("a policy's background work failed", error)

    def run_background(self) -> bool:
        """Do the pending work here and now, as a simulation must. Whether there was any."""
        pending = self.view.background
        self.view.background = []
        for work, done in pending:
            self.finish_background(work, done)
        return bool(pending)

    def shut_down(self) -> None:
        if self.mirror.now:
            self._policies.answers("shutdown", self.view)
