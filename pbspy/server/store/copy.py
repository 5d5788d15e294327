"""Copying a store as it is at one moment, between any two databases, while its server runs."""

import time
from collections.abc import Iterator

from pbspy.server.store.columns import name_column
from pbspy.server.store.database import Database, Row
from pbspy.server.store.interface import StoreError
from pbspy.server.store.schema import MIGRATIONS, migrate, stored_format

# Each table's key, which is its first columns, and how many rows to hold in memory.
_TABLES = {
    "records": (("kind", "key"), 500),
    "scripts": (("number",), 20),
    "history": (("number", "subjob"), 500),
    "outbox": (("serial",), 100),
}


def _pages(database: Database, table: str) -> Iterator[list[Row]]:
    key, size = _TABLES[table]
    columns = ", ".join(key)
    order = f"ORDER BY {columns} LIMIT {size}"
    rows = database.run(f"SELECT * FROM {table} {order}")
    while rows:
        yield rows
        after = f"({columns}) > ({', '.join('?' * len(key))})"
        rows = database.run(f"SELECT * FROM {table} WHERE {after} {order}", rows[-1][: len(key)])


def _fitted(row: Row) -> Row:
    """SQLite may hold what PostgreSQL would refuse: a long name, or a damaged body that has become text."""
    *columns, body = row
    fitted = [name_column(value) if isinstance(value, str) else value for value in columns]
    return *fitted, body if isinstance(body, bytes) else str(body).encode()


def copy_store(source: Database, target: Database) -> None:
    """Fill `target`, which no server may have used, wholly or not at all. The copy keeps the format."""
    source.begin_snapshot()
    if not (version := stored_format(source)):
        raise StoreError("there is nothing to copy: no server has used this store")
    target.become_writer()
    if stored_format(target) and target.run("SELECT epoch FROM pbspy") != [(0,)]:
        raise StoreError("the database already holds a cluster; name an empty one")
    migrate(target, MIGRATIONS[:version])
    with target.transaction():
        # MOMs refuse an epoch below one that they have seen, and a backup's may be long past.
        [(epoch,)] = source.run("SELECT epoch FROM pbspy")
        target.run("UPDATE pbspy SET epoch = ?", [max(epoch, time.time_ns() // 1_000_000)])
        for table in filter(source.has_table, _TABLES):
            for rows in _pages(source, table):
                target.run_on_rows(f"INSERT INTO {table} {{rows}}", [_fitted(row) for row in rows])
    source.run("COMMIT")
