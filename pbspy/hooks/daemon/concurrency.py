"""Server events take turns, as OpenPBS's scripts assume, but a slow one cannot keep the others waiting."""

import asyncio
import time

from pbspy.link.shares import RoundRobin, on_behalf_of, turns_taken

TURN_SECONDS = 1
MOST_AT_ONCE = 16
MOST_OF_ONE_USER = 8


class ConcurrencyLimit:
    """`async with` waits for a turn. Users alternate, and each one's events keep their order.

    With `workers`, that many run at once and never more. Without, one runs at a time, and the next begins
    beside it once it has had `TURN_SECONDS`. A turn that nobody waits for sets no timer.
    """

    def __init__(self, workers: int | None) -> None:
        self._most = workers or MOST_AT_ONCE
        self._most_of_one = workers or MOST_OF_ONE_USER
        self._head_start = 0 if workers else TURN_SECONDS
        self._began: dict[object, tuple[float, str]] = {}  # by task: when, and for which user
        self._waiting = RoundRobin[tuple[object, asyncio.Future[None]]]()
        self._timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> None:
        task = asyncio.current_task()
        turns_taken.set(turns_taken.get() + 1)
        if not (self._began or self._waiting):
            self._began[task] = time.monotonic(), on_behalf_of.get()
            return
        turn = asyncio.Future[None]()
        self._waiting.push(on_behalf_of.get(), (task, turn))
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        turns_taken.set(turns_taken.get() - 1)
        self._began.pop(asyncio.current_task(), None)
        if self._waiting:
            self._admit()

    def _admit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._waiting and len(self._began) < self._most:
            now = time.monotonic()
            if self._began and (early := max(self._began.values())[0] + self._head_start - now) > 0:
                self._timer = asyncio.get_running_loop().call_later(early, self._admit)
                return
            waiter = self._waiting.pop(self._may_begin)
            if waiter is None:
                return
            user, (task, turn) = waiter
            if not turn.cancelled():
                self._began[task] = now, user
                turn.set_result(None)

    def _may_begin(self, user: str) -> bool:
        """One user's events must not take every place, even if they all hang."""
        if not user:  # the server itself
            return True
        running = [each for _, each in self._began.values()]
        return running.count(user) < self._most_of_one
