"""The little that differs between the databases, and statements of many rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pbspy.server.store.interface import StoreError

Row = tuple[Any, ...]

# Each length of statement is compiled and kept, so with any length allowed memory would grow for hours.
_ROWS_PER_STATEMENT = (256, 128, 64, 32, 16, 8, 7, 6, 5, 4, 3, 2, 1)
# A driver holds the GIL while it copies a statement's values or a row, and PostgreSQL takes at most 1 GiB.
PIECE_BYTES = 1 << 20


class Database(ABC):
    """One connection. Parameters are written `?`, and every failure is a StoreError."""

    blob_type: str
    key_type: str  # of a primary key that is one 64-bit number
    max_parameters: int  # of one statement

    @abstractmethod
    def run(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]: ...

    @abstractmethod
    def insert_long_script(self, number: int, script: bytes) -> None:
        """Without holding the GIL for longer than PIECE_BYTES take."""

    @abstractmethod
    def read_long_script(self, number: int) -> bytes | None:
        """Likewise."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def become_writer(self) -> None:
        """Keep other writers out until `close`, or raise StoreInUse."""

    @abstractmethod
    def check_epoch(self, epoch: int) -> None:
        """Raise if a later writer has opened the store; keep one from doing so until the commit."""

    @abstractmethod
    def begin_snapshot(self) -> None:
        """Start a transaction whose reads all see one moment."""

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN")
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(StoreError):
                self.run("ROLLBACK")
            raise

    def run_on_rows(self, statement: str, rows: Sequence[Row]) -> list[Row]:
        """Run a statement in which `{rows}` stands for a VALUES list of `rows`, if there are any.

        Each statement waits for the GIL, so a few long ones beat `executemany`.
        """
        results: list[Row] = []
        for part in _parts(rows, self.max_parameters):
            marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
            results += self.run(statement.format(rows=f"VALUES {marks}"), [v for row in part for v in row])
        return results


def _parts(rows: Sequence[Row], max_parameters: int) -> Iterator[Sequence[Row]]:
    """A row's body, if it has one, is its last column."""
    start = 0
    while left := len(rows) - start:
        most = min(left, max_parameters // len(rows[start]))
        parts = (rows[start : start + size] for size in _ROWS_PER_STATEMENT if size <= most)
        part = next(part for part in parts if len(part) == 1 or _body_bytes(part) <= PIECE_BYTES)
        yield part
        start += len(part)


def _body_bytes(rows: Sequence[Row]) -> int:
    return sum(len(row[-1]) for row in rows if isinstance(row[-1], bytes))
