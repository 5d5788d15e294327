"""A run's link to its supervisor, which is replaced whenever it is lost."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec

from pbspy.link.replies import AwaitedReplies
from pbspy.model.record import Record
from pbspy.model.software import THIS_SOFTWARE, Software
from pbspy.mom import bulk
from pbspy.mom.supervisor import messages, record
from pbspy.mom.supervisor.asking import AnswerT, TaskQuestion
from pbspy.mom.supervisor.messages import FromSupervisor, StandingOrder
from pbspy.mom.supervisor.plan import ExecCommand, Progress
from pbspy.mom.supervisor_pool import SupervisorConnection, SupervisorPool

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 30
# How many supervisors a run may lose. One that has not begun is better off on another node.
_LOSSES_BEFORE_LAUNCH = 3
_LOSSES_AFTER_LAUNCH = 10
_EVICTION_SECONDS = 5
_AS_JSON = msgspec.to_builtins(THIS_SOFTWARE)

RECORD_LOST = "the node lost its record of the job"


class SupervisedSoFar(Record, frozen=True):
    """What a run's record says of its supervisors and their work."""

    progress: Progress = {}
    supervisor: str = ""  # the name of the last one
    software: Software = THIS_SOFTWARE  # of that one


class SupervisorLink:
    def __init__(
        self, job_id: str, pool: SupervisorPool, so_far: SupervisedSoFar, changed: Callable[[], None]
    ) -> None:
        self.progress = so_far.progress
        self.proposal: ExecCommand | None = None
        self.statuses: dict[int, int | None] = {}
        self.in_touch = False
        self.released = False  # the run has no supervisor, and gets no other
        self.last_heard = time.monotonic()
        self.name = so_far.supervisor
        self.software = so_far.software  # its supervisor may have outlived an upgrade
        self._job_id = job_id
        self._pool = pool
        self._changed = changed
        self._supervisor: SupervisorConnection | None = None
        self._cleared_away = False
        self._evicted = False
        self._losses = 0
        self._standing: dict[str, bytes] = {}  # encoded, by verb
        # From the clock, so that an answer meant for an earlier MOM matches nothing.
        self._replies = AwaitedReplies[object](first_number=time.monotonic_ns())
        self._ended = asyncio.Event()
        self._obituaries: dict[int, asyncio.Event] = {}

    async def hold(self, path: str, plan: bytes) -> str:
        """Keep a supervisor on the run whose record is at `path`, until it has been cleared away.

        Returns the reason if that cannot be done.
        """
        pause = 0.0
        while not self._evicted:
            problem = "the node lost the job's supervisor"
            try:
                await self._hold_one(path, plan)
            except OSError as error:
                problem = f"cannot start a supervisor: {error}"
            if self._evicted:
                break
            if self._cleared_away:
                return "" if "forget" in self._standing else RECORD_LOST
            if not os.path.exists(path):
                return RECORD_LOST
            allowed = _LOSSES_AFTER_LAUNCH if self.progress.get("launched") else _LOSSES_BEFORE_LAUNCH
            if self._losses >= allowed:
                return f"{problem}, {self._losses} times over: see mom_priv/supervisors.err"
            log.warning("%s; another takes over", problem, extra={"job": self._job_id})
            await asyncio.sleep(pause)
            pause = min(2 * pause + 0.05, _LONGEST_PAUSE)
        return ""

    @property
    def is_held(self) -> bool:
        return self._supervisor is not None

    @property
    def pid(self) -> int:
        """Of its supervisor, or 0 while that is not known."""
        return self._supervisor.pid if self._supervisor else 0

    def release(self) -> None:
        self.released = True
        self._announce(list(self._obituaries))
        self._changed()

    def order(self, order: StandingOrder, encoded: bytes | None = None) -> None:
        """Any later supervisor of the run gets it too. A bulky one is `encoded` away from the loop."""
        if encoded is None:
            encoded = messages.encode(order)
        self._standing[order["do"]] = encoded
        if self._supervisor:
            self._supervisor.send(encoded)

    def send(self, order: messages.PassingOrder) -> None:
        """It is lost if the run has no supervisor just now."""
        if self._supervisor:
            self._supervisor.send(bulk.as_json_at_once(order))

    async def ask(self, question: TaskQuestion[AnswerT]) -> AnswerT | None:
        """None means no, or that there is no supervisor to answer."""
        if not self._supervisor:
            return None
        with self._replies.expect() as (number, reply):
            self.send(messages.AskOrder(do="ask", number=number, question=question.as_list()))
            return cast("AnswerT | None", await reply)

    async def obituary(self, task: int) -> None:
        """Return when the task has ended, or the run has."""
        if self.statuses.get(task) is None:
            await self._obituaries.setdefault(task, asyncio.Event()).wait()

    def kill_supervisor(self) -> None:
        # One that is stuck in the kernel keeps its socket open, but will run no further.
        if self._supervisor and self._supervisor.kill():
            self._pool.remove_socket(self.name)

    async def evict(self) -> None:
        """Kill the run's supervisor, even one that this MOM has not met yet. The run gets no other."""
        self._evicted = True
        with suppress(OSError):  # TimeoutError is one
            supervisor = self._supervisor
            if supervisor is None and self.name:
                supervisor = await self._pool.find(self.name)
            async with asyncio.timeout(_EVICTION_SECONDS):
                while supervisor and supervisor.alive and not supervisor.kill():
                    await asyncio.sleep(0.05)
            if self.name:
                self._pool.remove_socket(self.name)

    async def _hold_one(self, path: str, plan: bytes) -> None:
        supervisor = await self._pool.find(self.name) if self.name else None
        try:
            if supervisor is None:
                supervisor = await self._hire(path)
            self.name = supervisor.name
            self.last_heard = time.monotonic()
            if self._evicted:
                supervisor.close()
            elif supervisor.alive:
                self._ended.clear()
                self._supervisor = supervisor
                supervisor.listener = self._hear
                # In one message, so that a run that has been stopped already cannot slip into starting.
                supervisor.send(messages.encode_take(plan, self._standing.values()))
                await self._ended.wait()
        finally:
            self._losses += 1

    async def _hire(self, path: str) -> SupervisorConnection:
        supervisor = await self._pool.hire()
        try:
            record.append(
                path, {"supervisor": supervisor.name, "supervisor_software": {supervisor.name: _AS_JSON}}
            )
        except OSError:
            self._pool.release(supervisor)
            raise
        self.software = THIS_SOFTWARE
        return supervisor

    def _hear(self, message: FromSupervisor | None) -> None:
        self.last_heard = time.monotonic()
        if message is None:
            self._part()
        elif "pid" in message:
            pass  # the `SupervisorConnection` has noted it
        elif "idle" in message:
            self._on_idle()
        elif "answer" in message:
            self._replies.settle(message["number"], message["answer"])
        elif "progress" in message:
            self.progress = message["progress"]
            self.proposal = message["proposal"]
            self._on_news(message.get("tasks", []))
        elif "tasks" in message:
            self._on_news(message["tasks"])
        elif "unknown" in message:
            log.error("its supervisor does not know %s", message["unknown"], extra={"job": self._job_id})
        else:
            log.error("ignoring a supervisor's message with %s", list(message), extra={"job": self._job_id})

    def _on_idle(self) -> None:
        if self._supervisor:
            self._cleared_away = True
            self.name = ""  # it is free for another run
            self._pool.release(self._supervisor)
            # One that still has children could not tell when its next run is over.
            if self.software != THIS_SOFTWARE or "unkillable" in self.progress:
                self._supervisor.close()
        self._part()

    def _part(self) -> None:
        self._supervisor = None
        self.in_touch = False
        for reply in self._replies.unanswered():
            reply.set_result(None)
        self._ended.set()

    def _on_news(self, tasks: messages.TaskStatuses) -> None:
        self.in_touch = True
        self.statuses.update(tasks)
        if self.progress.get("exited"):
            self._announce(list(self._obituaries))
        else:
            self._announce([task for task, status in tasks if status is not None])
        self._changed()

    def _announce(self, tasks: list[int]) -> None:
        for task in tasks:
            if obituary := self._obituaries.pop(task, None):
                obituary.set()
