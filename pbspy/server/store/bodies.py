"""Finished jobs may have megabytes each, so a page of the history is bounded in bytes as well as in rows."""

from collections.abc import Iterator, Sequence

from pbspy.server.store.database import Database, Row

PAGE_BYTES = 16 << 20
_SHORT_BYTES = 32 << 10


def body_columns(condition: str = "1 = 1") -> str:
    """The last two columns of a query of `history`: the body's length, and the body if it is short."""
    return f"""CASE WHEN {condition} THEN length(body) END,
        CASE WHEN {condition} AND length(body) <= {_SHORT_BYTES} THEN body END"""


def with_bodies(database: Database, rows: Sequence[Row]) -> Iterator[tuple[Row, bytes | None]]:
    """Each row ends in number, subjob and `body_columns`. A job that has just been purged has no body."""
    for *place, length, body in rows:
        if length is not None and body is None:
            found = database.run("SELECT body FROM history WHERE number = ? AND subjob = ?", place[-2:])
            yield tuple(place), found[0][0] if found else None
        else:
            yield tuple(place), body


def one_page(rows: Sequence[Row]) -> Sequence[Row]:
    size = 0
    for count, row in enumerate(rows, 1):
        size += row[-2] or 0
        if size > PAGE_BYTES:
            return rows[:count]
    return rows
