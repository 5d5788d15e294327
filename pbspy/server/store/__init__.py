"""What survives a crash, in SQLite or PostgreSQL. docs/store.md describes the format."""

from pathlib import Path

from pbspy.server.store.database import Database
from pbspy.server.store.interface import NO_INDEX, Batch, Finished, JobKey, Store, StoreError, StoreInUse
from pbspy.server.store.sql import SqlStore
from pbspy.server.store.sqlite import Sqlite

__all__ = ["NO_INDEX", "Batch", "Finished", "JobKey", "Store", "StoreError", "StoreInUse", "open_store"]


def connect(server_priv: Path, url: str | None) -> Database:
    if url is None:
        return Sqlite(server_priv / "pbspy.db")
    # psycopg takes longer to import than the rest of the server.
    from pbspy.server.store.postgres import Postgres

    return Postgres(url)


def open_store(server_priv: Path, url: str | None) -> Store:
    """Become the only writer, bring the format up to date, and complete the accounting files."""
    return SqlStore(lambda: connect(server_priv, url), server_priv / "accounting")
