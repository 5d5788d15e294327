"""The store, in the SQL that both databases share."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pbspy.server.store.accounting import AccountingFiles, Entry, lines_by_day
from pbspy.server.store.database import Database, Row
from pbspy.server.store.interface import NO_INDEX, Batch, JobKey, StoreError
from pbspy.server.store.schema import migrate
from pbspy.server.store.search import Cursor, Search, search

# How long accounting lines stay in the outbox, waiting for one fsync to cover them all.
SETTLE_SECONDS = 1.0

# SQLite searches an index for a subquery, but scans the table for a bare VALUES list.
_PAIRS = "(SELECT column1, column2 FROM ({rows}) AS wanted)"
_PUT_RECORDS = "INSERT INTO records {rows} ON CONFLICT (kind, key) DO UPDATE SET body = excluded.body"
_DROP_RECORDS = f"DELETE FROM records WHERE (kind, key) IN {_PAIRS}"
_PUT_SCRIPTS = "INSERT INTO scripts {rows} ON CONFLICT (number) DO UPDATE SET body = excluded.body"
_DROP_SCRIPTS = "DELETE FROM scripts WHERE number IN ({rows})"
# Without the casts SQLite would search by number alone, and step through all of an array.
_BY_KEY = """(number, subjob) IN
    (SELECT CAST(column1 AS BIGINT), CAST(column2 AS BIGINT) FROM ({rows}) AS wanted)"""
_BY_NUMBER = "number IN ({rows})"

T = TypeVar("T")


def _text(name: str) -> str:
    """Neither database takes a lone surrogate, nor PostgreSQL a NUL. Bodies keep the true name."""
    return name if name.isprintable() else ascii(name)


class SqlStore:
    def __init__(self, connect: Callable[[], Database], accounting: Path) -> None:
        self._connect, self._files = connect, AccountingFiles(accounting)
        self._writing = threading.Lock()
        self._failure: StoreError | None = None
        self._serial = 0
        self.before_write: Callable[[], None] = lambda: None
        self._has_unsettled, self._closing = threading.Event(), threading.Event()
        with ExitStack() as opened, self._fatal():
            self._writer = connect()
            opened.callback(self._writer.close)
            self._writer.become_writer()
            migrate(self._writer)
            self._writer.run("UPDATE pbspy SET epoch = epoch + 1")
            self.epoch: int = self._writer.run("SELECT epoch FROM pbspy")[0][0]
            self._recover_accounting()
            counts = self._writer.run("SELECT queue, count(*) FROM history GROUP BY queue")
            self.history_counts: dict[str, int] = dict(counts)
            self._reader = connect()
            opened.pop_all()
        self._settler = threading.Thread(target=self._keep_settling, name="accounting", daemon=True)
        self._settler.start()

    @contextmanager
    def _fatal(self) -> Iterator[None]:
        """After one failed write only a new opening can tell what is durable, so refuse all later ones."""
        if self._failure:
            raise self._failure
        try:
            yield
        except OSError as error:
            self._failure = StoreError(f"cannot write the accounting files: {error}")
            raise self._failure from error
        except StoreError as error:
            self._failure = error
            raise

    @contextmanager
    def _transaction(self) -> Iterator[list[Entry]]:
        """Entries added to the list are committed to the outbox, and then written to their files."""
        entries: list[Entry] = []
        with self._writing, self._fatal():
            self.before_write()
            with self._writer.transaction():
                self._writer.check_epoch(self.epoch)
                yield entries
                rows = [(serial, *entry) for serial, entry in enumerate(entries, self._serial + 1)]
                self._writer.run_on_rows("INSERT INTO outbox {rows}", rows)
            self._serial += len(entries)
            for entry in entries:
                self._files.append(entry)
                self._has_unsettled.set()

    def _recover_accounting(self) -> None:
        displaced: dict[str, bytes] = {}
        serials = []
        for serial, *fields in self._writer.run("SELECT * FROM outbox ORDER BY serial"):
            self._serial, entry = serial, Entry(*fields)
            if not self._files.repair(entry):
                displaced[entry.day] = displaced.get(entry.day, b"") + entry.lines.lstrip(b"\n")
                serials.append((serial,))
        if displaced:
            with self._transaction() as entries:
                self._writer.run_on_rows("DELETE FROM outbox WHERE serial IN ({rows})", serials)
                entries += [self._files.place(day, lines) for day, lines in displaced.items()]
        self._settle()

    def _settle(self) -> None:
        """Drop from the outbox what is safe in the files. Commits do not wait for the fsync."""
        with self._writing:
            self._has_unsettled.clear()
            written, descriptors = self._serial, self._files.take_unsynced()
        if descriptors:
            with self._fatal():
                self._files.sync(descriptors)
            with self._transaction():
                self._writer.run("DELETE FROM outbox WHERE serial <= ?", [written])

    def _keep_settling(self) -> None:
        # The next commit reports a failure, and the outbox keeps its lines.
        with suppress(StoreError):
            while not self._closing.is_set():
                self._has_unsettled.wait()
                self._closing.wait(SETTLE_SECONDS)
                self._settle()
            self._settle()

    def load(self) -> list[tuple[str, bytes]]:
        with self._writing:
            return self._writer.run("SELECT kind, body FROM records")

    def commit(self, batch: Batch) -> None:
        records = [(kind, _text(key), body) for (kind, key), body in batch.records.items()]
        run = self._writer.run_on_rows
        with self._transaction() as entries:
            run(_PUT_RECORDS, [row for row in records if row[2] is not None])
            run(_DROP_RECORDS, [row[:2] for row in records if row[2] is None])
            run(_PUT_SCRIPTS, list(batch.scripts.items()))
            change = self._change_history(batch) if batch.history or batch.erased else None
            entries += [self._files.place(*day) for day in lines_by_day(batch.accounting).items()]
        if change:
            self._recount(*change)

    def _change_history(self, batch: Batch) -> tuple[Counter[str], Counter[str]]:
        """Returns how many jobs came to each queue, and how many went."""
        rows = [
            (*key, _text(job.owner), _text(job.project), _text(job.queue), *job[3:])
            for key, job in batch.history.items()
        ]
        whole_jobs = [(number,) for number, index in batch.erased if index == NO_INDEX]
        dropped = self._drop_history(_BY_KEY, list(batch.history))
        self._writer.run_on_rows("INSERT INTO history {rows}", rows)
        dropped += self._drop_history(_BY_KEY, [key for key in batch.erased if key[1] != NO_INDEX])
        dropped += self._drop_history(_BY_NUMBER, whole_jobs)
        self._writer.run_on_rows(_DROP_SCRIPTS, whole_jobs)
        return Counter(row[4] for row in rows), dropped

    def _drop_history(self, where: str, rows: Sequence[Row]) -> Counter[str]:
        """Returns how many went from each queue."""
        rows = list(set(rows))
        found = self._writer.run_on_rows(f"SELECT queue FROM history WHERE {where}", rows)
        if found:
            self._writer.run_on_rows(f"DELETE FROM history WHERE {where}", rows)
        return Counter(queue for (queue,) in found)

    def _recount(self, added: Counter[str], dropped: Counter[str]) -> None:
        self.history_counts = dict(Counter(self.history_counts) + added - dropped)

    def purge(self, ended_before: int, limit: int) -> int:
        with self._transaction():
            keys = self._writer.run(
                "SELECT number, subjob FROM history WHERE ended < ? ORDER BY ended LIMIT ?",
                [ended_before, limit],
            )
            dropped = self._drop_history(_BY_KEY, keys)
            self._writer.run_on_rows(_DROP_SCRIPTS, [key[:1] for key in keys if key[1] == NO_INDEX])
        self._recount(Counter(), dropped)
        return len(keys)

    def _read(self, query: Callable[[Database], T]) -> T:
        """The reader can be idle for days, and a time-out or a firewall ends such a session. It holds no
        lock, so another will do."""
        try:
            return query(self._reader)
        except StoreError:
            lost, self._reader = self._reader, self._connect()
            lost.close()
            return query(self._reader)

    def script(self, number: int) -> bytes | None:
        rows = self._read(lambda reader: reader.run("SELECT body FROM scripts WHERE number = ?", [number]))
        return rows[0][0] if rows else None

    def finished(self, keys: Sequence[JobKey]) -> dict[JobKey, bytes]:
        # Users type these numbers, and one that no column can hold is merely unknown.
        keys = [key for key in keys if max(key) < 1 << 63]
        statement = f"SELECT number, subjob, body FROM history WHERE {_BY_KEY}"
        rows = self._read(lambda reader: reader.run_on_rows(statement, keys))
        return {(number, index): body for number, index, body in rows}

    def history(
        self, after: JobKey, limit: int, *, subjobs: bool, number: int | None = None
    ) -> list[tuple[JobKey, bytes]]:
        if number is not None and not after[0] <= number < 1 << 63:
            return []
        if number is not None:
            where = "number = ? AND subjob > ?" + ("" if subjobs else " AND subjob = -1")
            return self._page(where, [number, after[1] if after[0] == number else NO_INDEX - 1], limit)
        if not subjobs:
            return self._page("subjob = -1 AND number >= ?", [after[0] + (after[1] >= NO_INDEX)], limit)
        return self._page("(number, subjob) > (?, ?)", after, limit)

    def search(self, wanted: Search, rows: int) -> list[tuple[Cursor, bytes | None]]:
        return self._read(lambda reader: search(reader, wanted, rows))

    def _page(self, where: str, parameters: Sequence[int], limit: int) -> list[tuple[JobKey, bytes]]:
        statement = f"SELECT number, subjob, body FROM history WHERE {where} ORDER BY number, subjob LIMIT ?"
        rows = self._read(lambda reader: reader.run(statement, [*parameters, limit]))
        return [((number, index), body) for number, index, body in rows]

    def close(self) -> None:
        self._closing.set()
        self._has_unsettled.set()
        self._settler.join()
        self._reader.close()
        with self._writing:
            self._writer.close()
