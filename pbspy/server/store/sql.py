"""The store, in the SQL that both databases share."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypeVar

from pbspy.server.store.accounting import AccountingFiles, PlacedLines, lines_by_day
from pbspy.server.store.bodies import body_columns, one_page, with_bodies
from pbspy.server.store.columns import name_column, number_column
from pbspy.server.store.database import PIECE_BYTES, Database, Row
from pbspy.server.store.interface import NO_INDEX, Batch, Cursor, HistorySearch, JobKey, StoreError
from pbspy.server.store.schema import NEWEST_FORMAT, apply_missing_steps, migrate, stored_format
from pbspy.server.store.search import search

# How long accounting lines stay in the outbox, waiting for one fsync to cover them all.
SETTLE_SECONDS = 1.0
# Every commit waits for the one before, so none takes on more deleting than this.
ERASED_AT_ONCE = 2000
PURGED_SCRIPT_BYTES = 64 << 20
_ERASING = "erasing"  # the kind of the rows that keep `Store.erasing`

# SQLite searches an index for a subquery, but scans the table for a bare VALUES list.
_PAIRS = "(SELECT column1, column2 FROM ({rows}) AS wanted)"
_PUT_RECORDS = "INSERT INTO records {rows} ON CONFLICT (kind, key) DO UPDATE SET body = excluded.body"
_DROP_RECORDS = f"DELETE FROM records WHERE (kind, key) IN {_PAIRS}"
_PUT_SCRIPTS = "INSERT INTO scripts {rows} ON CONFLICT (number) DO UPDATE SET body = excluded.body"
_DROP_SCRIPTS = "DELETE FROM scripts WHERE number IN ({rows})"
# Without the casts SQLite would search by number alone, and step through all of an array.
_BY_KEY = """(number, subjob) IN
    (SELECT CAST(column1 AS BIGINT), CAST(column2 AS BIGINT) FROM ({rows}) AS wanted)"""
_SOME_OF_NUMBERS = f"SELECT number, subjob FROM history WHERE number IN ({{rows}}) LIMIT {ERASED_AT_ONCE}"

T = TypeVar("T")

log = logging.getLogger(__name__)


class ReadingSession:
    """It can be idle for days, and a time-out or a firewall ends such a session. It holds no lock, so
    another will do."""

    def __init__(self, connect: Callable[[], Database]) -> None:
        self._connect = connect
        self._database = connect()

    def read(self, query: Callable[[Database], T]) -> T:
        try:
            return query(self._database)
        except StoreError:
            lost = self._database
            self._database = self._connect()
            lost.close()
            return query(self._database)

    def close(self) -> None:
        self._database.close()


class SqlStore:
    def __init__(
        self, connect: Callable[[], Database], accounting: Path, if_empty: Callable[[], None]
    ) -> None:
        """`if_empty` may raise, and then nothing has been changed."""
        self._files = AccountingFiles(accounting)
        self._writing = threading.Lock()
        self._failure: StoreError | None = None
        self._serial = 0
        self.before_write: Callable[[], None] = lambda: None
        self._has_unsettled = threading.Event()
        self._closing = threading.Event()
        with ExitStack() as opened, self._fatal():
            self._writer = connect()
            opened.callback(self._writer.close)
            self._writer.become_writer()
            if not (stored_format(self._writer) and self._writer.run("SELECT 1 FROM records LIMIT 1")):
                if_empty()
            if stored_format(self._writer) == 0:
                migrate(self._writer)
            self.format = stored_format(self._writer)
            self._writer.run("UPDATE pbspy SET epoch = epoch + 1")
            self.epoch: int = self._writer.run("SELECT epoch FROM pbspy")[0][0]
            self._recover_accounting()
            counts = self._writer.run("SELECT queue, count(*) FROM history GROUP BY queue")
            self.history_counts: dict[str, int] = dict(counts)
            marks = self._writer.run("SELECT key FROM records WHERE kind = ?", [_ERASING])
            self.erasing = frozenset(int(key) for (key,) in marks if key.isdecimal())
            self._scripts = opened.enter_context(closing(ReadingSession(connect)))
            self._lookups = opened.enter_context(closing(ReadingSession(connect)))
            self._scans = opened.enter_context(closing(ReadingSession(connect)))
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
    def _transaction(self) -> Iterator[list[PlacedLines]]:
        """Entries added to the list are committed to the outbox, and then written to their files."""
        entries: list[PlacedLines] = []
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
            self._serial = serial
            entry = PlacedLines(*fields)
            if not entry.is_sound:
                log.error("dropped row %d of the outbox, which is damaged: %.2000r", serial, entry)
                self._writer.run("DELETE FROM outbox WHERE serial = ?", [serial])
            elif not self._files.repair(entry):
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
            written = self._serial
            descriptors = self._files.take_unsynced()
        if descriptors:
            with self._fatal():
                self._files.sync(descriptors)
            with self._transaction():
                self._writer.run("DELETE FROM outbox WHERE serial <= ?", [written])

    def _keep_settling(self) -> None:
        try:
            while not self._closing.is_set():
                self._has_unsettled.wait()
                self._closing.wait(SETTLE_SECONDS)
                self._settle()
            self._settle()
        except Exception as error:
            # The next commit or ping reports it, and the outbox keeps its lines.
            self._failure = self._failure or StoreError(f"cannot complete the accounting files: {error!r}")

    def load(self) -> list[tuple[str, str, bytes]]:
        with self._writing:
            return self._writer.run("SELECT kind, key, body FROM records WHERE kind <> ?", [_ERASING])

    def last_number(self) -> int | None:
        with self._writing:
            [(number,)] = self._writer.run("SELECT max(number) FROM history")
        return number if isinstance(number, int) else None

    def ping(self) -> None:
        with self._writing, self._fatal():
            self._writer.run("SELECT 1")

    def commit(self, batch: Batch) -> None:
        records = [(kind, name_column(key), body) for (kind, key), body in batch.records.items()]
        run = self._writer.run_on_rows
        with self._transaction() as entries:
            if batch.raises_format:
                apply_missing_steps(self._writer)
            run(_PUT_RECORDS, [row for row in records if row[2] is not None])
            run(_DROP_RECORDS, [row[:2] for row in records if row[2] is None])
            self._put_scripts(batch.scripts)
            change = self._change_history(batch) if batch.history or batch.erased else None
            entries += [self._files.place(*day) for day in lines_by_day(batch.accounting).items()]
        if batch.raises_format:
            self.format = NEWEST_FORMAT
        if change:
            self._recount(*change)

    def _put_scripts(self, scripts: dict[int, bytes]) -> None:
        self._writer.run_on_rows(_PUT_SCRIPTS, [row for row in scripts.items() if len(row[1]) <= PIECE_BYTES])
        for number, script in scripts.items():
            if len(script) > PIECE_BYTES:
                self._writer.run_on_rows(_DROP_SCRIPTS, [(number,)])
                self._writer.insert_long_script(number, script)

    def _change_history(self, batch: Batch) -> tuple[Counter[str], Counter[str]]:
        """Returns how many jobs came to each queue, and how many went."""
        rows = [
            (*key, *map(name_column, job[:3]), job.ended, number_column(job.exit_status), job.body)
            for key, job in batch.history.items()
        ]
        dropped = self._drop_history(list(batch.history))
        self._writer.run_on_rows("INSERT INTO history {rows}", rows)
        whole_jobs = [(number,) for number, index in batch.erased if index == NO_INDEX]
        parts = self._writer.run_on_rows(_SOME_OF_NUMBERS, whole_jobs)
        if len(parts) >= ERASED_AT_ONCE:
            marks = [(_ERASING, str(number), b"") for (number,) in set(whole_jobs)]
            self._writer.run_on_rows(_PUT_RECORDS, marks)
            self.erasing |= {number for (number,) in whole_jobs}
        dropped += self._drop_history([*batch.erased, *parts])
        self._writer.run_on_rows(_DROP_SCRIPTS, whole_jobs)
        return Counter(name_column(job.queue) for job in batch.history.values()), dropped

    def _drop_history(self, keys: Sequence[Row]) -> Counter[str]:
        """Returns how many went from each queue."""
        keys = list(set(keys))
        found = self._writer.run_on_rows(f"SELECT queue FROM history WHERE {_BY_KEY}", keys)
        if found:
            self._writer.run_on_rows(f"DELETE FROM history WHERE {_BY_KEY}", keys)
        return Counter(queue for (queue,) in found)

    def _recount(self, added: Counter[str], dropped: Counter[str]) -> None:
        self.history_counts = dict(Counter(self.history_counts) + added - dropped)

    def purge(self, ended_before: int, limit: int) -> int:
        with self._writing:
            if self._failure:
                raise self._failure
            self.before_write()
            with self._writer.transaction():
                self._writer.check_epoch(self.epoch)
                keys = self._left_to_erase()[:limit] or self._expired(ended_before, limit)
                dropped = self._drop_history(keys)
                self._writer.run_on_rows(_DROP_SCRIPTS, [key[:1] for key in keys if key[1] == NO_INDEX])
        self._recount(Counter(), dropped)
        return len(keys)

    def _left_to_erase(self) -> list[Row]:
        keys = self._writer.run_on_rows(_SOME_OF_NUMBERS, [(number,) for number in self.erasing])
        if self.erasing and not keys:
            self._writer.run("DELETE FROM records WHERE kind = ?", [_ERASING])
            self.erasing = frozenset()
        return keys

    def _expired(self, ended_before: int, limit: int) -> list[Row]:
        rows = self._writer.run(
            """SELECT number, subjob,
                (SELECT length(body) FROM scripts WHERE scripts.number = history.number AND subjob = -1)
            FROM history WHERE ended < ? ORDER BY ended LIMIT ?""",
            [ended_before, limit],
        )
        keys = []
        script_bytes = 0
        for number, index, size in rows:
            keys.append((number, index))
            script_bytes += size or 0
            if script_bytes > PURGED_SCRIPT_BYTES:
                break
        return keys

    def script(self, number: int) -> bytes | None:
        def read(database: Database) -> bytes | None:
            statement = "SELECT CASE WHEN length(body) <= ? THEN body END FROM scripts WHERE number = ?"
            match database.run(statement, [PIECE_BYTES, number]):
                case []:
                    return None
                case [(bytes(script),)]:
                    return script
            return database.read_long_script(number)

        return self._scripts.read(read)

    def finished(self, keys: Sequence[JobKey]) -> dict[JobKey, bytes]:
        # Users type these numbers, and one that no column can hold is merely unknown.
        keys = [key for key in keys if max(key) < 1 << 63]
        statement = f"SELECT number, subjob, {body_columns()} FROM history WHERE {_BY_KEY}"
        rows = self._lookups.read(
            lambda reader: list(with_bodies(reader, reader.run_on_rows(statement, keys)))
        )
        return {key: body for key, body in rows if body is not None}

    def history(
        self, after: JobKey, limit: int, *, subjobs: bool, number: int | None = None
    ) -> list[tuple[JobKey, bytes]]:
        if number is not None and not after[0] <= number < 1 << 63:
            return []
        if number is not None:
            where = "number = ? AND subjob > ?" + ("" if subjobs else " AND subjob = -1")
            return self._page(where, [number, after[1] if after[0] == number else NO_INDEX - 1], limit)
        if not subjobs:
            first = after[0] if after[1] < NO_INDEX else after[0] + 1
            return self._page("subjob = -1 AND number >= ?", [first], limit)
        return self._page("(number, subjob) > (?, ?)", after, limit)

    def search(self, wanted: HistorySearch, rows: int) -> list[tuple[Cursor, bytes | None]]:
        found = self._scans.read(lambda reader: search(reader, wanted, rows))
        return [(place, None if place[1] in self.erasing else body) for place, body in found]

    def _page(self, where: str, parameters: Sequence[int], limit: int) -> list[tuple[JobKey, bytes]]:
        def read(reader: Database) -> list[tuple[JobKey, bytes]]:
            statement = f"""SELECT number, subjob, {body_columns()} FROM history
                WHERE {where} ORDER BY number, subjob LIMIT ?"""
            while rows := one_page(reader.run(statement, [*parameters, limit])):
                if page := [(key, body) for key, body in with_bodies(reader, rows) if body is not None]:
                    return page
            return []

        return self._scans.read(read)

    def close(self) -> None:
        self._closing.set()
        self._has_unsettled.set()
        self._settler.join()
        for reader in self._scripts, self._lookups, self._scans:
            reader.close()
        with self._writing:
            self._writer.close()
