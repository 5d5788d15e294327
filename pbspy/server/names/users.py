"""Users and groups. The system's database may be across a network, so it is asked off the loop."""

import ctypes
import grp
import os
import pwd
from contextlib import suppress
from typing import TypeVar

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.server.core.jobs.submit import Account
from pbspy.server.names.lookups import Lookups

REMEMBERED_SECONDS = 10
PATIENCE_SECONDS = 25

K = TypeVar("K")
T = TypeVar("T")

_libc = ctypes.CDLL(None)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class Accounts:
    def __init__(self) -> None:
        self._names = Lookups(user_name, REMEMBERED_SECONDS)
        self._accounts = Lookups(_account, REMEMBERED_SECONDS)

    async def name_of(self, uid: int) -> str:
        return await _in_time(self._names, uid)

    async def find(self, name: str) -> Account | None:
        return await _in_time(self._accounts, name)


async def _in_time(lookups: Lookups[K, T], user: K) -> T:
    try:
        return await lookups.get(user, PATIENCE_SECONDS)
    except TimeoutError:
        raise PbsError(
            errors.SYSTEM, f"The server's name service does not answer about user {user}"
        ) from None


def _account(name: str) -> Account | None:
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        return None
    groups = tuple(map(_group_name, dict.fromkeys([entry.pw_gid, *_group_ids(name, entry.pw_gid)])))
    return Account(entry.pw_uid, groups[0], groups)


def _group_ids(name: str, first: int) -> list[int]:
    """`os.getgrouplist` keeps the interpreter's lock while it waits, which would stop the whole server."""
    count = ctypes.c_int(64)
    while True:
        ids = (ctypes.c_uint * count.value)()
        if _libc.getgrouplist(os.fsencode(name), ctypes.c_uint(first), ids, ctypes.byref(count)) >= 0:
            return list(ids[: count.value])
        # Where the list was too short, the count now says what it takes.
        if count.value <= len(ids):
            raise PbsError(errors.SYSTEM, f"The server cannot read the groups of user {name}")


def _group_name(gid: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)
