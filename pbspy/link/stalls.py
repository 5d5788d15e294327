"""A daemon notices when its own loop was held, so that it answered nobody."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable

# A stall is seen by how late a timer is, so it is measured short by up to one tick.
STALL_SECONDS = 0.1
_LOG_EVERY = 10  # seconds, or a machine that is swamped would fill its log
_HUNG_SECONDS = 5
_FRAMES_LOGGED = 8

log = logging.getLogger(__name__)


class Stalls:
    """Counts the times that a timer, set every `tick` seconds, was more than `least` late."""

    def __init__(self, tick: float, least: float = STALL_SECONDS) -> None:
        self.count = 0
        self.longest = 0.0
        self._tick = tick
        self._least = least
        self._due = time.monotonic()
        self._logged_at = self._due - _LOG_EVERY

    async def watch(self, on_stall: Callable[[], None] = lambda: None) -> None:
        """Until it is cancelled."""
        over = threading.Event()
        self._due = time.monotonic()
        threading.Thread(target=self._look_in, args=(threading.get_ident(), over), daemon=True).start()
        try:
            while True:
                self._due = time.monotonic() + self._tick
                await asyncio.sleep(self._tick)
                now = time.monotonic()
                if now - self._due > self._least:
                    self.note(now - self._due, now)
                    on_stall()
        finally:
            over.set()

    def note(self, seconds: float, now: float) -> None:
        self.count += 1
        if seconds > self.longest or now - self._logged_at >= _LOG_EVERY:
            self._logged_at = now
            log.warning("answered nobody for %.2f s; that is stall %d since the start", seconds, self.count)
        self.longest = max(self.longest, seconds)

    def _look_in(self, thread: int, over: threading.Event) -> None:
        """A loop that hangs cannot say so, and afterwards nobody knows where it was."""
        reported = None
        while not over.wait(_HUNG_SECONDS):
            due = self._due
            late = time.monotonic() - due
            if late > _HUNG_SECONDS and due != reported and (frame := sys._current_frames().get(thread)):
                reported = due
                where = "".join(traceback.format_stack(frame, _FRAMES_LOGGED)).rstrip()
                log.warning("has answered nobody for %.0f s, and is now at:\n%s", late, where)
