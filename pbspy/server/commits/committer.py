"""Group commit: whatever gathered during one commit goes into the next."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from pbspy.server.commits.batches import batch_of
from pbspy.server.commits.halt import halt
from pbspy.server.commits.store_thread import StoreThread
from pbspy.server.core.state import State
from pbspy.server.core.stored import earlier_format
from pbspy.server.core.stored.damage import Misfit
from pbspy.server.core.stored.earlier_format import Records
from pbspy.server.core.txn import Txn
from pbspy.server.health.timings import Histogram
from pbspy.server.store import Store, StoreError
from pbspy.server.store.schema import NEWEST_FORMAT

LAZY_SECONDS = 1
# A commit first waits for the loop to turn this often with nothing new, but no longer than this. Clients
# that were just answered then share the next commit: see `benchmarks/submit.py`.
QUIET_TURNS = 3
GATHER_SECONDS = 0.004
ANNOUNCING_SECONDS = 0.02  # in one turn of the loop
USUAL_RECORD_BYTES = 1024


class Committer:
    """Stores transactions in the order in which they ran, and then passes each to `on_durable`.

    One that only changed records lazily is not passed on. Neither callback may raise.
    """

    def __init__(
        self,
        store: Store,
        state: State,
        on_durable: Callable[[Txn], None],
        on_misfit: Callable[[Misfit], None],
    ) -> None:
        self._store = store
        self._state = state
        self._on_durable = on_durable
        self._on_misfit = on_misfit
        self._loop = asyncio.get_running_loop()
        self.writer = StoreThread("writer")
        self.keeps_earlier_format = store.format < NEWEST_FORMAT
        self._raises_format = False  # the next commit does
        self._staged: list[Txn] = []
        self._records: Records = {}
        self._script_bytes = 0
        self._waiting: list[asyncio.Future[None]] = []  # for what is staged
        self._writing: list[asyncio.Future[None]] | None = None  # for the commit under way
        self.times = Histogram()
        self._hurry = self._closed = False
        self._timer: asyncio.TimerHandle | None = None

    def stage(self, txn: Txn) -> None:
        tables = self._state.tables
        for place in txn.before:
            self._records[place] = tables[place[0]].get(place[1])
        if self.keeps_earlier_format:
            self._records |= earlier_format.rows_changed_with(txn)
        if txn.urgent or txn.entries or txn.orders or txn.erased or txn.events or txn.notices:
            self._staged.append(txn)
            self._script_bytes += sum(map(len, txn.scripts.values()))
            self._flush_soon()
        elif txn.before and not self._timer:
            self._timer = self._loop.call_later(LAZY_SECONDS, self._flush_soon)

    def raise_format(self) -> None:
        """In one commit with the records that the earlier format had in another form."""
        self.keeps_earlier_format = False
        self._raises_format = True
        self._records |= earlier_format.stored_otherwise(self._state)
        self._flush_soon()

    async def durable(self) -> None:
        """Wait until all that has happened so far is stored, and `on_durable` has been told of it."""
        is_behind = bool(self._staged or self._records or self._raises_format)
        waiters = self._waiting if is_behind else self._writing
        if waiters is not None:
            waiters.append(future := self._loop.create_future())
            if is_behind:
                self._flush_soon()
            await future

    async def keep_pace(self) -> None:
        """Between the parts of a long task, so that one part is worked out while the one before is stored.

        Others' replies wait for whatever has been staged, so the task may get no further ahead than that.
        """
        if self._writing is not None:
            self._writing.append(future := self._loop.create_future())
            await future
        await asyncio.sleep(0)

    async def purge(self, ended_before: int, limit: int) -> int:
        await self.durable()
        return await self.writer.run(partial(self._store.purge, ended_before, limit))

    async def ping(self) -> None:
        """An idle server, too, must notice that its database is frozen or gone."""
        try:
            await self.writer.run(self._store.ping)
        except StoreError as error:
            _give_up(error)

    def close(self) -> None:
        """What is staged from now on, as connections close, is never stored or acknowledged."""
        self._closed = True
        self.writer.close()

    def _flush_soon(self) -> None:
        if not self._hurry:
            self._hurry = True
            if self._writing is None:
                self._begin_gathering()

    def _begin_gathering(self) -> None:
        self._loop.call_soon(self._gather, time.monotonic() + GATHER_SECONDS, len(self._staged), 1)

    def _gather(self, deadline: float, staged: int, quiet_turns: int) -> None:
        quiet_turns = quiet_turns + 1 if staged == len(self._staged) else 1
        if quiet_turns <= QUIET_TURNS and time.monotonic() < deadline:
            self._loop.call_soon(self._gather, deadline, len(self._staged), quiet_turns)
        elif not self._closed:
            self._flush()

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._hurry = False
        if not (self._staged or self._records or self._raises_format):
            return
        if self.keeps_earlier_format:
            self._records = earlier_format.as_stored(self._state, self._records)
        with_history = bool(self._state.server.job_history_enable)
        write = partial(self._write, self._records, self._staged, with_history, self._raises_format)
        size = self._script_bytes + USUAL_RECORD_BYTES * len(self._records)
        self._staged = []
        self._records = {}
        self._raises_format = False
        self._script_bytes = 0
        self._writing = self._waiting
        self._waiting = []
        try:
            self.writer.submit(write, size)
        except RuntimeError as error:  # its thread cannot be started
            _give_up(error)

    def _write(self, records: Records, txns: list[Txn], with_history: bool, raises_format: bool) -> None:
        try:
            batch, misfits = batch_of(records, txns, with_history=with_history)
            batch.raises_format = raises_format
            began = time.monotonic()
            self._store.commit(batch)
        except Exception as error:
            _give_up(error)
        self.times.add(time.monotonic() - began)
        for misfit in misfits:
            self._loop.call_soon_threadsafe(self._on_misfit, misfit)
        self._loop.call_soon_threadsafe(self._announce, deque(txns))

    def _announce(self, txns: deque[Txn]) -> None:
        deadline = time.monotonic() + ANNOUNCING_SECONDS
        while txns:
            if time.monotonic() > deadline:
                self._loop.call_soon(self._announce, txns)
                return
            self._on_durable(txns.popleft())
        waiters = self._writing or []
        self._writing = None
        for future in waiters:
            if not future.done():
                future.set_result(None)
        if self._hurry:
            self._begin_gathering()


def _give_up(error: Exception) -> NoReturn:
    """Memory is now ahead of the store, and only a new start can tell by how much."""
    halt(f"the store cannot be written: {error}", None if isinstance(error, StoreError) else error)
