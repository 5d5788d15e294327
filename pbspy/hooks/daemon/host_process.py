"""A daemon's end of the host: the process that loads the hooks once and forks the workers."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Sequence

from pbspy.hooks.daemon.worker_handle import Source, WorkerHandle, WorkerLost
from pbspy.hooks.messages.protocol import FORK, LOAD, HookContext, Load, Loaded
from pbspy.model.hook import Hook

LOAD_SECONDS = 30


class HostProcess:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._process: subprocess.Popen[bytes] | None = None
        self._requests: socket.socket | None = None

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    async def load(self, hooks: Sequence[Hook], context: HookContext) -> list[Loaded]:
        """Workers forked from now on have these hooks. A plugin that hangs or kills the host is left out."""
        culprits: dict[int, Loaded] = {}
        while remaining := [index for index in range(len(hooks)) if index not in culprits]:
            connection = await self._open(LOAD)
            load = Load(tuple(hooks[index] for index in remaining), context)
            results = dict(culprits)
            try:
                for index in remaining:
                    first = load if index == remaining[0] else None
                    results[index] = await connection.receive(Loaded, LOAD_SECONDS, first)
            except WorkerLost as lost:
                self.close()
                # Loading a script runs none of it, so it is never to blame.
                if not connection.pid or hooks[index].kind == "script":
                    raise ChildProcessError(f"it {lost}") from None
                culprits[index] = Loaded(problem=f"while loading, it {lost}")
            else:
                connection.close()
                return [results[index] for index in range(len(hooks))]
        return [culprits[index] for index in range(len(hooks))]

    async def fork(self) -> WorkerHandle:
        return await self._open(FORK)

    def close(self) -> None:
        """Workers that are busy finish their event; those already asked for are still forked."""
        if self._requests:
            self._requests.close()
        if self._process:
            asyncio.get_running_loop().call_later(1, _reap, self._process)
        self._process = self._requests = None

    async def _open(self, request: bytes) -> WorkerHandle:
        if request == LOAD and not self.alive:
            self._spawn()
        worker = WorkerHandle(self._source)
        try:
            while not self._send(request, worker):
                await asyncio.sleep(0.005)
        except BaseException:
            worker.close()
            raise
        worker.handed_over()
        return worker

    def _send(self, request: bytes, worker: WorkerHandle) -> bool:
        if self._requests is None:
            raise BrokenPipeError("the hook host is not running")
        try:
            socket.send_fds(self._requests, [request], worker.far_ends)
        except BlockingIOError:
            return False
        return True

    def _spawn(self) -> None:
        self.close()
        self._requests, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._requests.setblocking(False)
        with far:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "pbspy.hooks.worker.host", str(far.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[far.fileno()],
                start_new_session=True,
            )


def _reap(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
