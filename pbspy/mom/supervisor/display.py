"""The display of a `qsub -I -X` job: a port on the node's loopback address, for the job's owner alone."""

import errno
import os
import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from pbspy import framing
from pbspy.ifl import x11
from pbspy.ifl.loopback import peer_uid
from pbspy.mom.supervisor.account import CannotStart, JobOwner
from pbspy.mom.supervisor.mailbox import Watches

_NUMBERS = range(50, 1000)  # sshd counts from 10
_ANY_ADDRESS = 0xFFFF


class NodeDisplay:
    def __init__(self, cookie: str, folder: str, owner: JobOwner, send: Callable[[bytes], None]) -> None:
        """`folder` is the job's own, and gets the file with the cookie."""
        try:
            secret = bytes.fromhex(cookie)[:256]
        except ValueError:
            raise CannotStart("the job's X11 cookie is not hexadecimal") from None
        self._uid = owner.uid
        self._connections = x11.Connections(send)
        self._count = 0
        self._listener, number = _listen()
        path = f"{folder}/.Xauthority"
        # With "localhost", programs would try ::1 first, where anybody may listen.
        self.variables = {"DISPLAY": f"127.0.0.1:{number}.0", "XAUTHORITY": path}
        fields = b"", b"%d" % number, x11.COOKIE_KIND, secret
        entry = struct.pack("!H", _ANY_ADDRESS) + b"".join(struct.pack("!H", len(f)) + f for f in fields)
        try:
            with (
                owner.acting(),
                open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file,
            ):
                file.write(entry)
        except OSError:
            self._listener.close()
            raise

    def watches(self, may_read: bool) -> Watches:
        return self._connections.watches(may_read) | {self._listener.fileno(): (select.POLLIN, self._accept)}

    def receive(self, body: bytes) -> None:
        self._connections.receive(*x11.split(body))

    def close(self) -> None:
        self._listener.close()
        self._connections.close()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        with suppress(OSError):
            if len(self._connections.sockets) < x11.MAX_CONNECTIONS and peer_uid(connection) == self._uid:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._count += 1
                self._connections.add(self._count, connection)
                self._connections.send(framing.tagged(framing.X11_OPENED, self._count.to_bytes(4)))
                return
        connection.close()


def _listen() -> tuple[socket.socket, int]:
    for number in _NUMBERS:
        try:
            listener = socket.create_server(("127.0.0.1", x11.FIRST_PORT + number))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            listener.setblocking(False)
            return listener, number
    raise CannotStart("the node has no free X11 display")
