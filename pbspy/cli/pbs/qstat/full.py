"""Listings of every attribute: as text, or delimited.

A record is a list: an object's name, then one `name=value` field for each attribute.
"""

from __future__ import annotations

from pbspy.cli.lib.listing import delimited, on_one_line, visible
from pbspy.cli.pbs.qstat.values import shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from pbspy.ifl import Client

    Record = list[str]

_MARGIN = 78
_MEMO_LIMIT = 4000


class Memo(dict[str, str]):
    """Most fields recur from job to job, so each is rendered once (benchmark: qstat.full, qstat.json)."""

    def __init__(self, render: Callable[[str], str]) -> None:
        self._render = render

    def __missing__(self, field: str) -> str:
        if len(self) > _MEMO_LIMIT:
            self.clear()
        text = self[field] = self._render(field)
        return text


def wrapped(label: str, value: str) -> str:
    """Continue on lines that start with a tab: after a comma where possible, else at the margin."""
    parts = [label]
    column = len(label)
    for index, item in enumerate(value.split(",")):
        if index:
            parts.append(",")
        # PBS does not count the commas, so its lines can pass the margin.
        if item and column + len(item) >= _MARGIN:
            if index:
                parts.append("\n\t")
                column = 9
            cut = 0
            while len(item) - cut > (room := max(_MARGIN + 1 - column, 1)):
                parts += (item[cut : cut + room], "\n\t")
                cut = cut + room
                column = 8
            item = item[cut:]
        parts.append(item)
        column += len(item)
    return "".join(parts)


class Listing:
    """Text for a stream of records: what `add` returns for each part, then what `end` returns."""

    needs_merging = False

    def prepare(self, client: Client) -> None:
        """Called before records from `client` are added, while it is free for questions."""

    def add(self, records: Iterable[Record]) -> str:
        raise NotImplementedError

    def end(self) -> str:
        return ""


class TextListing(Listing):
    def __init__(self, title: str, wrap: bool) -> None:
        self._title = title
        self._wrap = wrap
        self._line = Memo(self._render).__getitem__

    def _render(self, field: str) -> str:
        name, _, raw = field.partition("=")
        label = f"    {name} = "
        if not self._wrap:
            return f"{label}{on_one_line(shown(name, raw))}\n"
        value = visible(shown(name, raw))
        if len(label) + len(value) >= _MARGIN:
            return wrapped(label, value) + "\n"
        return f"{label}{value}\n"

    def add(self, records: Iterable[Record]) -> str:
        return "".join([f"{self._title}: {r[0]}\n{''.join(map(self._line, r[1:]))}\n" for r in records])


class DelimitedListing(Listing):
    def __init__(self, title: str, delimiter: str) -> None:
        self._title = title
        self._delimiter = delimiter
        self._field = Memo(self._render).__getitem__

    def _render(self, field: str) -> str:
        name, _, raw = field.partition("=")
        return f"{self._delimiter}{name}={delimited(shown(name, raw), self._delimiter)}"

    def add(self, records: Iterable[Record]) -> str:
        return "".join([f"{self._title}: {r[0]}{''.join(map(self._field, r[1:]))}\n" for r in records])
