"""What the server needs of a database. Bodies are opaque to the store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

# A job's number and its subjob index, or NO_INDEX. Arrays therefore sort before their subjobs.
JobKey = tuple[int, int]
NO_INDEX = -1
# When a job ended, its number, and its subjob index.
Cursor = tuple[int, int, int]


class StoreError(Exception):
    """The store cannot be opened or written. The text says why, for an admin."""


class StoreInUse(StoreError):
    """Another server is the writer. A standby tries again."""


class StoreLost(StoreError):
    """The store is missing or empty, and should not be. Waiting will not help."""


class Finished(NamedTuple):
    owner: str
    project: str
    queue: str
    ended: int
    exit_status: int | None
    body: bytes


class HistorySearch(NamedTuple):
    since: int
    before: Cursor
    owner: str | None = None
    project: str | None = None
    queue: str | None = None
    failed: bool = False
    kinds: Literal["jobs", "all"] = "jobs"  # "all" has subjobs too


@dataclass
class Batch:
    """Everything in one commit. None deletes a record."""

    records: dict[tuple[str, str], bytes | None] = field(default_factory=dict)  # by kind and key
    scripts: dict[int, bytes] = field(default_factory=dict)  # by job number
    history: dict[JobKey, Finished] = field(default_factory=dict)
    # Applied after the rest. NO_INDEX erases a job with its script and subjobs.
    erased: list[JobKey] = field(default_factory=list)
    accounting: list[tuple[str, str]] = field(default_factory=list)  # YYYYMMDD, and a line without "\n"
    raises_format: bool = False  # to the newest, before the rest


class Store(Protocol):
    """There are four connections, each for one thread at a time: one for `script`, one for `finished`,
    one for `history` and `search`, and one for the rest."""

    epoch: int  # higher at each opening
    format: int  # a new store has the newest; any other keeps its own until a batch raises it
    before_write: Callable[[], None]  # also before those that the store makes by itself, on any thread
    history_counts: dict[str, int]  # finished jobs and subjobs by queue; replaced, never changed
    erasing: frozenset[int]  # erased arrays, whose subjobs were too many for one commit; `purge` goes on

    def load(self) -> list[tuple[str, str, bytes]]:
        """The kind, key and body of every record. In a damaged row they may be anything."""

    def last_number(self) -> int | None:
        """The highest of any finished job."""

    def ping(self) -> None:
        """Return once the database has answered the writer. Raise if a commit could no longer succeed."""

    def commit(self, batch: Batch) -> None:
        """Durable on return, whole or not at all, with its accounting lines in their files.

        After a crash at any moment each line of a durable batch is there exactly once.
        """

    def purge(self, ended_before: int, limit: int) -> int:
        """Erase up to `limit` finished jobs and subjobs; say how many. A job's script goes with it.

        Unlike a commit, one that fails does no harm.
        """

    def script(self, number: int) -> bytes | None: ...

    def finished(self, keys: Sequence[JobKey]) -> dict[JobKey, bytes]: ...

    def history(
        self, after: JobKey, limit: int, *, subjobs: bool, number: int | None = None
    ) -> list[tuple[JobKey, bytes]]:
        """The next finished jobs in the order of their keys, of all numbers or of one.

        A short page is not the last: only an empty one is.
        """

    def search(self, wanted: HistorySearch, rows: int) -> list[tuple[Cursor, bytes | None]]:
        """See `search.search`."""

    def close(self) -> None: ...
