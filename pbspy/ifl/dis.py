"""DIS, the encoding of values in PBS's protocols.

An integer is a sign and digits, preceded by the number of digits if that is more than one, and so on:
`+7`, `2+42`, `210+1798205977`. A string is its length and then its bytes. Text is UTF-8 with surrogateescape.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# Name, resource or "", value, operation.
Attribute = tuple[str, str, str, int]

_MAX_DIGITS = 20
_MAX_HEADERS = 4096
_MAX_CACHED_HEADER = 128
_SMALLEST_ATTRIBUTE = 10
_PLUS, _MINUS, _ZERO, _TWO, _NINE = b"+-029"


class DisError(ValueError):
    """Bytes that are not the value expected."""


def _spell(number: int) -> str:
    digits = str(abs(number))
    text = ("-" if number < 0 else "+") + digits
    while len(digits) > 1:
        digits = str(len(digits))
        text = digits + text
    return text


_SMALL = tuple([f"+{n}" for n in range(10)] + [f"2+{n}" for n in range(10, 100)])
_headers: dict[tuple[str, str], tuple[str, int]] = {}


def _count(number: int) -> str:
    return _SMALL[number] if 0 <= number < 100 else _spell(number)


def _byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogateescape"))


def integer(number: int) -> bytes:
    return _count(number).encode()


def blob(data: bytes) -> bytes:
    return _count(len(data)).encode() + data


def string(text: str) -> bytes:
    data = text.encode("utf-8", "surrogateescape")
    return _count(len(data)).encode() + data


def _header(name: str, resource: str) -> tuple[str, int]:
    """The encoded name and resource, and their share of the attribute's `size` field."""
    size = _byte_length(name) + 2
    text = _count(size - 2) + name
    if resource:
        size += _byte_length(resource) + 1
        text += "+1" + _count(_byte_length(resource)) + resource
    else:
        text += "+0"
    if len(_headers) < _MAX_HEADERS and size < _MAX_CACHED_HEADER:
        _headers[name, resource] = text, size
    return text, size


def attributes(items: Iterable[Attribute]) -> bytes:
    """An attribute list, with its count. This is the inner loop of a status reply, hence the inlining."""
    parts = [""]
    for name, resource, value, op in items:
        header, size = _headers.get((name, resource)) or _header(name, resource)
        length = len(value) if value.isascii() else _byte_length(value)
        size += length
        if size < 100 and op == 0:
            parts.append(f"{_SMALL[size]}{header}{_SMALL[length]}{value}+0")
        else:
            parts.append(f"{_count(size)}{header}{_count(length)}{value}{_count(op)}")
    parts[0] = _count(len(parts) - 1)
    return "".join(parts).encode("utf-8", "surrogateescape")


class Reader:
    """Reads values from one payload, in order. Every method raises DisError, and only that, on bad bytes."""

    __slots__ = ("_at", "_data")

    def __init__(self, data: bytes, at: int = 0) -> None:
        self._data = data
        self._at = at

    @property
    def remaining(self) -> int:
        return len(self._data) - self._at

    def integer(self) -> int:
        data = self._data
        at = self._at
        width = 1
        while at < len(data):
            lead = data[at]
            signed = lead in (_PLUS, _MINUS)
            if signed:
                at += 1
            digits = data[at : at + width]
            at += width
            if at > len(data) or not digits.isdigit():
                break
            if signed:
                self._at = at
                return int(digits) if lead == _PLUS else -int(digits)
            count = int(digits)
            if lead == _ZERO or not width < count <= _MAX_DIGITS:
                break
            width = count
        raise DisError(f"no integer at byte {self._at}")

    def unsigned(self) -> int:
        # Nearly every number on the wire has one digit or two.
        data = self._data
        at = self._at
        if at + 4 <= len(data):
            lead = data[at]
            second = data[at + 1]
            if lead == _PLUS and _ZERO <= second <= _NINE:
                self._at = at + 2
                return second - _ZERO
            if lead == _TWO and second == _PLUS:
                tens = data[at + 2] - _ZERO
                ones = data[at + 3] - _ZERO
                if 0 <= tens <= 9 and 0 <= ones <= 9:
                    self._at = at + 4
                    return tens * 10 + ones
        number = self.integer()
        if number < 0:
            raise DisError(f"negative number at byte {at}")
        return number

    def count(self, item_size: int = 2) -> int:
        """The length of a list whose items take at least `item_size` bytes each."""
        count = self.unsigned()
        if count * item_size > self.remaining:
            raise DisError(f"{count} items do not fit in {self.remaining} bytes")
        return count

    def blob(self) -> bytes:
        length = self.unsigned()
        start = self._at
        end = start + length
        if end > len(self._data):
            raise DisError(f"a string of {length} bytes does not fit in {self.remaining}")
        self._at = end
        return self._data[start:end]

    def string(self) -> str:
        return self.blob().decode("utf-8", "surrogateescape")

    def optional_string(self) -> str:
        return self.string() if self.unsigned() else ""

    def strings(self) -> list[str]:
        return [self.string() for _ in range(self.count())]

    def attribute_count(self) -> int:
        return self.count(_SMALLEST_ATTRIBUTE)

    def attributes(self, count: int | None = None) -> list[Attribute]:
        """Give the `count` if it has been read already."""
        unsigned = self.unsigned
        read = self.blob
        items: list[Attribute] = []
        for _ in range(self.attribute_count() if count is None else count):
            unsigned()  # The size, which only a C reader needs.
            name = read().decode("utf-8", "surrogateescape")
            resource = read().decode("utf-8", "surrogateescape") if unsigned() else ""
            items.append((name, resource, read().decode("utf-8", "surrogateescape"), unsigned()))
        return items
