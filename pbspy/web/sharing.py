"""What the callers of one web process share, and how much of it one may have. docs/web.md has the table."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, cast

from fastapi import Request
from uvicorn.protocols.http.h11_impl import H11Protocol

from pbspy.link.acceptor import descriptor_limit, origin_of
from pbspy.link.shares import FairSemaphore, Quota
from pbspy.web.refusals import Refusal

WORKERS = 128
WORKERS_PER_USER = 8
MAX_REQUESTS = 2048
REQUESTS_PER_USER = 256
MAX_STREAMS = 400
STREAMS_PER_USER = 100
MAX_IDLE = 1024
IDLE_PER_ORIGIN = 256

HangUp = Callable[[], None]


def _quota(total: int, each: int) -> Quota[HangUp]:
    """A request takes two descriptors: one for its caller, and one for the server."""
    total = min(total, descriptor_limit() // 6)
    return Quota(total, min(each, total // 2), lambda hang_up: hang_up())


class WebShares:
    def __init__(self) -> None:
        self.requests = _quota(MAX_REQUESTS, REQUESTS_PER_USER)
        self.streams = _quota(MAX_STREAMS, STREAMS_PER_USER)
        self.idle = _quota(MAX_IDLE, IDLE_PER_ORIGIN)  # connections on which no token is at work
        self._workers = FairSemaphore(WORKERS, WORKERS_PER_USER)

    @asynccontextmanager
    async def worker(self, holder: str) -> AsyncIterator[None]:
        await self._workers.acquire(holder)
        try:
            yield
        finally:
            self._workers.release(holder)


class CountedProtocol(H11Protocol):
    """uvicorn alone would keep any number of connections that never finish a request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle: Quota[HangUp] = cast(Any, self.config.app).state.shares.idle
        self.app_state = self.app_state | {"caller": self}
        try:
            self.origin = origin_of(transport.get_extra_info("socket"))
        except OSError:
            self.origin = "gone"
        self._count_as_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.release(self.hang_up)
        super().connection_lost(exc)

    def hang_up(self) -> None:
        self.transport.abort()

    @contextmanager
    def counted(self, quota: Quota[HangUp], user: str, hang_up: HangUp, what: str) -> Iterator[None]:
        if not quota.hold(hang_up, user):
            raise Refusal(503, f"Too many {what} are open", hint=f"one user may have up to {quota.each}")
        self._idle.release(self.hang_up)
        try:
            yield
        finally:
            quota.release(hang_up)
            self._count_as_idle()

    def _count_as_idle(self) -> None:
        if not self.transport.is_closing() and not self._idle.hold_newest(self.hang_up, self.origin):
            self.hang_up()


def shares_of(request: Request) -> WebShares:
    shares: WebShares = request.app.state.shares
    return shares


def caller_of(request: Request) -> CountedProtocol:
    caller: CountedProtocol = request.state.caller
    return caller


async def anonymous_worker(request: Request) -> AsyncIterator[None]:
    """For the routes that need no token. That the process is alive is told without waiting."""
    if request.url.path == "/livez":
        yield
        return
    async with shares_of(request).worker(caller_of(request).origin):
        yield
