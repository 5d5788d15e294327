"""What is read from the store while the server runs: finished jobs and scripts.

Scripts, named jobs and searches each have a thread, so that no search delays a start or a submission.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import msgspec

from pbspy.link.shares import on_behalf_of
from pbspy.model.job import Job
from pbspy.server.commits.store_thread import StoreThread
from pbspy.server.store import NO_INDEX, JobKey, Store
from pbspy.server.store.interface import Cursor, HistorySearch

PAGE = 500
SCRIPT_CACHE_BYTES = 4 << 20

T = TypeVar("T")
decode_job = msgspec.msgpack.Decoder(Job).decode


class Archive:
    """Callers wait for `Site.durable` first, or a job that has just finished is not there yet.

    A damaged row is left out, and `on_damage` is told of it.
    """

    def __init__(self, store: Store, on_damage: Callable[[JobKey, Exception], None]) -> None:
        self.store = store
        self._on_damage = on_damage
        self._loop = asyncio.get_running_loop()
        self.lookups = StoreThread("lookups")
        self.scans = StoreThread("scans")
        self._script_reader = StoreThread("scripts")
        self._scripts: dict[int, bytes] = {}
        self._scripts_under_way: dict[int, asyncio.Task[bytes]] = {}
        self._cached_bytes = 0
        self._turns: WeakValueDictionary[tuple[StoreThread, str], asyncio.Lock] = WeakValueDictionary()

    async def finished(self, keys: Iterable[JobKey]) -> dict[JobKey, Job]:
        def read(some: list[JobKey]) -> dict[JobKey, Job]:
            rows = self.store.finished(some)
            return {key: job for key, body in rows.items() if (job := self._decode(key, body))}

        wanted = list(keys)
        found = dict[JobKey, Job]()
        for at in range(0, len(wanted), PAGE):
            found |= await self._in_turn(self.lookups, partial(read, wanted[at : at + PAGE]))
        return found

    async def has_row(self, key: JobKey) -> bool:
        """Be it damaged or not."""
        return bool(await self.lookups.run(partial(self.store.finished, [key])))

    async def pages(self) -> AsyncIterator[list[Job]]:
        """Every finished job and array, by number. No page is empty."""

        def read(after: JobKey) -> list[tuple[JobKey, Job | None]]:
            rows = self.store.history(after, PAGE, subjobs=False)
            return [(key, self._decode(key, body)) for key, body in rows]

        after = (-1, NO_INDEX)
        while rows := await self._in_turn(self.scans, partial(read, after)):
            if jobs := [job for _, job in rows if job]:
                yield jobs
            after = rows[-1][0]

    async def search(self, wanted: HistorySearch) -> list[tuple[Cursor, Job | None]]:
        """The next rows, newest first, or none at the end. One that does not match has no job."""

        def read() -> list[tuple[Cursor, Job | None]]:
            rows = self.store.search(wanted, PAGE)
            return [(at, None if body is None else self._decode(at[1:], body)) for at, body in rows]

        return await self._in_turn(self.scans, read)

    async def script(self, job: Job) -> bytes:
        if job.executable:
            return b""
        if (script := self._scripts.get(job.number)) is not None:
            return script
        # Subjobs that start together share one copy, however long it is.
        if job.number not in self._scripts_under_way:
            self._scripts_under_way[job.number] = asyncio.create_task(self._read_script(job.number))
        return await asyncio.shield(self._scripts_under_way[job.number])

    def remember_script(self, number: int, script: bytes) -> None:
        """Most jobs start soon after they come, and an array's subjobs share one script."""
        if number not in self._scripts and len(script) < SCRIPT_CACHE_BYTES // 2:
            self._scripts[number] = script
            self._cached_bytes += len(script) + 1024
        while self._cached_bytes > SCRIPT_CACHE_BYTES:
            self._cached_bytes -= len(self._scripts.pop(next(iter(self._scripts)))) + 1024

    def close(self) -> None:
        for thread in self.lookups, self.scans, self._script_reader:
            thread.close()

    async def _in_turn(self, thread: StoreThread, read: Callable[[], T]) -> T:
        """A user has one read in line at a time, however many requests they have made."""
        async with self._turns.setdefault((thread, on_behalf_of.get()), asyncio.Lock()):
            return await thread.run(read)

    async def _read_script(self, number: int) -> bytes:
        try:
            script = await self._script_reader.run(partial(self.store.script, number)) or b""
        finally:
            del self._scripts_under_way[number]
        self.remember_script(number, script)
        return script

    def _decode(self, key: JobKey, body: bytes) -> Job | None:
        """In a reader's thread."""
        try:
            job = decode_job(body)
            if job.key != key:
                raise ValueError(f"it holds the job {job.id}")
        except Exception as error:
            self._loop.call_soon_threadsafe(self._on_damage, key, error)
            return None
        return job
