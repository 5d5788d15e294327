"""Server events take turns, as OpenPBS's scripts assume, but a slow one cannot keep the others waiting."""

import asyncio
import time
from collections import deque

TURN_SECONDS = 1
MOST_AT_ONCE = 16


class Turns:
    """`async with` waits for a turn, in order of arrival.

    With `workers`, that many run at once and never more. Without, one runs at a time, and the next begins
    beside it once it has had `TURN_SECONDS`. A turn that nobody waits for sets no timer.
    """

    def __init__(self, workers: int | None) -> None:
        self._most, self._head_start = (workers, 0) if workers else (MOST_AT_ONCE, TURN_SECONDS)
        self._began: dict[object, float] = {}  # by task
        self._waiting: deque[tuple[object, asyncio.Future[None]]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> None:
        task = asyncio.current_task()
        if not (self._began or self._waiting):
            self._began[task] = time.monotonic()
            return
        turn = asyncio.Future[None]()
        self._waiting.append((task, turn))
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._began.pop(asyncio.current_task(), None)
        if self._waiting:
            self._admit()

    def _admit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._waiting and len(self._began) < self._most:
            now = time.monotonic()
            if self._began and (early := max(self._began.values()) + self._head_start - now) > 0:
                self._timer = asyncio.get_running_loop().call_later(early, self._admit)
                return
            task, turn = self._waiting.popleft()
            if not turn.cancelled():
                self._began[task] = now
                turn.set_result(None)
