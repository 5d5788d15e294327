"""The server's own unexpected errors: each is logged once, counted, and shown while it keeps coming."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from pbspy.server.core.txn import Fault

RECENT_SECONDS = 120

log = logging.getLogger(__name__)


class Faults:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # since the start, by the kind of record, or "task"
        self._last_seen: dict[tuple[str, type], float] = {}  # by task and error

    def note(self, fault: Fault) -> None:
        if fault.kind == "task":
            self.about_task(fault.key, fault.error)
            return
        self.counts[fault.kind] += 1
        log.error("set %s %s aside after this error", fault.kind, fault.key, exc_info=fault.error)

    def about_task(self, task: str, error: BaseException) -> None:
        """For an error that no record is to blame for."""
        self.counts["task"] += 1
        if not self._is_recent(task, type(error)):
            log.error("internal error in %s", task, exc_info=error)
        self._last_seen[task, type(error)] = time.monotonic()

    @contextmanager
    def survived(self, task: str) -> Iterator[None]:
        """Around one round of something that must go on for as long as the server does."""
        try:
            yield
        except Exception as error:
            self.about_task(task, error)

    def problems(self) -> list[str]:
        """Any user may read these, and an error's text could be about anything."""
        return [
            f"the server has had an internal error ({error.__name__}) in {task}; its log has the details"
            for task, error in self._last_seen
            if self._is_recent(task, error)
        ]

    def _is_recent(self, task: str, error: type) -> bool:
        seen = self._last_seen.get((task, error))
        return seen is not None and time.monotonic() - seen < RECENT_SECONDS


def name_of(task: object) -> str:
    """Of a function, a method, a `partial` or a coroutine."""
    return str(getattr(getattr(task, "func", task), "__qualname__", "a task"))
