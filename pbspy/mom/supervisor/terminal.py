"""The node's end of an interactive job: a pseudo-terminal joined to the socket of `qsub -I`.

The opening is PBS's. If qsub gave the job a token, both sides then send tagged frames.
Stock qsub gets raw bytes.
"""

import fcntl
import os
import select
import socket
import struct
import termios
from contextlib import suppress

from pbspy import framing
from pbspy.framing import BUFFER, DATA, STATUS, WINDOW
from pbspy.mom.supervisor.account import CannotStart, JobOwner
from pbspy.mom.supervisor.calling import call
from pbspy.mom.supervisor.display import NodeDisplay
from pbspy.mom.supervisor.mailbox import Watches
from pbspy.mom.supervisor.plan import InteractiveCaller

_TEXT_SIZE = 80
_CONTROLS = (termios.VINTR, termios.VQUIT, termios.VERASE, termios.VKILL, termios.VEOF, termios.VSUSP)
_MAX_TYPED = 16 << 20  # input that the job has not read; more is dropped, as a terminal does
_PATIENCE = 20


class Terminal:
    def __init__(self, caller: InteractiveCaller, job_id: str, owner: JobOwner) -> None:
        self.hung_up = False
        self._display: NodeDisplay | None = None
        self._framed = bool(caller["token"])
        self._inbound = bytearray()
        self._typed = bytearray()
        self._shown = bytearray()
        try:
            self._socket = call(caller, job_id, owner)
            self.variables = {"TERM": os.fsdecode(self._field(_TEXT_SIZE, b"TERM="))}
            controls = self._take(len(_CONTROLS))
            window = framing.WINDOW_BODY.pack(*map(int, self._field(_TEXT_SIZE, b"WINSIZE ").split(b",")))
        except (OSError, ValueError, struct.error) as error:
            raise CannotStart(f"cannot reach qsub at {caller['host']}:{caller['port']}: {error}") from None
        self._socket.setblocking(False)
        self._master, self.device = os.openpty()
        self.outputs = self.device, self.device
        os.set_blocking(self._master, False)
        if owner.foreign:
            os.fchown(self.device, owner.uid, -1)
        settings = termios.tcgetattr(self.device)
        for index, character in zip(_CONTROLS, controls, strict=True):
            settings[6][index] = character
        termios.tcsetattr(self.device, termios.TCSANOW, settings)
        self._resize(window)
        self._serve_socket()  # TLS may hold keys that came with the opening, which no poll would show

    def open_display(self, cookie: str, folder: str, owner: JobOwner) -> None:
        self._display = NodeDisplay(cookie, folder, owner, self._shown.extend)
        self.variables |= self._display.variables

    def watches(self) -> Watches:
        """Neither side is read while the other has not caught up."""
        if self.hung_up:
            return {self._master: (select.POLLIN, self._read_terminal)}

        def events(read_into: bytearray, write_from: bytearray) -> int:
            return (select.POLLIN if len(read_into) < BUFFER else 0) | (select.POLLOUT if write_from else 0)

        return {
            self._socket.fileno(): (events(self._typed, self._shown) | select.POLLRDHUP, self._serve_socket),
            self._master: (events(self._shown, self._typed), self._serve_terminal),
            **(self._display.watches(len(self._shown) < BUFFER) if self._display else {}),
        }

    @property
    def backlog(self) -> int:
        return len(self._shown)

    def show(self, data: bytes, stream: int) -> None:
        self._queue(DATA, data.replace(b"\n", b"\r\n"))

    def close(self, status: int, logged_out: bool) -> None:
        """`logged_out` says that the job was a shell, and ended by itself."""
        while self._read_terminal():
            pass
        if self._display:
            self._display.close()
        if self._framed:
            self._queue(STATUS, framing.STATUS_BODY.pack(status, logged_out))
        with suppress(OSError), self._socket:
            self._socket.settimeout(_PATIENCE)
            self._socket.sendall(self._shown)
            # Closing with unread input would reset the connection and lose the last output.
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(1)
            self._socket.recv(BUFFER, socket.MSG_WAITALL)
        os.close(self._master)
        os.close(self.device)

    def _take(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data))):
                raise ConnectionResetError("it hung up")
            data += more
        return data

    def _field(self, size: int, label: bytes) -> bytes:
        return self._take(size).partition(b"\0")[0].removeprefix(label)

    def _resize(self, window: bytes) -> None:
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", *framing.WINDOW_BODY.unpack(window)))

    def _queue(self, kind: bytes, data: bytes) -> None:
        if not self.hung_up:
            self._shown += framing.tagged_in_parts(kind, data) if self._framed else data

    def _read_terminal(self) -> bool:
        try:
            data = os.read(self._master, BUFFER)
        except OSError:
            return False
        self._queue(DATA, data)
        return bool(data)

    def _serve_terminal(self) -> None:
        if self._typed:
            with suppress(BlockingIOError):
                del self._typed[: os.write(self._master, self._typed)]
        if len(self._shown) < BUFFER:
            self._read_terminal()

    def _serve_socket(self) -> None:
        try:
            if self._shown:
                with suppress(BlockingIOError):
                    del self._shown[: self._socket.send(self._shown)]
            data = self._socket.recv(BUFFER)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.hung_up = True
        elif self._framed:
            self._unpack(data)
        else:
            self._typed += data
        del self._typed[_MAX_TYPED:]

    def _unpack(self, data: bytes) -> None:
        self._inbound += data
        for kind, body in framing.take_tagged(self._inbound):
            if kind == DATA:
                self._typed += body
            elif kind == WINDOW and len(body) == framing.WINDOW_BODY.size:
                self._resize(body)
            elif kind == framing.X11 and self._display:
                self._display.receive(body)
