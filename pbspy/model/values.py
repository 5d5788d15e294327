"""Sizes, durations, numbers and truth values, from text and back."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

from pbspy.ifl.errors import BadValue
from pbspy.model.record import Record

LARGEST = 2**63 - 1
# The limits are listed in docs/jobs.md. Lengths are in bytes.
MAX_TEXT = 65536
MAX_HOST = 255
MAX_DURATION = 1_000_000 * 3600  # 114 years, so that a time plus a duration is still a date
LAST_TIME = 2**35  # in the year 3058
_PREFIXES = ("", "k", "m", "g", "t", "p")
_UNIT_BYTES = {
    prefix + unit: 1024**power * width
    for power, prefix in enumerate(_PREFIXES)
    for unit, width in (("b", 1), ("w", 8))
}
_NUMBER = r"\d{1,19}(?:\.\d{1,19})?"
_SIZE = re.compile(rf"\+?({_NUMBER}) ?(?:([kmgtp])i?)?([bw]?)", re.ASCII)
_CLOCK = re.compile(rf"(?:\d{{1,19}}:){{0,3}}{_NUMBER}", re.ASCII)
_DAYS_AND_CLOCK = re.compile(r"(\d{1,9})-(\d{1,9})(?::(\d{1,9})(?::(\d{1,9}))?)?", re.ASCII)
_WITH_UNITS = re.compile("".join(f"(?:({_NUMBER}){unit})?" for unit in "dhms"), re.ASCII)
_INTEGER = re.compile(r"[-+]?\d{1,19}", re.ASCII)
_NUMBERS = (int, float)
_DAY_HOUR_MINUTE_SECOND = (86400, 3600, 60, 1)


class Size(Record, frozen=True, eq=False):
    """A number of bytes. PBS shows a size in the unit that it was given in, so that is kept."""

    bytes: int
    unit: str = "b"

    def __str__(self) -> str:
        return f"{-(-self.bytes // _UNIT_BYTES[self.unit])}{self.unit}"

    def __int__(self) -> int:
        return self.bytes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.bytes == other.bytes

    def __hash__(self) -> int:
        return hash(self.bytes)

    def __lt__(self, other: "Size") -> bool:
        return self.bytes < other.bytes

    def __le__(self, other: "Size") -> bool:
        return self.bytes <= other.bytes

    def __gt__(self, other: "Size") -> bool:
        return self.bytes > other.bytes

    def __ge__(self, other: "Size") -> bool:
        return self.bytes >= other.bytes

    def __add__(self, other: "Size") -> "Size":
        return Size(self.bytes + other.bytes, min(self.unit, other.unit, key=_UNIT_BYTES.__getitem__))

    def __mul__(self, factor: int) -> "Size":
        return Size(self.bytes * factor, self.unit)

    def in_kb(self) -> "Size":
        """Rounded up to whole kilobytes, as in `exec_vnode`."""
        return Size(-(-self.bytes // 1024) * 1024, "kb")


# A duration is an int of seconds; a string_array is a tuple.
Value = bool | int | float | str | Size | tuple[str, ...]
Resources = dict[str, Value]


def amount(value: Value | None) -> int | float:
    """How much of a counted resource a value stands for; sizes in bytes, anything else 0."""
    if isinstance(value, Size):
        return value.bytes
    return value if isinstance(value, _NUMBERS) else 0


def plus(total: Value | None, value: Value, times: int = 1) -> Value:
    """`total + value * times`, for the values of one counted resource."""
    if isinstance(value, Size):
        return total + value * times if isinstance(total, Size) else value * times
    return amount(total) + amount(value) * times


def total_of(parts: Sequence[Any]) -> Value:
    """As `plus` over one or more values of one counted resource, but quick for many."""
    first = parts[0]
    if isinstance(first, Size):
        if len(parts) == 1:
            return first
        unit = min({part.unit for part in parts}, key=_UNIT_BYTES.__getitem__)
        return Size(sum([part.bytes for part in parts]), unit)
    return sum(parts) if isinstance(first, _NUMBERS) else 0


@lru_cache(maxsize=1024)
def parse_size(text: str) -> Size:
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise BadValue(f"{text!r} is not a size; write it like 512mb or 1.5gb")
    number = _exact(match[1])
    power = _PREFIXES.index(match[2] or "")
    width = match[3] or "b"
    # Stock clients read whole numbers only, so 1.5gb becomes 1536mb.
    while number.denominator != 1 and power > 0:
        number *= 1024
        power -= 1
        if power == 1:
            number = math.ceil(number)
    if number.denominator != 1:
        raise BadValue(f"{text!r} is not a whole number of bytes; add a unit, as in {match[1]}gb")
    unit = _PREFIXES[power] + width
    return Size(bounded(int(number) * _UNIT_BYTES[unit], text), unit)


@lru_cache(maxsize=1024)
def parse_duration(text: str) -> int:
    """Read `[[[days:]hours:]minutes:]seconds`, `days-hours[:minutes[:seconds]]` or `1h30m`."""
    word = text.strip().lower()
    if _CLOCK.fullmatch(word):
        fields = ["0", "0", "0", *word.split(":")][-4:]
    elif word and (match := _DAYS_AND_CLOCK.fullmatch(word) or _WITH_UNITS.fullmatch(word)):
        fields = list(match.groups("0"))
    else:
        raise BadValue(f"{text!r} is not a duration; write it like 01:30:00 or 90m")
    exact = sum(_exact(field) * unit for field, unit in zip(fields, _DAY_HOUR_MINUTE_SECOND, strict=True))
    return bounded(math.floor(exact + Fraction(1, 2)), text)


def _exact(number: str) -> int | Fraction:
    return Fraction(number) if "." in number else int(number)


def format_duration(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def parse_integer(text: str) -> int:
    if not _INTEGER.fullmatch(text.strip()):
        raise BadValue(f"{text!r} is not a whole number")
    return bounded(int(text), text)


def parse_float(text: str) -> float:
    if re.fullmatch(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", text.strip(), re.ASCII):
        number = float(text)
        if math.isfinite(number):
            return number
    raise BadValue(f"{text!r} is not a number")


def parse_boolean(text: str) -> bool:
    word = text.strip().lower()
    if word in ("true", "t", "y", "yes", "1"):
        return True
    if word in ("false", "f", "n", "no", "0"):
        return False
    raise BadValue(f"{text!r} is neither true nor false")


def parse_text(text: str) -> str:
    """Control characters are refused, so that text can never forge a line of a log or a mail header."""
    if not text.isprintable():
        if re.search("[\ud800-\udfff]", text):
            raise BadValue(f"{text!a} is not valid UTF-8; save the file as UTF-8")
        if re.search("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]", text):
            raise BadValue(f"{text!r} contains a control character")
    return text


def parse_words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, parse_text(text).split(","))))


def format_value(value: Value) -> str:
    """The text of any value but a duration, which looks like any other int."""
    if isinstance(value, tuple):
        return ",".join(value)
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(value)


def check_length(text: str, longest: int) -> None:
    """In bytes, of which a character has up to four."""
    if 4 * len(text) > longest and len(text.encode(errors="replace")) > longest:
        raise too_long(longest)


def too_long(longest: int) -> BadValue:
    return BadValue(f"it is longer than the limit of {longest} bytes")


def check_duration(seconds: int, longest: int = MAX_DURATION) -> None:
    if seconds > longest:
        raise BadValue(f"{format_duration(seconds)} is longer than the limit of {format_duration(longest)}")


def check_range(number: int | float, least: int | float, most: int | float) -> None:
    if not least <= number <= most:
        raise BadValue(f"{number} is not between {least} and {most}")


def bounded(number: int, text: str) -> int:
    if abs(number) > LARGEST:
        raise BadValue(f"{text!r} is too large; the limit is {LARGEST}")
    return number
