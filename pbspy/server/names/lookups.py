"""Asking a name service, which may hang about one name and answer about the next."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Generic, TypeVar

# A thread is started only when all the others are busy.
MOST_THREADS = 256

K = TypeVar("K")
V = TypeVar("V")


class Lookups(Generic[K, V]):
    """One thread for each key that is being asked about, however many wait for it. None is not remembered."""

    def __init__(self, look_up: Callable[[K], V], remembered_seconds: float) -> None:
        self._look_up = look_up
        self._remembered_seconds = remembered_seconds
        self._threads = ThreadPoolExecutor(MOST_THREADS, "lookup")
        self._pending: dict[K, asyncio.Future[V]] = {}
        self._known: dict[K, V] = {}
        self._expires = 0.0

    async def get(self, key: K, patience: float | None = None) -> V:
        """After a TimeoutError the lookup goes on, for whoever asks next."""
        if time.monotonic() > self._expires:
            self._known.clear()
            self._expires = time.monotonic() + self._remembered_seconds
        if key in self._known:
            return self._known[key]
        if key not in self._pending:
            self._pending[key] = asyncio.get_running_loop().run_in_executor(self._threads, self._look_up, key)
            self._pending[key].add_done_callback(partial(self._remember, key))
        async with asyncio.timeout(patience):
            return await asyncio.shield(self._pending[key])

    def _remember(self, key: K, lookup: asyncio.Future[V]) -> None:
        del self._pending[key]
        if not lookup.cancelled() and lookup.exception() is None and lookup.result() is not None:
            self._known[key] = lookup.result()
