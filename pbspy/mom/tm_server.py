"""Serving TM on a loopback port to the processes of this node's jobs."""

import asyncio
import logging
import os
import random
import secrets
import socket
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from pbspy.ifl import dis, protocol, tm
from pbspy.ifl.loopback import caller_uid
from pbspy.ifl.tm import TmError
from pbspy.model.chunks import sum_of
from pbspy.model.resources import format_resource
from pbspy.model.run import Phase
from pbspy.mom import planning
from pbspy.mom.run import NodeRun
from pbspy.mom.sisters import REJECTED, Sisters
from pbspy.mom.supervisor import processes

log = logging.getLogger(__name__)

MAX_REQUEST = 4 << 20
MAX_OPEN_REQUESTS = 200_000
MAX_STRANGERS = 256
_STRANGER_SECONDS = 10
_MAX_UNREAD = 16 << 20
# Below the ports that the kernel hands out by itself, so that ours is still free after a restart.
_PORTS = range(20_000, 32_000)


def bind(port: int) -> socket.socket:
    """The port that this MOM had before, if it can be had."""
    for candidate in [port] * bool(port) + random.sample(_PORTS, 100):
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", candidate), backlog=1024)
    raise OSError("no loopback port is free for TM")


def _granted(answer: Any, code: int = tm.NOT_FOUND) -> Any:
    if answer is None:
        raise TmError(code)
    return answer


def _integers(numbers: Iterable[int]) -> bytes:
    return b"".join(map(dis.integer, numbers))


