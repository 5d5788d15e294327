"""A connection between two daemons.

The caller opens with `pbspy1 ROLE\\n`. Each frame after it is a 4-byte big-endian length and a
msgpack message. That word is the same in every release: see `introduction` for how they tell each other.
"""

import asyncio
import logging
import os
import random
import socket
import ssl
from collections.abc import AsyncGenerator, Awaitable, Callable, Container, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

from pbspy import framing
from pbspy.link.decoding import PORTION_BYTES, decode_in_portions
from pbspy.link.encoding import UNENCODABLE, encode_nearest
from pbspy.link.introduction import read_envelope, with_introduction
from pbspy.link.tls import Peer
from pbspy.model.record import Message
from pbspy.model.software import THIS_SOFTWARE, Software, mismatch

VERSION = "pbspy1"
MAX_FRAME = 1 << 30
MAX_STRANGERS_FRAME = 1 << 16
MAX_UNSENT = 1 << 30
GREETING_SECONDS = 10
HANDSHAKE_SECONDS = 30  # what a caller is given for each step: its first byte, TLS, and the greeting
SILENT_HOST_SECONDS = 20
FIRST_PAUSE = 0.02
LONGEST_PAUSE_AFTER_TIMEOUT = 8
REFUSED_SECONDS = 10
MOST_UNKNOWN_LOGGED = 20

M = TypeVar("M", bound=Message)

log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode


class Distrust(ConnectionError):
    """One side has turned the other down, so calling again at once is of no use."""


class Verdict(Message, frozen=True):
    """A caller that is let in echoes it."""

    epoch: int
    refusal: str = ""


