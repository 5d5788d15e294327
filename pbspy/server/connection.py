"""One client's connection: packets in, packets out, and the limits on both."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

from pbspy.ifl import protocol
from pbspy.ifl.dis import DisError

MAX_PACKET = 16 << 20
MAX_STRANGERS_PACKET = 16 << 10
STALL_SECONDS = 30  # to finish a packet, or to authenticate
IDLE_SECONDS = 900  # between requests, or to read a part of a reply

T = TypeVar("T")


class Connection(asyncio.Protocol):
    def __init__(self, on_open: Callable[["Connection"], object]) -> None:
        self._on_open = on_open
        self._buffer = bytearray()
        self._needed = protocol.HEADER_SIZE
        self._wakeup: asyncio.Future[None] | None = None
        self._blocked = False
        self._paused = False
        self.opened = time.monotonic()
        self.ended = False  # the client will send no more
        self.deadline: float | None = None  # for the client's next move; None while it is the server's

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._on_open(self)

    def data_received(self, data: bytes) -> None:
        if not self._buffer and self.deadline is not None:
            self.deadline = min(self.deadline, time.monotonic() + STALL_SECONDS)
        self._buffer += data
        if len(self._buffer) >= self._needed:
            if len(self._buffer) > self._needed + MAX_STRANGERS_PACKET * 8:
                self._paused = True
                self.transport.pause_reading()
            self._wake()

    def eof_received(self) -> bool:
        self.ended = True
        self._wake()
        return True  # requests that have arrived are still answered

    def connection_lost(self, _: Exception | None) -> None:
        self.ended, self._blocked = True, False
        self._wake()

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        self._wake()

    async def read_packet(self, longest: Callable[[], int], patience: float) -> tuple[int, bytes] | None:
        """The next packet's kind and payload, or None at the end. Raises DisError."""
        self.deadline = time.monotonic() + (STALL_SECONDS if self._buffer else patience)
        if not await self._fill(protocol.HEADER_SIZE):
            return None
        kind, length = protocol.read_header(bytes(self._buffer[: protocol.HEADER_SIZE]))
        if length > longest():
            raise DisError(f"a request of {length} bytes is over the limit of {longest()}")
        end = protocol.HEADER_SIZE + length
        if not await self._fill(end):
            return None
        payload = bytes(self._buffer[protocol.HEADER_SIZE : end])
        del self._buffer[:end]
        self.deadline, self._needed = None, protocol.HEADER_SIZE
        return kind, payload

    async def send(self, packet: bytes) -> None:
        """Waits for a slow reader; raises ConnectionError once it is gone."""
        if self.transport.is_closing():
            raise ConnectionResetError
        self.transport.write(packet)
        while self._blocked:
            self.deadline = time.monotonic() + IDLE_SECONDS
            await self._sleep()
            self.deadline = None

    async def unless_abandoned(self, work: Awaitable[T]) -> T:
        """For a long wait, which is given up if the client goes away."""
        task = asyncio.ensure_future(work)
        task.add_done_callback(lambda _: self._wake())
        try:
            while not task.done():
                if self.ended:
                    raise ConnectionResetError
                await self._sleep()
            return task.result()
        finally:
            task.cancel()

    def abort(self) -> None:
        self.ended = True
        self.transport.abort()

    def close(self) -> None:
        """A client that has stopped reading does not keep its reply in memory for ever."""
        if self.transport.get_write_buffer_size():
            asyncio.get_running_loop().call_later(STALL_SECONDS, self.transport.abort)
        self.transport.close()

    async def _fill(self, size: int) -> bool:
        self._needed = size
        while len(self._buffer) < size:
            if self.ended:
                return False
            if self._paused:
                self._paused = False
                self.transport.resume_reading()
            await self._sleep()
        return True

    def _sleep(self) -> asyncio.Future[None]:
        self._wakeup = asyncio.get_running_loop().create_future()
        return self._wakeup

    def _wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)
