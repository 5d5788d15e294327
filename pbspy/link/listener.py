"""A TLS port that shakes hands with a few callers at a time. Hosts take turns, in the order of their calls.

If thousands of handshakes shared the processor, all would run out of time together and begin again: see
`benchmarks/moms.py`. A caller that waits its turn costs only a descriptor.
"""

import asyncio
import select
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from pbspy.link.acceptor import Acceptor, descriptor_limit, handed_over, origin_of
from pbspy.link.channel import HANDSHAKE_SECONDS, Channel, greet
from pbspy.link.shares import FairSemaphore, Quota

HANDSHAKES_AT_ONCE = 16
TURN_SECONDS = 1  # a slower caller goes on, but no longer keeps the next one waiting

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class TlsListener:
    """Runs `serve` for each caller. It must check the channel's `peer`: `role` is only what is asked for."""

    def __init__(
        self, address: tuple[str, int], context: ssl.SSLContext, serve: Callable[[Channel], Awaitable[None]]
    ) -> None:
        self._context = context
        self._serve = serve
        self._socket = socket.create_server(address)
        self.address: tuple[str, int] = self._socket.getsockname()
        self._turns = FairSemaphore(HANDSHAKES_AT_ONCE)
        self._waiting: dict[socket.socket, float] = {}  # those that have spoken, and when they called
        self._shaking: set[socket.socket] = set()
        self._callers: dict[socket.socket, asyncio.Task[None]] = {}
        # Those that have shown no certificate.
        room = descriptor_limit() // 4
        self._strangers = Quota[socket.socket](room, room, self._drop)
        self._acceptor = Acceptor(self._socket, self._accept)

    def close(self) -> None:
        """Those that have called already are still served."""
        self._acceptor.close()

    def heard_until(self) -> float:
        """Whoever called before this time has been handed to `serve`, has failed, or has said nothing."""
        if self._socket.fileno() >= 0 and not _shows(self._socket, select.POLLIN):
            self._acceptor.emptied_at = time.time()
        return min([self._acceptor.emptied_at, *self._waiting.values()])

    def _accept(self, caller: socket.socket) -> None:
        def forget(_: object) -> None:
            del self._callers[caller]
            self._waiting.pop(caller, None)
            self._strangers.release(caller)
            caller.close()

        origin = origin_of(caller)
        if not self._strangers.hold_newest(caller, origin):
            caller.close()
            return
        self._callers[caller] = asyncio.create_task(self._attend(caller, origin, self._acceptor.emptied_at))
        self._callers[caller].add_done_callback(forget)

    def _drop(self, caller: socket.socket) -> None:
        self._callers[caller].cancel()

    async def _attend(self, caller: socket.socket, origin: str, called_at: float) -> None:
        async def serve(channel: Channel) -> None:
            channel.called_at = self._waiting.pop(caller)
            if channel.peer and channel.peer.role:
                self._strangers.release(caller)
            await self._serve(channel)

        try:
            # One that says nothing never gets a turn.
            if not _shows(caller, select.POLLIN):
                await asyncio.wait_for(_readable(caller), HANDSHAKE_SECONDS)
            self._waiting[caller] = called_at
            await self._turns.acquire(origin)
            reader, writer = await self._shake_hands(caller, origin)
        except OSError:
            return
        try:
            await greet(serve, reader, writer, tls=True)
            # Until then it holds a descriptor, and a caller can put the end of TLS off.
            if not self._callers[caller].cancelling():
                await asyncio.wait_for(writer.wait_closed(), HANDSHAKE_SECONDS)
        except OSError:
            pass
        finally:
            writer.transport.abort()

    async def _shake_hands(self, caller: socket.socket, origin: str) -> Streams:
        """Ends the caller's turn."""
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader()
        with ExitStack() as handshake, ExitStack() as turn:
            turn.callback(self._turns.release, origin)
            # The more have outlasted their turns, the longer a turn is, so they cannot pile up.
            seconds = TURN_SECONDS * (1 + len(self._shaking) // HANDSHAKES_AT_ONCE)
            turn.callback(loop.call_later(seconds, turn.close).cancel)
            self._shaking.add(caller)
            handshake.callback(self._shaking.remove, caller)
            if _shows(caller, select.POLLRDHUP):
                raise ConnectionResetError("the caller has given up")
            # What uvloop returns as the protocol is its own, for TLS.
            protocol = asyncio.StreamReaderProtocol(reader)
            transport, _ = await loop.connect_accepted_socket(
                lambda: protocol,
                handed_over(caller),
                ssl=self._context,
                ssl_handshake_timeout=HANDSHAKE_SECONDS,
            )
        return reader, asyncio.StreamWriter(transport, protocol, reader, loop)


def _shows(sock: socket.socket, event: int) -> bool:
    """An error or a reset counts as any event."""
    poll = select.poll()
    poll.register(sock, event)
    return bool(poll.poll(0))


async def _readable(sock: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sock.fileno())
