"""Answering `pbspy pam`: whether a user may log in to this node, and into which job.

Only the MOM's own user can reach the socket. A `LoginRequest` comes as a line of JSON, and the answer is a
line with the reason for a refusal, or an empty one.
"""

import asyncio
import logging
import socket
from collections.abc import Collection
from contextlib import closing, suppress

import msgspec

from pbspy.link.channel import bind_unix
from pbspy.model.login import LOGIN_SOCKET, LoginRequest
from pbspy.mom import planning
from pbspy.mom.planning import MomContext
from pbspy.mom.run import NodeRun, StageOnNode
from pbspy.mom.supervisor import asking, processes

log = logging.getLogger(__name__)

_SUPERVISOR_PATIENCE = 15
_NAMES_PATIENCE = 3
_BACKLOG = 1024  # an MPI launcher may call from every node at once


class Logins:
    """`runs` is a live view."""

    def __init__(self, context: MomContext, runs: Collection[NodeRun]) -> None:
        self._context = context
        self._runs = runs

    async def listen(self) -> asyncio.Server:
        listener = bind_unix(self._context.home.path / LOGIN_SOCKET, 0o600)
        return await asyncio.start_unix_server(self._serve, sock=listener, backlog=_BACKLOG)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError, msgspec.DecodeError):
            request = msgspec.json.decode(await reader.readline(), type=LoginRequest)
            if refusal := await self.refusal(request):
                log.info("refused a login: %s", refusal)
            writer.write(f"{refusal}\n".encode())
            await writer.drain()

    async def refusal(self, request: LoginRequest) -> str:
        node = self._context.name
        runs = [run for run in self._runs if run.job.user == request.user and _takes_logins(run)]
        if not runs:
            return f"{request.user} has no running job on {node}"
        if request.pid is None:
            return ""
        if not (session := processes.look_up(request.pid)):
            return "the session has ended"
        for run in await in_order(runs, request.origin):
            if await _adopt(run, session):
                log.info(
                    "a login from %s has joined it", request.origin or "here", extra={"job": run.id.job_id}
                )
                return ""
        return f"no job of {request.user} on {node} could take the session in"


def _takes_logins(run: NodeRun) -> bool:
    is_going = run.stage is StageOnNode.RUNNING and not (run.stopped or run.forgotten)
    return is_going and not planning.run_of(run.job).suspended_by


async def in_order(runs: list[NodeRun], origin: str) -> list[NodeRun]:
    """The newest first. But a call from a job's first node is most likely that job's MPI launcher."""
    runs.sort(key=lambda run: (planning.run_of(run.job).started, run.job.number), reverse=True)
    hosts = {run: planning.run_of(run.job).seats[0].host for run in runs}
    if len(set(hosts.values())) == 1:
        return runs
    calling: set[str] = set()
    with suppress(TimeoutError):
        async with asyncio.timeout(_NAMES_PATIENCE):
            calling = await asyncio.to_thread(_those_at, origin, set(hosts.values()))
    return sorted(runs, key=lambda run: hosts[run] not in calling)


def _those_at(origin: str, hosts: set[str]) -> set[str]:
    there = _addresses(origin)
    return {host for host in hosts if there & _addresses(host)}


def _addresses(host: str) -> set[object]:
    try:
        return {found[4][0] for found in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()


async def _adopt(run: NodeRun, session: processes.ProcessStat) -> bool:
    link = run.supervisor_link
    with suppress(TimeoutError):
        async with asyncio.timeout(_SUPERVISOR_PATIENCE):
            await run.until(lambda: link.in_touch or link.released)
            return bool(await link.ask(asking.AdoptLogin(session.pid, session.started)))
    return False
