"""Letting others in during a long piece of work."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

STRETCH_SECONDS = 0.005

T = TypeVar("T")


class Pace:
    def __init__(self) -> None:
        self._began: float | None = None  # the present stretch, which ends whenever the loop turns

    async def keep(self) -> None:
        """Call between steps. The state may change meanwhile, so walk a list and not a view of a table."""
        if self._began is not None and time.monotonic() - self._began > STRETCH_SECONDS:
            await asyncio.sleep(0)
        if self._began is None:
            self._began = time.monotonic()
            asyncio.get_running_loop().call_soon(self._end_stretch)

    def is_due(self) -> bool:
        """Whether `keep` has anything to do. It is much cheaper, for loops whose steps are mostly tiny."""
        return self._began is None or time.monotonic() - self._began > STRETCH_SECONDS

    async def gather(self, items: Iterable[T]) -> list[T]:
        """As `list`, for items that take time to make."""
        gathered = []
        await self.keep()
        for item in items:
            gathered.append(item)
            if self.is_due():
                await self.keep()
        return gathered

    def _end_stretch(self) -> None:
        self._began = None


class Sideline:
    """For long work that does not touch the state. One piece at a time, as each thread slows the loop."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def run(self, work: Callable[[], T]) -> T:
        async with self._turn:
            return await asyncio.to_thread(work)
