"""The tables, as the steps that lead from an empty database to the present format."""

from collections.abc import Callable, Sequence

from pbspy.server.store.database import Database
from pbspy.server.store.interface import StoreError

Migration = Callable[[Database], None]


def _create_tables(database: Database) -> None:
    blob = f"{database.blob_type} NOT NULL"
    key = f"{database.key_type} PRIMARY KEY"
    for statement in (
        "CREATE TABLE pbspy (format INTEGER NOT NULL, epoch BIGINT NOT NULL)",
        "INSERT INTO pbspy VALUES (0, 0)",
        f"CREATE TABLE records (kind TEXT, key TEXT, body {blob}, PRIMARY KEY (kind, key))",
        f"CREATE TABLE scripts (number {key}, body {blob})",
        f"""CREATE TABLE history (
            number BIGINT, subjob BIGINT, owner TEXT NOT NULL, project TEXT NOT NULL, queue TEXT NOT NULL,
            ended BIGINT NOT NULL, exit_status BIGINT, body {blob}, PRIMARY KEY (number, subjob))""",
        # Listing jobs must not step over a million subjobs.
        "CREATE INDEX history_jobs ON history (subjob, number) WHERE subjob = -1",
        "CREATE INDEX history_by_time ON history (ended)",
        "CREATE INDEX history_by_owner ON history (owner, ended)",
        "CREATE INDEX history_by_project ON history (project, ended)",
        "CREATE INDEX history_by_queue ON history (queue, ended)",
        f"""CREATE TABLE outbox (
            serial {key}, day TEXT NOT NULL, start BIGINT NOT NULL, lines {blob})""",
    ):
        database.run(statement)


def _allow_new_records(_: Database) -> None:
    """The tables stay. `records` may now hold what 0.1.0 would misread: see `core.stored.earlier_format`."""


# Step n leads from format n to format n + 1. Append only: a released step never changes.
MIGRATIONS: tuple[Migration, ...] = (_create_tables, _allow_new_records)
NEWEST_FORMAT = len(MIGRATIONS)


def stored_format(database: Database, newest: int = NEWEST_FORMAT) -> int:
    """0 for an empty database. A format that this release cannot read is refused."""
    if not database.has_table("pbspy"):
        return 0
    match database.run("SELECT format, epoch FROM pbspy"):
        case [(int(found), int())]:
            pass
        case _:
            raise StoreError(
                "the store's table `pbspy`, which has its format, is damaged; "
                "make a new home from a backup with `pbspy restore`"
            )
    if found > newest:
        raise StoreError(
            f"the store has format {found}, from a newer pbspy; this one reads formats up to {newest}. "
            "Upgrade pbspy, or restore a backup made by this release"
        )
    return found


def migrate(database: Database, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """Apply the missing steps, all or none."""
    with database.transaction():
        apply_missing_steps(database, migrations)


def apply_missing_steps(database: Database, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """Within a transaction."""
    missing = migrations[stored_format(database, len(migrations)) :]
    for step in missing:
        step(database)
    if missing:
        database.run("UPDATE pbspy SET format = ?", [len(migrations)])
