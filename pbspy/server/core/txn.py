"""A transaction: the changes that one rule makes, and what must follow once they are durable."""

from typing import Any, Literal, NamedTuple

from pbspy.model.job import Job
from pbspy.model.orders import Order
from pbspy.model.record import Record
from pbspy.server.core.reservations.index import Notice
from pbspy.server.core.state import KINDS, State, key_of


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

    def put(self, record: Record, *, lazily: bool = False) -> None:
        """`lazily` is for usage samples and the like, which the scheduler need not wake for."""
        self._set(KINDS[type(record)], key_of(record), record, lazily)

    def remove(self, record: Record) -> None:
        self._set(KINDS[type(record)], key_of(record), None, False)

    def account(self, kind: str, subject: str, text: str) -> None:
        self.entries.append(Entry(kind, subject, text))

    def send(self, mom: str, order: Order) -> None:
        self.orders.append((mom, order))

    def roll_back(self) -> None:
        # A job refers to nodes and resources, so those come back first.
        for (kind, key), record in sorted(self.before.items(), key=lambda item: item[0][0] == "job"):
            self.state.set(kind, key, record)

    def _set(self, kind: str, key: str, record: Record | None, lazily: bool) -> None:
        self.before.setdefault((kind, key), self.state.tables[kind].get(key))
        self.state.set(kind, key, record)
        if not lazily:
            self.urgent.add((kind, key))
