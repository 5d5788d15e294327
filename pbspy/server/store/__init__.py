"""What survives a crash, in SQLite or PostgreSQL. docs/store.md describes the format."""

from pathlib import Path

from pbspy.server.store.database import Database
from pbspy.server.store.interface import (
    NO_INDEX,
    Batch,
    Finished,
    JobKey,
    Store,
    StoreError,
    StoreInUse,
    StoreLost,
)
from pbspy.server.store.sql import SqlStore
from pbspy.server.store.sqlite import Sqlite
from pbspy.server.store.usage import refuse_if_used

__all__ = [
    "NO_INDEX",
    "Batch",
    "Finished",
    "JobKey",
    "Store",
    "StoreError",
    "StoreInUse",
    "StoreLost",
    "open_store",
]


def connect(server_priv: Path, url: str | None) -> Database:
    if url is None:
        return Sqlite(server_priv / "pbspy.db")
    # psycopg takes longer to import than the rest of the server.
    from pbspy.server.store.postgres import Postgres

    return Postgres(url)


def open_store(server_priv: Path, url: str | None) -> Store:
    """Become the only writer, and complete the accounting files."""
    path = server_priv / "pbspy.db"
    # Opening would create the file, or delete the write-ahead log of an empty one.
    if url is None and not path.exists():
        refuse_if_used(server_priv, f"{path} is missing, and so is a db_url beside it")
    elif url is None and path.stat().st_size == 0:
        refuse_if_used(server_priv, f"{path} is empty")
    name = path if url is None else f"the database that {server_priv / 'db_url'} names"
    return SqlStore(
        lambda: connect(server_priv, url),
        server_priv / "accounting",
        if_empty=lambda: refuse_if_used(server_priv, f"{name} is empty"),
    )
