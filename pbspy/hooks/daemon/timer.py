"""Run each periodic hook every `freq` seconds, never twice at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable

from pbspy.model.hook import Hook

log = logging.getLogger(__name__)


class Timers:
    """As in PBS, a MOM runs a hook at once and then rests for `freq` seconds after each run.

    The server runs it on every multiple of `freq` at which the run before has ended.
    """

    def __init__(self, run: Callable[[str], Awaitable[None]], *, on_mom: bool) -> None:
        self._run = run
        self._on_mom = on_mom
        self._tasks: dict[str, tuple[Hook, asyncio.Task[None]]] = {}

    def follow(self, hooks: Iterable[Hook]) -> None:
        """A hook that has changed starts over; if it is running, that run is killed."""
        wanted = {hook.name: hook for hook in hooks}
        for name in [name for name, (hook, _) in self._tasks.items() if wanted.get(name) != hook]:
            self._tasks.pop(name)[1].cancel()
        for name in wanted.keys() - self._tasks.keys():
            self._tasks[name] = wanted[name], asyncio.ensure_future(self._repeat(wanted[name]))

    async def _repeat(self, hook: Hook) -> None:
        await asyncio.sleep(0 if self._on_mom else hook.freq)
        clock = asyncio.get_running_loop().time
        while True:
            began = clock()
            try:
                await self._run(hook.name)
            except Exception:
                log.exception("internal error at periodic hook %s", hook.name)
            await asyncio.sleep(hook.freq if self._on_mom else hook.freq - (clock() - began) % hook.freq)
