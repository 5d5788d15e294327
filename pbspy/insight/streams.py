"""The caller's end of `pbspy run` without a terminal. `mom.supervisor.pipes` is the node's."""

import os
import select
import socket
import struct
import threading
from contextlib import suppress

_DATA, _ERRORS, _STATUS = b"d", b"e", b"x"
_HEADER = struct.Struct("!cH")
_BUFFER = 1 << 15


def join_streams(node: socket.socket) -> int | None:
    """Returns the job's exit status, or None if the node was lost."""
    # In a thread, since a job may write without reading, or the other way round.
    threading.Thread(target=_send_input, args=(node,), daemon=True).start()
    try:
        with node.makefile("rb") as frames, suppress(ConnectionResetError, TimeoutError):
            while len(header := frames.read(_HEADER.size)) == _HEADER.size:
                kind, length = _HEADER.unpack(header)
                if len(body := frames.read(length)) < length:
                    break
                if kind == _STATUS:
                    return int(struct.unpack("!i?", body)[0])
                _write(2 if kind == _ERRORS else 1, body)
        return None
    finally:
        with suppress(OSError):
            node.shutdown(socket.SHUT_RDWR)


def _send_input(node: socket.socket) -> None:
    with suppress(OSError):
        while data := _read_input():
            node.sendall(_HEADER.pack(_DATA, len(data)) + data)
        node.sendall(_HEADER.pack(_DATA, 0))


def _read_input() -> bytes:
    try:
        # Waiting first keeps a command in the background from being stopped until something is typed.
        select.select([0], [], [])
        return os.read(0, _BUFFER)
    except OSError:
        return b""


def _write(descriptor: int, data: bytes) -> None:
    while data:
        select.select([], [descriptor], [])
        data = data[os.write(descriptor, data) :]
