"""The kinds of value that an attribute can have: how each is read from text and shown."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pbspy.ifl.errors import BadValue
from pbspy.model import values
from pbspy.model.resources import Resource, format_resource
from pbspy.model.site import Limit
from pbspy.model.values import Value

MAX_TEXT = 65536
MAX_RAW = 4 << 20
_LIMIT_ENTRY = re.compile(r"\[\s*([ugpo])\s*:\s*([^\s=\[\]]+)\s*(?:=\s*([^\s\]]+)\s*)?\]\s*,?\s*")


@dataclass(frozen=True)
class Kind:
    parse: Callable[[str], Any]
    format: Callable[[Any], str] = str
    longest: int = MAX_TEXT


@dataclass(frozen=True)
class ByResource:
    """A dict with an entry for each resource, such as `Resource_List`."""

    parse: Callable[[Resource, str], Any]
    format: Callable[[str, Any], str]
    longest: int = MAX_TEXT


def integer(least: int = -values.LARGEST, most: int = values.LARGEST) -> Kind:
    def parse(text: str) -> int:
        number = values.parse_integer(text)
        if not least <= number <= most:
            raise BadValue(f"{number} is not between {least} and {most}")
        return number

    return Kind(parse)


def matching(pattern: str, expected: str) -> Kind:
    compiled = re.compile(pattern)

    def parse(text: str) -> str:
        if not compiled.fullmatch(values.parse_text(text)):
            raise BadValue(f"{text[:80]!r} is not {expected}")
        return text

    return Kind(parse)


def one_of(*words: str) -> Kind:
    """In any letter case, and shortened as long as that is unambiguous."""

    def parse(text: str) -> str:
        found = [word for word in words if word.lower() == text.lower()]
        found = found or [word for word in words if word.lower().startswith(text.lower())]
        if len(found) != 1:
            raise BadValue(f"{text!r} is not one of {', '.join(words)}")
        return found[0]

    return Kind(parse)


def list_of(entry: Kind) -> Kind:
    return Kind(lambda text: tuple(map(entry.parse, values.parse_words(text))), ",".join)


def _parse_limit(text: str, parse: Callable[[str], Value]) -> Limit:
    text = values.parse_text(text).strip()
    entries = _LIMIT_ENTRY.findall(text)
    if not entries or _LIMIT_ENTRY.sub("", text):
        raise BadValue(f"{text!r} is not a limit; write it like [u:PBS_GENERIC=10],[o:PBS_ALL=100]")
    if any((kind == "o") != (name == "PBS_ALL") for kind, name, _ in entries):
        raise BadValue("o goes with PBS_ALL, and only with it: [o:PBS_ALL=100]")
    # An entry without a value is of use only to `-=`; the table refuses it elsewhere.
    return {f"{kind}:{name}": parse(value) if value else "" for kind, name, value in entries}


def _format_limit(resource: str, limit: Limit) -> str:
    return ",".join(f"[{entity}={format_resource(resource, value)}]" for entity, value in limit.items())


def _parse_raw(text: str) -> bytes:
    if "\0" in text:
        raise BadValue("a NUL byte cannot be passed to a job")
    return text.encode(errors="surrogateescape")


TEXT = Kind(values.parse_text)
RAW = Kind(_parse_raw, lambda data: data.decode(errors="surrogateescape"), MAX_RAW)
WORDS = Kind(values.parse_words, ",".join, 1 << 20)
BOOLEAN = Kind(values.parse_boolean)
INTEGER = integer()
COUNT = integer(0)
POSITIVE = integer(1)
TIME = integer(0, 2**35)
FLOAT = Kind(values.parse_float, values.format_value)
SIZE = Kind(values.parse_size)
DURATION = Kind(values.parse_duration, values.format_duration)
LIMIT = Kind(lambda text: _parse_limit(text, COUNT.parse), lambda limit: _format_limit("", limit))
RESOURCES = ByResource(Resource.parse, format_resource)
RESOURCE_LIMITS = ByResource(lambda resource, text: _parse_limit(text, resource.parse), _format_limit)
