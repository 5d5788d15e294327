"""A thread that tells the server in which policy the scheduler hangs."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from pbspy.link.channel import Channel
from pbspy.model.decisions import Decisions

LOOK_SECONDS = 3

log = logging.getLogger(__name__)


class Watchdog:
    """`policy_in` names the policy whose code a module holds. Make it in the thread that it is to watch."""

    def __init__(self, policy_in: Callable[[str], str | None]) -> None:
        self._policy_in = policy_in
        self._watched = threading.get_ident()
        self._lock = threading.Lock()
        self._channel: Channel | None = None

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    @contextmanager
    def lending(self, channel: Channel | None) -> Iterator[None]:
        """Around code that calls policies and never waits. Within it, write to `channel` only with `send`:
        the event loop stands still, so the two threads need only keep out of each other's way."""
        self._channel = channel
        try:
            yield
        finally:
            with self._lock:
                self._channel = None

    def send(self, message: Decisions) -> None:
        with self._lock:
            if self._channel:
                self._channel.send(message)

    def _watch(self) -> None:
        seen = reported = None
        while True:
            time.sleep(LOOK_SECONDS)
            before = seen
            seen = self._call_into_a_policy()
            if seen and seen == before and seen != reported:
                reported = seen
                policy, frame = seen
                place = f"policy {policy}, in {frame.f_code.co_name}"
                log.error("stuck in %s", place)
                self.send(Decisions((), stuck_in=place))

    def _call_into_a_policy(self) -> tuple[str, FrameType] | None:
        """The outermost. Each call has its own frame, so many short ones never pass for a long one."""
        found = None
        frame = sys._current_frames().get(self._watched)
        while frame:
            if policy := self._policy_in(frame.f_globals.get("__name__", "")):
                found = policy, frame
            frame = frame.f_back
        return found
