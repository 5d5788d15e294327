"""The `select`, `place` and `exec_vnode` statements.

    select      CHUNK+CHUNK...      where a chunk is COUNT[:SETTING...] or SETTING[:SETTING...]
    place       WORD:WORD...        where a word is NAME or NAME=NAME
    exec_vnode  HOST+HOST...        where a host is SHARE or (SHARE+SHARE...), and a share NODE[:SETTING...]

A setting is NAME=VALUE, and the value may be quoted. Blanks may stand between any two of these. A long
statement mostly repeats itself, so each distinct piece is read once (benchmark: limits, "select").
"""

import re
from collections.abc import Iterable
from typing import Any, Literal

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.chunks import Chunk, Place, Placement, Share
from pbspy.model.resources import MAX_CHUNKS, Catalog, find_resource
from pbspy.model.values import Resources, Value

_BLANKS = " \t"
_NAME = r"([A-Za-z][-\w.]*)"
_COUNT = re.compile(r"[0-9]{1,18}")
_NODE = re.compile(r"[-\w.\[\]]+")
_SETTING = re.compile(rf"""{_NAME}[ \t]*=[ \t]*([^:+()"'\s][^:+()"']*|"[^"]*"|'[^']*')""")
_WORD = re.compile(rf"{_NAME}(?:[ \t]*=[ \t]*{_NAME})?")
_PIECES = {mark: re.compile(rf"""[{mark}]((?:[^{mark}"']+|"[^"]*"|'[^']*'|["'])*)""") for mark in "+:"}
_SELECT = "2:ncpus=4:mem=8gb"
_PLACE = "scatter:excl"
_PLACEMENT = "(node1:ncpus=2)+(node2:ncpus=2)"

_ARRANGEMENTS = ("free", "pack", "scatter", "vscatter")
_SHARINGS = ("excl", "shared", "exclhost")
_PLACE_FIELDS = {
    **dict.fromkeys(_ARRANGEMENTS, "arrangement"),
    **dict.fromkeys(_SHARINGS, "sharing"),
    "group": "group",
}


def check_syntax(text: str, statement: Literal["select", "place"]) -> None:
    """For callers that do not know the site's resources."""
    if statement == "place":
        _words(text)
        return
    for part in dict.fromkeys(_split(text, "+")):
        for setting in _count_and_settings(part, 1)[1]:
            _match(_SETTING, setting, _SELECT)


def parse_select(text: str, catalog: Catalog, default_count: int = 1) -> tuple[Chunk, ...]:
    parts = _split(text, "+")
    settings = _Settings(catalog, _SELECT)
    distinct = {}
    try:
        for part in dict.fromkeys(parts):
            count, given = _count_and_settings(part, default_count)
            distinct[part] = Chunk(count, settings.read(given))
    except Malformed as error:
        raise error.about("Resource_List.select") from None
    chunks = tuple(map(distinct.__getitem__, parts))
    counts = [chunk.count for chunk in chunks]
    if min(counts) < 1 or sum(counts) > MAX_CHUNKS:
        raise BadValue(f"each part of select needs 1 chunk or more, and all may have at most {MAX_CHUNKS}")
    return chunks


def parse_place(text: str, catalog: Catalog) -> Place:
    try:
        fields: dict[str, Any] = {}
        for word, value in _words(text):
            word = word.lower()
            field = _PLACE_FIELDS.get(word)
            if not field or field in fields or (field == "group") != bool(value):
                raise BadValue(
                    f"place takes one of {', '.join(_ARRANGEMENTS)}; one of {', '.join(_SHARINGS)}; "
                    "and group=RESOURCE"
                )
            fields[field] = _group(value, catalog) if value else word
        return Place(**fields)
    except PbsError as error:
        raise error.about("Resource_List.place") from None


def parse_placement(text: str, catalog: Catalog) -> Placement:
    settings = _Settings(catalog, _PLACEMENT)
    hosts: list[tuple[Share, ...]] = []
    shares: list[Share] = []
    in_brackets = False
    for part in _split(text, "+"):
        part = part.strip(_BLANKS)
        if part.startswith("(") and not in_brackets:
            part = part[1:]
            in_brackets = True
        if part.endswith(")") and in_brackets:
            part = part[:-1]
            in_brackets = False
        node, *given = _split(part, ":")
        shares.append(Share(_match(_NODE, node, _PLACEMENT)[0], settings.read(given)))
        if not in_brackets:
            hosts.append(tuple(shares))
            shares = []
    if in_brackets:
        raise BadValue(f"a bracket is not closed; write it like {_PLACEMENT}")
    return tuple(hosts)


class Malformed(BadValue):
    """The syntax is wrong, whatever the site's resources are."""


def _split(text: str, mark: str) -> list[str]:
    """At each `mark` outside quotes."""
    if '"' in text or "'" in text:
        return _PIECES[mark].findall(mark + text)
    return text.split(mark)


def _match(pattern: re.Pattern[str], piece: str, example: str) -> re.Match[str]:
    if match := pattern.fullmatch(piece.strip(_BLANKS)):
        return match
    problem = f"{piece[:200]!r} cannot be read" if piece else "a part is empty"
    raise Malformed(f"{problem}; write it like {example}")


def _count_and_settings(part: str, default_count: int) -> tuple[int, list[str]]:
    pieces = _split(part, ":")
    if "=" in pieces[0]:
        return default_count, pieces
    return int(_match(_COUNT, pieces[0], _SELECT)[0]), pieces[1:]


def _words(text: str) -> list[tuple[str, ...]]:
    return [_match(_WORD, piece, _PLACE).groups("") for piece in text.split(":")]


def _group(name: str, catalog: Catalog) -> str:
    resource = find_resource(catalog, name)
    if not resource.type.startswith("string"):
        hint = f"group= needs a string resource, and {name} is of type {resource.type}"
        raise PbsError(errors.NOT_A_STRING_RESOURCE, hint=hint)
    return resource.name


class _Settings:
    """Reads the settings of one statement."""

    def __init__(self, catalog: Catalog, example: str) -> None:
        self._catalog = catalog
        self._example = example
        self._known: dict[str, tuple[str, Value]] = {}

    def read(self, settings: Iterable[str]) -> Resources:
        resources: Resources = {}
        for setting in settings:
            if setting not in self._known:
                self._known[setting] = self._read_one(setting)
            name, value = self._known[setting]
            if name in resources:
                raise PbsError(errors.DUPLICATE_RESOURCE).about(name, ": ")
            resources[name] = value
        return resources

    def _read_one(self, setting: str) -> tuple[str, Value]:
        name, text = _match(_SETTING, setting, self._example).groups()
        try:
            resource = find_resource(self._catalog, name)
        except PbsError as error:
            raise error.about(name, ": ") from None
        if not resource.in_chunk:
            hint = f"{name} is for the whole job; ask for it as -l {name}={text}"
            raise PbsError(errors.NOT_A_CHUNK_RESOURCE, hint=hint).about(name, ": ")
        try:
            return resource.name, resource.parse(text[1:-1] if text[0] in "\"'" else text.strip())
        except PbsError as error:
            raise error.about(f"select.{name}") from None
