"""The kinds of value that an attribute can have: how each is read from text, bounded and shown."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model import values
from pbspy.model.environment import count_variables
from pbspy.model.resources import Resource, format_resource
from pbspy.model.site import Limit
from pbspy.model.values import MAX_TEXT, Value

MAX_LIST = 1 << 20
MAX_ENTRIES = 250_000
MAX_LIMIT_ENTRIES = 50_000
MAX_RAW = 4 << 20
MAX_VARIABLES = 100_000
_CONTROL_CHARACTER = re.compile("[\x01-\x1f]")
_LIMIT_ENTRY = re.compile(r"\[\s*([ugpo])\s*:\s*([^\s=\[\]]+)\s*(?:=\s*([^\s\[\]]+)\s*)?\]\s*,?\s*")


@dataclass(frozen=True)
class Kind:
    """`check` refuses a value that is out of bounds. It gets each new value, also one that `+=` has made,
    and the values in a store that an earlier release wrote."""

    parse: Callable[[str], Any]
    format: Callable[[Any], str] = str
    longest: int = MAX_TEXT  # of the text that is parsed
    check: Callable[[Any], None] | None = None


@dataclass(frozen=True)
class ByResource:
    """A dict with an entry for each resource, such as `Resource_List`."""

    parse: Callable[[Resource, str], Any]
    format: Callable[[str, Any], str]
    longest: int = MAX_TEXT
    check: Callable[[Resource, Any], None] = Resource.check


def integer(least: int = -values.LARGEST, most: int = values.LARGEST) -> Kind:
    def parse(text: str) -> int:
        number = values.parse_integer(text)
        values.check_range(number, least, most)
        return number

    return Kind(parse)


def refused_as(code: int, kind: Kind) -> Kind:
    """For the few attributes whose bad values have an error of their own in PBS."""

    def parse(text: str) -> Any:
        try:
            return kind.parse(text)
        except BadValue as error:
            raise PbsError(code, hint=error.hint) from None

    return Kind(parse, kind.format, kind.longest, kind.check)


def text_of(longest: int, parse: Callable[[str], str] = values.parse_text) -> Kind:
    return Kind(parse, str, longest, lambda text: values.check_length(text, longest))


def matching(pattern: str, expected: str, longest: int = MAX_TEXT) -> Kind:
    compiled = re.compile(pattern)

    def parse(text: str) -> str:
        if not compiled.fullmatch(values.parse_text(text)):
            raise BadValue(f"{text[:80]!r} is not {expected}")
        return text

    return text_of(longest, parse)


def one_of(*words: str) -> Kind:
    """In any letter case, and shortened as long as that is unambiguous."""

    def parse(text: str) -> str:
        found = [word for word in words if word.lower() == text.lower()]
        found = found or [word for word in words if word.lower().startswith(text.lower())]
        if len(found) != 1:
            raise BadValue(f"{text!r} is not one of {', '.join(words)}")
        return found[0]

    return Kind(parse)


def list_of(entry: Kind, most: int = 10_000) -> Kind:
    def parse(text: str) -> tuple[str, ...]:
        words = values.parse_words(text)
        check(words)
        return words

    def check(words: tuple[str, ...]) -> None:
        _check_words(words, most)
        for word in words:
            values.check_length(word, entry.longest)
            entry.parse(word)

    return Kind(parse, ",".join, MAX_LIST, check)


def _check_words(words: Collection[str], most: int = MAX_ENTRIES) -> None:
    if len(words) > most:
        raise BadValue(f"it has {len(words)} entries, and may have {most}")
    values.check_length(",".join(words), MAX_LIST)


def _check_limit(limit: Limit) -> None:
    _check_words(limit, MAX_LIMIT_ENTRIES)


def _parse_limit(text: str, parse: Callable[[str], Value]) -> Limit:
    text = values.parse_text(text).strip()
    entries = _LIMIT_ENTRY.findall(text)
    if not entries or _LIMIT_ENTRY.sub("", text):
        raise BadValue(f"{text!r} is not a limit; write it like [u:PBS_GENERIC=10],[o:PBS_ALL=100]")
    if any((kind == "o") != (name == "PBS_ALL") for kind, name, _ in entries):
        raise BadValue("o goes with PBS_ALL, and only with it: [o:PBS_ALL=100]")
    # An entry without a value is of use only to `-=`; the table refuses it elsewhere.
    return {f"{kind}:{name}": parse(value) if value else "" for kind, name, value in entries}


def _parse_resource_limit(resource: Resource, text: str) -> Limit:
    if not resource.numeric:
        # PBS has words for this that are meant for qsub.
        hint = f"{resource.name} is not a number, a size or a duration, so it cannot have a limit"
        raise PbsError(errors.NOT_A_JOB_RESOURCE, hint=hint)
    return _parse_limit(text, resource.read)


def _format_limit(resource: str, limit: Limit) -> str:
    return ",".join(
        f"[{entity}={format_resource(resource, value)}]" for entity, value in sorted(limit.items())
    )


def _host_rank(host: str) -> list[int]:
    """Hosts are compared from their ends, so that a pattern comes after all that it matches."""
    host = host.lstrip("+-")
    return [*(-ord(letter) for letter in host[:0:-1]), 0, host[:1] == "*", *(-ord(each) for each in host[:1])]


def _format_hosts(entries: Collection[str]) -> str:
    return ",".join(sorted(entries, key=_host_rank))


def _user_rank(entry: str) -> tuple[str, list[int]]:
    name, at, host = entry.lstrip("+-").partition("@")
    return name + at, _host_rank(host)


def format_users(entries: Collection[str]) -> str:
    return ",".join(sorted(entries, key=_user_rank))


def with_user(entries: tuple[str, ...], entry: str) -> tuple[str, ...]:
    """PBS adds it before the first that sorts after it, and leaves the others in their order."""
    if entry in entries:
        return entries
    at = next((at for at, other in enumerate(entries) if _user_rank(other) > _user_rank(entry)), len(entries))
    return (*entries[:at], entry, *entries[at:])


def _parse_comment(text: str) -> str:
    """It may hold a program's output, so whatever shows it must escape control characters."""
    values.parse_text(_CONTROL_CHARACTER.sub(" ", text))
    return text


