"""Dividing the server's own time among users.

Requests run at once until they have had `SLICE_SECONDS` in one round of the loop. The rest wait for a later
round, in which the user who has had the least time goes first. Daemons and timers run in every round.
"""

import asyncio
import time
import types
from collections.abc import Callable, Coroutine, Generator
from itertools import islice
from typing import Any, TypeVar

from pbspy.link.shares import turns_taken

SLICE_SECONDS = 0.005
_WOKEN_AT_ONCE = 64

T = TypeVar("T")


class LoopShares:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._spent = 0.0  # in this round
        self._used: dict[str, float] = {}  # by holder, since the last round in which nobody waited
        self._floor = 0.0  # what a newcomer starts from, or it would go first until it had caught up
        self._queues: dict[str, dict[object, asyncio.Future[None]]] = {}
        self._round_is_open = False

    async def run(self, work: Coroutine[Any, Any, T], holder: Callable[[], str]) -> T:
        """Every stretch of `work` between two waits needs a turn, and is charged to `holder()`."""
        try:
            return await self._in_steps(work, holder)
        finally:
            work.close()

    @types.coroutine
    def _in_steps(self, work: Coroutine[Any, Any, T], holder: Callable[[], str]) -> Generator[Any, None, T]:
        thrown: BaseException | None = None
        while True:
            if thrown is None and (self._queues or self._spent >= SLICE_SECONDS) and turns_taken.get() == 0:
                try:
                    yield from self._wait(holder()).__await__()
                except asyncio.CancelledError as error:
                    thrown = error
            began = self._clock()
            try:
                awaited = work.send(None) if thrown is None else work.throw(thrown)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                thrown = None
                self._charge(holder(), self._clock() - began)
            try:
                yield awaited
            except asyncio.CancelledError as error:
                thrown = error
            except Exception:
                pass  # `work` finds it in the future that it waits for

    async def _wait(self, holder: str) -> None:
        queue = self._queues.setdefault(holder, {})
        place = object()
        try:
            while True:
                queue[place] = self._loop.create_future()
                await queue[place]
                if self._spent < SLICE_SECONDS:
                    return
        finally:
            del queue[place]
            if not queue:
                del self._queues[holder]

    def _charge(self, holder: str, seconds: float) -> None:
        self._spent += seconds
        self._used[holder] = self._used_by(holder) + seconds
        if not self._round_is_open:
            self._round_is_open = True
            self._loop.call_soon(self._next_round)

    def _used_by(self, holder: str) -> float:
        return max(self._used.get(holder, 0), self._floor)

    def _next_round(self) -> None:
        self._spent = 0
        if not self._queues:
            self._used.clear()
            self._floor = 0
            self._round_is_open = False
            return
        holders = sorted(self._queues, key=lambda holder: self._used.get(holder, 0))
        self._floor = self._used_by(holders[0])
        turns = (turn for holder in holders for turn in self._queues[holder].values())
        for turn in islice(turns, _WOKEN_AT_ONCE):
            if not turn.done():
                turn.set_result(None)
        self._loop.call_soon(self._next_round)
