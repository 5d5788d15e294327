"""One client's connection: packets in, packets out, and the limits on both."""

import asyncio
import ssl
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, cast

from pbspy.ifl import errors, protocol
from pbspy.ifl.dis import DisError
from pbspy.ifl.errors import PbsError
from pbspy.ifl.tunnel import Tunnel
from pbspy.server.port.commons import Commons

MAX_PACKET = 16 << 20
MAX_STRANGERS_PACKET = 16 << 10
STALL_SECONDS = 30  # to finish a packet, or to authenticate
IDLE_SECONDS = 900  # between requests, or to read a part of a reply
UNCOUNTED_BYTES = 16 << 10  # so that a user whose memory is used up can still look and delete
_PORTION = 128 << 10  # what is read ahead, and decrypted in one step

T = TypeVar("T")


class ClientConnection(asyncio.Protocol):
    def __init__(self, commons: "Commons[ClientConnection]", holder: str) -> None:
        self._commons = commons
        self.holder = holder  # whose shares it uses
        self._counted_as = holder  # among the connections
        self._transport: asyncio.Transport | None = None
        self._tunnel: Tunnel | None = None
        self._received = bytearray()  # as it came
        self._buffer = bytearray()  # in clear
        self._request_bytes = self._kept_bytes = self._unsent_bytes = 0
        self._failure: PbsError | None = None
        self._wakeup: asyncio.Future[None] | None = None
        self._blocked = self._paused = self._lost = False
        self.opened = time.monotonic()
        self.ended = False  # the client will send no more
        self.deadline: float | None = None  # for the client's next move; None while it is the server's

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(UNCOUNTED_BYTES)
        if self.ended:
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        assert self._transport
        if self.deadline is not None:
            self.deadline = min(self.deadline, time.monotonic() + STALL_SECONDS)
        self._received += data
        if not self._account():
            self._failure = self._out_of_memory()
            self.ended = True
            self._received.clear()
        if self._failure or len(self._received) > _PORTION:
            self._paused = True
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self.ended = True
        self._wake()
        return True  # requests that have arrived are still answered

    def connection_lost(self, _: Exception | None) -> None:
        self.ended = self._lost = True
        self._blocked = False
        self._wake()

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        self._wake()

    def count_as(self, user: str, host: str) -> None:
        """Raises PbsError if that user has all the connections that one may have."""
        holder = self._commons.holder_of(user, host)
        self._take_place(holder, "connections")
        self.holder = holder

    def keep(self, size: int) -> None:
        """The request is over, and has left this many bytes with the session."""
        self._request_bytes = 0
        self._kept_bytes = size
        self._account()

    async def read_packet(self, longest: Callable[[], int], patience: float) -> tuple[int, bytes] | None:
        """The next packet's kind and payload, or None at the end. Raises DisError or PbsError."""
        if self._received or self._buffer:
            # It was sent before the last was answered. The next step needs a turn like anybody's.
            await asyncio.sleep(0)
            patience = STALL_SECONDS
        self.deadline = time.monotonic() + patience
        if not await self._fill(protocol.HEADER_SIZE):
            return None
        kind, length = protocol.read_header(self._buffer)
        if length > longest():
            raise DisError(f"a request of {length} bytes is over the limit of {longest()}")
        self._request_bytes = length
        if not self._account():
            raise self._out_of_memory()
        end = protocol.HEADER_SIZE + length
        if not await self._fill(end):
            return None
        payload = bytes(memoryview(self._buffer)[protocol.HEADER_SIZE : end])
        del self._buffer[:end]
        self.deadline = None
        return kind, payload

    async def send(self, packet: bytes) -> None:
        """Waits for a slow reader; raises ConnectionError once it is gone."""
        if self._transport is None or self._transport.is_closing():
            raise ConnectionResetError
        self._transport.write(self._tunnel.encrypt(packet) if self._tunnel else packet)
        if not self._blocked:
            return
        self._unsent_bytes = len(packet)
        if not self._account():
            self.abort()
        self.deadline = time.monotonic() + IDLE_SECONDS
        while self._blocked:
            await self._sleep()
        self.deadline = None
        self._unsent_bytes = 0

    async def start_tls(self, context: ssl.SSLContext) -> None:
        """Whatever the client has sent ahead is taken for TLS too, so none of it passes for a request."""
        if self._tunnel:
            raise PbsError(errors.INVALID_REQUEST, hint="this connection has TLS already")
        await self.send(protocol.reply_none())
        tunnel = Tunnel(context, server_side=True)
        self.deadline = time.monotonic() + STALL_SECONDS
        while not tunnel.is_open:
            if not await self._fill(1):
                raise ConnectionResetError
            answer = tunnel.shake_hands(bytes(self._buffer))
            self._buffer.clear()
            await self.send(answer)
        self._tunnel = tunnel
        self._buffer += tunnel.decrypt(b"")

    async def unless_abandoned(self, work: Coroutine[Any, Any, T]) -> T:
        """For a long wait, which is given up if the client goes away.

        Waits have a share of their own, so that a user can still delete the jobs that they are about.
        """
        try:
            self._take_place(f"waits of {self.holder}", "requests that wait")
        except PbsError:
            work.close()
            raise
        task = asyncio.ensure_future(self._commons.time.run(work, lambda: self.holder))
        task.add_done_callback(lambda _: self._wake())
        task.add_done_callback(lambda _: work.close())  # which may never have begun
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
        if self._transport:
            self._transport.abort()

    def close(self, last_words: bytes = b"") -> None:
        """A client that has stopped reading has `STALL_SECONDS` to take the rest."""
        self.ended = True
        self.deadline = time.monotonic() + STALL_SECONDS
        if self._transport and not self._transport.is_closing():
            if last_words:
                self._transport.write(self._tunnel.encrypt(last_words) if self._tunnel else last_words)
            self._transport.close()

    async def wait_closed(self) -> None:
        while self._transport and not self._lost:
            await self._sleep()

    def _take_place(self, holder: str, what: str) -> None:
        if holder == self._counted_as:
            return
        connections = self._commons.connections
        if self._transport is None or self._transport.is_closing():
            raise ConnectionResetError
        if not connections.hold(self, holder):
            raise PbsError(errors.TOO_MANY_CONNECTIONS, hint=f"a user may have {connections.each} {what}")
        self._counted_as = holder

    def _account(self) -> bool:
        size = len(self._received) + max(self._request_bytes, len(self._buffer))
        size += self._kept_bytes + self._unsent_bytes
        if size > UNCOUNTED_BYTES:
            return self._commons.memory.hold(self, self.holder, size)
        self._commons.memory.release(self)
        return True

    def _out_of_memory(self) -> PbsError:
        megabytes = self._commons.memory.each >> 20
        return PbsError(
            errors.RESOURCES_UNAVAILABLE,
            f"Too much is being sent at once: one user's unfinished requests may hold up to {megabytes} MiB",
        )

    async def _fill(self, size: int) -> bool:
        while len(self._buffer) < size:
            if self._failure:
                raise self._failure
            if self._received:
                portion = self._received[:_PORTION]
                del self._received[:_PORTION]
                self._buffer += self._tunnel.decrypt(bytes(portion)) if self._tunnel else portion
                if self._received:
                    await asyncio.sleep(0)
            elif self.ended:
                return False
            else:
                if self._paused and self._transport:
                    self._paused = False
                    self._transport.resume_reading()
                await self._sleep()
        return True

    def _sleep(self) -> asyncio.Future[None]:
        self._wakeup = asyncio.get_running_loop().create_future()
        return self._wakeup

    def _wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)
