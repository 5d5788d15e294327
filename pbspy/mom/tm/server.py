"""Answering the TM requests of this node's jobs."""

import asyncio
import os
import secrets
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import accumulate
from weakref import WeakKeyDictionary

from pbspy.ifl import dis, tm
from pbspy.ifl.tm import TmError
from pbspy.model.chunks import sum_of
from pbspy.model.resources import format_resource
from pbspy.model.run import Phase, RunId
from pbspy.mom import planning
from pbspy.mom.run import NodeRun
from pbspy.mom.supervisor import asking, processes
from pbspy.mom.supervisor.asking import AnswerT, TaskQuestion
from pbspy.mom.tm.port import Reply, TmConnection, UserShare
from pbspy.mom.tm.sisters import REJECTED, Sisters

MAX_STRINGS = 100_000  # the arguments and variables of one task
_AT_ONCE = 1000  # strings or numbers, in one turn

# A run, one of its MOMs, and a task there.
_TaskKey = tuple[NodeRun, str, int]


def _granted(answer: AnswerT | None, code: int = tm.NOT_FOUND) -> AnswerT:
    if answer is None:
        raise TmError(code)
    return answer


def _integers(numbers: Iterable[int]) -> bytes:
    return b"".join(map(dis.integer, numbers))


def _success(event: int, body: Reply) -> Reply:
    return [tm.PREAMBLE + _integers([tm.OKAY, event]), *body]


def _failure(event: int, code: int) -> Reply:
    return [tm.PREAMBLE + _integers([tm.ERROR, event, code])]


class _NodeNumbers:
    """TM has a number for each line of the node file, and there may be millions."""

    def __init__(self, run: NodeRun) -> None:
        self.job = run.job
        self._ends = list(accumulate(seat.ranks for seat in planning.run_of(run.job).seats))
        self.count = max(self._ends[-1], 1)

    def chunk_of(self, node: int) -> int:
        if not 0 <= node < self.count:
            raise TmError(tm.NOT_FOUND)
        return bisect_right(self._ends, node) if self._ends[-1] else 0


class _Obituaries:
    """However many wait for the end of one task, its MOM is asked once."""

    def __init__(self, sisters: Sisters) -> None:
        self._sisters = sisters
        self._events: dict[_TaskKey, dict[TmConnection, list[int]]] = {}
        self._watches: dict[_TaskKey, asyncio.Task[None]] = {}
        self._awaited: dict[TmConnection, set[_TaskKey]] = {}

    def watching(self, key: _TaskKey) -> bool:
        return key in self._watches

    def subscribe(self, key: _TaskKey, connection: TmConnection, event: int) -> None:
        if key not in self._watches:
            self._events[key] = {}
            self._watches[key] = asyncio.create_task(self._watch(key, connection.share))
        if connection not in self._awaited:
            self._awaited[connection] = set()
            connection.on_close.append(partial(self._forget, connection))
        self._awaited[connection].add(key)
        self._events[key].setdefault(connection, []).append(event)

    def _forget(self, connection: TmConnection) -> None:
        for key in self._awaited.pop(connection):
            del self._events[key][connection]

    async def _watch(self, key: _TaskKey, share: UserShare) -> None:
        run, mom, task = key
        status = await self._sisters.ask(run, mom, asking.AwaitTaskEnd(task))
        waiting = self._events[key]
        while waiting:
            await share.turn()
            for connection, event in self._take_some(key):
                if status is None:
                    connection.send(_failure(event, tm.NOT_FOUND))
                else:
                    connection.send(_success(event, [dis.integer(status)]))
        del self._events[key], self._watches[key]

    def _take_some(self, key: _TaskKey) -> list[tuple[TmConnection, int]]:
        if not self._events[key]:
            return []
        connection, events = next(reversed(self._events[key].items()))
        taken = [(connection, event) for event in events[:_AT_ONCE]]
        del events[:_AT_ONCE]
        if not events:
            del self._events[key][connection]
            self._awaited[connection].remove(key)
        return taken


