"""Who is at the other end of a TCP connection within this host."""

import socket
import sys

_ESTABLISHED = "01"


def _spelled(address: tuple[str, int]) -> str:
    return f"{int.from_bytes(socket.inet_aton(address[0]), sys.byteorder):08X}:{address[1]:04X}"


def caller_uid(caller: tuple[str, int], listener: tuple[str, int]) -> int | None:
    """From the kernel's table. A socket that has been closed is listed as root's, so it does not count."""
    wanted = [_spelled(caller), _spelled(listener), _ESTABLISHED]
    with open("/proc/net/tcp") as table:
        return next((int(fields[7]) for fields in map(str.split, table) if fields[1:4] == wanted), None)
