"""The caller's end of `pbspy run` without a terminal. `mom.supervisor.pipes` is the node's."""

import os
import select
import socket
import threading
from contextlib import suppress

from pbspy import framing


def join_streams(node: socket.socket) -> int | None:
    """Returns the job's exit status, or None if the node was lost."""
    # In a thread, since a job may write without reading, or the other way round.
    threading.Thread(target=_send_input, args=(node,), daemon=True).start()
    try:
        received = bytearray()
        with suppress(ConnectionResetError, TimeoutError):
            while data := node.recv(2 * framing.BUFFER):
                received += data
                for kind, body in framing.take_tagged(received):
                    if kind == framing.STATUS:
                        status, _ = framing.STATUS_BODY.unpack(body)
                        return int(status)
                    _write(2 if kind == framing.ERRORS else 1, body)
        return None
    finally:
        with suppress(OSError):
            node.shutdown(socket.SHUT_RDWR)


def _send_input(node: socket.socket) -> None:
    with suppress(OSError):
        while data := _read_input():
            node.sendall(framing.tagged(framing.DATA, data))
        node.sendall(framing.tagged(framing.DATA, b""))


def _read_input() -> bytes:
    try:
        # Waiting first keeps a command in the background from being stopped until something is typed.
        select.select([0], [], [])
        return os.read(0, framing.BUFFER)
    except OSError:
        return b""


def _write(descriptor: int, data: bytes) -> None:
    while data:
        select.select([], [descriptor], [])
        data = data[os.write(descriptor, data) :]
