"""Users and groups. The system's database may be across a network, so it is asked off the loop."""

import asyncio
import grp
import os
import pwd
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pbspy.server.core.submit import Account

REMEMBERED_SECONDS = 10

K = TypeVar("K")
T = TypeVar("T")


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class Accounts:
    def __init__(self) -> None:
        self._known: dict[object, Any] = {}
        self._expires = 0.0

    async def name_of(self, uid: int) -> str:
        return await self._remembered(user_name, uid)

    async def find(self, name: str) -> Account | None:
        return await self._remembered(_account, name)

    async def _remembered(self, look_up: Callable[[K], T], key: K) -> T:
        if time.monotonic() > self._expires:
            self._known, self._expires = {}, time.monotonic() + REMEMBERED_SECONDS
        found: T | None = self._known.get(key)
        if found is None:
            found = self._known[key] = await asyncio.to_thread(look_up, key)
        return found


def _account(name: str) -> Account | None:
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        return None
    groups = tuple(map(_group_name, dict.fromkeys([entry.pw_gid, *os.getgrouplist(name, entry.pw_gid)])))
    return Account(entry.pw_uid, groups[0], groups)


def _group_name(gid: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)
