"""A daemon's end of one hook process: it passes messages, and kills a process that oversteps."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import TypeVar

import msgspec

from pbspy import framing, linux
from pbspy.hooks.messages.protocol import (
    DUMP_SIGNAL,
    MAX_FRAME,
    MEMORY_LIMIT,
    SCRIPT_PART,
    Born,
    JobScriptPart,
    Log,
    RunRequest,
    frame,
    unframe,
)
from pbspy.model.hook import Found, Read
from pbspy.model.record import Message, replace

_WATCH_SECONDS = 0.2
_DUMP_SECONDS = 10  # to write its stack; only a process that is stuck in the kernel needs them all
_PAGE = os.sysconf("SC_PAGE_SIZE")

log = logging.getLogger(__name__)

ReplyT = TypeVar("ReplyT", bound=Message)
Source = Callable[[Read], Awaitable[Found]]


class WorkerLost(Exception):
    def __init__(self, cause: str, late: bool) -> None:
        super().__init__(cause)
        self.late = late


class WorkerHandle:
    """`far_ends` go to the process: its socket, its dump file, and a pipe that closes with the daemon."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._socket, far = socket.socketpair()
        self._dump = linux.memory_file("hook-dump")
        lifeline, self._lifeline = os.pipe()
        self.far_ends = [far.detach(), os.dup(self._dump), lifeline]
        self._buffer = bytearray()
        self._closed = self._ended = False
        self._arrival: asyncio.Future[None] | None = None
        self._alarm: tuple[float, float] | None = None  # during `receive`: the seconds allowed, and their end
        self._overstep: WorkerLost | None = None
        self._watching = False
        self._loop = asyncio.get_running_loop()
        # Watched for good: a new watch for each answer costs more than a trivial hook (benchmarks/hooks.py).
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket.fileno(), self._on_readable)
        self.pid = 0

    def handed_over(self) -> None:
        while self.far_ends:
            os.close(self.far_ends.pop())

    async def send(self, message: Message) -> None:
        # A dead process shows itself at the next `receive`.
        with suppress(OSError):
            await self._loop.sock_sendall(self._socket, frame(message))

    async def receive(self, expected: type[ReplyT], seconds: float, first: Message | None = None) -> ReplyT:
        """Send `first`, then return the next answer, or kill the process and raise WorkerLost."""
        self._alarm = seconds, monotonic() + seconds
        if not self._watching:
            self._watch_later()
        try:
            try:
                return await self._answer(expected, first)
            except (OSError, EOFError, ValueError, msgspec.DecodeError):
                raise await self._lost() from None
        except asyncio.CancelledError:
            self.kill()
            raise
        finally:
            self._alarm = None

    def _watch_later(self) -> None:
        self._watching = True
        self._loop.call_later(_WATCH_SECONDS, self._watch)

    def _watch(self) -> None:
        """One timer serves all the events that pass before it is due."""
        self._watching = False
        if not self._alarm or self._closed:
            return
        seconds, deadline = self._alarm
        if monotonic() >= deadline:
            self._stop(WorkerLost(f"ran for more than {seconds:g} s", late=True))
        elif self._memory() > MEMORY_LIMIT:
            self._stop(WorkerLost(f"used more than {MEMORY_LIMIT >> 20} MB", late=False))
        else:
            self._watch_later()

    def _stop(self, overstep: WorkerLost) -> None:
        """Have the process write its stack and die, and end every wait for it."""
        self._overstep = overstep
        with suppress(OSError):
            if self.pid:
                os.kill(self.pid, DUMP_SIGNAL)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    async def _answer(self, expected: type[ReplyT], first: Message | None) -> ReplyT:
        if isinstance(first, RunRequest) and len(first.call.script) > SCRIPT_PART:
            script = first.call.script
            for start in range(0, len(script), SCRIPT_PART):
                await self.send(JobScriptPart(script[start : start + SCRIPT_PART]))
                await asyncio.sleep(0)
            first = replace(first, call=replace(first.call, script=b""))
        if first:
            await self.send(first)
        while True:
            while (message := self._next()) is None:
                await self._more()
            match message:
                case Born():
                    self.pid = message.pid
                case Log():
                    log.log(message.level, "%s", message.text, extra={"job": message.job, "hook": True})
                case Read():
                    await self.send(await self._source(message))
                case _ if isinstance(message, expected):
                    return message
                case _:
                    raise ValueError(f"{type(message).__name__} in place of {expected.__name__}")

    def _next(self) -> Message | None:
        """None until a whole frame has come."""
        if self._overstep:
            raise EOFError
        body = framing.take_sized(self._buffer, MAX_FRAME)
        return None if body is None else unframe(body)

    def _more(self) -> asyncio.Future[None]:
        if self._ended:
            raise EOFError
        self._arrival = self._loop.create_future()
        return self._arrival

    def _on_readable(self) -> None:
        try:
            part = self._socket.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            part = b""
        self._buffer += part
        if not part or len(self._buffer) > MAX_FRAME:
            self._ended = True
            self._loop.remove_reader(self._socket.fileno())
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def _lost(self) -> WorkerLost:
        deadline = self._loop.time() + _DUMP_SECONDS
        while self._overstep and self._memory() and self._loop.time() < deadline:
            await asyncio.sleep(0.01)
        cause = self._overstep or WorkerLost("ended its process", late=False)
        stack = os.pread(self._dump, 1 << 14, 0).decode(errors="replace")
        own_frames = (str(Path(__file__).parents[1]), "/pluggy/", "<frozen runpy>")
        lines = [line for line in stack.splitlines() if line and not any(own in line for own in own_frames)]
        self.kill()
        return WorkerLost("\n".join([str(cause), *lines]), cause.late)

    def _memory(self) -> int:
        try:
            return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * _PAGE
        except OSError:
            return 0

    @property
    def alive(self) -> bool:
        return not (self._closed or self._ended)

    @property
    def idle(self) -> bool:
        """Between events: alive, and with nothing left to say."""
        if self._closed or self._buffer:
            return False
        try:
            self._socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def kill(self) -> None:
        """The process, and whatever it has started."""
        if self.pid and not self._closed:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self.close()

    def close(self) -> None:
        """An idle process exits by itself; what its hooks left in the background goes on."""
        if not self._closed:
            self._closed = True
            self.handed_over()
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
            os.close(self._dump)
            os.close(self._lifeline)
