"""The latest changes, in order, for those who follow the event stream."""

import asyncio
from collections import deque
from itertools import islice
from typing import NamedTuple

from pbspy.server.core.txn import Txn

REMEMBERED = 50_000
_OTHER_KINDS = frozenset({"server", "queue", "node", "reservation"})


class News(NamedTuple):
    """The fields after `name` are for jobs."""

    time: int
    kind: str
    what: str
    name: str
    state: str | None = None
    owner: str | None = None
    queue: str | None = None
    exit_status: int | None = None


class Feed:
    """Entries are numbered from 1. They are added before they are durable, so a reply must wait for that."""

    def __init__(self) -> None:
        self.count = 0
        self._entries: deque[News] = deque(maxlen=REMEMBERED)
        self._waiting: set[asyncio.Future[None]] = set()

    def note(self, txn: Txn) -> None:
        if not txn.urgent:
            return
        news = _news_of(txn)
        self._entries += news
        self.count += len(news)
        for future in self._waiting:
            if not future.done():
                future.set_result(None)

    def after(self, number: int, limit: int) -> list[News] | None:
        """None if some of them have been forgotten."""
        missed = self.count - number
        if not 0 <= missed <= len(self._entries):
            return None
        return list(islice(reversed(self._entries), max(0, missed - limit), missed))[::-1]

    async def next_change(self, patience: float) -> None:
        self._waiting.add(future := asyncio.Future[None]())
        try:
            await asyncio.wait([future], timeout=patience)
        finally:
            self._waiting.remove(future)


def _news_of(txn: Txn) -> list[News]:
    now = txn.now
    tables = txn.state.tables
    news = []
    jobs = [(str(what), job) for what, job in txn.events if what not in ("changed", "skipped")]
    told = {job.id for _, job in jobs}
    for (kind, key), old in txn.before.items():
        new = tables[kind].get(key)
        if (kind, key) not in txn.urgent:
            continue
        if kind in _OTHER_KINDS and new != old:
            news.append(News(now, kind, _what_became_of(old, new), key))
        elif kind == "job" and new and key not in told:
            jobs.append(("changed", new))
    return news + [News(now, "job", what, j.id, j.state, j.owner, j.queue, j.exit_status) for what, j in jobs]


def _what_became_of(old: object, new: object) -> str:
    if new is None:
        return "deleted"
    return "created" if old is None else "changed"
