"""Calling the port on which OpenPBS's `qsub -W block=true` waits for the end of its job.

The user chooses the port, so a call tells the user nothing and costs only that user's share.
"""

import asyncio
import logging
import socket
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from pbspy.ifl.errors import PbsError
from pbspy.ifl.loopback import is_local, listener_uid
from pbspy.model.job import Job
from pbspy.server.names.users import Accounts

AT_ONCE = 256
AT_ONCE_FOR_EACH_USER = 4
WAITING_FOR_EACH_USER = 100_000  # beyond it, the oldest are dropped
ATTEMPTS = 12
ATTEMPT_SECONDS = 5
_FIRST_ORDINARY_PORT = 1024

log = logging.getLogger(__name__)


class _Notice(NamedTuple):
    job_id: str
    address: tuple[str, int]
    packet: bytes
    attempts: int = 0


class Callbacks:
    def __init__(self, spawn: Callable[[Coroutine[Any, Any, None]], object], accounts: Accounts) -> None:
        self._spawn = spawn
        self._accounts = accounts
        self._waiting: dict[str, deque[_Notice]] = {}
        self._callers: dict[str, int] = {}
        self._places = asyncio.Semaphore(AT_ONCE)

    def add(self, job: Job, packet: bytes) -> None:
        if job.block is None or job.block < _FIRST_ORDINARY_PORT:
            return  # no qsub listens there
        host = "127.0.0.1" if job.owner_host == job.server else job.owner_host
        if job.owner not in self._waiting:
            self._waiting[job.owner] = deque(maxlen=WAITING_FOR_EACH_USER)
            self._callers[job.owner] = 0
        self._waiting[job.owner].append(_Notice(job.id, (host, job.block), packet))
        if self._callers[job.owner] < AT_ONCE_FOR_EACH_USER:
            self._callers[job.owner] += 1
            self._spawn(self._call_for(job.owner))

    async def _call_for(self, owner: str) -> None:
        waiting = self._waiting[owner]
        try:
            while waiting:
                notice = waiting.popleft()
                if await self._attempt(owner, notice):
                    continue
                if notice.attempts + 1 < ATTEMPTS:
                    waiting.append(notice._replace(attempts=notice.attempts + 1))
                else:
                    log.info(
                        "could not reach its qsub on %s", notice.address[0], extra={"job": notice.job_id}
                    )
        finally:
            self._callers[owner] -= 1

    async def _attempt(self, owner: str, notice: _Notice) -> bool:
        """Whether the host has answered. Every user can read the log, so open and closed ports look alike."""
        loop = asyncio.get_running_loop()
        async with self._places:
            deadline = loop.time() + ATTEMPT_SECONDS
            try:
                async with asyncio.timeout_at(deadline):
                    await self._send(owner, notice)
            except ConnectionError:
                pass  # its qsub has gone
            except (OSError, PbsError):
                await asyncio.sleep(deadline - loop.time())
                return False
        return True

    async def _send(self, owner: str, notice: _Notice) -> None:
        _, writer = await asyncio.open_connection(*notice.address, family=socket.AF_INET)
        try:
            own = writer.get_extra_info("sockname")
            other = writer.get_extra_info("peername")
            if other and (not is_local(own, other) or await self._listens(owner, other)):
                writer.write(notice.packet)
                writer.close()
                await writer.wait_closed()
        finally:
            writer.transport.abort()

    async def _listens(self, owner: str, address: tuple[str, int]) -> bool:
        uid = listener_uid(address)
        account = await self._accounts.find(owner)
        return account is not None and account.uid == uid
