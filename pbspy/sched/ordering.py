"""Whose turn it is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from heapq import heapify, heappop, heappush
from typing import Any

from pbspy.sched.api import JobShape, SortKey
from pbspy.sched.backlog import Shape
from pbspy.sched.plugins import Policies

Key = Callable[[JobShape], Any]
Entry = tuple[list[Any], int, int]  # keys, shape, and the number of starts when they were computed


class Turns:
    """Shapes, lowest keys first. A key that raises, or whose values cannot be compared, is left out.

    Shapes that share a key wait in a lane, and only its first is in the heap. When that key grows, one entry
    is then computed again and not each of a user's: see benchmarks/shared_nodes.py.
    """

    def __init__(self, shapes: Iterable[Shape], keys: list[SortKey], policies: Policies) -> None:
        self._keys, self._policies = [each.key for each in keys], policies
        self._shared_by = [(each.key, each.shared_by) for each in keys if each.shared_by]
        self._unshared: list[int] = []  # positions in `_keys`
        self._behind: dict[int, list[Entry]] = {}  # by the first of each lane: the others, last first
        self._waiting = {shape.group: shape for shape in shapes}
        self._heap: list[Entry] = []
        self._starts = 0
        self._sort()

    def _entry(self, shape: Shape) -> Entry:
        return [key(shape) for key in self._keys], shape.group, self._starts

    def _sort(self) -> None:
        try:
            self._heap = [self._entry(shape) for shape in self._waiting.values()]
            self._form_lanes()
            heapify(self._heap)
        except Exception as error:
            self._recover(error)

    def _form_lanes(self) -> None:
        self._behind = {}
        if not (shared := {key: by for key, by in self._shared_by if key in self._keys}):
            return
        self._unshared = [at for at, key in enumerate(self._keys) if key not in shared]
        lanes: dict[Hashable, list[Entry]] = defaultdict(list)
        for entry in self._heap:
            shape = self._waiting[entry[1]]
            lanes[tuple([by(shape) for by in shared.values()])].append(entry)
        self._heap = []
        for lane in lanes.values():
            lane.sort(reverse=True)
            self._heap.append(lane.pop())
            self._behind[self._heap[-1][1]] = lane

    def _admit_next(self, group: int) -> None:
        if lane := self._behind.pop(group, None):
            self._behind[lane[-1][1]] = lane
            heappush(self._heap, lane.pop())

    def _recover(self, error: Exception) -> None:
        self._policies.failed("a policy's sort key failed", error)
        sound = [key for key in self._keys if self._can_sort(key)]
        self._keys = sound if len(sound) < len(self._keys) else self._keys[1:]
        self._sort()

    def _can_sort(self, key: Key) -> bool:
        try:
            sorted(map(key, self._waiting.values()))
        except Exception:
            return False
        return True

    def prefer(self, key: Key) -> None:
        """Sort the rest by this first."""
        self._keys = [key, *self._keys]
        self._sort()

    def note_start(self) -> None:
        self._starts += 1

    def push(self, shape: Shape) -> None:
        self._waiting[shape.group] = shape
        try:
            heappush(self._heap, self._entry(shape))
        except Exception as error:
            self._recover(error)

    def pop(self) -> Shape | None:
        while self._heap:
            try:
                if shape := self._pop_if_first():
                    return shape
            except Exception as error:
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
