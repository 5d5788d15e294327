"""The server's connection to the scheduler: changes go out, decisions come back."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pbspy.hooks.daemon.concurrency import ConcurrencyLimit
from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.link.channel import Channel
from pbspy.link.replies import AwaitedReplies
from pbspy.model.decisions import (
    Answer,
    Changes,
    Decision,
    Decisions,
    Estimate,
    Explain,
    FromScheduler,
    Hurry,
    Preempt,
    Query,
    Question,
    SetAside,
    StartJob,
)
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.reservation import Confirm
from pbspy.model.software import Capability
from pbspy.server.core import quarantine
from pbspy.server.core.access import the_server
from pbspy.server.core.reservations import confirm
from pbspy.server.core.runs import decisions
from pbspy.server.core.txn import PORTION, Txn
from pbspy.server.health.scheduler_health import SchedulerHealth
from pbspy.server.hooking.service import Hooking
from pbspy.server.pace import Pace
from pbspy.server.peers.inquiries import Inquiries
from pbspy.server.peers.scheduler_news import Bulletin, Untold, bare
from pbspy.server.peers.starting import Proposals, ask_hooks, conclude
from pbspy.server.site import Site

# With scheduling off, the scheduler only keeps its mirror current, and can do so in bulk.
IDLE_DELAY = 0.2
# An idle scheduler is answered this often, to see that it lives. Usage samples wait for that.
PULSE_SECONDS = 5
# A start that is refused this often within one pulse is not merely out of date.
MAX_REFUSALS = 3
COPIES_AT_ONCE = 2  # questions for which the scheduler makes a copy of itself
QUICK_AT_ONCE = 8  # those that it answers before a cycle
_LASTING_REFUSALS = (errors.HOOK_ERROR, errors.RESOURCES_UNAVAILABLE, errors.BAD_VALUE)

log = logging.getLogger(__name__)


class SchedulerLink:
    def __init__(self, site: Site, hooks: Hooking) -> None:
        self._site = site
        self._hooks = hooks
        self._channel: Channel | None = None
        self._untold = Untold()
        self._asking = False
        self._is_pulse = False  # the last answer had no news
        self._timer: asyncio.Handle | None = None
        self._cycle_began: float | None = None
        self._health = SchedulerHealth()
        self._reported: tuple[str, ...] = ()
        self._refusals: Counter[str] = Counter()
        self._pace = Pace()
        self._answers = AwaitedReplies[Answer]()
        self._proposals = Proposals(site.state, self._on_proposal_ended)
        self._for_qrun: dict[int, Job] = {}  # proposals, by the number of their question
        # Starts line up here, so that a cycle's worth of them does not stand before each submission.
        self._starts = ConcurrencyLimit(hooks.workers)
        self.inquiries = Inquiries(COPIES_AT_ONCE)
        self.quick_inquiries = Inquiries(QUICK_AT_ONCE)
        site.on_change.append(self._note)

    @property
    def connected(self) -> bool:
        return self._channel is not None

    @property
    def release(self) -> str | None:
        """Known once it has asked for the first time."""
        has_asked = self._asking or self._cycle_began is not None
        return self._channel.software.release if self._channel and has_asked else None

    @property
    def in_cycle(self) -> bool:
        return self.connected and not self._asking and not self._is_pulse

    @property
    def works(self) -> bool:
        """It is connected, and neither hangs nor keeps failing."""
        return self.connected and self._health.trouble(time.monotonic()) is None

    @property
    def problems(self) -> tuple[str, ...]:
        trouble = self._health.trouble(time.monotonic())
        return (trouble, *self._reported) if trouble else self._reported

    @property
    def silence(self) -> str | None:
        """Why a question would get no answer."""
        return self._health.hang(time.monotonic()) if self._channel else "the scheduler is not running"

    async def serve(self, channel: Channel) -> None:
        if self._channel:
            self._channel.close()
            self._let_go(announced=False)
        self._take_on(channel)
        pulse = self._site.spawn(self._keep_pulse())
        announced = False
        try:
            async for message in channel.messages(FromScheduler):
                if isinstance(message, Hurry):
                    self._wake(at_once=True)
                elif isinstance(message, Decisions):
                    await self._on_decisions(channel, message)
                elif message.leaving:
                    announced = True
                    break
                else:
                    await self._on_query(channel, message)
        finally:
            pulse.cancel()
            if self._channel is channel:
                self._let_go(announced=announced or channel.mismatch is not None)

    def _take_on(self, channel: Channel) -> None:
        log.info("the scheduler has connected")
        self._channel = channel
        self._asking = False
        self._cycle_began = None
        self._health.connected(time.monotonic())
        self._untold = Untold()
        self._untold.add_everything(self._site.state)
        for job_id in self._proposals.jobs:
            self._untold.add_job(job_id)
        self._site.apply(decisions.forget_explanations)

    def _let_go(self, *, announced: bool) -> None:
        log.info("lost the scheduler")
        self._channel = None
        self._untold = Untold()
        self._health.lost(time.monotonic(), announced=announced)
        for answer in self._answers.unanswered():
            answer.set_exception(PbsError(errors.NO_SCHEDULER))

    async def _keep_pulse(self) -> None:
        while True:
            await asyncio.sleep(PULSE_SECONDS)
            self._refusals.clear()
            self._wake(at_once=True)

    async def _on_query(self, channel: Channel, query: Query) -> None:
        is_first = self._cycle_began is None
        if self._cycle_began is not None:
            self._health.cycle_ended()
            if not self._is_pulse:
                self._site.timings.cycles.add(time.monotonic() - self._cycle_began)
        self._reported = query.problems
        for report in query.set_aside:
            self._set_aside(report)
            await self._pace.keep()
        if channel is self._channel:
            self._asking = True
            self._wake(at_once=is_first)

    async def ask(self, question: Question, patience: float = 60) -> Answer:
        """The question's number is filled in here."""
        async with self.acting_on(question, patience) as answer:
            return answer

    @asynccontextmanager
    async def acting_on(self, question: Question, patience: float = 60) -> AsyncIterator[Answer]:
        """As `ask`. Until the block ends, the scheduler assumes that the start in its answer is made."""
        if question.kind == "run" and question.job_id in self._proposals.jobs:
            raise PbsError(errors.BAD_STATE, hint="it is about to start, and waits for its runjob hooks")
        with self._answers.expect() as (number, answer):
            try:
                yield await self._answer_to(replace(question, number=number), answer, patience)
            finally:
                if proposed := self._for_qrun.pop(number, None):
                    self._proposals.end(proposed)

    async def _answer_to(self, question: Question, answer: asyncio.Future[Answer], patience: float) -> Answer:
        if silence := self.silence:
            raise PbsError(errors.NO_SCHEDULER, hint=silence)
        self._untold.questions[question.number] = replace(question, job=question.job and bare(question.job))
        self._wake(at_once=True)
        try:
            return await asyncio.wait_for(answer, patience)
        except TimeoutError:
            raise PbsError(
                errors.NO_SCHEDULER, hint=f"the scheduler gave no answer in {patience} s"
            ) from None
        finally:
            self._untold.questions.pop(question.number, None)

    def tell_to_quit(self) -> None:
        if self._channel:
            self._channel.send(Changes(quit=True))

    def _note(self, txn: Txn) -> None:
        if self._proposals.jobs:
            self._proposals.end_outdated(txn)
        if self._channel:
            self._untold.add(txn)
            self._wake()

    def _wake(self, *, at_once: bool = False) -> None:
        untold = self._untold
        if not (self._channel and self._asking):
            return
        if at_once or untold.questions or (untold.changed and self._site.state.server.scheduling):
            self._asking = False
            self._is_pulse = not (untold.changed or untold.questions)
            self._site.spawn(self._answer(self._channel))
        elif untold.changed and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(IDLE_DELAY, self._wake_late)

    def _wake_late(self) -> None:
        self._timer = None
        self._wake(at_once=bool(self._untold.changed))

    async def _answer(self, channel: Channel) -> None:
        if channel is not self._channel:
            return
        if self._timer:
            self._timer.cancel()
            self._timer = None
        untold = self._untold
        self._untold = Untold()
        try:
            bulletin = Bulletin(self._site.state, untold, self._proposals.as_shown(untold.changed["job"]))
            await self._site.durable()
            for changes in bulletin.messages(
                in_portions=channel.software.can(Capability.CHANGES_IN_PORTIONS)
            ):
                if channel is not self._channel:
                    return
                self._cycle_began = time.monotonic()
                self._health.cycle_began(self._cycle_began)
                channel.send(changes)
                if changes.more:
                    await channel.drain()
                    await asyncio.sleep(0)
        except Exception:
            channel.close()  # or the scheduler would wait for ever
            raise

    async def _on_decisions(self, channel: Channel, message: Decisions) -> None:
        self._health.heard(time.monotonic(), message.stuck_in)
        for decision in message.items:
            if channel is not self._channel:
                return
            try:
                if isinstance(decision, Explain):
                    await self._explain(decision)
                else:
                    self._act_on(decision)
            except Exception as error:
                self._failed_on(decision, error)
            await self._pace.keep()

    async def _explain(self, message: Explain) -> None:
        rest = self._site.apply(decisions.explain, message)
        for at in range(0, len(rest), PORTION):
            await self._site.committer.keep_pace()
            self._site.apply(decisions.accrue, rest[at : at + PORTION])
            self._health.heard(time.monotonic())

    def _act_on(self, decision: Decision) -> None:
        site = self._site
        if isinstance(decision, Estimate):
            site.apply(decisions.estimate, decision)
        elif isinstance(decision, Confirm):
            self._untold.changed["reservation"][decision.reservation_id] = None
            site.apply(confirm.on_decision, decision)
        elif isinstance(decision, Answer):
            self._on_answer(decision)
        elif isinstance(decision, StartJob):
            self._start(decision)
        elif isinstance(decision, Preempt) and (proposed := self._proposals.jobs.get(decision.job_id)):
            self._proposals.end(proposed)
        elif not isinstance(decision, Explain):
            try:
                site.apply(decisions.interrupt, decision)
            except PbsError:
                self._untold.add_job(decision.job_id)

    def _on_answer(self, answer: Answer) -> None:
        if self._answers.settle(answer.number, answer):
            # If the start cannot be made, qrun finds that out for itself.
            with suppress(PbsError):
                if answer.start:
                    self._for_qrun[answer.number] = self._propose(answer.start)

    def _start(self, order: StartJob) -> None:
        try:
            if self._hooks.wants("runjob") or self._hooks.wants("postqueuejob"):
                self._site.spawn(self._start_after_hooks(order, self._propose(order)))
            else:
                conclude(self._site, order, None)
        except PbsError as error:
            self._on_refusal(order.job_id, error, is_outdated=self._untold.has_job(order.job_id))

    def _propose(self, order: StartJob) -> Job:
        proposed = self._proposals.add(order)
        self._untold.add_job(proposed.id)
        return proposed

    async def _start_after_hooks(self, order: StartJob, proposed: Job) -> None:
        state = self._site.state
        proposals = self._proposals
        try:
            await self._hooks.until_vetted(proposed)
            async with self._starts:
                if proposals.stands(proposed):
                    verdict = await ask_hooks(state, self._hooks, the_server(state, "Scheduler"), order)
                    if proposals.stands(proposed):
                        conclude(self._site, order, verdict)
        except PbsError as error:
            self._on_refusal(order.job_id, error, is_outdated=False)
        except Exception as error:
            self._failed_on(order, error)
        finally:
            proposals.end(proposed)
            self._wake()

    def _on_proposal_ended(self, job: Job) -> None:
        if job.array_id and job.id not in self._site.state.jobs:
            self._untold.unstarted[job.id] = job
        self._untold.add_job(job.id)
        self._wake()

    def _on_refusal(self, job_id: str, error: PbsError, *, is_outdated: bool) -> None:
        """Most refusals are for a change that the scheduler is about to see. It then tries again."""
        self._untold.add_job(job_id)
        if not is_outdated:
            self._refusals[job_id] += 1
        if error.code in _LASTING_REFUSALS or (not is_outdated and self._refusals[job_id] >= MAX_REFUSALS):
            reason = error.text
            if error.hint and error.code != errors.HOOK_ERROR:
                reason += f": {error.hint}"
            log.info("not started: %s", reason, extra={"job": job_id})
            self._untold.refused[job_id] = reason
            self._site.apply(decisions.note_refusal, job_id, reason)

    def _failed_on(self, decision: Decision, error: Exception) -> None:
        subject = _subject_of(decision)
        if subject is None:
            self._site.faults.about_task("acting on the scheduler's decisions", error)
            return
        kind, key = subject
        if kind == "job":
            self._untold.add_job(key)
        if (culprit := decisions.culprit(self._site.state, kind, key)) is not None:
            self._site.apply(quarantine.blame, kind, culprit, error)

    def _set_aside(self, report: SetAside) -> None:
        kind = report.kind
        if (culprit := decisions.culprit(self._site.state, kind, report.key)) is not None:
            self._site.apply(quarantine.set_aside, kind, culprit, f"error in the scheduler: {report.cause}")
            self._site.faults.counts[kind] += 1
            log.error("set %s %s aside after an error in the scheduler; see sched_logs", kind, culprit)


def _subject_of(decision: Decision) -> tuple[str, str] | None:
    """The kind and id of the record that it is about, if that is a single one."""
    if isinstance(decision, Confirm):
        return "reservation", decision.reservation_id
    if isinstance(decision, Answer):
        return ("job", decision.start.job_id) if decision.start else None
    return None if isinstance(decision, Explain) else ("job", decision.job_id)
