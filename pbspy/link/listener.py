"""A TLS port that shakes hands with a few callers at a time, in the order in which they came.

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

from pbspy.link.channel import HANDSHAKE_SECONDS, Channel, greet

HANDSHAKES_AT_ONCE = 16
TURN_SECONDS = 1  # a slower caller goes on, but no longer keeps the next one waiting

_BACKLOG = 4096
_ACCEPTED_AT_ONCE = 256
_OUT_OF_DESCRIPTORS_PAUSE = 0.2

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class TlsListener:
    """Runs `serve` for each caller. It must check the channel's `peer`: `role` is only what is asked for."""

    def __init__(
        self, address: tuple[str, int], context: ssl.SSLContext, serve: Callable[[Channel], Awaitable[None]]
    ) -> None:
        self._context, self._serve = context, serve
        self._socket = socket.create_server(address, backlog=_BACKLOG)
        self._socket.setblocking(False)
        self.address: tuple[str, int] = self._socket.getsockname()
        self._turns = asyncio.Semaphore(HANDSHAKES_AT_ONCE)
        self._waiting: dict[socket.socket, float] = {}  # those that have spoken, and when they called
        self._shaking: set[socket.socket] = set()
        self._backlog_empty_at = time.time()
        self._callers: set[asyncio.Task[None]] = set()
        self._accepting = asyncio.create_task(self._accept())

    def close(self) -> None:
        """Those that have called already are still served."""
        self._accepting.cancel()
        self._accepting.add_done_callback(lambda _: self._socket.close())

    def heard_until(self) -> float:
        """Whoever called before this time has been handed to `serve`, has failed, or has said nothing."""
        if not self._accepting.done() and not _shows(self._socket, select.POLLIN):
            self._backlog_empty_at = time.time()
        return min([self._backlog_empty_at, *self._waiting.values()])

    async def _accept(self) -> None:
        while True:
            await _readable(self._socket)
            try:
                for _ in range(_ACCEPTED_AT_ONCE):
                    task = asyncio.create_task(self._attend(self._socket.accept()[0], self._backlog_empty_at))
                    self._callers.add(task)
                    task.add_done_callback(self._callers.discard)
            except BlockingIOError:
                self._backlog_empty_at = time.time()
            except OSError:
                await asyncio.sleep(_OUT_OF_DESCRIPTORS_PAUSE)

    async def _attend(self, caller: socket.socket, called_at: float) -> None:
        async def serve(channel: Channel) -> None:
            channel.called_at = self._waiting.pop(caller)
            await self._serve(channel)

        try:
            await self._wait_for_turn(caller, called_at)
            streams = await self._shake_hands(caller)
        except OSError:
            pass
        else:
            await greet(serve, *streams, tls=True)
        finally:
            self._waiting.pop(caller, None)

    async def _wait_for_turn(self, caller: socket.socket, called_at: float) -> None:
        """One that says nothing never gets a turn."""
        try:
            if not _shows(caller, select.POLLIN):
                await asyncio.wait_for(_readable(caller), HANDSHAKE_SECONDS)
            self._waiting[caller] = called_at
            await self._turns.acquire()
        except BaseException:
            caller.close()
            raise

    async def _shake_hands(self, caller: socket.socket) -> Streams:
        """Ends the caller's turn."""
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        with ExitStack() as handshake, ExitStack() as turn:
            turn.callback(self._turns.release)
            # The more have outlasted their turns, the longer a turn is, so they cannot pile up.
            seconds = TURN_SECONDS * (1 + len(self._shaking) // HANDSHAKES_AT_ONCE)
            turn.callback(loop.call_later(seconds, turn.close).cancel)
            self._shaking.add(caller)
            handshake.callback(self._shaking.remove, caller)
            if _shows(caller, select.POLLRDHUP):
                caller.close()
                raise ConnectionResetError("the caller has given up")
            transport, protocol = await loop.connect_accepted_socket(
                lambda: asyncio.StreamReaderProtocol(reader),
                caller,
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
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sock.fileno())
