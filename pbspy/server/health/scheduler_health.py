"""Whether the scheduler works, as far as its link shows. Times are those of a monotonic clock."""

SILENT_SECONDS = 20  # a cycle that is merely long gives signs of life
MAX_LOSSES = 3
STEADY_SECONDS = 30  # a connection that has worked for this long wipes out the losses before it
_CURE = "see sched_logs"


class SchedulerHealth:
    def __init__(self) -> None:
        self._losses = 0  # in a row, and not announced
        self._connected_at: float | None = None
        self._has_cycled = False
        self._silent_since: float | None = None  # while it owes the end of a cycle
        self._stuck_in = ""

    def connected(self, now: float) -> None:
        self._connected_at = now
        self._has_cycled = False
        self._silent_since = None
        self._stuck_in = ""

    def lost(self, now: float, *, announced: bool) -> None:
        if announced:
            self._losses = 0
        else:
            self._losses = 1 if self._is_steady(now) else self._losses + 1
        self._connected_at = self._silent_since = None
        self._stuck_in = ""

    def cycle_began(self, now: float) -> None:
        self._silent_since = now

    def heard(self, now: float, stuck_in: str = "") -> None:
        self._stuck_in = stuck_in
        if self._silent_since is not None:
            self._silent_since = now

    def cycle_ended(self) -> None:
        self._has_cycled = True
        self._silent_since = None
        self._stuck_in = ""

    def hang(self, now: float) -> str | None:
        if self._stuck_in:
            return f"the scheduler is stuck in {self._stuck_in}"
        if self._silent_since is not None and now - self._silent_since > SILENT_SECONDS:
            return f"the scheduler has not answered for {now - self._silent_since:.0f} s"
        return None

    def trouble(self, now: float) -> str | None:
        """Why jobs do not start, other than that no scheduler is running."""
        if hang := self.hang(now):
            return f"{hang}, so no job starts; {_CURE}, and if it lasts, kill pbs_sched and start it again"
        if self._losses >= MAX_LOSSES and not self._is_steady(now):
            return f"the scheduler keeps failing: its link has broken {self._losses} times in a row; {_CURE}"
        return None

    def _is_steady(self, now: float) -> bool:
        if self._connected_at is None or not self._has_cycled:
            return False
        return now - self._connected_at >= STEADY_SECONDS
