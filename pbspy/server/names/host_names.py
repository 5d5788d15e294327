"""The name of a caller's host. It must lead back to the address, whose owner can call it anything."""

import asyncio
import socket
import time
from collections.abc import Sequence
from functools import partial

from pbspy.server.names.lookups import Lookups

REMEMBERED_SECONDS = 60
FIRST_ANSWER_SECONDS = 5


class HostNames:
    def __init__(self, server: str, server_hosts: Sequence[str]) -> None:
        self._names = Lookups(partial(_confirmed_name, server), REMEMBERED_SECONDS)
        self._servers = [_ServerAddresses(host) for host in server_hosts]

    async def name_of(self, address: str) -> str:
        """The address itself if it has no name."""
        for server in self._servers:
            if address in await server.latest():
                return server.host
        return await self._names.get(address)


class _ServerAddresses:
    """Every caller is compared with these, so nobody waits while they are looked up again."""

    def __init__(self, host: str) -> None:
        self.host = host
        self._addresses: list[str] = []
        self._look_up()
        self._first = self._lookup
        self._awaited_until = time.monotonic() + FIRST_ANSWER_SECONDS

    async def latest(self) -> list[str]:
        now = time.monotonic()
        if not self._first.done() and now < self._awaited_until:
            await asyncio.wait([self._first], timeout=self._awaited_until - now)
        if self._lookup.done() and now > self._expires:
            self._look_up()
        return self._addresses

    def _look_up(self) -> None:
        self._expires = time.monotonic() + REMEMBERED_SECONDS
        self._lookup = asyncio.get_running_loop().run_in_executor(None, self._resolve)

    def _resolve(self) -> None:
        self._addresses = _addresses_of(self.host)


def _addresses_of(name: str) -> list[str]:
    try:
        return socket.gethostbyname_ex(name)[2]
    except (OSError, UnicodeError):
        return []


def _confirmed_name(server: str, address: str) -> str:
    try:
        name = socket.gethostbyaddr(address)[0].lower()
    except (OSError, UnicodeError):
        return address
    return name if name != server and address in _addresses_of(name) else address
