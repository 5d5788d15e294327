"""The running server as its parts see it: the state, and the one way to change it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from pbspy.server.archive import Archive
from pbspy.server.committer import Committer
from pbspy.server.core.state import State
from pbspy.server.core.transact import transact
from pbspy.server.core.txn import Txn
from pbspy.server.disk import Disk
from pbspy.server.feed import Feed
from pbspy.server.store import Store
from pbspy.server.timings import Timings

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)


class Site:
    def __init__(self, home: Path, state: State, store: Store) -> None:
        self.home = home
        self.state = state
        self.epoch = store.epoch
        self.archive = Archive(store)
        self.disk = Disk(home / "server_priv")
        store.before_write = self.disk.make_room
        self.committer = Committer(store, state, self._announce)
        self.durable = self.committer.durable
        self.feed, self.timings = Feed(), Timings()
        # Told of each transaction: these at once, and so must reveal nothing of it yet,
        self.on_change: list[Callable[[Txn], None]] = [self.feed.note, self.timings.note]
        # and these once it is stored.
        self.on_durable: list[Callable[[Txn], None]] = []
        self.hints: list[str] = []  # of the last rule
        self.faults: Counter[str] = Counter()  # since the start, by the kind of record
        self.work_left = asyncio.Event()  # a rule has left a part of its task to the timed rules
        self.numbers_stored = 0  # job numbers below this are safe to tell
        self._tasks: set[asyncio.Task[None]] = set()

    def apply(self, rule: Callable[Concatenate[Txn, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a rule. Wait for `durable` before telling anyone what it did."""
        txn, result = transact(self.state, time.time(), rule, *args, **kwargs)
        self.committer.stage(txn)
        self.hints = txn.hints
        for kind, key, error in txn.faults:
            self.faults[kind] += 1
            log.error("set %s %s aside after an internal error", kind, key, exc_info=error)
        if txn.unfinished:
            self.work_left.set()
        for listener in self.on_change if txn.before else ():
            listener(txn)
        return result

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` beside the rest, and log it if it fails."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    async def close(self) -> None:
        await self.durable()
        for task in self._tasks:
            task.cancel()
        self.archive.close()
        self.committer.close()
        self.archive.store.close()

    def _announce(self, txn: Txn) -> None:
        for listener in self.on_durable:
            try:
                listener(txn)
            except Exception:
                log.exception("internal error after a commit")

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("internal error", exc_info=error)
