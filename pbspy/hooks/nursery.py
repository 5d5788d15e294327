"""A daemon's end of the host: the process that loads the hooks once and forks the workers."""

import asyncio
import logging
import socket
import subprocess
import sys
from collections.abc import Sequence

from pbspy.hooks.protocol import Load, Loaded, Log, Setting
from pbspy.hooks.worker import Source, Worker, WorkerLost
from pbspy.model.hook import Hook

LOAD_SECONDS = 30

log = logging.getLogger(__name__)


class Nursery:
    def __init__(self, source: Source, load_seconds: float = LOAD_SECONDS) -> None:
        self._source, self._load_seconds = source, load_seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._requests: socket.socket | None = None

    async def load(self, hooks: Sequence[Hook], setting: Setting) -> list[Loaded]:
        """Start a new host. A plugin that hangs or kills it while loading is left out of the next try."""
        results: dict[str, Loaded] = {}
        remaining = {f"{hook.kind} {hook.name}": hook for hook in hooks}
        keys = list(remaining)
        while remaining and (culprit := await self._try(remaining, setting, results)):
            del remaining[culprit]
        return [results[key] for key in keys]

    async def _try(self, hooks: dict[str, Hook], setting: Setting, results: dict[str, Loaded]) -> str | None:
        host = self._spawn()
        load: Load | None = Load(tuple(hooks.values()), setting)
        for key in hooks:
            try:
                results[key] = await host.receive(self._load_seconds, _write, load)
            except WorkerLost as lost:
                results[key] = Loaded(problem=f"while loading, it {lost}")
                self.close()
                return key
            load = None
        host.close()
        return None

    def _spawn(self) -> Worker:
        self.close()
        host = Worker(self._source)
        self._requests, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._requests.setblocking(False)
        with far:
            descriptors = [far.fileno(), *host.far_ends]
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "pbspy.hooks.host", *map(str, descriptors)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
            except OSError:
                host.close()
                raise
        host.handed_over()
        host.pid = self._process.pid
        return host

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    async def fork(self) -> Worker:
        worker = Worker(self._source)
        try:
            while not self._request(worker):
                await asyncio.sleep(0.005)
        except BaseException:
            worker.close()
            raise
        worker.handed_over()
        return worker

    def _request(self, worker: Worker) -> bool:
        if self._requests is None:
            raise BrokenPipeError("the hook host is not running")
        try:
            socket.send_fds(self._requests, [b"w"], worker.far_ends)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        """Workers that are busy finish their event; those already asked for are still forked."""
        if self._requests:
            self._requests.close()
        if process := self._process:
            asyncio.get_running_loop().call_later(1, _reap, process)
        self._process = self._requests = None


def _reap(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def _write(line: Log) -> None:
    log.log(line.level, "%s", line.text)
