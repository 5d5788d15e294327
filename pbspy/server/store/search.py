"""Reading the history backwards in time, a bounded stretch of one index at a time."""

from pbspy.server.store.bodies import body_columns, one_page, with_bodies
from pbspy.server.store.columns import name_column
from pbspy.server.store.database import Database
from pbspy.server.store.interface import Cursor, HistorySearch

_KINDS = {"jobs": "subjob = -1", "all": "1 = 1"}


def search(database: Database, wanted: HistorySearch, rows: int) -> list[tuple[Cursor, bytes | None]]:
    """Up to `rows` of the best index, newest first, and none at its end. One that does not match has no body.

    Filtering in the WHERE clause could read the whole table for one page, while other users wait for theirs.
    """
    named = [(name, value) for name in ("owner", "project", "queue") if (value := getattr(wanted, name))]
    filters = [f"{name} = ?" for name, _ in named[1:]] + [_KINDS[wanted.kinds]]
    if wanted.failed:
        filters.append("(exit_status IS NULL OR exit_status <> 0)")
    index = "".join(f"{name} = ? AND " for name, _ in named[:1])
    statement = f"""
        SELECT ended, number, subjob, {body_columns(" AND ".join(filters))} FROM history
        WHERE {index}ended >= ? AND ended <= ?
            AND (ended < ? OR number + 0 < ? OR (number + 0 = ? AND subjob < ?))
        ORDER BY ended DESC, number DESC, subjob DESC LIMIT ?"""
    ended, number, subjob = wanted.before
    filtered = [name_column(value) for _, value in named[1:]]
    indexed = [name_column(value) for _, value in named[:1]]
    place = [wanted.since, ended, ended, number, number, subjob]
    found = database.run(statement, [*filtered, *filtered, *indexed, *place, rows])
    return list(with_bodies(database, one_page(found)))
