"""A job's variables and arguments, between their wire form and plain bytes.

Either may be megabytes of anything, so whole strings are replaced and split, with no call for each escape.
"""

from collections.abc import Iterable, Mapping

_OPEN = b"<jsdl-hpcpa:Argument>"
_CLOSE = b"</jsdl-hpcpa:Argument>"
# The five that PBS knows. The ampersand comes last, so that nothing is read twice.
_ENTITIES = ((b"&lt;", b"<"), (b"&gt;", b">"), (b"&quot;", b'"'), (b"&apos;", b"'"), (b"&amp;", b"&"))


def parse_variables(wire: bytes) -> dict[bytes, bytes]:
    """The last of several values for one name wins."""
    variables = {}
    for entry in _masked(wire).split(b","):
        name, _, value = _unmasked(entry).partition(b"=")
        if name:
            variables[name] = value
    return variables


def find_variable(wire: bytes, name: bytes) -> bytes | None:
    """As `parse_variables(wire).get(name)`, for a name of letters and underscores."""
    masked = b",%b," % _masked(wire)
    start = max(masked.rfind(b",%b=" % name), masked.rfind(b",%b," % name))
    if start < 0:
        return None
    return _unmasked(masked[start + 1 : masked.index(b",", start + 1)]).partition(b"=")[2]


def count_variables(wire: bytes) -> int:
    """Empty and repeated ones too."""
    return wire.count(b",") - wire.replace(b"\\\\", b"..").count(b"\\,") + 1


def format_variables(variables: Mapping[bytes, bytes]) -> bytes:
    entries = [name + b"=" + value for name, value in variables.items()]
    wire = b",".join([each.replace(b"\\", b"\\\\").replace(b",", b"\\,") for each in entries])
    return wire.replace(b'"', b'\\"').replace(b"'", b"\\'")


def _masked(wire: bytes) -> bytes:
    """Without escapes. A comma, backslash or NUL that is data has become a NUL and a letter."""
    wire = wire.replace(b"\0", b"\0n").replace(b"\\\\", b"\0b").replace(b"\\,", b"\0c")
    return wire.translate(None, b"\\") if b"\\" in wire else wire


def _unmasked(entry: bytes) -> bytes:
    if 0 not in entry:
        return entry
    return entry.replace(b"\0c", b",").replace(b"\0b", b"\\").replace(b"\0n", b"\0")


def parse_arguments(wire: bytes) -> list[bytes]:
    """What is outside a pair of tags is passed over."""
    pieces = [piece.partition(_OPEN) for piece in wire.split(_CLOSE)[:-1]]
    return [_unescaped(argument) for _, opened, argument in pieces if opened]


def format_arguments(arguments: Iterable[bytes]) -> bytes:
    texts = (each.replace(b"&", b"&amp;").replace(b"<", b"&lt;").replace(b">", b"&gt;") for each in arguments)
    return b"".join([_OPEN + text + _CLOSE for text in texts])


def _unescaped(argument: bytes) -> bytes:
    if ord("&") in argument:
        for entity, character in _ENTITIES:
            argument = argument.replace(entity, character)
    return argument