class Channel:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, role: str, *, tls: bool
    ) -> None:
        self._reader = reader
        self._writer = writer
        self.role = role
        # None on a Unix socket, whose private folder is all the proof there is.
        self.peer = Peer.of(writer.get_extra_info("peercert")) if tls else None
        self.epoch = 0  # of the server, for its callers over TLS
        self.called_at = 0.0  # for one that has waited at a `TlsListener`
        self.closed = asyncio.Event()
        self.is_outgoing = False
        self.software = Software()  # the peer's, once a message of its has been read
        self.mismatch: str | None = None  # why the link was closed, if the two releases are too far apart
        self._has_spoken = False
        self._has_heard = False
        self._passed_over: set[str] = set()

    @property
    def peer_name(self) -> str:
        """For the log."""
        if self.peer:
            return f"the {self.peer.role} of {self.peer.name}" if self.peer.role else "a stranger"
        if self.is_outgoing and self.role != "sister":
            return "the server"
        return f"a {self.role[:20]} on this host"

    def send(self, message: Message) -> None:
        """Never waits. A message to a peer that is gone is dropped: reconnection repairs that."""
        if self._writer.is_closing():
            return
        try:
            body = _encode(message)
        except UNENCODABLE:
            # One record must not hold up the rest. The server sets it aside when it stores it.
            body = encode_nearest(message)
        if not self._has_spoken:
            self._has_spoken = True
            body = with_introduction(body)
        if len(body) > PORTION_BYTES:  # worth sparing a copy
            self._writer.writelines((len(body).to_bytes(framing.SIZE_BYTES), body))
        else:
            self._writer.write(framing.sized(body))
        if self._writer.transport.get_write_buffer_size() > MAX_UNSENT:
            self.close()

    async def drain(self) -> None:
        """Wait for a slow peer to catch up."""
        with suppress(OSError):
            await self._writer.drain()

    async def messages(self, expected: Any) -> AsyncGenerator[Any]:
        """Yield messages of the union type `expected`, until the connection ends or misbehaves.

        A message of another type is passed over, since it may be of a later release.
        """
        decode = msgspec.msgpack.Decoder(expected).decode
        tags = {each.__name__ for each in get_args(expected) or [expected]}
        while (body := await self._next_frame()) is not None:
            try:
                is_long = len(body) > PORTION_BYTES
                message = await decode_in_portions(body, expected) if is_long else decode(body)
            except msgspec.DecodeError as error:
                if self.pass_over(body, tags):
                    continue
                self._complain(error)
                return
            if self.closed.is_set():
                return
            yield message

    async def receive(self, expected: type[M]) -> M | None:
        """The next message, which must be of this type. None at the end."""
        body = await self._next_frame()
        try:
            return None if body is None else msgspec.msgpack.decode(body, type=expected)
        except msgspec.DecodeError as error:
            self._complain(error)
            return None

    def pass_over(self, body: bytes | msgspec.Raw, known: Container[str]) -> bool:
        """Whether this is a sound message of a type that is not `known`. The first of each type is logged."""
        try:
            tag = read_envelope(body).type[:40]
        except msgspec.DecodeError:
            return False
        if tag in known:
            return False
        if tag not in self._passed_over and len(self._passed_over) < MOST_UNKNOWN_LOGGED:
            self._passed_over.add(tag)
            log.warning("passed over the unknown message %r from %s", tag, self._peer_with_release())
        return True

    async def _next_frame(self) -> bytes | None:
        if self.closed.is_set():
            return None
        longest = MAX_STRANGERS_FRAME if self.peer and not self.peer.role else MAX_FRAME
        try:
            header = await self._reader.readexactly(framing.SIZE_BYTES)
            body = await self._reader.readexactly(framing.body_size(header, longest))
            if not self._has_heard:
                await self._meet(read_envelope(body).software)
        except (OSError, asyncio.IncompleteReadError) as error:
            # The reader keeps the error. That cycle would hold the TLS buffers until a full collection.
            error.__traceback__ = None
            return None
        except (framing.FrameTooLong, msgspec.DecodeError) as error:
            self._complain(error)
            return None
        # Nothing is delivered after `close`, so an old connection cannot overtake a new one.
        return None if self.closed.is_set() else body

    async def _meet(self, software: Software) -> None:
        self._has_heard = True
        self.software = software
        self.mismatch = mismatch(THIS_SOFTWARE, software)
        if self.mismatch is not None:
            log.error("cannot work with %s: %s", self._peer_with_release(), self.mismatch)
            await self.turn_down(self.mismatch)

    async def turn_down(self, reason: str) -> None:
        """Tell the peer why, and hang up."""
        self.send(Verdict(0, reason))
        self._writer.close()
        with suppress(OSError):  # TimeoutError is one
            await asyncio.wait_for(self._writer.wait_closed(), GREETING_SECONDS)
        self.close()

    def _complain(self, error: Exception) -> None:
        log.error("closing a link after a bad message from %s: %s", self._peer_with_release(), error)

    def _peer_with_release(self) -> str:
        return f"{self.peer_name} (pbspy {self.software.release})" if self._has_heard else self.peer_name

    def close(self) -> None:
        self.closed.set()
        self._writer.transport.abort()


@contextmanager
def _short(path: Path) -> Iterator[str]:
    """A socket's path may have only 107 bytes; this one is short whatever the home is called."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def bind_unix(path: Path, mode: int) -> socket.socket:
    """Only for the holder of the daemon's lock: it replaces the socket of an earlier process."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _short(path) as name:
        listener.bind(name)
    path.chmod(mode)
    return listener


