"""Job ids and destinations as people type them."""

from __future__ import annotations

_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:")
_MAX_ID = 275


def _is_sequence(text: str, prefixes: str) -> bool:
    number, bracket, index = text.partition("[")
    if bracket and not (index.endswith("]") and not index[:-1].strip("0123456789-:,")):
        return False
    if number and number[0] in prefixes:
        number = number[1:]
    return number.isascii() and number.isdigit()


def complete_id(text: str, default_server: str, prefixes: str = "") -> tuple[str, str] | None:
    """The full id and the server to ask for `7`, `7[2].head` or `7.head@other`; None if it is malformed.

    `prefixes` are the letters that may come before the number: "RSM" for reservations.
    """
    identifier, at, server = text.strip().partition("@")
    sequence, dot, suffix = identifier.partition(".")
    if len(text) > _MAX_ID or not _is_sequence(sequence, prefixes) or (at and not server):
        return None
    home = server or default_server
    name = home.partition(":")[0]
    # qstat's tables cut a long id short, with or without a star, and people paste it back.
    cut_short = suffix.endswith("*") and name.startswith(suffix[:-1])
    if not dot or cut_short or (suffix and (name + ".").startswith(suffix.rstrip(".") + ".")):
        suffix = name
        server = home
    if not suffix or not _NAME_CHARACTERS.issuperset(suffix + server):
        return None
    return f"{sequence}.{suffix.partition(':')[0]}", server or suffix


def split_destination(text: str) -> tuple[str, str] | None:
    """The queue and server of `queue`, `queue@server` or `@server`; None if it is malformed."""
    queue, at, server = text.strip().partition("@")
    if (at and not server) or not _NAME_CHARACTERS.issuperset(queue + server):
        return None
    return queue, server
