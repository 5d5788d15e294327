"""The X11 connections of a `qsub -I -X`, which travel as frames within its session. Both ends use this."""

import select
import socket
import struct
from collections.abc import Callable
from functools import partial

from pbspy import framing

COOKIE_VARIABLE = "PBSPY_INTERACTIVE_X11"  # of the job: the cookie that its programs must show
COOKIE_KIND = b"MIT-MAGIC-COOKIE-1"
FIRST_PORT = 6000  # that of display 0
MAX_CONNECTIONS = 128
_MAX_UNSENT = 64 << 20  # to all the programs that have stopped reading
_NUMBER = struct.Struct("!I")


def frame(number: int, data: bytes) -> bytes:
    """Without data, it ends the connection."""
    return framing.tagged(framing.X11, _NUMBER.pack(number) + data)


def split(body: bytes) -> tuple[int, bytes]:
    return int.from_bytes(body[: _NUMBER.size]), body[_NUMBER.size :]


class Connections:
    """The sockets at this end, by the numbers that the node gives them. `send` takes frames for the other."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self.send = send
        self.sockets: dict[int, socket.socket] = {}
        self._unsent: dict[int, bytearray] = {}
        self._ended: set[int] = set()  # by the other end, but with data left to pass on

    @property
    def backlog(self) -> int:
        return sum(map(len, self._unsent.values()))

    def add(self, number: int, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.sockets[number] = connection
        self._unsent[number] = bytearray()

    def receive(self, number: int, data: bytes) -> None:
        if number not in self.sockets:
            return
        self._unsent[number] += data
        if not data:
            self._ended.add(number)
        self._serve(number, may_read=False)

    def watches(self, may_read: bool) -> dict[int, tuple[int, Callable[[], None]]]:
        """By descriptor: the events to poll for, and what to do when one comes."""
        watches: dict[int, tuple[int, Callable[[], None]]] = {}
        for number, connection in self.sockets.items():
            if events := (select.POLLIN if may_read else 0) | (select.POLLOUT if self._unsent[number] else 0):
                watches[connection.fileno()] = events, partial(self._serve, number, may_read)
        return watches

    def close(self) -> None:
        for number in list(self.sockets):
            self._drop(number)

    def _serve(self, number: int, may_read: bool) -> None:
        if (connection := self.sockets.get(number)) is None:
            return
        unsent = self._unsent[number]
        is_over = False
        try:
            if may_read:
                is_over = self._read(number, connection)
            if unsent:
                del unsent[: connection.send(unsent)]
        except BlockingIOError:
            pass
        except OSError:
            is_over = True
        if is_over or (self.backlog > _MAX_UNSENT if unsent else number in self._ended):
            self._drop(number)

    def _read(self, number: int, connection: socket.socket) -> bool:
        """True at its end."""
        try:
            data = connection.recv(framing.BUFFER)
        except BlockingIOError:
            return False
        if data:
            self.send(frame(number, data))
        return not data

    def _drop(self, number: int) -> None:
        if number not in self._ended:
            self.send(frame(number, b""))
        self._ended.discard(number)
        self.sockets.pop(number).close()
        del self._unsent[number]