async def greet(
    serve: Callable[[Channel], Awaitable[None]],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    *,
    tls: bool,
) -> None:
    """Read a caller's greeting, serve it, and hang up."""
    try:
        _notice_silence(writer)
        greeting = await asyncio.wait_for(reader.readuntil(), HANDSHAKE_SECONDS)
        version, _, role = greeting.decode(errors="replace").strip().partition(" ")
        channel = Channel(reader, writer, role, tls=tls)
        if version == VERSION:
            await serve(channel)
        else:
            log.error("refused a daemon that speaks %r, not %s", version[:20], VERSION)
            await channel.turn_down(f"pbspy {THIS_SOFTWARE.release} speaks {VERSION}, not {version[:20]!r}")
    except (OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
        pass
    except Exception:
        log.exception("closing a link after an internal error")
    finally:
        writer.close()


def _notice_silence(writer: asyncio.StreamWriter) -> None:
    """A host that loses its power or its network closes nothing."""
    sock = writer.get_extra_info("socket")
    if sock and sock.family != socket.AF_UNIX:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, SILENT_HOST_SECONDS // 2)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENT_HOST_SECONDS * 1000)


async def listen(address: str, serve: Callable[[Channel], Awaitable[None]]) -> asyncio.AbstractServer:
    """Run `serve` for each peer. `address` is the path of a Unix socket in a private folder."""
    listener = bind_unix(Path(address), 0o600)
    return await asyncio.start_unix_server(partial(greet, serve, tls=False), sock=listener, backlog=4096)


async def connect(address: str, role: str) -> Channel:
    with _short(Path(address)) as name:
        reader, writer = await asyncio.open_unix_connection(name)
    writer.write(f"{VERSION} {role}\n".encode())
    channel = Channel(reader, writer, role, tls=False)
    channel.is_outgoing = True
    return channel


async def connect_tls(
    address: tuple[str, int],
    context: ssl.SSLContext,
    role: str,
    is_wanted: Callable[[Peer], bool],
    patience: float = GREETING_SECONDS,
) -> Channel:
    """Nothing is sent to a peer that is not the wanted one. `patience` is for a host that is up but busy."""
    async with asyncio.timeout(GREETING_SECONDS):
        reader, writer = await asyncio.open_connection(*address, family=socket.AF_INET)
    try:
        if writer.is_closing() or reader.at_eof():
            raise ConnectionResetError("the other side closed the connection")
        _notice_silence(writer)
        async with asyncio.timeout(patience):
            # The loop's own limit must not come first: it does not raise TimeoutError.
            await writer.start_tls(context, ssl_handshake_timeout=2 * patience)
    except BaseException:
        writer.transport.abort()
        raise
    if writer.is_closing():
        raise ConnectionResetError("the other side closed the connection")
    channel = Channel(reader, writer, role, tls=True)
    assert channel.peer
    if not is_wanted(channel.peer):
        channel.close()
        raise Distrust(
            f"{address[0]} answers with the certificate of {channel.peer.role} {channel.peer.name}"
        )
    writer.write(f"{VERSION} {role}\n".encode())
    return channel


def connections(address: str, role: str) -> AsyncGenerator[Channel]:
    return repeatedly(partial(connect, address, role), longest_pause=0.5)


def next_pause(pause: float, longest: float, *, timed_out: bool) -> float:
    """A daemon that refuses calls may be back at any moment. One that lets them time out may be swamped."""
    if timed_out:
        return min(max(2 * pause, longest), LONGEST_PAUSE_AFTER_TIMEOUT)
    return min(1.3 * pause, longest)


async def repeatedly(call: Callable[[], Awaitable[Channel]], longest_pause: float) -> AsyncGenerator[Channel]:
    """Yield a connection, and a new one each time the last is done with, for ever."""
    pause = FIRST_PAUSE
    clock = asyncio.get_running_loop().time
    while True:
        try:
            channel = await call()
            opened = clock()
        except OSError as error:
            pause = next_pause(pause, longest_pause, timed_out=isinstance(error, TimeoutError))
        else:
            try:
                yield channel
            finally:
                channel.close()
            if channel.mismatch is not None:
                await asyncio.sleep(REFUSED_SECONDS)
            lasted = clock() - opened > 1
            pause = FIRST_PAUSE if lasted else next_pause(pause, longest_pause, timed_out=False)
        # Jitter keeps the MOMs of a large site from returning all at once.
        await asyncio.sleep(pause * random.uniform(0.5, 1))
