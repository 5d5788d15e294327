"""A share of the scheduler's own time for each user.

Most jobs are placed in microseconds. One of thousands of unlike chunks, or a reservation of thousands of
occurrences, can take seconds, and nobody's job starts meanwhile: see "Large requests" in docs/scheduling.md.
"""

import math
from collections.abc import Callable
from types import TracebackType

LONGEST = 5  # cpu seconds for one job or reservation
SLOW = 0.05  # what takes less is not counted
CREDIT = 2  # cpu seconds that a user may take at once
SHARE = 0.2  # of the time after that


class Overtime(Exception):
    """The work on one request has taken `LONGEST`."""


class Effort:
    """`clock` counts cpu seconds. A simulation's stands still, so that every run of it decides alike."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.deadline = math.inf
        self._paid_by: dict[str, float] = {}  # for each user, when its share will have covered what it took

    def check(self) -> None:
        """Call between steps that leave nothing half done."""
        if self.deadline != math.inf and self.clock() > self.deadline:
            raise Overtime

    def charge(self, user: str, seconds: float, now: int) -> None:
        self._paid_by[user] = max(self._paid_by.get(user, now), now) + seconds / SHARE

    def paused_until(self, user: str, now: int) -> int | None:
        """None unless the user's large requests have to wait."""
        if user not in self._paid_by:
            return None
        until = math.ceil(self._paid_by[user] - CREDIT / SHARE)
        return until if until > now else None

    def forget(self) -> None:
        self._paid_by.clear()


class Stint:
    """The work on one request: limited to `LONGEST`, and charged to `user` if it takes `least` or more."""

    __slots__ = ("_began", "_effort", "_now", "_user", "charged", "least")

    def __init__(self, effort: Effort, user: str, now: int, least: float = SLOW) -> None:
        self._effort = effort
        self._user = user
        self._now = now
        self.least = least
        self.charged = False

    def __enter__(self) -> "Stint":
        self._began = self._effort.clock()
        self._effort.deadline = self._began + LONGEST
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        effort = self._effort
        effort.deadline = math.inf
        if (seconds := effort.clock() - self._began) >= self.least:
            effort.charge(self._user, seconds, self._now)
            self.charged = True
