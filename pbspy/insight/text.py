"""Values as a person reads them. Whatever came from a user passes through `printable`."""

import json
import os
import sys
import time
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

from pbspy.cli.lib.dates import local_time

_COLOURS = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33"}
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def printable(text: str) -> str:
    """Control characters, direction marks and bytes that are not UTF-8 are spelled out."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def paint(text: str, colour: str) -> str:
    wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if wanted and colour else text


def print_json(value: object) -> None:
    print(json.dumps(value))


def span(seconds: float | None) -> str:
    """In the two largest units, such as 2h05m."""
    if seconds is None:
        return "-"
    whole = max(0, round(seconds))
    for (name, length), (smaller, step) in pairwise(_UNITS):
        if whole >= length:
            return f"{whole // length}{name}{whole % length // step:02}{smaller}"
    return f"{whole}s"


def size(amount: float | None) -> str:
    if amount is None:
        return "-"
    for unit in "b", "kb", "mb", "gb", "tb":
        if amount < 1000 or unit == "tb":
            break
        amount /= 1024
    return f"{amount:.1f}".removesuffix(".0") + unit if amount < 100 else f"{amount:.0f}{unit}"


def moment(seconds: int | None) -> str:
    return "-" if seconds is None else time.strftime("%Y-%m-%d %H:%M", local_time(seconds))


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(map(_columns, text))


def _columns(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


class Table:
    """Columns widen as rows arrive, so a long listing need not be held in memory."""

    def __init__(self, headings: Sequence[str], to_the_right: Collection[int] = ()) -> None:
        self._headings = [heading.upper() for heading in headings]
        self._to_the_right = to_the_right
        self._widths = list(map(len, headings))

    def lines(self, rows: Iterable[tuple[Sequence[object], str]]) -> list[str]:
        """Each row comes with its colour, or "". The first that there are get the headings."""
        cells = [([printable(str(cell)) for cell in row], colour) for row, colour in rows]
        if cells and self._headings:
            cells.insert(0, (self._headings, "bold"))
            self._headings = []
        for row, _ in cells:
            self._widths = list(map(max, self._widths, map(width, row)))
        return [paint(self._line(row), colour) for row, colour in cells]

    def _line(self, row: Sequence[str]) -> str:
        gaps = [" " * (room - width(cell)) for cell, room in zip(row, self._widths, strict=True)]
        parts = (
            gaps[at] + cell if at in self._to_the_right else cell + gaps[at] for at, cell in enumerate(row)
        )
        return "  ".join(parts).rstrip()