class TmServer:
    def __init__(self, runs: Mapping[RunId, NodeRun], sisters: Sisters) -> None:
        self._runs = runs
        self._sisters = sisters
        self._obituaries = _Obituaries(sisters)
        self._owners: WeakKeyDictionary[NodeRun, int] = WeakKeyDictionary()
        self._numbers: WeakKeyDictionary[NodeRun, _NodeNumbers] = WeakKeyDictionary()

    async def answer(self, connection: TmConnection, payload: bytes) -> None:
        request = dis.Reader(payload)
        if request.integer() != 2:
            raise dis.DisError("not TM")
        request.integer()
        job_id = request.string()
        cookie = request.blob()
        command = request.integer()
        event = request.integer()
        task = request.unsigned()
        if command == tm.FINALIZE:
            connection.dismiss()
            return
        try:
            if command == tm.ATTACH:
                connection.send(_success(event, await self._attach(connection.uid, job_id, request)))
                return
            run = await self._proven_run(connection.uid, job_id, cookie)
            if command == tm.OBIT:
                await self._await_end(run, request, connection, event)
            else:
                connection.send(
                    _success(event, await self._perform(run, command, task, request, connection.share))
                )
        except TmError as error:
            connection.send(_failure(event, error.code))

    async def _proven_run(self, uid: int, job_id: str, cookie: bytes) -> NodeRun:
        """The cookie says which run. It is no proof by itself, for libpbs tells it to any listener."""
        for run in self._runs.values():
            if run.id.job_id == job_id and secrets.compare_digest(
                run.stored.allotment.cookie.encode(), cookie
            ):
                if uid != 0 and uid != _granted(await self._owner_of(run)):
                    raise TmError(tm.WRONG_USER)
                return run
        raise TmError(tm.NOT_FOUND)

    async def _owner_of(self, run: NodeRun) -> int | None:
        if run not in self._owners and (uid := await self._ask_here(run, asking.OwnersUid())) is not None:
            self._owners[run] = uid
        return self._owners.get(run)

    async def _ask_here(self, run: NodeRun, question: TaskQuestion[AnswerT]) -> AnswerT | None:
        return await self._sisters.ask(run, run.context.name, question)

    def _numbers_of(self, run: NodeRun) -> _NodeNumbers:
        if run not in self._numbers or self._numbers[run].job is not run.job:
            self._numbers[run] = _NodeNumbers(run)
        return self._numbers[run]

    async def _await_end(
        self, run: NodeRun, request: dis.Reader, connection: TmConnection, event: int
    ) -> None:
        seat = planning.run_of(run.job).seats[self._numbers_of(run).chunk_of(request.integer())]
        task = request.unsigned()
        key = run, seat.mom, task
        # Asking first keeps the watches to the number of tasks that really run.
        if not self._obituaries.watching(key):
            known = await self._sisters.ask(run, seat.mom, asking.KnowsTask(task))
            if known is False:  # None is a sister that is away, and is waited for
                raise TmError(tm.NOT_FOUND)
        self._obituaries.subscribe(key, connection, event)

    async def _perform(
        self, run: NodeRun, command: int, task: int, request: dis.Reader, share: UserShare
    ) -> Reply:
        if command == tm.INIT:
            count = self._numbers_of(run).count
            return [dis.integer(count), range(count), dis.string("none") + _integers([-1, 0])]
        if command == tm.PUBLISH:
            name = request.string()
            data = request.blob().decode("latin-1")
            _granted(await self._ask_here(run, asking.PublishData(task, name, data)), tm.SYSTEM)
            return []
        if not tm.TASKS <= command <= tm.SUBSCRIBE:
            raise TmError(tm.UNKNOWN_COMMAND)
        return await self._perform_on(run, request.integer(), command, request, share)

    async def _perform_on(
        self, run: NodeRun, node: int, command: int, request: dis.Reader, share: UserShare
    ) -> Reply:
        job = run.job
        chunk = self._numbers_of(run).chunk_of(node)
        seat = planning.run_of(job).seats[chunk]

        async def ask(question: TaskQuestion[AnswerT]) -> AnswerT:
            return _granted(await self._sisters.ask(run, seat.mom, question))

        match command:
            case tm.TASKS:
                return await _encoded([*await ask(asking.ListTasks()), 0], share)
            case tm.SPAWN:
                arguments, variables = await _read_command(request, share)
                own = planning.seat_variables(job, seat) | {"PBS_VNODENUM": str(node)}
                ticket = secrets.token_hex(8)  # one task for each, however often it is asked for
                if (task := await ask(asking.SpawnTask(ticket, arguments, variables, own))) == REJECTED:
                    raise TmError(tm.HOOK)
                return [dis.integer(task)]
            case tm.SIGNAL:
                await ask(asking.SignalTask(request.unsigned(), request.integer()))
                return []
            case tm.SUBSCRIBE:
                data = await ask(asking.FetchPublished(request.unsigned(), request.string()))
                return [dis.blob(data.encode("latin-1"))]
        resources = sum_of(part.resources for part in planning.run_of(job).placement[chunk])
        given_to_it = ",".join(f"{name}={format_resource(name, value)}" for name, value in resources.items())
        system = os.uname()
        about = f"{system.sysname} {seat.host} {system.release} {system.version} {system.machine}"
        return [dis.string(f"{about}:{given_to_it}")]

    async def _attach(self, caller: int, job_id: str, request: dis.Reader) -> Reply:
        """There is no cookie, and the uid in the request is only a claim."""
        _ = request.unsigned()
        pid = request.unsigned()
        owner = _granted(processes.figure(pid, "status", b"Uid"), tm.NO_PROCESS)
        if caller not in (0, owner):
            raise TmError(tm.WRONG_OWNER)
        running = [run for run in self._runs.values() if run.phase == Phase.RUNNING]
        named = [run for run in running if job_id in ("", run.id.job_id, run.id.job_id.partition(".")[0])]
        owned = [run for run in named if await self._owner_of(run) == owner]
        if len(owned) != 1:
            raise TmError(tm.WRONG_USER if job_id and named else tm.NOT_FOUND)
        task = _granted(await self._ask_here(owned[0], asking.AttachProcess(pid)), tm.NO_PROCESS)
        if task == REJECTED:
            raise TmError(tm.HOOK)
        return [dis.integer(task)]


async def _encoded(numbers: list[int], share: UserShare) -> Reply:
    portions = []
    for at in range(0, len(numbers), _AT_ONCE):
        await share.turn()
        portions.append(_integers(numbers[at : at + _AT_ONCE]))
    return [b"".join(portions)]


async def _read_command(request: dis.Reader, share: UserShare) -> tuple[list[str], dict[str, str]]:
    """A task's arguments and variables."""
    count = request.count()

    def blobs() -> Iterator[bytes]:
        for _ in range(count):
            yield request.blob()
        yield from iter(request.blob, b"")

    if not count:
        raise TmError(tm.SYSTEM)
    arguments: list[str] = []
    variables: dict[str, str] = {}
    for number, text in enumerate(map(os.fsdecode, blobs()), 1):
        if number > MAX_STRINGS:
            raise TmError(tm.SYSTEM)
        if number % _AT_ONCE == 0:
            await share.turn()
        name, _, value = text.partition("=")
        if number <= count:
            arguments.append(text)
        elif name:
            variables[name] = value
    return arguments, variables
