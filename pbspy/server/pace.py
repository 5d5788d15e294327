"""Letting others in during a long piece of work."""

import asyncio
import time

STRETCH_SECONDS = 0.005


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

    def _end_stretch(self) -> None:
        self._began = None
