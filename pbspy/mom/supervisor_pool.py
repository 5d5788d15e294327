"""The MOM's side of its supervisors: the zygote, the idle ones, and the link to each."""

import asyncio
import json
import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pbspy
from pbspy import framing
from pbspy.link.channel import bind_unix
from pbspy.mom.home import MomHome
from pbspy.mom.supervisor.messages import FromSupervisor

log = logging.getLogger(__name__)

_SPARE = 2
# Isolated and without site-packages. No word of it may look like the MOM to `pkill -f`.
_ZYGOTE = "import sys; sys.path.append('.'); import pbspy.mom.supervisor.zygote as z; z.main()"


class SupervisorConnection(asyncio.Protocol):
    """`listener` gets each message, and then None when the supervisor is gone."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.alive = True
        self.listener: Callable[[FromSupervisor | None], None] = lambda _: None
        self.pid = 0  # until it has said
        self._received = bytearray()
        self._transport: Any = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        for line in framing.take_lines(self._received, data):
            message: FromSupervisor = json.loads(line)
            if "pid" in message:
                self.pid = message["pid"]
            self.listener(message)

    def connection_lost(self, error: Exception | None) -> None:
        self.alive = False
        self.listener(None)

    def send(self, message: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.writelines((message, framing.LINE_END))  # it may be too long to copy

    def close(self) -> None:
        """An idle supervisor then exits; a busy one carries on."""
        self.alive = False
        self._transport.abort()

    def kill(self) -> bool:
        # While its socket is open, the pid can be nobody else's.
        if not self.alive or not self.pid:
            return False
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        self.close()
        return True


class SupervisorPool:
    def __init__(self, home: MomHome) -> None:
        self._home = home
        self._folder = os.open(home.supervisors, os.O_PATH)
        self._idle: list[SupervisorConnection] = []
        self._fewest_idle = 0
        self._forking = asyncio.Lock()
        self._start_zygote()

    async def hire(self) -> SupervisorConnection:
        while self._idle:
            supervisor = self._idle.pop()
            self._fewest_idle = min(self._fewest_idle, len(self._idle))
            if supervisor.alive:
                return supervisor
            self.remove_socket(supervisor.name)
        name = secrets.token_hex(8)
        async with self._forking:
            with bind_unix(self._home.supervisors / name, 0o600) as listener:
                listener.listen(16)
                supervisor = await self._connect(name)
                await self._hand_over(listener, name)
        return supervisor

    async def find(self, name: str) -> SupervisorConnection | None:
        try:
            return await self._connect(name)
        except (ConnectionRefusedError, FileNotFoundError):
            self.remove_socket(name)
            return None

    def release(self, supervisor: SupervisorConnection) -> None:
        supervisor.listener = lambda _: None
        self._idle.append(supervisor)

    def remove_socket(self, name: str) -> None:
        (self._home.supervisors / name).unlink(missing_ok=True)

    def remove_sockets_except(self, names: set[str]) -> None:
        for name in set(os.listdir(self._home.supervisors)) - names:
            self.remove_socket(name)

    def dismiss_unused(self) -> None:
        """Let go of those that nothing has needed since the last call."""
        for _ in range(self._fewest_idle - _SPARE):
            self._idle.pop(0).close()
        self._fewest_idle = len(self._idle)

    async def _connect(self, name: str) -> SupervisorConnection:
        link = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            link.connect(f"/proc/self/fd/{self._folder}/{name}")
        except OSError:
            link.close()
            raise
        _, supervisor = await asyncio.get_running_loop().create_unix_connection(
            lambda: SupervisorConnection(name), sock=link
        )
        return supervisor

    async def _hand_over(self, listener: socket.socket, name: str) -> None:
        while True:
            try:
                socket.send_fds(self._to_zygote, [bytes(self._home.supervisors / name)], [listener.fileno()])
                return
            except BlockingIOError:
                await asyncio.sleep(0.01)
            except ConnectionError:
                log.error("the zygote has died; starting another")
                self._zygote.wait()
                # The old socket stays until there is a new one, so that a failure here is tried again.
                broken = self._to_zygote
                self._start_zygote()
                broken.close()

    def _start_zygote(self) -> None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        encoding = f"utf8={int(sys.getfilesystemencoding() == 'utf-8')}"
        with theirs, (self._home.private / "supervisors.err").open("ab") as errors:
            os.fchmod(errors.fileno(), 0o600)  # an error may quote a job's variables
            self._zygote = subprocess.Popen(
                [sys.executable, "-IS", "-X", encoding, "-c", _ZYGOTE],
                cwd=Path(pbspy.__file__).parent.parent,
                stdin=theirs.fileno(),
                stdout=errors,
                stderr=errors,
                start_new_session=True,
            )
        ours.setblocking(False)
        self._to_zygote = ours
