"""The thread of one connection to the store, and whether that still answers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

PATIENCE_SECONDS = 10
SLOWEST_BYTES_PER_SECOND = 2 << 20

T = TypeVar("T")


@dataclass
class Countdown:
    seconds: int


class StoreThread:
    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, name)
        self._countdown: Countdown | None = None  # of the work under way

    @property
    def is_stuck(self) -> bool:
        countdown = self._countdown
        return countdown is not None and countdown.seconds < 0

    def tick(self) -> None:
        """Each second. A clock would blame the database for a pause of the server itself."""
        if countdown := self._countdown:
            countdown.seconds -= 1

    def submit(self, work: Callable[[], T], size: int = 0) -> Future[T]:
        """`size` is about how many bytes it has to move."""
        return self._executor.submit(self._timed, work, size)

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.submit(work))

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _timed(self, work: Callable[[], T], size: int) -> T:
        self._countdown = Countdown(PATIENCE_SECONDS + size // SLOWEST_BYTES_PER_SECOND)
        try:
            return work()
        finally:
            self._countdown = None
