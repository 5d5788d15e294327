"""The embedded database."""

import fcntl
import os
import sqlite3
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pbspy.server.store.database import Database, Row
from pbspy.server.store.interface import StoreError, StoreInUse

_OLDEST = (3, 24)  # for ON CONFLICT DO UPDATE


class Sqlite(Database):
    blob_type = "BLOB"
    key_type = "INTEGER"  # under that name the key is the row's address, and needs no index

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock: int | None = None
        if sqlite3.sqlite_version_info < _OLDEST:
            raise StoreError(f"SQLite {sqlite3.sqlite_version} is too old; pbspy needs 3.24 or later")
        try:
            # Jobs' environments hold secrets. SQLite gives its side files the same mode.
            if not path.exists():
                path.touch(0o600)
            self._connection = sqlite3.connect(
                path, isolation_level=None, check_same_thread=False, cached_statements=256
            )
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot open {path}: {error}") from error
        self.max_parameters = self._connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
        # Damaged text in one row must not keep the others from being read.
        self._connection.text_factory = partial(str, encoding="utf-8", errors="replace")

    def run(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except (sqlite3.Error, OverflowError) as error:
            raise self._failure(error) from error

    def insert_long_script(self, number: int, script: bytes) -> None:
        self.run("INSERT INTO scripts VALUES (?, zeroblob(?))", [number, len(script)])
        try:
            with self._connection.blobopen("scripts", "body", number) as blob:
                blob.write(script)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def read_long_script(self, number: int) -> bytes | None:
        if not self.run("SELECT 1 FROM scripts WHERE number = ?", [number]):
            return None
        try:
            with self._connection.blobopen("scripts", "body", number, readonly=True) as blob:
                return blob.read()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> StoreError:
        is_damaged = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        advice = "; make a new home from a backup with `pbspy restore`" if is_damaged else ""
        return StoreError(f"{self._path}: {error}{advice}")

    def has_table(self, name: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    def become_writer(self) -> None:
        # Not on the database: closing any descriptor of that file would drop SQLite's own locks.
        self._lock = os.open(self._path.with_name("store.guard"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreInUse(f"another server is using {self._path}") from None
        if self.run("PRAGMA journal_mode = WAL") != [("wal",)]:
            raise StoreError(f"{self._path} cannot have a write-ahead log; keep it on a local disk")
        self.run("PRAGMA synchronous = FULL")
        self.run("PRAGMA journal_size_limit = 67108864")
        # Debian's build would otherwise write zeros over every page that a deletion frees.
        self.run("PRAGMA secure_delete = FAST")

    def check_epoch(self, epoch: int) -> None:
        """A writer cannot lose its file lock, so there is no later one."""

    def begin_snapshot(self) -> None:
        self.run("BEGIN")

    def close(self) -> None:
        self._connection.close()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
