"""Whether the other end of a TCP connection is on this host, and whose it is. Only the kernel is asked."""

from __future__ import annotations

import _socket
import errno
import struct

# See sock_diag(7).
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_HEADER = struct.Struct("=IHHII")
_QUESTION = struct.Struct("=BB2xI2s2s16s16sIq")
_ANSWER = struct.Struct("=xB62xII")
_ANY_STATE = 0xFFFFFFFF
_NO_COOKIE = -1
# ESTABLISHED, FIN_WAIT1, FIN_WAIT2 and CLOSE_WAIT. Asked for a connection that is gone, it names a listener.
_CONNECTED = (1, 4, 5, 8)


def is_on_this_host(address: str) -> bool:
    """It sends nothing. Binding is not test enough, because a host may set `ip_nonlocal_bind`."""
    probe = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    try:
        probe.bind((address, 0))
        probe.connect(probe.getsockname())
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.ENETUNREACH, errno.EINVAL)
    finally:
        probe.close()
    return True


def neighbour_uid(connection: _socket.socket) -> int | None:
    """The owner of the other end. None if no process of this host holds it, or has yet accepted it."""
    here, there = connection.getsockname(), connection.getpeername()
    ports = there[1].to_bytes(2), here[1].to_bytes(2)
    addresses = _socket.inet_aton(there[0]), _socket.inet_aton(here[0])
    question = _QUESTION.pack(
        _socket.AF_INET, _socket.IPPROTO_TCP, _ANY_STATE, *ports, *addresses, 0, _NO_COOKIE
    )
    header = _HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    kernel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
    try:
        kernel.send(header + question)
        answer = kernel.recv(8192)
    finally:
        kernel.close()
    # This raises after a reset, when the same ports may already belong to somebody else's connection.
    connection.getpeername()
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A socket that no process holds has no inode, and is listed as root's.
    return int(uid) if state in _CONNECTED and inode != 0 else None
