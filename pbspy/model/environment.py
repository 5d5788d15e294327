"""A job's variables and arguments, between their wire form and plain bytes."""

import re
from collections.abc import Iterable, Mapping
from html import escape, unescape

_ENTRY = re.compile(rb"(?:[^,\\]|\\.)+", re.DOTALL)
_ESCAPED = re.compile(rb"\\(.)", re.DOTALL)
_SPECIAL = re.compile(rb"""([,\\"'])""")
_ARGUMENT = re.compile(r"<jsdl-hpcpa:Argument>(.*?)</jsdl-hpcpa:Argument>", re.DOTALL)


def parse_variables(wire: bytes) -> dict[bytes, bytes]:
    """The last of several values for one name wins."""
    pairs = (_ESCAPED.sub(rb"\1", entry).partition(b"=") for entry in _ENTRY.findall(wire))
    return {name: value for name, _, value in pairs if name}


def format_variables(variables: Mapping[bytes, bytes]) -> bytes:
    return b",".join([_SPECIAL.sub(rb"\\\1", name + b"=" + value) for name, value in variables.items()])


def parse_arguments(wire: bytes) -> list[bytes]:
    found = _ARGUMENT.findall(wire.decode(errors="surrogateescape"))
    return [unescape(argument).encode(errors="surrogateescape") for argument in found]


def format_arguments(arguments: Iterable[bytes]) -> bytes:
    texts = (escape(argument.decode(errors="surrogateescape"), quote=False) for argument in arguments)
    wire = "".join(f"<jsdl-hpcpa:Argument>{text}</jsdl-hpcpa:Argument>" for text in texts)
    return wire.encode(errors="surrogateescape")
