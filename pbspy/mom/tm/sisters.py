"""Between the MOMs of one run: questions about its tasks, and the output of those on sisters."""

import asyncio
import json
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import cast
from weakref import WeakValueDictionary

from pbspy.link.channel import Channel
from pbspy.link.network import Network, is_at
from pbspy.link.replies import AwaitedReplies
from pbspy.link.tls import Peer
from pbspy.model.record import Message
from pbspy.model.run import RunId
from pbspy.mom import planning
from pbspy.mom.run import NodeRun
from pbspy.mom.supervisor import asking
from pbspy.mom.supervisor.asking import AnswerT, ForMom, TaskQuestion

log = logging.getLogger(__name__)

REJECTED = -1  # in place of a new task's number: a hook has refused it

_RECONNECT_SECONDS = 60
_QUESTIONS_AT_ONCE = 8  # to one supervisor, whose answers may be large
_RELAY_CHUNK = 1 << 17
_RELAY_PAUSE = 0.2
_LAST_RELAY_SECONDS = 10


class Ask(Message, frozen=True):
    number: int
    run: RunId
    question: str  # a `TaskQuestion` as JSON, since arguments and variables need not be UTF-8


class Answer(Message, frozen=True):
    number: int
    value: str


Answerer = Callable[[RunId, ForMom], Awaitable[object]]


class _Peer:
    def __init__(self, address: str, network: Network) -> None:
        self._address = address
        self._network = network
        self._channel: Channel | None = None
        self._connecting = asyncio.Lock()
        self._listening: asyncio.Task[None] | None = None
        self._replies = AwaitedReplies[str | None]()

    async def connection(self) -> Channel:
        async with self._connecting:
            if self._channel is None:
                self._channel = await self._network.connect_to_sister(self._address)
                self._listening = asyncio.create_task(self._listen(self._channel))
            return self._channel

    async def ask(self, channel: Channel, run: RunId, question: TaskQuestion[AnswerT]) -> str | None:
        """None if the link broke first."""
        with self._replies.expect() as (number, reply):
            channel.send(Ask(number, run, json.dumps(question.as_list())))
            return await reply

    async def _listen(self, channel: Channel) -> None:
        async for answer in channel.messages(Answer):
            self._replies.settle(answer.number, answer.value)
            await asyncio.sleep(0)  # thousands of tasks may end at once
        channel.close()
        self._channel = None
        for reply in self._replies.unanswered():
            if not reply.done():
                reply.set_result(None)
            await asyncio.sleep(0)


class Sisters:
    def __init__(self, answer: Answerer, runs: Mapping[RunId, NodeRun], network: Network) -> None:
        self._answer_now = answer
        self._runs = runs
        self._network = network
        self._peers: dict[str, _Peer] = {}
        self._places: WeakValueDictionary[tuple[RunId, int], asyncio.Semaphore] = WeakValueDictionary()

    async def _answer(self, run_id: RunId, question: ForMom) -> object:
        # An obit lasts as long as its task, and output must not wait behind a slow launch hook.
        if isinstance(question, asking.AwaitTaskEnd | asking.RelayOutput):
            return await self._answer_now(run_id, question)
        # What was published may be 4 MiB, and six times that as JSON.
        at_once = 1 if isinstance(question, asking.FetchPublished) else _QUESTIONS_AT_ONCE
        async with self._places.setdefault((run_id, at_once), asyncio.Semaphore(at_once)):
            return await self._answer_now(run_id, question)

    async def ask(self, run: NodeRun, mom: str, question: TaskQuestion[AnswerT]) -> AnswerT | None:
        """Ask any MOM of the run, this one too, waiting out a restart. None means no, or no answer.

        The question is repeated if the link breaks, so it must be safe to repeat.
        """
        if mom == run.context.name:
            return cast("AnswerT | None", await self._answer(run.id, cast(ForMom, question)))
        address = run.stored.order.addresses.get(mom, "")
        peer = self._peers.setdefault(address, _Peer(address, self._network))
        clock = asyncio.get_running_loop().time
        deadline = clock() + _RECONNECT_SECONDS
        waits_for_ever = isinstance(question, asking.AwaitTaskEnd)
        while address and not run.forgotten and (waits_for_ever or clock() < deadline):
            with suppress(OSError):
                if (value := await peer.ask(await peer.connection(), run.id, question)) is not None:
                    return cast("AnswerT | None", json.loads(value))
            await asyncio.sleep(0.2)
        return None

    def _may_ask(self, peer: Peer, run_id: RunId, question: ForMom) -> bool:
        """Only a MOM that the server has put in the run, and only in its own name."""
        run = self._runs.get(run_id)
        if not run or not is_at(peer, run.stored.order.addresses.get(peer.name, "")):
            return False
        # A sister that has been released may still hand in its last output.
        if isinstance(question, asking.RelayOutput):
            return question.mom == peer.name
        return peer.name in planning.run_of(run.job).moms

    async def serve(self, channel: Channel) -> None:
        async def answer(ask: Ask) -> None:
            value = None
            question = asking.for_mom(json.loads(ask.question))
            if question is None:
                log.error(
                    "a sister asks the unknown question %.40r", ask.question, extra={"job": ask.run.job_id}
                )
            elif channel.peer is None or self._may_ask(channel.peer, ask.run, question):
                value = await self._answer(ask.run, question)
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


class OutputRelay:
    """Carries what a sister's tasks have spooled to the job's own output, each byte once."""

    def __init__(self, run: NodeRun, sisters: Sisters) -> None:
        self._run = run
        self._sisters = sisters
        self._spools = list(planning.spool_files(run.job, run.context.home).values())
        self._offsets = [0] * len(self._spools)
        self._busy = asyncio.Lock()

    async def follow(self) -> None:
        """Return when the run has ended here and its last output has gone, or cannot."""
        run = self._run
        await run.until(lambda: run.supervisor_link.statuses or run.exited)
        while not run.exited:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_RELAY_SECONDS):
                    await self.flush()
            with suppress(TimeoutError):
                await asyncio.wait_for(run.until_exited(), _RELAY_PAUSE)
        # The rest may take long, so it is given up only when none of it moves.
        while True:
            sent_before = sum(self._offsets)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.flush(), _LAST_RELAY_SECONDS)
                return
            if sum(self._offsets) <= sent_before:
                return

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
            if not data:
                return
            question = asking.RelayOutput(run.context.name, stream, offset, data.decode("latin-1"))
            reached = await self._sisters.ask(run, planning.run_of(run.job).first_mom, question)
            if reached is None:
                return
            if reached == offset:
                await asyncio.sleep(_RELAY_PAUSE)  # an interactive job's terminal is behind
            self._offsets[stream] = reached
