"""Whose turn it is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from heapq import heapify, heappop, heappush
from operator import attrgetter
from typing import Any

from pbspy.sched.api import JobShape, SortKey
from pbspy.sched.mirror.backlog import Shape
from pbspy.sched.policies.loader import Policies

Key = Callable[[JobShape], Any]
Entry = tuple[list[Any], int, int]  # keys, shape, and the number of starts when they were computed
# An entry of one of its shapes, and for each of the others, last first, its unshared keys and its number.
Lane = tuple[Entry, list[tuple[Any, ...]]]

_number = attrgetter("group")


def _last_if_it_fails(key: Key, shape: JobShape) -> tuple[Any, ...]:
    try:
        return 0, key(shape)
    except (Exception, SystemExit):
        return (1,)


class TurnOrder:
    """Shapes, lowest keys first. A key whose values cannot be compared is left out.

    Shapes that share a key wait in a lane, and only its first is in the heap. That key is then computed
    once, and when it grows once again, and not for each of a user's shapes: see benchmarks/shared_nodes.py.
    """

    def __init__(self, shapes: Iterable[Shape], keys: list[SortKey], policies: Policies) -> None:
        self._keys = [each.key for each in keys]
        self._policies = policies
        self._shared_by = [(each.key, each.shared_by) for each in keys if each.shared_by]
        self._unshared: list[int] = []  # positions in `_keys`
        self._behind: dict[int, Lane] = {}  # by the first of each lane
        self._waiting = {shape.group: shape for shape in shapes}
        self._heap: list[Entry] = []
        self._starts = 0
        self._is_wary = False  # a key has failed in this cycle
        self._sorted = False  # only when needed, as most shapes may be taken out first

    def __len__(self) -> int:
        return len(self._waiting)

    def _entry(self, shape: Shape) -> Entry:
        return [key(shape) for key in self._keys], shape.group, self._starts

    def _sort(self) -> None:
        self._heap = []
        self._behind = {}
        self._sorted = True
        if shared := {key: by for key, by in self._shared_by if key in self._keys}:
            self._form_lanes(shared)
        else:
            self._heap = [self._entry(shape) for shape in self._waiting.values()]
            heapify(self._heap)

    def _form_lanes(self, shared: dict[Key, Callable[[JobShape], Hashable]]) -> None:
        self._unshared = [at for at, key in enumerate(self._keys) if key not in shared]
        shapes = self._waiting.values()
        names = zip(*[map(by, shapes) for by in shared.values()], strict=True)
        rows = zip(*[map(self._keys[at], shapes) for at in self._unshared], map(_number, shapes), strict=True)
        lanes: dict[Hashable, list[tuple[Any, ...]]] = defaultdict(list)
        for name, row in zip(names, rows, strict=True):
            lanes[name].append(row)
        for lane in lanes.values():
            lane.sort(reverse=True)
            self._admit_first((self._entry(self._waiting[lane[-1][-1]]), lane))

    def _admit_first(self, lane: Lane) -> None:
        (keys, _, starts), rows = lane
        row = rows.pop()
        keys = keys.copy()
        for at, value in zip(self._unshared, row, strict=False):
            keys[at] = value
        if rows:
            self._behind[row[-1]] = lane
        heappush(self._heap, (keys, row[-1], starts))

    def _admit_next(self, group: int) -> None:
        if lane := self._behind.pop(group, None):
            self._admit_first(lane)

    def _recover(self, error: BaseException) -> None:
        self._policies.failed("a policy's sort key failed", error)
        if self._is_wary:
            sound = [key for key in self._keys if self._can_sort(key)]
            self._keys = sound if len(sound) < len(self._keys) else self._keys[1:]
        else:
            # One job must not undo the order of the others.
            self._keys = [partial(_last_if_it_fails, key) for key in self._keys]
            self._is_wary = True
        self._sorted = False

    def _can_sort(self, key: Key) -> bool:
        try:
            sorted(map(key, self._waiting.values()))
        except (Exception, SystemExit):
            return False
        return True

    def prefer(self, key: Key) -> None:
        """Sort the rest by this first."""
        self._keys = [key, *self._keys]
        self._sorted = False

    def take_out(self, unwanted: Callable[[Shape], bool]) -> list[Shape]:
        taken = list(filter(unwanted, self._waiting.values()))
        for shape in taken:
            del self._waiting[shape.group]
        if taken:
            self._sorted = False
        return taken

    def note_start(self) -> None:
        self._starts += 1

    def push(self, shape: Shape) -> None:
        self._waiting[shape.group] = shape
        try:
            if self._sorted:
                heappush(self._heap, self._entry(shape))
        except (Exception, SystemExit) as error:
            self._recover(error)

    def pop(self) -> Shape | None:
        while self._waiting:
            try:
                if not self._sorted:
                    self._sort()
                if shape := self._pop_if_first():
                    return shape
            except (Exception, SystemExit) as error:
                self._recover(error)
        return None

    def _pop_if_first(self) -> Shape | None:
        """The lowest entry's shape, unless its keys have grown past another's."""
        keys, group, starts = heappop(self._heap)
        if starts != self._starts and (self._heap or self._behind.get(group)):
            fresh = self._entry(self._waiting[group])
            if group in self._behind and any(fresh[0][at] != keys[at] for at in self._unshared):
                self._admit_next(group)  # It may have lost its place in the lane.
            if self._heap and self._heap[0] < fresh:
                heappush(self._heap, fresh)
                return None
        self._admit_next(group)
        return self._waiting.pop(group)
