"""A transaction: the changes that one rule makes, and what must follow once they are durable."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, TypeVar

from pbspy.model.job import Job
from pbspy.model.orders import Order
from pbspy.model.record import Record
from pbspy.server.core.reservations.index import Notice
from pbspy.server.core.state import KINDS, State, key_of

# How many records one transaction takes on from a long task. Everybody else waits meanwhile.
PORTION = 200

T = TypeVar("T")


class Event(NamedTuple):
    """Something that happened to a job, which is given as it was just afterwards.

    `skipped` is for an array that lost subjobs which never ran.
    """

    what: Literal["queued", "changed", "started", "requeued", "ended", "skipped"]
    job: Job


class Entry(NamedTuple):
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
    outputs: tuple[int, ...]


class Txn:
    """Changes show in `state` at once, so a rule reads its own writes; `roll_back` undoes them all."""

    def __init__(self, state: State, clock: float) -> None:
        self.state = state
        self.clock = clock
        self.now = int(clock)
        self.before: dict[tuple[str, str], Any] = {}  # by kind and key; None if there was no record
        self.urgent: set[tuple[str, str]] = set()  # the rest may wait a moment to be stored
        self.scripts: dict[int, bytes] = {}
        self.finished: list[Job] = []
        self.erased: list[tuple[int, int]] = []
        self.entries: list[Entry] = []
        self.orders: list[tuple[str, Order]] = []
        self.events: list[Event] = []
        self.notices: list[Notice] = []
        self.hints: list[str] = []
        self.faults: list[Fault] = []
        self.unfinished = False
        self._taken_on = 0
        self._undo: list[tuple[str, str, Record | None]] = []

    def put(self, record: Record, *, lazily: bool = False) -> None:
        """`lazily` is for usage samples and the like, which the scheduler need not wake for."""
        self._set(KINDS[type(record)], key_of(record), record, lazily)

    def remove(self, record: Record) -> None:
        self._set(KINDS[type(record)], key_of(record), None, False)

    def drop(self, kind: str, key: str) -> None:
        """Delete a row of the store, whether or not the state has its record."""
        self._set(kind, key, None, False)

    def account(self, kind: str, subject: str, text: str) -> None:
        self.entries.append(Entry(kind, subject, text))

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
        return Savepoint(len(self._undo), tuple(map(len, self._outputs())))

    def roll_back_to(self, savepoint: Savepoint) -> None:
        """The records stay in `before`, so they are stored again as they are."""
        self._undo_after(savepoint.changes)
        for output, length in zip(self._outputs(), savepoint.outputs, strict=True):
            del output[length:]

    def roll_back(self) -> None:
        self._undo_after(0)

    def _outputs(self) -> tuple[list[Any], ...]:
        return self.finished, self.erased, self.entries, self.orders, self.events, self.notices, self.hints

    def _undo_after(self, kept: int) -> None:
        while len(self._undo) > kept:
            self.state.set(*self._undo.pop())

    def _set(self, kind: str, key: str, record: Record | None, lazily: bool) -> None:
        old = self.state.set(kind, key, record)
        self._undo.append((kind, key, old))
        self.before.setdefault((kind, key), old)
        if not lazily:
            self.urgent.add((kind, key))