class TmServer:
    def __init__(self, runs: Collection[NodeRun], sisters: Sisters) -> None:
        self._runs, self._sisters = runs, sisters
        self._strangers: dict[asyncio.StreamWriter, None] = {}  # have shown no cookie yet; oldest first

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._strangers) >= MAX_STRANGERS:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.transport.abort()
        self._strangers[writer] = None
        under_way: set[asyncio.Task[None]] = set()
        try:
            while len(under_way) < MAX_OPEN_REQUESTS:
                async with asyncio.timeout(_STRANGER_SECONDS if writer in self._strangers else None):
                    _, length = protocol.read_header(await reader.readexactly(protocol.HEADER_SIZE))
                    if length > MAX_REQUEST:
                        break
                    request = dis.Reader(await reader.readexactly(length))
                task = asyncio.create_task(self._reply(request, writer))
                under_way.add(task)
                task.add_done_callback(under_way.discard)
                await asyncio.sleep(0)  # lets the task check the cookie, and other callers have a turn
                if writer in self._strangers:
                    await task
                await writer.drain()
        except (OSError, asyncio.IncompleteReadError, dis.DisError, asyncio.CancelledError):
            pass
        finally:
            self._strangers.pop(writer, None)
            for task in under_way:
                task.cancel()
            writer.close()

    async def _reply(self, request: dis.Reader, writer: asyncio.StreamWriter) -> None:
        if writer.is_closing():
            return
        try:
            if request.integer() != 2:
                raise dis.DisError("not TM")
            request.integer()
            job_id, cookie = request.string(), request.blob()
            command, event, task = request.integer(), request.integer(), request.unsigned()
            try:
                if command == tm.ATTACH:
                    body = await self._attach(job_id, request, writer)
                else:
                    run = self._proven_run(job_id, cookie)
                    self._strangers.pop(writer, None)
                    # A launcher may send all its requests before it reads a reply.
                    writer.transport.set_write_buffer_limits(_MAX_UNREAD)
                    body = await self._perform(run, command, task, request)
                status = tm.OKAY
            except TmError as error:
                status, body = tm.ERROR, dis.integer(error.code)
        except dis.DisError:
            writer.close()
            return
        if command != tm.FINALIZE and not writer.is_closing():
            writer.write(protocol.packet(tm.PREAMBLE + _integers([status, event]) + body))

    def _proven_run(self, job_id: str, cookie: bytes) -> NodeRun:
        for run in self._runs:
            if run.id.job_id == job_id and secrets.compare_digest(
                run.stored.allotment.cookie.encode(), cookie
            ):
                return run
        raise TmError(tm.NOT_FOUND)

    async def _perform(self, run: NodeRun, command: int, task: int, request: dis.Reader) -> bytes:
        if command == tm.INIT:
            count = len(run.ranks)
            return _integers([count, *range(count)]) + dis.string("none") + _integers([-1, 0])
        if command == tm.PUBLISH:
            question = ["publish", task, request.string(), request.blob().decode("latin-1")]
            _granted(await run.tether.ask(question), tm.SYSTEM)
            return b""
        if not tm.TASKS <= command <= tm.SUBSCRIBE:
            raise TmError(tm.UNKNOWN_COMMAND)
        if not 0 <= (node := request.integer()) < len(run.ranks):
            raise TmError(tm.NOT_FOUND)
        return await self._perform_on(run, node, command, request)

    async def _perform_on(self, run: NodeRun, node: int, command: int, request: dis.Reader) -> bytes:
        seat = run.ranks[node]

        async def ask(*question: object) -> Any:
            return _granted(await self._sisters.ask(run, seat.mom, list(question)))

        match command:
            case tm.TASKS:
                return _integers([*await ask("tasks"), 0])
            case tm.SPAWN:
                arguments = [os.fsdecode(request.blob()) for _ in range(request.count())]
                given = [os.fsdecode(entry).partition("=") for entry in iter(request.blob, b"")]
                variables = {name: value for name, _, value in given if name}
                if not arguments:
                    raise TmError(tm.SYSTEM)
                own = planning.seat_variables(run.job, seat) | {"PBS_VNODENUM": str(node)}
                ticket = secrets.token_hex(8)  # one task for each, however often it is asked for
                if (task := await ask("spawn", ticket, arguments, variables, own)) == REJECTED:
                    raise TmError(tm.HOOK)
                return dis.integer(task)
            case tm.SIGNAL:
                await ask("signal", request.unsigned(), request.integer())
                return b""
            case tm.OBIT:
                return dis.integer(await ask("obit", request.unsigned()))
            case tm.SUBSCRIBE:
                return dis.blob(
                    (await ask("published", request.unsigned(), request.string())).encode("latin-1")
                )
        placed = planning.run_of(run.job)
        chunk = sum_of(part.resources for part in placed.placement[placed.seats.index(seat)])
        given_to_it = ",".join(f"{name}={format_resource(name, value)}" for name, value in chunk.items())
        system = os.uname()
        return dis.string(
            f"{system.sysname} {seat.host} {system.release} {system.version} {system.machine}:{given_to_it}"
        )

    async def _attach(self, job_id: str, request: dis.Reader, writer: asyncio.StreamWriter) -> bytes:
        """There is no cookie, and the uid in the request is only a claim."""
        _, pid = request.unsigned(), request.unsigned()
        ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
        caller = await asyncio.to_thread(caller_uid, *ends)
        owner = _granted(processes.figure(pid, "status", b"Uid"), tm.NO_PROCESS)
        if caller not in (0, owner):
            raise TmError(tm.WRONG_OWNER)
        running = [run for run in self._runs if run.phase == Phase.RUNNING]
        named = [run for run in running if job_id in ("", run.id.job_id, run.id.job_id.partition(".")[0])]
        owned = [run for run in named if await run.tether.ask(["uid"]) == owner]
        if len(owned) != 1:
            raise TmError(tm.WRONG_USER if job_id and named else tm.NOT_FOUND)
        task = _granted(
            await self._sisters.ask(owned[0], owned[0].setting.name, ["attach", pid]), tm.NO_PROCESS
        )
        if task == REJECTED:
            raise TmError(tm.HOOK)
        return dis.integer(task)
