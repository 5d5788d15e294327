"""A transaction: the changes that one rule makes, and what must follow once they are durable."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from pbspy.model.job import Job
from pbspy.model.orders import Order
from pbspy.model.record import Record
from pbspy.server.core.indexes.reservations import Notice
from pbspy.server.core.state import KINDS, State, key_of

# How many records one transaction takes on from a long task. Everybody else waits meanwhile.
PORTION = 200

K = TypeVar("K")
T = TypeVar("T")


class JobNews(NamedTuple):
    """Something that happened to a job, which is given as it was just afterwards.

    `skipped` is for an array that lost subjobs which never ran.
    """

    what: Literal["queued", "changed", "started", "requeued", "ended", "skipped"]
    job: Job


class AccountingRecord(NamedTuple):
    """An accounting record."""

    kind: str
    subject: str
    text: str


class Fault(NamedTuple):
    """An unexpected error that put a record into quarantine, for the shell to log and count.

    If no record is to blame, the kind is "task" and the key names that.
    """

    kind: str
    key: str
    error: Exception


class Savepoint(NamedTuple):
    """How long each of a transaction's lists was."""

    changes: int
    reversals: int
    outputs: tuple[int, ...]


class Txn:
    """Changes show in `state` at once, so a rule reads its own writes; `roll_back` undoes them all.

    Records change through `put` and `remove`. What the state has only in memory changes through
    `set_field`, `set_item` and their kin, or else the rule says how to take it back, in `on_roll_back`.
    """

    def __init__(self, state: State, clock: float) -> None:
        self.state = state
        self.clock = clock
        self.now = int(clock)
        self.before: dict[tuple[str, str], Any] = {}  # by kind and key; None if there was no record
        self.urgent: set[tuple[str, str]] = set()  # the rest may wait a moment to be stored
        self.scripts: dict[int, bytes] = {}
        self.finished: list[Job] = []
        self.last_runs: dict[str, Job] = {}  # each requeued job as it was, with its run and status
        self.erased: list[tuple[int, int]] = []
        self.entries: list[AccountingRecord] = []
        self.orders: list[tuple[str, Order]] = []
        self.events: list[JobNews] = []
        self.notices: list[Notice] = []
        self.hints: list[str] = []
        self.faults: list[Fault] = []
        self.unfinished = False
        self._taken_on = 0
        self._undo: list[tuple[str, str, Record | None]] = []
        self._reversals: list[tuple[int, Callable[[], object]]] = []  # each with the length of `_undo` then

    def put(self, record: Record, *, lazily: bool = False) -> None:
        """`lazily` is for usage samples and the like, which the scheduler need not wake for."""
        self._set(KINDS[type(record)], key_of(record), record, lazily)

    def remove(self, record: Record) -> None:
        self._set(KINDS[type(record)], key_of(record), None, False)

    def drop(self, kind: str, key: str) -> None:
        """Delete a row of the store, whether or not the state has its record."""
        self._set(kind, key, None, False)

    def set_field(self, owner: object, name: str, value: object) -> None:
        self.on_roll_back(partial(setattr, owner, name, getattr(owner, name)))
        setattr(owner, name, value)

    def set_item(self, items: dict[K, T], key: K, value: T) -> None:
        self.set_items(items, {key: value})

    def set_items(self, items: dict[K, T], new: dict[K, T]) -> None:
        earlier = {key: items[key] for key in new if key in items}
        self.on_roll_back(partial(_put_back, items, list(new), earlier))
        items.update(new)

    def pop_item(self, items: dict[K, T], key: K) -> T | None:
        if key not in items:
            return None
        self.on_roll_back(partial(items.__setitem__, key, items[key]))
        return items.pop(key)

    def extend(self, line: deque[T], new: Sequence[T]) -> None:
        self.on_roll_back(partial(_shorten, line, len(line)))
        line.extend(new)

    def pop_first(self, line: deque[T]) -> T:
        self.on_roll_back(partial(line.appendleft, line[0]))
        return line.popleft()

    def on_roll_back(self, reverse: Callable[[], object]) -> None:
        """It is called once all later changes have been undone."""
        self._reversals.append((len(self._undo), reverse))

    def account(self, kind: str, subject: str, text: str) -> None:
        self.entries.append(AccountingRecord(kind, subject, text))

    def send(self, mom: str, order: Order) -> None:
        self.orders.append((mom, order))

    def portion(self, items: Iterable[T]) -> Iterator[T]:
        """As many of `items` as this transaction still has room for.

        If any are left, `unfinished` makes the server run its timed rules again at once. One of those
        must find the rest from stored records, because the server may die in between.
        """
        for item in items:
            if self.is_full:
                self.unfinished = True
                return
            self._taken_on += 1
            yield item

    def count_work(self, records: int) -> None:
        """For work that is as much as that on so many ordinary records, which the portion then lacks."""
        self._taken_on += records

    @property
    def is_full(self) -> bool:
        return self._taken_on >= PORTION

    def changes(self) -> list[tuple[str, str, Any, Any]]:
        """Each write that stands, in order: its kind and key, and the record before and after it."""
        after: dict[tuple[str, str], Any] = {}
        backwards: list[tuple[str, str, Any, Any]] = []
        for kind, key, old in reversed(self._undo):
            new = after.get((kind, key), self.state.tables[kind].get(key))
            backwards.append((kind, key, old, new))
            after[kind, key] = old
        return backwards[::-1]

    def savepoint(self) -> Savepoint:
        return Savepoint(len(self._undo), len(self._reversals), tuple(map(len, self._outputs())))

    def roll_back_to(self, savepoint: Savepoint) -> None:
        """The records stay in `before`, so they are stored again as they are."""
        self._undo_after(savepoint.changes, savepoint.reversals)
        for output, length in zip(self._outputs(), savepoint.outputs, strict=True):
            del output[length:]

    def roll_back(self) -> None:
        self._undo_after(0, 0)

    @contextmanager
    def trial(self) -> Iterator["Txn"]:
        """A transaction for seeing what a rule would do. Nothing of it is kept, stored or told."""
        trial = Txn(self.state, self.clock)
        try:
            yield trial
        finally:
            trial.roll_back()

    def _outputs(self) -> tuple[list[Any], ...]:
        return self.finished, self.erased, self.entries, self.orders, self.events, self.notices, self.hints

    def _undo_after(self, changes: int, reversals: int) -> None:
        while len(self._reversals) > reversals:
            changes_before, reverse = self._reversals.pop()
            self._undo_records_after(changes_before)
            reverse()
        self._undo_records_after(changes)

    def _undo_records_after(self, kept: int) -> None:
        while len(self._undo) > kept:
            self.state.set(*self._undo.pop())

    def _set(self, kind: str, key: str, record: Record | None, lazily: bool) -> None:
        old = self.state.set(kind, key, record)
        self._undo.append((kind, key, old))
        self.before.setdefault((kind, key), old)
        if not lazily:
            self.urgent.add((kind, key))


def _put_back(items: dict[K, T], changed: list[K], earlier: dict[K, T]) -> None:
    for key in changed:
        if key in earlier:
            items[key] = earlier[key]
        else:
            items.pop(key, None)


def _shorten(line: deque[T], length: int) -> None:
    while len(line) > length:
        line.pop()
