"""Between a job and pbspy's own `qsub -I` or `pbspy run`. A frame is a kind, a 2-byte length and a body."""

import struct
from collections.abc import Iterator

DATA, ERRORS, WINDOW, STATUS = b"d", b"e", b"w", b"x"
BUFFER = 1 << 15

_HEADER = struct.Struct("!cH")


def pack(kind: bytes, data: bytes) -> bytes:
    """As many frames as it takes, and so none for no data."""
    parts = (data[start : start + BUFFER] for start in range(0, len(data), BUFFER))
    return b"".join(_HEADER.pack(kind, len(part)) + part for part in parts)


def status_body(status: int, logged_out: bool) -> bytes:
    return struct.pack("!i?", status, logged_out)


def take(received: bytearray) -> Iterator[tuple[bytes, bytes]]:
    """Remove each whole frame, and yield its kind and body."""
    while len(received) >= _HEADER.size:
        kind, length = _HEADER.unpack_from(received)
        if len(received) < (end := _HEADER.size + length):
            return
        body = bytes(received[_HEADER.size : end])
        del received[:end]
        yield kind, body
