"""A run's link to its supervisor, which is replaced whenever it is lost."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from typing import Any

from pbspy.mom.supervisor import record
from pbspy.mom.supervisor.plan import Command, Plan, Progress
from pbspy.mom.supervisors import Supervisor, Supervisors

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 30


class Tether:
    def __init__(self, supervisors: Supervisors, facts: dict[str, Any], changed: Callable[[], None]) -> None:
        self.progress: Progress = record.progress_in(facts)
        self.proposal: Command | None = None
        self.statuses: dict[int, int | None] = {}
        self.released = self.in_touch = False
        self.last_heard = time.monotonic()
        self.name: str = facts.get("supervisor", "")
        self._supervisors, self._changed = supervisors, changed
        self._supervisor: Supervisor | None = None
        self._standing: dict[str, dict[str, Any]] = {}
        self._answers: dict[int, asyncio.Future[Any]] = {}
        # From the clock, so that an answer meant for an earlier MOM matches nothing.
        self._numbers = itertools.count(time.monotonic_ns())
        self._ended = asyncio.Event()
        self._obituaries: dict[int, asyncio.Event] = {}

    async def hold(self, plan: Plan) -> None:
        """Keep a supervisor on the run until it has been forgotten and cleared away."""
        pause, about = 0.0, {"job": plan["job_id"]}
        while not self.released:
            try:
                await self._hold_one(plan)
            except FileNotFoundError:
                self.released = True  # the supervisor removed the record before it went
            except OSError as error:
                log.error("cannot start a supervisor: %s", error, extra=about)
            if not self.released:
                log.warning("lost the supervisor; another takes over", extra=about)
                await asyncio.sleep(pause)
                pause = min(2 * pause + 0.05, _LONGEST_PAUSE)
        self._announce(list(self._obituaries))
        self._changed()

    def order(self, verb: str, **details: object) -> None:
        """An order that stands: any later supervisor of the run gets it too."""
        self._standing[verb] = details
        self.send(verb, **details)

    def send(self, verb: str, **details: object) -> None:
        if self._supervisor:
            self._supervisor.send(verb, **details)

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

    async def _hold_one(self, plan: Plan) -> None:
        supervisor = await self._supervisors.find(self.name) if self.name else None
        if supervisor is None:
            supervisor = await self._supervisors.hire()
            try:
                record.append(plan["record"], {"supervisor": supervisor.name})
            except OSError:
                self._supervisors.release(supervisor)
                raise
        self.name, self.last_heard = supervisor.name, time.monotonic()
        if supervisor.alive:
            self._ended.clear()
            self._supervisor, supervisor.listener = supervisor, self._hear
            # In one message, so that a run that has been stopped already cannot slip into starting.
            standing = [{"do": verb, **details} for verb, details in self._standing.items()]
            self.send("take", plan=plan, standing=standing)
            await self._ended.wait()

    def _hear(self, message: dict[str, Any] | None) -> None:
        self.last_heard = time.monotonic()
        if message is None or "idle" in message:
            if message and self._supervisor:
                self.released = True
                self._supervisors.release(self._supervisor)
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
