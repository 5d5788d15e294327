"""The running server as its parts see it: the state, and the one way to change it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from pbspy.server.commits.archive import Archive
from pbspy.server.commits.committer import Committer
from pbspy.server.commits.disk import Disk
from pbspy.server.commits.store_watch import StoreWatch
from pbspy.server.core import quarantine
from pbspy.server.core.state import State
from pbspy.server.core.stored import earlier_format
from pbspy.server.core.stored.damage import Misfit, set_misfit_aside
from pbspy.server.core.transact import transact
from pbspy.server.core.txn import Txn
from pbspy.server.feed import Feed
from pbspy.server.health.faults import Faults, name_of
from pbspy.server.health.mismatches import Mismatches
from pbspy.server.health.timings import Timings
from pbspy.server.pace import Sideline
from pbspy.server.store import JobKey, Store

P = ParamSpec("P")
T = TypeVar("T")


class Site:
    def __init__(self, home: Path, state: State, store: Store) -> None:
        self.home = home
        self.state = state
        self.epoch = store.epoch
        self.archive = Archive(store, self._on_damaged_history)
        self.disk = Disk(home / "server_priv")
        store.before_write = self.disk.make_room
        self.committer = Committer(store, state, self._announce, self._on_misfit)
        self.store_watch = StoreWatch(self.committer.writer, [self.archive.lookups, self.archive.scans])
        self.durable = self.committer.durable
        self.feed = Feed()
        self.timings = Timings()
        # Told of each transaction: these at once, and so must reveal nothing of it yet,
        self.on_change: list[Callable[[Txn], None]] = [self.feed.note, self.timings.note]
        # and these once it is stored.
        self.on_durable: list[Callable[[Txn], None]] = []
        self.sideline = Sideline()
        self.faults = Faults()
        self.mismatches = Mismatches()
        self.work_left = asyncio.Event()  # a rule has left a part of its task to the timed rules
        self.numbers_stored = 0  # job numbers below this are safe to tell
        self._tasks: set[asyncio.Task[None]] = set()

    def apply(self, rule: Callable[Concatenate[Txn, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a rule. Wait for `durable` before telling anyone what it did."""
        result, _ = self.apply_with_hints(rule, *args, **kwargs)
        return result

    def apply_with_hints(
        self, rule: Callable[Concatenate[Txn, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> tuple[T, list[str]]:
        txn, result = transact(self.state, time.time(), rule, *args, **kwargs)
        self._pass_on(txn)
        if txn.unfinished and self.committer.keeps_earlier_format:
            self._finish_long_tasks()
        return result, txn.hints

    def _finish_long_tasks(self) -> None:
        """With no pause, so that all their portions get into one commit."""
        with self.faults.survived("finishing a long task for the earlier format"):
            while True:
                txn, _ = transact(self.state, time.time(), earlier_format.carry_on)
                self._pass_on(txn)
                if not txn.unfinished:
                    return

    def _pass_on(self, txn: Txn) -> None:
        self.committer.stage(txn)
        for fault in txn.faults:
            self.faults.note(fault)
        if txn.unfinished:
            self.work_left.set()
        if txn.before:
            self._tell(self.on_change, txn)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` beside the rest, and log it if it fails."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(partial(self._reap, name_of(work)))
        return task

    async def close(self) -> None:
        await self.durable()
        for task in self._tasks:
            task.cancel()
        self.archive.close()
        self.committer.close()
        self.archive.store.close()

    def _announce(self, txn: Txn) -> None:
        self._tell(self.on_durable, txn)

    def _tell(self, listeners: list[Callable[[Txn], None]], txn: Txn) -> None:
        for listener in listeners:
            try:
                listener(txn)
            except Exception as error:
                self.faults.about_task(name_of(listener), error)

    def _reap(self, name: str, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.faults.about_task(name, error)

    def _on_misfit(self, misfit: Misfit) -> None:
        with self.faults.survived("setting aside what cannot be stored"):
            self.apply(set_misfit_aside, misfit)

    def _on_damaged_history(self, key: JobKey, error: Exception) -> None:
        name = quarantine.history_name(key)
        with self.faults.survived("setting damaged history aside"):
            self.apply(quarantine.blame, quarantine.HISTORY, name, error, "its row in the store is damaged")
