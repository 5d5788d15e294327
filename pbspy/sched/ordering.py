"""Whose turn it is."""

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush
from typing import Any

from pbspy.sched.api import JobShape
from pbspy.sched.backlog import Shape
from pbspy.sched.plugins import Policies

Key = Callable[[JobShape], Any]


class Turns:
    """Shapes, lowest keys first. A key that raises, or whose values cannot be compared, is left out."""

    def __init__(self, shapes: Iterable[Shape], keys: list[Key], policies: Policies) -> None:
        self._keys, self._policies = keys, policies
        self._waiting = {shape.group: shape for shape in shapes}
        self._heap: list[
            tuple[list[Any], int, int]
        ] = []  # keys, shape, and `_starts` when they were computed
        self._starts = 0
        self._sort()

    def _entry(self, shape: Shape) -> tuple[list[Any], int, int]:
        return [key(shape) for key in self._keys], shape.group, self._starts

    def _sort(self) -> None:
        try:
            self._heap = [self._entry(shape) for shape in self._waiting.values()]
            heapify(self._heap)
        except Exception as error:
            self._recover(error)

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
                _, group, starts = heappop(self._heap)
            except Exception as error:
                self._recover(error)
                continue
            if starts == self._starts or not self._heap:
                return self._waiting.pop(group)
            self.push(self._waiting[group])
        return None
