"""Run each periodic hook every `freq` seconds, never twice at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable

from pbspy.model.hook import Hook

log = logging.getLogger(__name__)


class Timers:
    def __init__(self, run: Callable[[str], Awaitable[None]], at_once: bool) -> None:
        self._run = run
        self._at_once = at_once
        self._tasks: dict[str, tuple[Hook, asyncio.Task[None]]] = {}

    def follow(self, hooks: Iterable[Hook]) -> None:
        """A hook that has changed starts over; if it is running, that run is killed."""
        wanted = {hook.name: hook for hook in hooks}
        for name in [name for name, (hook, _) in self._tasks.items() if wanted.get(name) != hook]:
            self._tasks.pop(name)[1].cancel()
        for name in wanted.keys() - self._tasks.keys():
            self._tasks[name] = wanted[name], asyncio.ensure_future(self._repeat(wanted[name]))

    async def _repeat(self, hook: Hook) -> None:
        await asyncio.sleep(0 if self._at_once else hook.freq)
        while True:
            try:
                await self._run(hook.name)
            except Exception:
                log.exception("internal error at periodic hook %s", hook.name)
            await asyncio.sleep(hook.freq)
