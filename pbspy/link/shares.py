"""Dividing what a daemon has only so much of, so that no holder, a user or a host, can take it all."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Container, Hashable
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

# The user whose request the running task answers. It is empty for the daemon's own work.
on_behalf_of = ContextVar("on_behalf_of", default="")
# How many turns the running task has or waits for. While it has one, whatever delays it delays others too.
turns_taken = ContextVar("turns_taken", default=0)


class Quota(Generic[T]):
    """Items hold amounts, up to `each` for one holder and `total` for all.

    When the total is used up, the holder with the most loses its oldest items to one that has less.
    The `favoured` holders lose nothing that way, and always get room.
    """

    def __init__(
        self, total: int, each: int, evict: Callable[[T], None], favoured: Container[str] = ()
    ) -> None:
        self.total = total
        self.each = each
        self._evict = evict
        self._favoured = favoured
        self._items: dict[str, dict[T, int]] = {}  # by holder, oldest first
        self._holders: dict[T, str] = {}
        self._amounts: Counter[str] = Counter()
        self._used = 0

    def hold(self, item: T, holder: str, amount: int = 1) -> bool:
        """In place of what the item held before, which it keeps if there is no room."""
        amount = min(amount, self.each)
        owner = self._holders.get(item)
        before = 0 if owner is None else self._items[owner][item]
        after = self._amounts[holder] + amount - (before if owner == holder else 0)
        if after > self.each and (owner != holder or amount > before):
            return False
        while amount > before and self._used + amount - before > self.total:
            rivals = [h for h in self._amounts if h not in (holder, owner) and h not in self._favoured]
            largest = max(rivals, key=self._amounts.__getitem__, default=None)
            if largest is None or (self._amounts[largest] <= after and holder not in self._favoured):
                return False
            self._evict_oldest(largest)
        self.release(item)
        self._items.setdefault(holder, {})[item] = amount
        self._holders[item] = holder
        self._amounts[holder] += amount
        self._used += amount
        return True

    def hold_newest(self, item: T, holder: str) -> bool:
        """For a holder that may be many people, so that one's silent connections cannot shut the rest out."""
        while not self.hold(item, holder):
            if holder not in self._items:
                return False
            self._evict_oldest(holder)
        return True

    def release(self, item: T) -> None:
        holder = self._holders.pop(item, None)
        if holder is None:
            return
        amount = self._items[holder].pop(item)
        self._used -= amount
        self._amounts[holder] -= amount
        if not self._items[holder]:
            del self._items[holder], self._amounts[holder]

    def _evict_oldest(self, holder: str) -> None:
        oldest = next(iter(self._items[holder]))
        self.release(oldest)
        self._evict(oldest)


class RoundRobin(Generic[T]):
    """A queue in which the holders take turns, and each one's items keep their order."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[T]] = {}

    def __bool__(self) -> bool:
        return bool(self._queues)

    def push(self, holder: str, item: T) -> None:
        self._queues.setdefault(holder, deque()).append(item)

    def pop(self, is_due: Callable[[str], bool]) -> tuple[str, T] | None:
        holder = next(filter(is_due, self._queues), None)
        if holder is None:
            return None
        queue = self._queues.pop(holder)
        item = queue.popleft()
        if queue:
            self._queues[holder] = queue
        return holder, item


class FairSemaphore:
    """Lets in `size` at once, and `each` of one holder. `async with` is for the holder `on_behalf_of`."""

    def __init__(self, size: int, each: int | None = None) -> None:
        self._free = size
        self._each = size if each is None else each
        self._inside: Counter[str] = Counter()
        self._waiting = RoundRobin[asyncio.Future[None]]()

    async def acquire(self, holder: str) -> None:
        # Whoever waits although a place is free has all that a holder may have.
        if self._free > 0 and self._is_due(holder):
            self._let_in(holder)
            return
        turn = asyncio.Future[None]()
        self._waiting.push(holder, turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(holder)
            raise

    def release(self, holder: str) -> None:
        self._free += 1
        self._inside[holder] -= 1
        if self._inside[holder] == 0:
            del self._inside[holder]
        while self._free > 0 and (waiter := self._waiting.pop(self._is_due)):
            if not waiter[1].cancelled():
                self._let_in(waiter[0])
                waiter[1].set_result(None)

    async def __aenter__(self) -> None:
        turns_taken.set(turns_taken.get() + 1)
        try:
            await self.acquire(on_behalf_of.get())
        except asyncio.CancelledError:
            turns_taken.set(turns_taken.get() - 1)
            raise

    async def __aexit__(self, *_: object) -> None:
        turns_taken.set(turns_taken.get() - 1)
        self.release(on_behalf_of.get())

    def _is_due(self, holder: str) -> bool:
        return self._inside[holder] < self._each

    def _let_in(self, holder: str) -> None:
        self._free -= 1
        self._inside[holder] += 1
