"""Who is at the other end of a TCP connection within this host. The kernel is asked: see sock_diag(7)."""

from __future__ import annotations

import _socket
import errno
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    Address = tuple[str, int]

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_NLMSG_ERROR = 2
_HEADER_SIZE = 16
_LISTEN = 10
_NOWHERE = "0.0.0.0", 0


def _native(number: int, size: int) -> bytes:
    return number.to_bytes(size, sys.byteorder)


def _look_up(own: Address, other: Address) -> tuple[bool, int] | None:
    """Whether the socket at `own` that would take a packet from `other` is a listener, and its uid.

    A socket that has been closed, or not yet accepted, may be listed as root's, so it does not count.
    """
    ports = own[1].to_bytes(2) + other[1].to_bytes(2)
    hosts = b"".join(_socket.inet_aton(host).ljust(16, b"\0") for host in (own[0], other[0]))
    any_state = b"\xff" * 4
    any_interface = bytes(4)
    no_cookie = b"\xff" * 8
    body = bytes([_socket.AF_INET, _socket.IPPROTO_TCP, 0, 0]) + any_state
    body += ports + hosts + any_interface + no_cookie
    header = _native(_HEADER_SIZE + len(body), 4) + _native(_SOCK_DIAG_BY_FAMILY, 2)
    kernel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
    try:
        kernel.connect((0, 0))  # after which no process can send to it
        kernel.send(header + _native(_NLM_F_REQUEST, 2) + bytes(8) + body)
        reply = kernel.recv(4096)
    finally:
        kernel.close()
    found = reply[_HEADER_SIZE:]
    if reply[4:6] == _native(_NLMSG_ERROR, 2):
        if (code := -int.from_bytes(found[:4], sys.byteorder, signed=True)) == errno.ENOENT:
            return None
        raise OSError(code, os.strerror(code))
    if found[68:72] == bytes(4):  # its inode
        return None
    return found[1] == _LISTEN, int.from_bytes(found[64:68], sys.byteorder)


def caller_uid(caller: Address, listener: Address) -> int | None:
    """The owner of the socket at `caller` that is connected to `listener`."""
    found = _look_up(caller, listener)
    return found[1] if found and not found[0] else None


def listener_uid(address: Address) -> int | None:
    """The owner of the socket that would take a call to `address` now."""
    found = _look_up(address, _NOWHERE)
    return found[1] if found else None


def is_local(own: Address, other: Address) -> bool:
    """Whether a connection with these two ends stays within this host."""
    if other[0] == own[0] or other[0].startswith("127."):
        return True
    # It may be another of this host's addresses. Binding is no proof where `ip_nonlocal_bind` is set.
    probe = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    try:
        probe.bind((other[0], 0))
        probe.connect(probe.getsockname())  # which sends nothing
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.ENETUNREACH, errno.EINVAL)
    finally:
        probe.close()
    return True


def peer_uid(connection: _socket.socket, patience: float = 0) -> int | None:
    """The owner of the other end. A listener has `patience` seconds to accept the call.

    Raises OSError if the connection has been reset.
    """
    own = connection.getsockname()
    deadline = time.monotonic() + patience
    pause = 0.0002
    while (uid := caller_uid(connection.getpeername(), own)) is None and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(2 * pause, 0.1)
    # After a reset, the same two addresses may already stand for somebody else's connection.
    connection.getpeername()
    return uid


def root_uid() -> int:
    """As this process sees it, which in an unprivileged container is not 0."""
    return os.stat("/proc").st_uid
