"""The server's connection to the scheduler: changes go out, decisions come back."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count

from pbspy.hooks.turns import Turns
from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.link.channel import Channel
from pbspy.model.decisions import (
    Answer,
    Changes,
    Decision,
    Estimate,
    Explain,
    FromScheduler,
    Hurry,
    Preempt,
    Query,
    Question,
    StartJob,
)
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.record import replace
from pbspy.model.reservation import Confirm
from pbspy.model.reservation_attributes import without_secrets
from pbspy.server.core import decisions
from pbspy.server.core.access import the_server
from pbspy.server.core.explanations import Explanations
from pbspy.server.core.reservations import confirm
from pbspy.server.core.txn import Txn
from pbspy.server.hooking.service import Hooking
from pbspy.server.site import Site
from pbspy.server.starting import Proposals, ask_hooks, conclude

# With scheduling off, the scheduler only keeps its mirror current, and can do so in bulk.
IDLE_DELAY = 0.2
DECISIONS_PER_TURN = 100
INQUIRIES_AT_ONCE = 2  # for each, the scheduler makes a copy of itself

log = logging.getLogger(__name__)


class Backlog:
    """What one connection has not been told yet. It holds each record at most once."""

    def __init__(self) -> None:
        self.changed: dict[tuple[str, str], None] = {}
        self.sampled: dict[str, None] = {}
        self.ended: list[Job] = []
        self.unstarted: dict[str, Job] = {}  # subjobs that were shown as started, and have no record
        self.questions: list[Question] = []
        self.refused: dict[str, str] = {}


class SchedulerLink:
    def __init__(self, site: Site, hooks: Hooking) -> None:
        self._site, self._hooks = site, hooks
        self._channel: Channel | None = None
        self._backlog = Backlog()
        self._asking = False
        self._timer: asyncio.Handle | None = None
        self._cycle_began = 0.0
        self._numbers = count()
        self._answers: dict[int, asyncio.Future[Answer]] = {}
        self._proposals = Proposals(site.state, self._on_proposal_ended)
        self._for_qrun: dict[int, Job] = {}  # proposals, by the number of their question
        # Starts line up here, so that a cycle's worth of them does not stand before each submission.
        self._starts = Turns(hooks.workers)
        self.inquiries = asyncio.Semaphore(INQUIRIES_AT_ONCE)
        self.problems: tuple[str, ...] = ()
        site.on_change.append(self._note)

    @property
    def connected(self) -> bool:
        return self._channel is not None

    @property
    def in_cycle(self) -> bool:
        return self.connected and not self._asking

    async def serve(self, channel: Channel) -> None:
        if self._channel:
            self._channel.close()
        state = self._site.state
        self._channel, self._backlog, self._asking = channel, Backlog(), False
        self._backlog.changed = {(kind, key): None for kind, table in state.tables.items() for key in table}
        self._backlog.changed.update({("job", job_id): None for job_id in self._proposals.jobs})
        self._backlog.changed["scheduler", ""] = self._backlog.changed["resource", ""] = None
        state.explanations = Explanations()
        self._cycle_began = 0
        log.info("the scheduler has connected")
        try:
            async for message in channel.messages(FromScheduler):
                if isinstance(message, Query):
                    if self._cycle_began:
                        self._site.timings.cycles.add(time.monotonic() - self._cycle_began)
                    self._asking, self.problems = True, message.problems
                    self._wake(at_once=not self._cycle_began)
                    continue
                if isinstance(message, Hurry):
                    self._wake(at_once=True)
                    continue
                for position, decision in enumerate(message.items, 1):
                    self._act_on(decision)
                    if position % DECISIONS_PER_TURN == 0:
                        await asyncio.sleep(0)
        finally:
            if self._channel is channel:
                log.info("lost the scheduler")
                self._channel, self._backlog = None, Backlog()
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_exception(PbsError(errors.NO_SCHEDULER))

    async def ask(self, question: Question, patience: float = 60) -> Answer:
        """The question's number is filled in here."""
        async with self.acting_on(question, patience) as answer:
            return answer

    @asynccontextmanager
    async def acting_on(self, question: Question, patience: float = 60) -> AsyncIterator[Answer]:
        """As `ask`. Until the block ends, the scheduler assumes that the start in its answer is made."""
        if question.kind == "run" and question.job_id in self._proposals.jobs:
            raise PbsError(errors.BAD_STATE, hint="it is about to start, and waits for its runjob hooks")
        number = next(self._numbers)
        try:
            yield await self._answer_to(replace(question, number=number), patience)
        finally:
            if proposed := self._for_qrun.pop(number, None):
                self._proposals.end(proposed)

    async def _answer_to(self, question: Question, patience: float) -> Answer:
        if not self._channel:
            raise PbsError(errors.NO_SCHEDULER, hint="the scheduler is not running")
        answer = self._answers[question.number] = asyncio.Future[Answer]()
        self._backlog.questions.append(replace(question, job=question.job and bare(question.job)))
        self._wake(at_once=True)
        try:
            return await asyncio.wait_for(answer, patience)
        except TimeoutError:
            raise PbsError(
                errors.NO_SCHEDULER, hint=f"the scheduler gave no answer in {patience} s"
            ) from None
        finally:
            del self._answers[question.number]

    def tell_to_quit(self) -> None:
        if self._channel:
            self._channel.send(Changes(quit=True))

    def _note(self, txn: Txn) -> None:
        if self._proposals.jobs:
            self._proposals.end_outdated(txn)
        if not self._channel:
            return
        backlog = self._backlog
        for place in txn.before:
            if place in txn.urgent:
                backlog.changed[place] = None
            elif place[0] == "job":
                backlog.sampled[place[1]] = None
        backlog.ended += txn.finished
        self._wake()

    def _wake(self, *, at_once: bool = False) -> None:
        backlog, loop = self._backlog, asyncio.get_running_loop()
        if not (self._channel and self._asking):
            return
        if at_once or backlog.questions or (backlog.changed and self._site.state.server.scheduling):
            self._asking = False
            self._site.spawn(self._answer())
        elif (backlog.changed or backlog.sampled) and not self._timer:
            self._timer = loop.call_later(IDLE_DELAY if backlog.changed else 5, self._wake_late)

    def _wake_late(self) -> None:
        self._timer = None
        self._wake(at_once=bool(self._backlog.changed or self._backlog.sampled))

    async def _answer(self) -> None:
        if self._timer:
            self._timer.cancel()
        channel, backlog, self._backlog, self._timer = self._channel, self._backlog, Backlog(), None
        changes = self._changes(backlog)
        await self._site.durable()
        if channel and channel is self._channel:
            self._cycle_began = time.monotonic()
            channel.send(changes)

    def _changes(self, backlog: Backlog) -> Changes:
        state = self._site.state
        keys: dict[str, list[str]] = {kind: [] for kind in state.tables}
        for kind, key in backlog.changed:
            keys[kind].append(key)
        sampled = (state.jobs.get(key) for key in backlog.sampled if ("job", key) not in backlog.changed)
        jobs = [bare(job) for key in keys["job"] if (job := self._proposals.shown(key))]
        # The scheduler forgets a finished job, and finds the subjob's index in its array again.
        jobs += (
            replace(bare(job), state="X", run=None)
            for job in backlog.unstarted.values()
            if not self._proposals.shown(job.id)
        )
        return Changes(
            server=state.server if keys["server"] else None,
            scheduler=state.scheduler if keys["scheduler"] else None,
            resources=tuple(state.resources.values()) if keys["resource"] else None,
            queues=tuple(state.queues[key] for key in keys["queue"] if key in state.queues),
            nodes=tuple(state.nodes[key] for key in keys["node"] if key in state.nodes),
            jobs=tuple(jobs),
            ended_jobs=tuple(map(bare, backlog.ended)),
            usage_changed=tuple(bare(job) for job in sampled if job and job.run),
            gone_queues=tuple(key for key in keys["queue"] if key not in state.queues),
            gone_nodes=tuple(key for key in keys["node"] if key not in state.nodes),
            reservations=tuple(
                map(without_secrets, filter(None, map(state.reservations.get, keys["reservation"])))
            ),
            gone_reservations=tuple(key for key in keys["reservation"] if key not in state.reservations),
            questions=tuple(backlog.questions),
            refused=backlog.refused,
        )

    def _act_on(self, decision: Decision) -> None:
        site = self._site
        if isinstance(decision, Explain):
            site.apply(decisions.explain, decision)
        elif isinstance(decision, Estimate):
            site.apply(decisions.estimate, decision)
        elif isinstance(decision, Confirm):
            self._backlog.changed["reservation", decision.reservation_id] = None
            site.apply(confirm.on_decision, decision)
        elif isinstance(decision, Answer):
            if (answer := self._answers.get(decision.number)) and not answer.done():
                answer.set_result(decision)
                # If the start cannot be made, qrun finds that out for itself.
                with suppress(PbsError):
                    if decision.start:
                        self._for_qrun[decision.number] = self._propose(decision.start)
        elif isinstance(decision, Preempt) and (proposed := self._proposals.jobs.get(decision.job_id)):
            self._proposals.end(proposed)
        else:
            try:
                if not isinstance(decision, StartJob):
                    site.apply(decisions.interrupt, decision)
                elif self._hooks.wants("runjob"):
                    site.spawn(self._start_after_hooks(decision, self._propose(decision)))
                else:
                    conclude(site, decision, None)
            except PbsError as error:
                self._on_refusal(decision.job_id, error, starting=isinstance(decision, StartJob))

    def _propose(self, order: StartJob) -> Job:
        proposed = self._proposals.add(order)
        self._tell_again(proposed.id)
        return proposed

    async def _start_after_hooks(self, order: StartJob, proposed: Job) -> None:
        state, proposals = self._site.state, self._proposals
        try:
            async with self._starts:
                if proposals.stands(proposed):
                    verdict = await ask_hooks(state, self._hooks, the_server(state, "Scheduler"), order)
                    if proposals.stands(proposed):
                        conclude(self._site, order, verdict)
        except PbsError as error:
            self._on_refusal(order.job_id, error, starting=True)
        finally:
            proposals.end(proposed)
            self._wake()

    def _on_proposal_ended(self, job: Job) -> None:
        if job.array_id and job.id not in self._site.state.jobs:
            self._backlog.unstarted[job.id] = job
        self._tell_again(job.id)
        self._wake()

    def _tell_again(self, job_id: str) -> None:
        """A subjob goes with its array."""
        number, _, rest = job_id.partition("[")
        for named in {job_id, f"{number}[]{rest.partition(']')[2]}" if rest else job_id}:
            self._backlog.changed["job", named] = None

    def _on_refusal(self, job_id: str, error: PbsError, *, starting: bool) -> None:
        self._tell_again(job_id)
        # Anything else means that the scheduler had not yet seen a change, which it is about to.
        if starting and error.code in (errors.HOOK_ERROR, errors.RESOURCES_UNAVAILABLE, errors.BAD_VALUE):
            reason = error.text if error.code == errors.HOOK_ERROR else f"{error.text}: {error.hint}"
            log.info("not started: %s", reason, extra={"job": job_id})
            self._backlog.refused[job_id] = reason
            self._site.apply(decisions.note_refusal, job_id, reason)


def bare(job: Job) -> Job:
    return replace(JOB_ATTRIBUTES.without_secrets(job), output_path="", error_path="")
