"""PostgreSQL: an advisory lock elects the writer, and an epoch fences the one before."""

from collections.abc import Sequence

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pbspy.server.store.database import PIECE_BYTES, Database, Row
from pbspy.server.store.interface import StoreError, StoreInUse

_WRITER_LOCK = int.from_bytes(b"pbspy")

# Every statement is written for an index, which the planner must use even while its statistics are those of
# an empty table. The cost that forbids other plans would set off the compiler. The keepalives make
# PostgreSQL release the lock of a writer whose host has vanished.
_SESSION = """
SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;
SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5
"""

# The concatenation unpacks the script once, and not again for each piece.
_SCRIPT_IN_PIECES = """
SELECT start, substring(body FROM start FOR %(size)s)
FROM (SELECT body || ''::bytea AS body FROM scripts WHERE number = %(number)s OFFSET 0) AS script,
    generate_series(1, length(body), %(size)s) AS start"""


def _failure(error: psycopg.Error) -> StoreError:
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return StoreInUse("another server is using this PostgreSQL database")
    return StoreError(f"PostgreSQL: {' '.join(str(error).split())}")


class Postgres(Database):
    blob_type = "BYTEA"
    key_type = "BIGINT"
    max_parameters = 65535

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # libpq's own message would quote the password.
            raise StoreError("the database URL is not like postgresql://USER@HOST/DATABASE") from None
        try:
            self._connection = psycopg.connect(
                url,
                autocommit=True,
                client_encoding="utf8",
                fallback_application_name="pbspy",
                connect_timeout=given.get("connect_timeout", 10),
            )
        except psycopg.Error as error:
            raise _failure(error) from error
        self.run(_SESSION)

    def run(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            cursor = self._connection.execute(statement.replace("?", "%s").encode(), parameters or None)
            return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise _failure(error) from error

    def insert_long_script(self, number: int, script: bytes) -> None:
        try:
            with self._connection.cursor().copy("COPY scripts FROM STDIN") as row:
                row.write(f"{number}\t\\\\x")
                for start in range(0, len(script), PIECE_BYTES):
                    row.write(script[start : start + PIECE_BYTES].hex())
                row.write("\n")
        except psycopg.Error as error:
            raise _failure(error) from error

    def read_long_script(self, number: int) -> bytes | None:
        try:
            cursor = self._connection.cursor(binary=True)
            pieces = sorted(cursor.stream(_SCRIPT_IN_PIECES, {"number": number, "size": PIECE_BYTES}))
        except psycopg.Error as error:
            raise _failure(error) from error
        return b"".join(piece for _, piece in pieces) if pieces else None

    def has_table(self, name: str) -> bool:
        return self.run("SELECT to_regclass(?)", [name]) != [(None,)]

    def become_writer(self) -> None:
        [(encoding,)] = self.run("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"the PostgreSQL database has encoding {encoding}; create it with UTF8")
        if self.run("SHOW synchronous_commit") == [("off",)]:
            self.run("SET synchronous_commit = on")
        with self.transaction():
            # PostgreSQL needs a moment to notice that a killed server has gone.
            self.run("SET LOCAL lock_timeout = '1s'")
            self.run("SELECT pg_advisory_lock(?)", [_WRITER_LOCK])

    def check_epoch(self, epoch: int) -> None:
        if self.run("SELECT epoch FROM pbspy FOR SHARE") != [(epoch,)]:
            raise StoreError("another server has taken over this PostgreSQL database")

    def begin_snapshot(self) -> None:
        self.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def close(self) -> None:
        self._connection.close()
