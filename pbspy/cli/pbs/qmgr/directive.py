"""The syntax of one qmgr directive."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

# Whether the first list names objects or attributes depends on the verb and on what is active.
_GRAMMAR = r"""
start: list list?
list: item ("," item)*
item: NAME (OPERATOR VALUE)?

NAME: /(?:\[[0-9,-]*\]|[^\s,=+"'-]|[+-](?!=))+/
OPERATOR: /[+-]?=/
VALUE: /\[[^\]]*\](?:\s*,\s*\[[^\]]*\])*(?![^\s,])|(?:"[^"]*"|'[^']*'|[^\s,"'])+/
%ignore /\s+/
"""
_VERBS = (
    *("active", "create", "delete", "set", "unset", "list", "print", "import", "export"),
    *("quit", "exit", "help", "history"),
)
_KINDS = ("server", "queue", "node", "resource", "sched", "hook", "pbshook")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")


class DirectiveError(Exception):
    """A directive that qmgr itself refuses: PBS's words and exit status, and our cause."""

    def __init__(self, message: str, status: int, cause: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.cause = cause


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


def syntax_error(text: str, column: int, cause: str, status: int = 4) -> DirectiveError:
    return DirectiveError(f"qmgr: Syntax error\n{text}\n{' ' * column}^", status, cause)


def parse(text: str) -> Directive:
    found = re.match(r"\s*(\S*)\s*(\S*)", text)
    assert found
    verb = "help" if found[1] == "?" else _complete(found[1], _VERBS)
    if not verb:
        raise DirectiveError(f"qmgr: Illegal operation: {found[1]}\nTry 'help' if you are having trouble.", 1)
    if verb in ("quit", "exit", "help", "history"):
        return Directive(text, verb, words=tuple(text.split()[1:]))
    if not found[2]:
        raise DirectiveError("qmgr: No object type given", 2)
    kind = _complete(found[2], _KINDS) or _complete(found[2].lower().removesuffix("s"), _KINDS)
    if not kind:
        raise DirectiveError(
            f"qmgr: Illegal object type: {found[2]}.", 2, f"the types are {', '.join(_KINDS)}"
        )
    if verb in ("import", "export"):
        words = re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", text[found.end() :])
        return Directive(text, verb, kind, words=tuple(map(_unquote, words)))
    lists = _lists(text, found.end())
    first = lists[0] if lists else ()
    second = lists[1] if len(lists) > 1 else ()
    return Directive(text, verb, kind, first, second)


def _complete(word: str, choices: tuple[str, ...]) -> str:
    """The first choice that `word` abbreviates."""
    return next((choice for choice in choices if word and choice.startswith(word.lower())), "")


@cache
def _parser() -> Lark:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr")


def _lists(text: str, start: int) -> list[tuple[Item, ...]]:
    if not text[start:].strip():
        return []
    # Loading lark takes longer than all the rest of a directive such as `print server`.
    from lark import Tree, UnexpectedCharacters, UnexpectedToken

    try:
        tree = _parser().parse(" " * start + text[start:])
    except UnexpectedCharacters as error:
        column = error.pos_in_stream or 0
        raise syntax_error(text, column, "this quote is not closed, or stands outside a value") from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            raise syntax_error(text, len(text), "the directive stops too soon") from None
        cause = "separate attributes with commas, and quote a value that holds spaces or commas"
        raise syntax_error(text, error.token.start_pos or 0, cause) from None
    return [tuple(map(_item, items.children)) for items in tree.children if isinstance(items, Tree)]


def _item(node: Tree[Token] | Token) -> Item:
    from lark import Token, Tree

    assert isinstance(node, Tree)
    name, *assignment = (child for child in node.children if isinstance(child, Token))
    operator, value = map(str, assignment or ("", ""))
    return Item(str(name), operator, _unquote(value), name.start_pos or 0)


def _unquote(value: str) -> str:
    return _QUOTED.sub(lambda found: found[1] or found[2] or "", str(value))


def quote(value: str) -> str:
    """`value`, written so that `parse` reads it back."""
    if value and not re.search(r"""["'\s,;#\\]|^=""", value):
        return value
    if '"' not in value:
        return f'"{value}"'
    if "'" not in value:
        return f"'{value}'"
    return """'"'""".join(f'"{part}"' for part in value.split('"'))
