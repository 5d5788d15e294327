"""A run's link to its supervisor, which is replaced whenever it is lost."""

import asyncio
import itertools
import json
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pbspy.mom.supervisor import record
from pbspy.mom.supervisor.plan import VERSION, Command, Progress
from pbspy.mom.supervisors import Supervisor, Supervisors

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 30
# How many supervisors a run may lose. One that has not begun is better off on another node.
_LOSSES_BEFORE_LAUNCH = 3
_LOSSES_AFTER_LAUNCH = 10
_EVICTION_SECONDS = 5

RECORD_LOST = "the node lost its record of the job"


class Tether:
    def __init__(self, supervisors: Supervisors, facts: dict[str, Any], changed: Callable[[], None]) -> None:
        self.progress: Progress = record.progress_in(facts)
        self.proposal: Command | None = None
        self.statuses: dict[int, int | None] = {}
        self.in_touch = False
        self.released = False  # the run has no supervisor, and gets no other
        self.last_heard = time.monotonic()
        self.name: str = facts.get("supervisor", "")
        # Its supervisor has outlived an upgrade.
        self.outdated = bool(self.name) and facts.get("supervisor_version", 1) < VERSION
        self._supervisors, self._changed = supervisors, changed
        self._supervisor: Supervisor | None = None
        self._cleared_away = False
        self._evicted = False
        self._losses = 0
        self._standing: dict[str, bytes] = {}
        self._answers: dict[int, asyncio.Future[Any]] = {}
        # From the clock, so that an answer meant for an earlier MOM matches nothing.
        self._numbers = itertools.count(time.monotonic_ns())
        self._ended = asyncio.Event()
        self._obituaries: dict[int, asyncio.Event] = {}

    async def hold(self, job_id: str, path: str, plan: bytes) -> str:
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
            if self._losses >= (
                _LOSSES_AFTER_LAUNCH if self.progress.get("launched") else _LOSSES_BEFORE_LAUNCH
            ):
                return f"{problem}, {self._losses} times over: see mom_priv/supervisors.err"
            log.warning("%s; another takes over", problem, extra={"job": job_id})
            await asyncio.sleep(pause)
            pause = min(2 * pause + 0.05, _LONGEST_PAUSE)
        return ""

    @property
    def is_held(self) -> bool:
        return self._supervisor is not None

    def release(self) -> None:
        self.released = True
        self._announce(list(self._obituaries))
        self._changed()

    def order(self, verb: str, **details: object) -> None:
        """An order that stands: any later supervisor of the run gets it too."""
        self.order_encoded(verb, _encode(verb, details))

    def order_encoded(self, verb: str, message: bytes) -> None:
        self._standing[verb] = message
        if self._supervisor:
            self._supervisor.send(message)

    def send(self, verb: str, **details: object) -> None:
        if self._supervisor:
            self._supervisor.send(_encode(verb, details))

    async def ask(self, question: list[Any]) -> Any:
        if not self._supervisor:
            return None
        number = next(self._numbers)
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        self.send("ask", number=number, question=question)
        try:
            return await answer
        finally:
            del self._answers[number]

    async def obituary(self, task: int) -> None:
        """Return when the task has ended, or the run has."""
        if self.statuses.get(task) is None:
            await self._obituaries.setdefault(task, asyncio.Event()).wait()

    def kill_supervisor(self) -> None:
        # One that is stuck in the kernel keeps its socket open, but will run no further.
        if self._supervisor and self._supervisor.kill():
            self._supervisors.remove_socket(self.name)

    async def evict(self) -> None:
        """Kill the run's supervisor, even one that this MOM has not met yet. The run gets no other."""
        self._evicted = True
        with suppress(OSError):  # TimeoutError is one
            supervisor = self._supervisor or (await self._supervisors.find(self.name) if self.name else None)
            async with asyncio.timeout(_EVICTION_SECONDS):
                while supervisor and supervisor.alive and not supervisor.kill():
                    await asyncio.sleep(0.05)
            if self.name:
                self._supervisors.remove_socket(self.name)

    async def _hold_one(self, path: str, plan: bytes) -> None:
        supervisor = await self._supervisors.find(self.name) if self.name else None
        try:
            if supervisor is None:
                supervisor = await self._hire(path)
            self.name, self.last_heard = supervisor.name, time.monotonic()
            if self._evicted:
                supervisor.close()
            elif supervisor.alive:
                self._ended.clear()
                self._supervisor, supervisor.listener = supervisor, self._hear
                # In one message, so that a run that has been stopped already cannot slip into starting.
                standing = b",".join(self._standing.values())
                supervisor.send(b'{"do": "take", "plan": %b, "standing": [%b]}' % (plan, standing))
                await self._ended.wait()
        finally:
            self._losses += 1

    async def _hire(self, path: str) -> Supervisor:
        supervisor = await self._supervisors.hire()
        try:
            record.append(path, {"supervisor": supervisor.name, "supervisor_version": VERSION})
        except OSError:
            self._supervisors.release(supervisor)
            raise
        return supervisor

    def _hear(self, message: dict[str, Any] | None) -> None:
        self.last_heard = time.monotonic()
        if message is None or "idle" in message:
            if message and self._supervisor:
                self._cleared_away = True
                self.name = ""  # it is free for another run
                self._supervisors.release(self._supervisor)
                if self.outdated:
                    self._supervisor.close()
            self._supervisor, self.in_touch = None, False
            for number in self._answers:
                self._settle(number, None)
            self._ended.set()
        elif "answer" in message:
            self._settle(message["number"], message["answer"])
        elif "pid" not in message:
            self.in_touch = True
            self.statuses.update(message.get("tasks", ()))
            if "progress" in message:
                self.progress, self.proposal = message["progress"], message["proposal"]
            ended = [task for task, status in message.get("tasks", ()) if status is not None]
            self._announce(list(self._obituaries) if "exited" in self.progress else ended)
            self._changed()

    def _announce(self, tasks: list[int]) -> None:
        for task in tasks:
            if obituary := self._obituaries.pop(task, None):
                obituary.set()

    def _settle(self, number: int, value: object) -> None:
        if (answer := self._answers.get(number)) and not answer.done():
            answer.set_result(value)


def _encode(verb: str, details: dict[str, object]) -> bytes:
    return json.dumps({"do": verb, **details}).encode()
