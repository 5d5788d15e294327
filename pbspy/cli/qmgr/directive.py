"""The syntax of one qmgr directive."""

from __future__ import annotations

import re
from typing import NamedTuple

# Loading a parser library would take twice as long as all the rest of qmgr.
_NAME = re.compile(r"""(?:\[[0-9,-]*\]|[^\s,=+"'-]|[+-](?!=))+""")
_OPERATOR = re.compile(r"[+-]?=")
_VALUE = re.compile(r"""\[[^\]]*\](?:\s*,\s*\[[^\]]*\])*(?![^\s,])|(?:"[^"]*"|'[^']*'|[^\s,"'])+""")
_NOT_BLANK = re.compile(r"\S")
_VERBS = (
    *("active", "create", "delete", "set", "unset", "list", "print", "import", "export"),
    *("quit", "exit", "help", "history"),
)
_KINDS = ("server", "queue", "node", "resource", "sched", "hook", "pbshook")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")


class Mistake(Exception):
    """A directive that qmgr itself refuses: PBS's words and exit status, and our cause."""

    def __init__(self, message: str, status: int, cause: str = "") -> None:
        super().__init__(message)
        self.status, self.cause = status, cause


class Item(NamedTuple):
    name: str
    operator: str
    value: str
    column: int


class Directive(NamedTuple):
    """`first` names objects or attributes; if there is a `second`, that holds the attributes."""

    text: str
    verb: str
    kind: str = ""
    first: tuple[Item, ...] = ()
    second: tuple[Item, ...] = ()
    words: tuple[str, ...] = ()


def syntax_error(text: str, column: int, cause: str, status: int = 4) -> Mistake:
    return Mistake(f"qmgr: Syntax error\n{text}\n{' ' * column}^", status, cause)


def parse(text: str) -> Directive:
    found = re.match(r"\s*(\S*)\s*(\S*)", text)
    assert found
    verb = "help" if found[1] == "?" else _complete(found[1], _VERBS)
    if not verb:
        raise Mistake(f"qmgr: Illegal operation: {found[1]}\nTry 'help' if you are having trouble.", 1)
    if verb in ("quit", "exit", "help", "history"):
        return Directive(text, verb, words=tuple(text.split()[1:]))
    if not found[2]:
        raise Mistake("qmgr: No object type given", 2)
    kind = _complete(found[2], _KINDS) or _complete(found[2].lower().removesuffix("s"), _KINDS)
    if not kind:
        raise Mistake(f"qmgr: Illegal object type: {found[2]}.", 2, f"the types are {', '.join(_KINDS)}")
    if verb in ("import", "export"):
        words = re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", text[found.end() :])
        return Directive(text, verb, kind, words=tuple(map(_unquote, words)))
    # Whether the first list names objects or attributes depends on the verb and on what is active.
    first, at = _read_list(text, _skip_blanks(text, found.end()))
    second, at = _read_list(text, at)
    if at < len(text):
        raise _unexpected(text, at)
    return Directive(text, verb, kind, first, second)


def _complete(word: str, choices: tuple[str, ...]) -> str:
    """The first choice that `word` abbreviates."""
    return next((choice for choice in choices if word and choice.startswith(word.lower())), "")


def _skip_blanks(text: str, at: int) -> int:
    found = _NOT_BLANK.search(text, at)
    return found.start() if found else len(text)


def _read_list(text: str, at: int) -> tuple[tuple[Item, ...], int]:
    """The items `NAME [OPERATOR VALUE], ...`, and where the text after them starts."""
    if at == len(text):
        return (), at
    items = []
    while True:
        column, operator, value = at, "", ""
        name, at = _read(_NAME, text, at)
        if _OPERATOR.match(text, at):
            operator, at = _read(_OPERATOR, text, at)
            value, at = _read(_VALUE, text, at)
        items.append(Item(name, operator, _unquote(value), column))
        if not text.startswith(",", at):
            return tuple(items), at
        at = _skip_blanks(text, at + 1)


def _read(token: re.Pattern[str], text: str, at: int) -> tuple[str, int]:
    found = token.match(text, at)
    if not found:
        raise _unexpected(text, at)
    return found[0], _skip_blanks(text, found.end())


def _unexpected(text: str, at: int) -> Mistake:
    if at == len(text):
        return syntax_error(text, at, "the directive stops too soon")
    if text[at] in "\"'" and not _QUOTED.match(text, at):
        return syntax_error(text, at, "this quote is not closed, or stands outside a value")
    return syntax_error(
        text, at, "separate attributes with commas, and quote a value that holds spaces or commas"
    )


def _unquote(value: str) -> str:
    return _QUOTED.sub(lambda found: found[1] or found[2] or "", value)


def quote(value: str) -> str:
    """`value`, written so that `parse` reads it back."""
    if value and not re.search(r"""["'\s,;#\\]|^=""", value):
        return value
    if '"' not in value:
        return f'"{value}"'
    if "'" not in value:
        return f"'{value}'"
    return """'"'""".join(f'"{part}"' for part in value.split('"'))
