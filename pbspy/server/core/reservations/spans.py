"""Spans of time, as a schedule has them: half-open, ascending and apart."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import itemgetter

Span = tuple[int, int, int]  # start, end, and the position of a placement

_START = itemgetter(0)
_END = itemgetter(1)


def within(spans: Sequence[Span], start: int, end: int) -> Sequence[Span]:
    """Those that have a moment from `start` to `end`."""
    return spans[bisect_right(spans, start, key=_END) : bisect_left(spans, end, key=_START)]


def first_excess(
    spans: Sequence[Span], room: float, uses: Iterable[tuple[Sequence[Span], float]]
) -> int | None:
    """The first moment of `spans` at which the amounts in use add up to more than `room`."""
    steps: dict[int, float] = {0: 0}
    step_at = steps.get
    for theirs, used in uses:
        for start, end, _ in theirs:
            steps[start] = step_at(start, 0) + used
            steps[end] = step_at(end, 0) - used
    times = sorted(steps)
    levels = list(accumulate(map(steps.__getitem__, times)))
    if max(levels) <= room:
        return None
    last = 1
    for start, end, _ in spans:
        first = bisect_right(times, start, last - 1) - 1
        last = bisect_left(times, end, first)
        if max(levels[first:last]) > room:
            return max(start, next(times[at] for at in range(first, last) if levels[at] > room))
    return None
