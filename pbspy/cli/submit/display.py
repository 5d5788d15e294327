"""qsub's end of `-X`. As with ssh, the job gets a cookie of its own, and the real one stays on this host."""

import hmac
import os
import re
import socket
import struct
import subprocess
from collections.abc import Callable

from pbspy import framing
from pbspy.cli.lib.command import Failure
from pbspy.ifl import x11

_HEADER = 12
_PATIENCE = 20


class UsersDisplay:
    def __init__(self, name: str) -> None:
        """`name` is the value of DISPLAY."""
        if not (parts := re.fullmatch(r"(.*):([0-9]{1,4})(\.[0-9]+)?", name)):
            raise Failure(f"DISPLAY is {name[:80]!r}, which names no display")
        self._host = "" if parts[1] == "unix" else parts[1]
        self._number = int(parts[2])
        try:
            self._connect().close()
        except OSError as error:
            hint = "log in with `ssh -X`, or leave out -X"
            raise Failure(f"cannot open the display {name}: {error.strerror or error}", hint=hint) from None
        self.cookie = os.urandom(16)
        # ssh files the cookie of its `localhost:10` under `unix:10`.
        self._real_cookie = _cookie_of(f"unix:{self._number}" if self._host == "localhost" else name)
        self._openings: dict[int, bytes] = {}  # of connections that have yet to show the cookie

    def forward(self, send: Callable[[bytes], None]) -> None:
        self.connections = x11.Connections(send)

    def receive(self, kind: bytes, body: bytes) -> None:
        number, data = x11.split(body)
        if kind == framing.X11_OPENED:
            if len(self._openings) + len(self.connections.sockets) < x11.MAX_CONNECTIONS:
                self._openings[number] = b""
            else:
                self.connections.send(x11.frame(number, b""))
        elif (said := self._openings.pop(number, None)) is None:
            self.connections.receive(number, data)
        elif data:
            try:
                self._admit(number, said + data)
            except OSError:
                self.connections.send(x11.frame(number, b""))

    def _admit(self, number: int, said: bytes) -> None:
        """A client begins with its byte order, a version, and the kind and value of its cookie."""
        lengths = struct.Struct(">2H2x" if said.startswith(b"B") else "<2H2x")
        expected = _authority(lengths, self.cookie)
        end = _HEADER - lengths.size + len(expected)
        if len(said) >= _HEADER and said[6:10] != expected[:4]:
            raise PermissionError
        if len(said) < end:
            self._openings[number] = said
            return
        if not hmac.compare_digest(said[end - len(self.cookie) : end], self.cookie):
            raise PermissionError
        self.connections.add(number, self._connect())
        self.connections.receive(number, said[:6] + _authority(lengths, self._real_cookie) + said[end:])

    def _connect(self) -> socket.socket:
        if self._host and not self._host.startswith("/"):
            connection = socket.create_connection((self._host, x11.FIRST_PORT + self._number), _PATIENCE)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        connection = socket.socket(socket.AF_UNIX)
        try:
            # XQuartz's DISPLAY is the path of its socket.
            connection.connect(
                f"{self._host}:{self._number}" if self._host else f"/tmp/.X11-unix/X{self._number}"
            )
        except OSError:
            connection.close()
            raise
        return connection


def _authority(lengths: struct.Struct, cookie: bytes) -> bytes:
    parts = (x11.COOKIE_KIND, cookie) if cookie else (b"", b"")
    return lengths.pack(*map(len, parts)) + b"".join(part + bytes(-len(part) % 4) for part in parts)


def _cookie_of(name: str) -> bytes:
    """Empty if the display has none."""
    try:
        listing = subprocess.run(["xauth", "list", name], capture_output=True, timeout=_PATIENCE).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise Failure("-X needs the program xauth", hint=str(error)) from None
    found = re.search(rb"\s" + x11.COOKIE_KIND + rb"\s+((?:[0-9a-f]{2})+)", listing)
    return bytes.fromhex(found[1].decode()) if found else b""
