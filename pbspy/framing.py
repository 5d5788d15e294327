"""Cutting a stream of bytes into messages. Commands and supervisors import this, so it needs only `struct`.

Released programs are at the other end of each of these layouts, so none of them may change.

    line     a body and a newline                  between a MOM and its supervisors
    sized    a 4-byte length and a body            between daemons, and to their hook processes
    tagged   a kind, a 2-byte length and a body    between a job and `qsub -I` or `pbspy run`
"""

from __future__ import annotations

import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

SIZE_BYTES = 4
LINE_END = b"\n"

# The kinds of tagged frame, and the longest body that one is given.
DATA = b"d"
ERRORS = b"e"
WINDOW = b"w"
STATUS = b"x"
X11_OPENED = b"O"
X11 = b"X"
BUFFER = 1 << 15

WINDOW_BODY = struct.Struct("!4H")  # rows, columns, and the width and height in pixels
STATUS_BODY = struct.Struct("!i?")  # the exit status, and whether the user left a shell
_TAG = struct.Struct("!cH")


class FrameTooLong(ValueError):
    pass


def line(body: bytes) -> bytes:
    return body + LINE_END


def take_lines(unfinished: bytearray, data: bytes) -> list[str]:
    """The lines that `data` completes. What follows the last of them stays in `unfinished`."""
    # Only the new data is searched, so a long line costs no more than its length.
    *ends, rest = data.split(LINE_END)
    lines = []
    for end in ends:
        unfinished += end
        lines.append(unfinished.decode())
        unfinished.clear()
    unfinished += rest
    return lines


def sized(body: bytes) -> bytes:
    return len(body).to_bytes(SIZE_BYTES) + body


def body_size(header: bytes | bytearray, longest: int) -> int:
    """What the first `SIZE_BYTES` of a sized frame announce."""
    size = int.from_bytes(header)
    if size > longest:
        raise FrameTooLong(f"a frame of {size} bytes")
    return size


def take_sized(received: bytearray, longest: int) -> bytes | None:
    """Remove the first frame and return its body, or None until all of it has come."""
    if len(received) < SIZE_BYTES:
        return None
    end = SIZE_BYTES + body_size(received[:SIZE_BYTES], longest)
    if len(received) < end:
        return None
    body = bytes(received[SIZE_BYTES:end])
    del received[:end]
    return body


def tagged(kind: bytes, body: bytes) -> bytes:
    """One frame, even for an empty body."""
    return _TAG.pack(kind, len(body)) + body


def tagged_in_parts(kind: bytes, data: bytes) -> bytes:
    """As many frames as it takes, and so none for no data."""
    return b"".join(tagged(kind, data[start : start + BUFFER]) for start in range(0, len(data), BUFFER))


def take_tagged(received: bytearray) -> Iterator[tuple[bytes, bytes]]:
    """Remove each whole frame, and yield its kind and body."""
    while len(received) >= _TAG.size:
        kind, length = _TAG.unpack_from(received)
        end = _TAG.size + length
        if len(received) < end:
            return
        body = bytes(received[_TAG.size : end])
        del received[:end]
        yield kind, body
