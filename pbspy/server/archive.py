"""What is read from the store while the server runs: finished jobs and scripts."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import msgspec

from pbspy.model.job import Job
from pbspy.server.store import NO_INDEX, JobKey, Store

PAGE = 500
SCRIPT_CACHE_BYTES = 4 << 20

T = TypeVar("T")
decode_job = msgspec.msgpack.Decoder(Job).decode


class Archive:
    """Callers wait for `Site.durable` first, or a job that has just finished is not there yet."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._reader = ThreadPoolExecutor(1, "reader")
        self._scripts: dict[int, bytes] = {}
        self._cached_bytes = 0

    async def read(self, query: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._reader, query)

    async def finished(self, keys: Iterable[JobKey]) -> dict[JobKey, Job]:
        wanted, found = list(keys), dict[JobKey, Job]()
        for at in range(0, len(wanted), PAGE):
            rows = await self.read(partial(self.store.finished, wanted[at : at + PAGE]))
            found |= {key: decode_job(body) for key, body in rows.items()}
        return found

    async def pages(self) -> AsyncIterator[list[Job]]:
        """Every finished job and array, by number."""
        after = (-1, NO_INDEX)
        while rows := await self.read(partial(self.store.history, after, PAGE, subjobs=False)):
            yield [decode_job(body) for _, body in rows]
            after = rows[-1][0]

    async def script(self, job: Job) -> bytes:
        if job.executable:
            return b""
        script = self._scripts.get(job.number)
        if script is None:
            script = await self.read(partial(self.store.script, job.number)) or b""
            self.remember_script(job.number, script)
        return script

    def remember_script(self, number: int, script: bytes) -> None:
        """Most jobs start soon after they come, and an array's subjobs share one script."""
        if number not in self._scripts:
            self._scripts[number] = script
            self._cached_bytes += len(script) + 1024
        while self._cached_bytes > SCRIPT_CACHE_BYTES:
            self._cached_bytes -= len(self._scripts.pop(next(iter(self._scripts)))) + 1024

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
