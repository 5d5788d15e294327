"""A connection between two daemons.

The caller opens with `pbspy1 ROLE\\n`. Each frame after it is a 4-byte big-endian length and a
msgpack message.
"""

import asyncio
import logging
import os
import random
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from pbspy.model.record import Message

VERSION = "pbspy1"
MAX_FRAME = 1 << 30
MAX_UNSENT = 1 << 30
GREETING_SECONDS = 10

log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, role: str) -> None:
        self._reader, self._writer, self.role = reader, writer, role

    def send(self, message: Message) -> None:
        """Never waits. A message to a peer that is gone is dropped: reconnection repairs that."""
        if self._writer.is_closing():
            return
        body = _encode(message)
        self._writer.write(len(body).to_bytes(4) + body)
        if self._writer.transport.get_write_buffer_size() > MAX_UNSENT:
            self.close()

    async def drain(self) -> None:
        """Wait for a slow peer to catch up."""
        with suppress(OSError):
            await self._writer.drain()

    async def messages(self, expected: Any) -> AsyncIterator[Any]:
        """Yield messages of the union type `expected`, until the connection ends or misbehaves."""
        decode = msgspec.msgpack.Decoder(expected).decode
        while not self._writer.is_closing():
            try:
                length = int.from_bytes(await self._reader.readexactly(4))
                if length > MAX_FRAME:
                    raise msgspec.DecodeError(f"a frame of {length} bytes")
                message = decode(await self._reader.readexactly(length))
            except (OSError, asyncio.IncompleteReadError):
                return
            except msgspec.DecodeError as error:
                log.error("closing a %s link after a bad message: %s", self.role, error)
                return
            # Nothing is delivered after `close`, so an old connection cannot overtake a new one.
            if not self._writer.is_closing():
                yield message

    def close(self) -> None:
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


async def listen(address: str, serve: Callable[[Channel], Awaitable[None]]) -> asyncio.AbstractServer:
    """Run `serve` for each peer. `address` is the path of a Unix socket in a private folder."""

    async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            greeting = await asyncio.wait_for(reader.readline(), GREETING_SECONDS)
            version, _, role = greeting.decode(errors="replace").strip().partition(" ")
            if version == VERSION:
                await serve(Channel(reader, writer, role))
            elif greeting:
                log.error("refused a daemon that speaks %r, not %s", version[:20], VERSION)
        except (OSError, asyncio.CancelledError):
            pass
        except Exception:
            log.exception("closing a link after an internal error")
        finally:
            writer.close()

    return await asyncio.start_unix_server(greet, sock=bind_unix(Path(address), 0o600), backlog=4096)


async def connect(address: str, role: str) -> Channel:
    with _short(Path(address)) as name:
        reader, writer = await asyncio.open_unix_connection(name)
    writer.write(f"{VERSION} {role}\n".encode())
    return Channel(reader, writer, role)


async def connections(address: str, role: str) -> AsyncIterator[Channel]:
    """Yield a connection, and a new one each time the last is done with, for ever."""
    pause = 0.02
    while True:
        opened = asyncio.get_running_loop().time()
        with suppress(OSError):
            channel = await connect(address, role)
            try:
                yield channel
            finally:
                channel.close()
        lasted = asyncio.get_running_loop().time() - opened > 1
        pause = 0.02 if lasted else min(pause * 1.3, 0.5)
        # Jitter keeps the MOMs of a large site from returning all at once.
        await asyncio.sleep(pause * random.uniform(0.5, 1))
