"""Between the MOMs of one run: questions about its tasks, and the output of those on sisters."""

import asyncio
import itertools
import json
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from pbspy.link.channel import Channel
from pbspy.link.network import Network, is_at
from pbspy.link.tls import Peer
from pbspy.model.record import Message
from pbspy.model.run import RunId
from pbspy.mom import planning
from pbspy.mom.run import NodeRun

REJECTED = -1  # in place of a new task's number: a hook has refused it

_RECONNECT_SECONDS = 60
_QUESTIONS_AT_ONCE = 8  # to one supervisor, whose answers may be large
_RELAY_CHUNK = 1 << 17
_RELAY_PAUSE = 0.2
_LAST_RELAY_SECONDS = 10


class Ask(Message, frozen=True):
    number: int
    run: RunId
    question: str  # JSON, since arguments and variables need not be UTF-8


class Answer(Message, frozen=True):
    number: int
    value: str


Answerer = Callable[[RunId, list[Any]], Awaitable[Any]]


class _Peer:
    def __init__(self, address: str, network: Network) -> None:
        self._address, self._network = address, network
        self._channel: Channel | None = None
        self._connecting = asyncio.Lock()
        self._listening: asyncio.Task[None] | None = None
        self._waiting: dict[int, asyncio.Future[str | None]] = {}
        self._numbers = itertools.count()

    async def connection(self) -> Channel:
        async with self._connecting:
            if self._channel is None:
                self._channel = await self._network.connect_to_sister(self._address)
                self._listening = asyncio.create_task(self._listen(self._channel))
            return self._channel

    async def ask(self, channel: Channel, run: RunId, question: list[Any]) -> str | None:
        """None if the link broke first."""
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        channel.send(Ask(number, run, json.dumps(question)))
        try:
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    async def _listen(self, channel: Channel) -> None:
        async for answer in channel.messages(Answer):
            self._settle(answer.number, answer.value)
            await asyncio.sleep(0)  # thousands of tasks may end at once
        channel.close()
        self._channel = None
        for number in list(self._waiting):
            self._settle(number, None)
            await asyncio.sleep(0)

    def _settle(self, number: int, value: str | None) -> None:
        if (answer := self._waiting.get(number)) and not answer.done():
            answer.set_result(value)


class Sisters:
    def __init__(self, answer: Answerer, runs: Mapping[RunId, NodeRun], network: Network) -> None:
        self._answer_now, self._runs, self._network = answer, runs, network
        self._peers: dict[str, _Peer] = {}
        self._places: WeakValueDictionary[tuple[RunId, int], asyncio.Semaphore] = WeakValueDictionary()

    async def _answer(self, run_id: RunId, question: list[Any]) -> Any:
        # An obit lasts as long as its task, and output must not wait behind a slow launch hook.
        if question[0] in ("obit", "relay"):
            return await self._answer_now(run_id, question)
        # What was published may be 4 MiB, and six times that as JSON.
        at_once = 1 if question[0] == "published" else _QUESTIONS_AT_ONCE
        async with self._places.setdefault((run_id, at_once), asyncio.Semaphore(at_once)):
            return await self._answer_now(run_id, question)

    async def ask(self, run: NodeRun, mom: str, question: list[Any]) -> Any:
        """Ask any MOM of the run, this one too, waiting out a restart. None means no, or no answer.

        The question is repeated if the link breaks, so it must be safe to repeat.
        """
        if mom == run.setting.name:
            return await self._answer(run.id, question)
        address = run.stored.order.addresses.get(mom, "")
        peer = self._peers.setdefault(address, _Peer(address, self._network))
        clock = asyncio.get_running_loop().time
        deadline = clock() + _RECONNECT_SECONDS
        while address and not run.forgotten and (clock() < deadline or question[0] == "obit"):
            with suppress(OSError):
                if (value := await peer.ask(await peer.connection(), run.id, question)) is not None:
                    return json.loads(value)
            await asyncio.sleep(0.2)
        return None

    def _may_ask(self, peer: Peer, run_id: RunId, question: list[Any]) -> bool:
        """Only a MOM that the server has put in the run, and only in its own name."""
        run = self._runs.get(run_id)
        if not run or not is_at(peer, run.stored.order.addresses.get(peer.name, "")):
            return False
        # A sister that has been released may still hand in its last output.
        return (
            question[1] == peer.name if question[0] == "relay" else peer.name in planning.run_of(run.job).moms
        )

    async def serve(self, channel: Channel) -> None:
        async def answer(ask: Ask) -> None:
            question = json.loads(ask.question)
            allowed = channel.peer is None or self._may_ask(channel.peer, ask.run, question)
            value = await self._answer(ask.run, question) if allowed else None
            channel.send(Answer(ask.number, json.dumps(value)))

        under_way: set[asyncio.Task[None]] = set()
        try:
            async for ask in channel.messages(Ask):
                task = asyncio.create_task(answer(ask))
                under_way.add(task)
                task.add_done_callback(under_way.discard)
                await asyncio.sleep(0)
        finally:
            for task in under_way:
                task.cancel()


class Relay:
    """Carries what a sister's tasks have spooled to the job's own output, each byte once."""

    def __init__(self, run: NodeRun, sisters: Sisters) -> None:
        self._run, self._sisters = run, sisters
        self._spools = list(planning.spool_files(run.job, run.setting.home).values())
        self._offsets = [0] * len(self._spools)
        self._busy = asyncio.Lock()

    async def follow(self) -> None:
        """Return when the run has ended here and its last output has gone, or cannot."""
        run = self._run
        await run.until(lambda: run.tether.statuses or run.exited)
        while not run.exited:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_RELAY_SECONDS):
                    await self.flush()
            with suppress(TimeoutError):
                await asyncio.wait_for(run.until_exited(), _RELAY_PAUSE)
        sent = -1
        while sent < (sent := sum(self._offsets)):
            with suppress(TimeoutError):
                return await asyncio.wait_for(self.flush(), _LAST_RELAY_SECONDS)
        return None

    async def flush(self) -> None:
        """Send what has been written up to now."""
        async with self._busy:
            for stream, path in enumerate(self._spools):
                with suppress(FileNotFoundError, BlockingIOError):
                    await self._send(stream, path, os.stat(path).st_size)

    async def _send(self, stream: int, path: str, end: int) -> None:
        run = self._run
        while (offset := self._offsets[stream]) < end:
            # The file is the user's, who could make a blocking open wait with a lease.
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as spool:
                data = os.pread(spool.fileno(), _RELAY_CHUNK, offset)
            question = ["relay", run.setting.name, stream, offset, data.decode("latin-1")]
            reached = (
                await self._sisters.ask(run, planning.run_of(run.job).first_mom, question) if data else None
            )
            if reached is None:
                return
            if reached == offset:
                await asyncio.sleep(_RELAY_PAUSE)  # an interactive job's terminal is behind
            self._offsets[stream] = reached
