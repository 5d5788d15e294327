"""Group commit: whatever gathered during one commit goes into the next."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import msgspec

from pbspy.link.daemon import day_and_stamp
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn
from pbspy.server.store import NO_INDEX, Batch, Finished, Store, StoreError
from pbspy.server.timings import Histogram

LAZY_SECONDS = 1
# A commit first waits for the loop to turn this often with nothing new, but no longer than this. Clients
# that were just answered then share the next commit: see `benchmarks/submit.py`.
QUIET_TURNS, GATHER_SECONDS = 3, 0.004

log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode


class Committer:
    """Stores transactions in the order in which they ran, and then passes each to `on_durable`."""

    def __init__(self, store: Store, state: State, on_durable: Callable[[Txn], None]) -> None:
        self._store, self._state, self._on_durable = store, state, on_durable
        self._loop = asyncio.get_running_loop()
        self._writer = ThreadPoolExecutor(1, "writer")
        self._staged: list[Txn] = []
        self._waiting: list[asyncio.Future[None]] = []  # for `_staged`
        self._writing: list[asyncio.Future[None]] | None = None  # for the commit under way
        self.times = Histogram()
        self._hurry = self._closed = False
        self._timer: asyncio.TimerHandle | None = None

    def stage(self, txn: Txn) -> None:
        urgent = txn.urgent or txn.entries or txn.orders or txn.erased
        if urgent or txn.before:
            self._staged.append(txn)
        if urgent:
            self._flush_soon()
        elif txn.before and not self._timer:
            self._timer = self._loop.call_later(LAZY_SECONDS, self._flush_soon)

    async def durable(self) -> None:
        """Wait until all that has happened so far is stored."""
        waiters = self._waiting if self._staged else self._writing
        if waiters is not None:
            waiters.append(future := self._loop.create_future())
            if self._staged:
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
        try:
            return await self._loop.run_in_executor(self._writer, self._store.purge, ended_before, limit)
        except Exception as error:
            _give_up(error)
            raise

    def close(self) -> None:
        """What is staged from now on, as connections close, is never stored or acknowledged."""
        self._closed = True
        self._writer.shutdown()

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
        txns, self._staged, self._hurry, self._timer = self._staged, [], False, None
        if txns:
            self._writing, self._waiting = self._waiting, []
            try:
                self._writer.submit(self._write, self._batch(txns), txns)
            except Exception as error:
                _give_up(error)

    def _write(self, batch: Batch, txns: list[Txn]) -> None:
        began = time.monotonic()
        try:
            self._store.commit(batch)
        except Exception as error:
            _give_up(error)
        self.times.add(time.monotonic() - began)
        self._loop.call_soon_threadsafe(self._written, txns)

    def _written(self, txns: list[Txn]) -> None:
        waiters, self._writing = self._writing or [], None
        for future in waiters:
            if not future.done():
                future.set_result(None)
        if self._hurry:
            self._begin_gathering()
        for txn in txns:
            self._on_durable(txn)

    def _batch(self, txns: list[Txn]) -> Batch:
        batch, tables, history = Batch(), self._state.tables, self._state.server.job_history_enable
        for kind, key in {place for txn in txns for place in txn.before}:
            record = tables[kind].get(key)
            batch.records[kind, key] = None if record is None else _encode(record)
        for txn in txns:
            batch.scripts.update(txn.scripts)
            batch.erased += txn.erased
            for job in txn.finished:
                if history and not job.unrecorded:
                    row = Finished(job.owner, job.project, job.queue, txn.now, job.exit_status, _encode(job))
                    batch.history[job.key] = row
                elif job.index is None:
                    batch.erased.append((job.number, NO_INDEX))
            day, stamp = day_and_stamp(txn.now)
            batch.accounting += [(day, f"{stamp};{';'.join(entry)}") for entry in txn.entries]
        return batch


def _give_up(error: Exception) -> None:
    """Memory is now ahead of the store. Nothing of that was acknowledged, so a restart loses nothing."""
    bug = None if isinstance(error, StoreError) else error
    log.critical("stopping, because the store cannot be written: %s", error, exc_info=bug)
    print(f"pbs_server: the store cannot be written: {error}", file=sys.stderr, flush=True)
    os._exit(1)
