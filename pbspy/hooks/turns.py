"""Server events take turns, as OpenPBS's scripts assume, but a slow one cannot keep the others waiting."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

TURN_SECONDS = 1
MOST_AT_ONCE = 16


class Turns:
    """With `workers`, that many events run at once and never more. Without, one runs at a time, and
    the next begins beside it once it has had `TURN_SECONDS`."""

    def __init__(self, workers: int | None) -> None:
        self._processes = asyncio.Semaphore(workers or MOST_AT_ONCE)
        self._floor = asyncio.Semaphore(workers or 1)

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        async with self._processes:
            await self._floor.acquire()
            held = [self._floor]

            def give_up() -> None:
                if held:
                    held.pop().release()

            timer = asyncio.get_running_loop().call_later(TURN_SECONDS, give_up)
            try:
                yield
            finally:
                timer.cancel()
                give_up()