def _parse_raw(text: str) -> bytes:
    if "\0" in text:
        raise BadValue("a NUL byte cannot be passed to a job")
    return text.encode(errors="surrogateescape")


def _check_raw(data: bytes) -> None:
    if len(data) > MAX_RAW:
        raise values.too_long(MAX_RAW)


def _parse_variables(text: str) -> bytes:
    wire = _parse_raw(text)
    _check_variables(wire, MAX_RAW, MAX_VARIABLES)
    # A backslash at the end escapes nothing, but would swallow a variable that the server adds.
    backslashes = len(wire) - len(wire.rstrip(b"\\"))
    return wire[:-1] if backslashes % 2 else wire


def _check_variables(wire: bytes, longest: int = MAX_RAW + 1024, most: int = MAX_VARIABLES + 2) -> None:
    """The defaults leave room for the two variables that the server adds."""
    if len(wire) > longest:
        raise values.too_long(MAX_RAW)
    if wire.count(b",") >= most and count_variables(wire) > most:
        raise BadValue(f"there may be at most {MAX_VARIABLES} variables")


TEXT = text_of(MAX_TEXT)
COMMENT = text_of(MAX_TEXT, _parse_comment)
RAW = Kind(_parse_raw, lambda data: data.decode(errors="surrogateescape"), MAX_RAW, _check_raw)
VARIABLES = Kind(_parse_variables, RAW.format, MAX_RAW, _check_variables)
WORDS = Kind(values.parse_words, ",".join, MAX_LIST, _check_words)
# PBS sorts access lists. Here the order decides nothing, so they are only shown that way.
USER_ACL = Kind(values.parse_words, format_users, MAX_LIST, _check_words)
HOST_ACL = Kind(values.parse_words, _format_hosts, MAX_LIST, _check_words)
BOOLEAN = Kind(values.parse_boolean)
INTEGER = integer()
COUNT = integer(0)
POSITIVE = integer(1)
SECONDS = integer(0, values.MAX_DURATION)
POSITIVE_SECONDS = integer(1, values.MAX_DURATION)
TIME = integer(0, values.LAST_TIME)
FLOAT = Kind(values.parse_float, values.format_value)
SIZE = Kind(values.parse_size)
DURATION = Kind(values.parse_duration, values.format_duration, check=values.check_duration)
LIMIT = Kind(
    lambda text: _parse_limit(text, COUNT.parse), lambda limit: _format_limit("", limit), check=_check_limit
)
RESOURCES = ByResource(Resource.read, format_resource)
RESOURCE_LIMITS = ByResource(
    _parse_resource_limit,
    _format_limit,
    check=lambda _, limit: _check_limit(limit),
)
