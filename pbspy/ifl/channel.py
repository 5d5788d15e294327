"""A socket that carries packets. `_socket` stands in for `socket`, which takes 10 ms to import."""

from __future__ import annotations

import _socket
import os
import sys

from pbspy.ifl import errors, protocol
from pbspy.ifl.dis import DisError
from pbspy.ifl.errors import PbsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pbspy.ifl.tunnel import Tunnel

_CONNECT_TIMEOUT = 30
_MAX_GREETING = 1 << 16
_READ_SIZE = 1 << 16
_RESERVED_PORTS = range(1023, 511, -1)


class Outage(PbsError):
    """The server could not be reached, or was lost. A request under way may or may not have been done."""

    def __init__(self, server: str, reason: str, code: int = errors.SYSTEM, *, hint: str = "") -> None:
        super().__init__(code, f"cannot connect to server {server} (errno={code})", hint=hint)
        self.server = server
        self.reason = reason


class PacketChannel:
    """Sends and receives whole packets. Failures are OSError, or DisError for bytes that are no packet."""

    def __init__(self, socket: _socket.socket) -> None:
        self.socket = socket
        self.before_waiting: Callable[[], None] | None = None
        self.is_verified = False  # the site's authority vouches for the other end
        self._tunnel: Tunnel | None = None
        self._buffer = bytearray()

    def send(self, packet: bytes) -> None:
        self.socket.sendall(self._tunnel.encrypt(packet) if self._tunnel else packet, _socket.MSG_NOSIGNAL)

    def start_tls(self, tunnel: Tunnel) -> None:
        """Whatever has come ahead is taken for TLS too, so none of it passes for a reply."""
        self.send(tunnel.shake_hands(bytes(self._buffer)))
        while not tunnel.is_open:
            self.send(tunnel.shake_hands(self._read()))
        self._tunnel = tunnel
        self._buffer = bytearray(tunnel.decrypt(b""))

    def receive(self, limit: int = 1 << 32) -> tuple[int, bytes]:
        """The kind and payload of the next packet."""
        self._fill(protocol.HEADER_SIZE)
        kind, length = protocol.read_header(self._buffer)
        if length > limit:
            raise DisError(f"a packet of {length} bytes")
        end = protocol.HEADER_SIZE + length
        self._fill(end)
        payload = bytes(self._buffer[protocol.HEADER_SIZE : end])
        del self._buffer[:end]
        return kind, payload

    def _fill(self, size: int) -> None:
        while len(self._buffer) < size:
            self._buffer += self._tunnel.decrypt(self._read()) if self._tunnel else self._read()

    def _read(self) -> bytes:
        if self.before_waiting:
            self.before_waiting()
        data = self.socket.recv(_READ_SIZE)
        if not data:
            raise ConnectionResetError(0, "Connection closed by the server")
        return data

    def close(self) -> None:
        self.socket.close()


def greeting(user: str) -> bytes:
    return protocol.encode_request(protocol.CONNECT, user, (), "pbspy")


def greet(channel: PacketChannel, user: str) -> protocol.Reply:
    channel.send(greeting(user))
    return short_reply(channel)


def short_reply(channel: PacketChannel) -> protocol.Reply:
    """From a server that is not trusted yet."""
    return protocol.decode_reply(channel.receive(_MAX_GREETING)[1])


def unix_peer_uid(socket: _socket.socket) -> int:
    return int.from_bytes(socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)[4:8], sys.byteorder)


def open_unix(folder: str, name: str, timeout: float | None) -> PacketChannel:
    # Going through a descriptor lifts the limit of 107 bytes on a socket's path.
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    socket = _socket.socket(_socket.AF_UNIX)
    try:
        socket.connect(f"/proc/self/fd/{descriptor}/{name}")
    except OSError:
        socket.close()
        raise
    finally:
        os.close(descriptor)
    socket.settimeout(timeout)
    return PacketChannel(socket)


def _connect_tcp(
    address: tuple[str, int], source: tuple[str, int] | None, timeout: float | None
) -> PacketChannel:
    socket = _socket.socket()
    try:
        socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        # A host that loses its power closes nothing, and a client may be waiting with no time limit.
        socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_KEEPALIVE, 1)
        socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_KEEPIDLE, 10)
        socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_KEEPINTVL, 5)
        if source:
            socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
            socket.bind(source)
        socket.settimeout(timeout or _CONNECT_TIMEOUT)
        socket.connect(address)
    except OSError:
        socket.close()
        raise
    socket.settimeout(timeout)
    return PacketChannel(socket)


def resolve(host: str) -> str:
    # As text, the name would go through the idna codec, which imports `re`.
    return str(_socket.getaddrinfo(os.fsencode(host), None, _socket.AF_INET, _socket.SOCK_STREAM)[0][4][0])


def open_tcp(host: str, port: int, timeout: float | None) -> PacketChannel:
    return _connect_tcp((resolve(host), port), None, timeout)


def open_reserved(address: tuple[str, int], source_host: str) -> PacketChannel:
    """Connect from a port below 1024, which takes root."""
    import errno

    first = os.getpid() % len(_RESERVED_PORTS)
    for port in (*_RESERVED_PORTS[first:], *_RESERVED_PORTS[:first]):
        try:
            return _connect_tcp(address, (source_host, port), _CONNECT_TIMEOUT)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EADDRNOTAVAIL):
                raise
    raise OSError(errno.EADDRINUSE, "No reserved port is free")
