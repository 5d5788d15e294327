"""In the periods that `dedicated_time` lists, only dedicated queues run jobs, and only then do they."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pbspy.sched.api import FOREVER, Closure, Cluster, ConfigFile, JobShape, Mistake, Setting, hookimpl

_MOMENT = r"(\d{1,2})/(\d{1,2})/(\d{4}|\d\d)\s+(\d{1,2}):(\d\d)"
_PERIOD = re.compile(rf"{_MOMENT}\s+{_MOMENT}(?:\s*#.*)?", re.ASCII)


def _parse_periods(lines: Sequence[tuple[int, str]]) -> list[int]:
    """The times at which dedicated time starts and ends, in turn."""
    edges: list[int] = []
    for start, end in sorted(period for line in lines if (period := _parse_period(*line))):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += [start, end]
    return edges


def _parse_period(number: int, text: str) -> tuple[int, int] | None:
    if not (match := _PERIOD.fullmatch(text)):
        raise Mistake(number, "write a period as MM/DD/YYYY HH:MM MM/DD/YYYY HH:MM")
    fields = [int(field) for field in match.groups()]
    if not any(fields):  # PBS's way to say that there is none
        return None
    try:
        start = _local_time(*fields[:5])
        end = _local_time(*fields[5:])
    except (ValueError, OverflowError) as error:
        raise Mistake(number, f"{error}; a time is MM/DD/YYYY HH:MM") from None
    if end <= start:
        raise Mistake(number, "the period must end after it starts")
    return start, end


def _local_time(month: int, day: int, year: int, hour: int, minute: int) -> int:
    return int(datetime(year + 2000 if year < 100 else year, month, day, hour, minute).timestamp())


PERIODS = ConfigFile("dedicated_time", _parse_periods)
PREFIX = Setting("dedicated_prefix", str, "ded")


class DedicatedTime:
    def __init__(self) -> None:
        self._edges: list[int] = []
        self._prefix = PREFIX.default

    @hookimpl
    def settings(self) -> list[Setting[Any] | ConfigFile[Any]]:
        return [PERIODS, PREFIX]

    @hookimpl
    def configured(self, cluster: Cluster) -> None:
        self._edges = cluster.file(PERIODS)
        self._prefix = cluster.setting(PREFIX)

    @hookimpl
    def steady(self) -> bool:
        return True

    @hookimpl
    def next_closure(self, shape: JobShape, after: int) -> Closure | None:
        edges = self._edges
        passed = bisect_right(edges, after)
        is_inside = passed % 2 == 1
        if self._prefix and shape.queue.name.startswith(self._prefix):
            # A dedicated queue is closed between the periods.
            next_start = passed + 1 if is_inside else passed
            start = edges[next_start - 1] if next_start > 0 else 0
            end = edges[next_start] if next_start < len(edges) else FOREVER
        elif passed < len(edges):
            first = passed - 1 if is_inside else passed
            start = edges[first]
            end = edges[first + 1]
        else:
            return None
        crossing = "Job would cross dedicated time boundary"
        return Closure(start, end, "Dedicated time conflict", crossing, bars_reservations=True)
