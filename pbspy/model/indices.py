"""Sets of array indices, held as ranges so that a million cost as little as one."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from math import lcm
from operator import itemgetter

from pbspy.ifl.errors import BadValue
from pbspy.model.record import Record

MAX_INDEX = 2**31 - 1
MAX_PIECES = 10_000
_PART = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::(\d{1,10}))?)?", re.ASCII)

# (first, last, step), ascending; one ends before the next begins.
Spans = tuple[tuple[int, int, int], ...]


class IndexSet(Record, frozen=True):
    """Cost grows with the number of ranges, not of indices."""

    spans: Spans = ()

    @staticmethod
    def of(*indices: int) -> "IndexSet":
        return _packed(range(index, index + 1) for index in sorted(set(indices)))

    @staticmethod
    def parse(text: str) -> "IndexSet":
        """Read `3,7,20-22` or `0-10:5`."""
        ranges = []
        if text.count(",") >= MAX_PIECES:
            raise BadValue(f"a list may have at most {MAX_PIECES} indices or ranges")
        for part in text.split(","):
            match = _PART.fullmatch(part.strip())
            if not match:
                raise BadValue(f"{part!r} is not an index or a range such as 1-10 or 0-20:5")
            first = int(match[1])
            last = int(match[2] or match[1])
            step = int(match[3] or 1)
            if not (first <= last <= MAX_INDEX and step > 0):
                raise BadValue(f"{part!r} must ascend, in steps of 1 or more, to at most {MAX_INDEX}")
            ranges.append(range(first, last + 1, step))
        ranges.sort(key=lambda each: each.start)
        if all(before[-1] < after[0] for before, after in pairwise(ranges)):
            return _packed(ranges)
        if sum(map(len, ranges)) > MAX_PIECES:
            raise BadValue(f"ranges that overlap may hold at most {MAX_PIECES} indices")
        return IndexSet.of(*chain(*ranges))

    def __str__(self) -> str:
        return ",".join(map(_spell, self.spans)) or "-"

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __len__(self) -> int:
        return sum((last - first) // step + 1 for first, last, step in self.spans)

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._ranges())

    def __contains__(self, index: int) -> bool:
        at = bisect_right(self.spans, index, key=itemgetter(0))
        if not at:
            return False
        first, last, step = self.spans[at - 1]
        return index <= last and (index - first) % step == 0

    def __and__(self, other: "IndexSet") -> "IndexSet":
        if not self or not other:
            return IndexSet()
        if other._is_unbroken():
            return self._clipped(other)
        if self._is_unbroken():
            return other._clipped(self)
        pieces = self._near(other)._aligned(other._near(self))
        return _packed(_common(mine, theirs) for mine, theirs in pieces)

    def __sub__(self, other: "IndexSet") -> "IndexSet":
        if not self:
            return self
        return self._spliced(other._near(self), lambda mine, theirs: _without(mine, _common(mine, theirs)))

    def __or__(self, other: "IndexSet") -> "IndexSet":
        if len(self.spans) < len(other.spans):
            return other._spliced(self, _merged)
        return self._spliced(other, _merged)

    def _spliced(self, other: "IndexSet", combine: Callable[[range, range], Iterable[range]]) -> "IndexSet":
        """Only the ranges near `other` are worked on: failures may have broken a large array into many."""
        if not other:
            return self
        low, high = self._around(other)
        # A neighbour on each side may join up with the result.
        low = max(0, low - 1)
        high += 1
        near = IndexSet(self.spans[low:high])
        pieces = (piece for mine, theirs in near._aligned(other) for piece in combine(mine, theirs))
        return IndexSet(self.spans[:low] + _packed(pieces).spans + self.spans[high:])

    def _is_unbroken(self) -> bool:
        return len(self.spans) == 1 and self.spans[0][2] == 1

    def _clipped(self, window: "IndexSet") -> "IndexSet":
        """Only the first and the last of the ranges in an unbroken `window` can reach out of it."""
        spans = self._near(window).spans
        ends = [IndexSet(end)._aligned(window) for end in (spans[:1], spans[1:][-1:])]
        first, last = (_packed(_common(mine, theirs) for mine, theirs in pieces).spans for pieces in ends)
        return IndexSet(first + spans[1:-1] + last)

    def _near(self, other: "IndexSet") -> "IndexSet":
        low, high = self._around(other)
        return IndexSet(self.spans[low:high])

    def _around(self, other: "IndexSet") -> tuple[int, int]:
        """The slice of the ranges that reach into the extent of `other`, which is not empty."""
        return (
            bisect_left(self.spans, other.spans[0][0], key=itemgetter(1)),
            bisect_right(self.spans, other.spans[-1][1], key=itemgetter(0)),
        )

    def _ranges(self) -> list[range]:
        return [range(first, last + 1, step) for first, last, step in self.spans]

    def _aligned(self, other: "IndexSet") -> Iterator[tuple[range, range]]:
        """Both sets, cut at every border of either, so that each piece is a single range."""
        borders = sorted({edge for first, last, _ in self.spans + other.spans for edge in (first, last + 1)})
        return zip(_cut(self._ranges(), borders), _cut(other._ranges(), borders), strict=True)


def _cut(ranges: list[range], borders: list[int]) -> Iterator[range]:
    at = 0
    for low, high in pairwise(borders):
        while at < len(ranges) and ranges[at].stop <= low:
            at += 1
        if at < len(ranges) and ranges[at].start < high:
            first = ranges[at].start
            step = ranges[at].step
            yield range(low + (first - low) % step, high, step)
        else:
            yield range(0)


def _common(one: range, other: range) -> range:
    if not one or not other:
        return range(0)
    sparse, dense = sorted((one, other), key=lambda each: each.step, reverse=True)
    for index in sparse[: dense.step]:
        if index in dense:
            return range(index, min(one.stop, other.stop), lcm(one.step, other.step))
    return range(0)


def _without(whole: range, part: range) -> Iterator[range]:
    if not part:
        yield whole
        return
    yield range(whole.start, part.start, whole.step)
    if part.step == 2 * whole.step:
        yield range(part.start + whole.step, part[-1], part.step)
    elif part.step != whole.step:
        yield from (range(index + whole.step, index + part.step, whole.step) for index in part[:-1])
    yield range(part[-1] + whole.step, whole.stop, whole.step)


def _merged(one: range, other: range) -> Iterable[range]:
    shared = len(_common(one, other))
    if shared in (len(one), len(other)):
        return [max(one, other, key=len)]
    # Such as the odd and the even indices. Both are cut to one extent, so they alternate throughout.
    gap = abs(one.start - other.start)
    if one.step == other.step == 2 * gap:
        return [range(min(one.start, other.start), one.stop, gap)]
    return (range(index, index + 1) for index in sorted({*one, *other}))


def _packed(ranges: Iterable[range]) -> IndexSet:
    """Join ascending ranges wherever one continues the pattern of the one before."""
    spans: list[tuple[int, int, int]] = []
    for piece in ranges:
        if not piece:
            continue
        first = piece[0]
        last = piece[-1]
        step = piece.step if len(piece) > 1 else 1
        if spans:
            before_first, before_last, before_step = spans[-1]
            gap = first - before_last
            if gap == before_step and (first == last or step == gap):
                spans[-1] = (before_first, last, gap)
                continue
            if before_first == before_last and first != last and step == gap:
                spans[-1] = (before_first, last, gap)
                continue
        spans.append((first, last, step))
    return IndexSet(tuple(spans))


def _spell(span: tuple[int, int, int]) -> str:
    first, last, step = span
    if first == last:
        return str(first)
    return f"{first}-{last}" if step == 1 else f"{first}-{last}:{step}"
