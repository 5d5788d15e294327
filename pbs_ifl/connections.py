"""Connections by number, and errors that are asked for afterwards, as in C."""

import threading
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from pbs_ifl.structures import attrl, ecl_attribute_errors, unlinked
from pbspy.ifl import Client, PbsError, connect, errors, load_conf
from pbspy.ifl.connection import default_server
from pbspy.ifl.dis import Attribute

__all__ = [
    "get_pbs_errno",
    "get_pbs_server",
    "pbs_connect",
    "pbs_connect_extend",
    "pbs_default",
    "pbs_disconnect",
    "pbs_get_attributes_in_error",
    "pbs_geterrmsg",
    "pbs_loadconf",
    "pbse_to_txt",
]

T = TypeVar("T")


class _LastCall(threading.local):
    errno = 0
    server = ""


# The interface has no object to keep these in.
_last = _LastCall()
_numbers = count(1)
_clients: dict[int, Client] = {}
_messages: dict[int, str | None] = {}
_refused: dict[int, tuple[int, list[Attribute]]] = {}  # the kind of object, and what was to be set on it


def attempt(connection: int, request: Callable[[Client], T]) -> T | None:
    """None if it is refused, and then `get_pbs_errno` and `pbs_geterrmsg` say why."""
    if connection not in _clients:
        _last.errno = errors.INVALID_REQUEST
        return None
    _refused.pop(connection, None)
    try:
        result = request(_clients[connection])
    except PbsError as error:
        _last.errno = error.code
        _messages[connection] = error.text
        return None
    _last.errno = 0
    _messages[connection] = None
    return result


def attempt_to_set(
    connection: int, kind: int, attributes: attrl | None, request: Callable[[Client, list[Attribute]], T]
) -> T | None:
    """As `attempt`, and `pbs_get_attributes_in_error` tells more."""
    given = unlinked(attributes)
    result = attempt(connection, lambda client: request(client, given))
    if _messages.get(connection):
        _refused[connection] = kind, given
    return result


def pbs_get_attributes_in_error(connection: int) -> ecl_attribute_errors | None:
    # The attribute tables take longer to import than all the rest.
    from pbs_ifl.attribute_errors import in_error

    return in_error(*_refused[connection]) if connection in _refused else None


def get_pbs_errno() -> int:
    return _last.errno


def get_pbs_server() -> str:
    return _last.server


def pbs_geterrmsg(connection: int) -> str | None:
    return _messages.get(connection)


def pbse_to_txt(code: int) -> str | None:
    return errors.TEXTS.get(code)


def pbs_loadconf(reload: int) -> int:
    """Whether pbs.conf can be read. Each connection reads it afresh."""
    try:
        load_conf()
    except PbsError:
        return 0
    return 1


def pbs_default() -> str | None:
    try:
        return default_server(load_conf())
    except PbsError:
        return None


def pbs_connect(server: str | None) -> int:
    try:
        client = connect(server or "")
    except PbsError as error:
        _last.errno = error.code
        return -1
    number = next(_numbers)
    _clients[number] = client
    _last.errno = 0
    _last.server = client.server
    return number


def pbs_connect_extend(server: str | None, extend: str | None) -> int:
    return pbs_connect(server)


def pbs_disconnect(connection: int) -> int:
    _messages.pop(connection, None)
    _refused.pop(connection, None)
    if client := _clients.pop(connection, None):
        client.close()
    return 0
