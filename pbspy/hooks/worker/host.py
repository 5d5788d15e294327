"""The process that loads the hooks and forks a worker on each request; and the workers' loop.

It is started afresh and not forked from a daemon, so site code never sees a daemon's memory,
sockets or locks.
"""

import faulthandler
import fcntl
import gc
import grp
import os
import pwd
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import TypeVar

from pbspy import framing, linux
from pbspy.hooks.messages.calls import Call
from pbspy.hooks.messages.protocol import (
    DUMP_SIGNAL,
    FORK,
    LOAD,
    MEMORY_LIMIT,
    Born,
    HookContext,
    HookStep,
    JobScriptPart,
    Load,
    Log,
    RunRequest,
    frame,
    unframe,
)
from pbspy.hooks.worker.pipeline import Pipeline
from pbspy.model.hook import Found, Hook, Read
from pbspy.model.job import Job
from pbspy.model.record import Message, replace

# A worker retires before a slow leak can fail an innocent event.
_LEAKED_KB = MEMORY_LIMIT // 4 // 1024
_LEAKED_DESCRIPTORS = 256
_LONGEST_FROM_DAEMON = 1 << 32  # the daemon is trusted
_REHEARSAL = b"import pbs\npbs.select(1), pbs.event().job.Resource_List.mem\npbs.event().accept()"

MessageT = TypeVar("MessageT", bound=Message)


class _DaemonConnection:
    """This process's end of its `WorkerHandle`."""

    def __init__(self, descriptor: int, dump: int, lifeline: int) -> None:
        self._descriptors = descriptor, dump, lifeline
        for each in self._descriptors:
            os.set_inheritable(each, False)
        self._socket = socket.socket(fileno=descriptor)
        self._reader = self._socket.makefile("rb")
        self._lock = threading.RLock()  # a hook may have threads
        self._pid = os.getpid()
        self._lifeline = lifeline
        faulthandler.register(DUMP_SIGNAL, dump, all_threads=False, chain=True)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self._pid)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        self.send(Born(self._pid))

    def die_with_daemon(self, armed: bool) -> None:
        """While armed, the kernel kills this process group when the daemon's end of the pipe closes."""
        fcntl.fcntl(self._lifeline, fcntl.F_SETFL, os.O_ASYNC if armed else 0)

    def send(self, message: Message) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                self._socket.sendall(frame(message))

    def receive(self, expected: type[MessageT]) -> MessageT | None:
        """None once the daemon has closed its end."""
        parts = []
        while length := framing.body_size(self._reader.read(framing.SIZE_BYTES), _LONGEST_FROM_DAEMON):
            message = unframe(self._reader.read(length))
            if isinstance(message, JobScriptPart):
                parts.append(message.data)
                continue
            if parts and isinstance(message, RunRequest):
                message = replace(message, call=replace(message.call, script=b"".join(parts)))
            assert isinstance(message, expected)
            return message
        return None

    def ask(self, question: Read) -> Found:
        if os.getpid() != self._pid:
            return Found(problem="a process that a hook has forked cannot ask the server")
        with self._lock:
            self.send(question)
            found = self.receive(Found)
        return Found(problem="the daemon has gone") if found is None else found

    def close(self) -> None:
        faulthandler.unregister(DUMP_SIGNAL)
        self._reader.close()
        self._socket.close()
        for descriptor in self._descriptors[1:]:
            os.close(descriptor)


def _load(connection: _DaemonConnection, previous: Pipeline) -> Pipeline:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.unfreeze()
    load = connection.receive(Load)
    if load is None:
        os._exit(0)  # the daemon has gone
    pipeline = Pipeline(load.context, previous)
    for hook in load.hooks:
        connection.die_with_daemon(True)
        loaded = pipeline.load(hook)
        connection.die_with_daemon(False)
        connection.send(loaded)
    connection.close()
    _rehearse(load.context)
    signal.signal(signal.SIGCHLD, _reap)
    _reap()
    return pipeline


def _prepare_for_workers(pipeline: Pipeline) -> None:
    """Not at each load: this takes time for every hook, and an admin may import a thousand in a row."""
    pipeline.register()
    # Keeps a worker's collector from copying the pages that it shares with this process.
    gc.freeze()


def _rehearse(context: HookContext) -> None:
    """Take a worker's path here, so that no fork has to build the select parser or fill a cache."""
    pipeline = Pipeline(replace(context, folder=""))
    pipeline.load(Hook(name="rehearsal", events=("execjob_begin",), script=_REHEARSAL))
    pipeline.register()

    def tell(message: Log | HookStep) -> None:
        _as_received(message)

    run = RunRequest(Call("execjob_begin", job=Job(id="0", number=0)), ("rehearsal",))
    pipeline.run(_as_received(run), lambda _: Found(), tell)


def _as_received(message: MessageT) -> MessageT:
    received = unframe(frame(message)[framing.SIZE_BYTES :])
    assert isinstance(received, type(message))
    return received


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _work(pipeline: Pipeline, descriptors: list[int]) -> None:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connection = _DaemonConnection(*descriptors)
    names: tuple[str, ...] = ()

    def tell(message: Log | HookStep) -> None:
        nonlocal names
        if isinstance(message, HookStep):
            signal.alarm(0)
            names = names[1:]
            more_to_come = message.verdict.rejection is None and len(names) > 0
            # After the last step the daemon may close the pipe, and must not kill what a hook left behind.
            connection.die_with_daemon(more_to_come)
            if _worn_out():
                message = replace(message, worn_out=True)
        connection.send(message)

    while run := connection.receive(RunRequest):
        if run.as_user and run.call.job:
            _become(run.call.job.user, run.call.job.group)
        names = run.names
        connection.die_with_daemon(True)
        pipeline.run(run, connection.ask, tell)


def _worn_out() -> bool:
    try:
        lowest_free = os.dup(0)
    except OSError:
        return True
    os.close(lowest_free)
    return (
        lowest_free > _LEAKED_DESCRIPTORS or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > _LEAKED_KB
    )


def _become(user: str, group: str) -> None:
    account = pwd.getpwnam(user)
    if os.geteuid() == 0:
        gid = grp.getgrnam(group).gr_gid if group else account.pw_gid
        os.initgroups(user, gid)
        os.setgid(gid)
        os.setuid(account.pw_uid)
    os.environ.update(HOME=account.pw_dir, USER=user, LOGNAME=user)
    with suppress(OSError):
        os.chdir(account.pw_dir)


def main() -> None:
    requests = socket.socket(fileno=int(sys.argv[1]))
    requests.set_inheritable(False)
    linux.face_oom_killer()
    signal.signal(DUMP_SIGNAL, signal.SIG_DFL)
    pipeline = Pipeline(HookContext())
    prepared = False
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 1, 3)
        if request == LOAD:
            pipeline = _load(_DaemonConnection(*descriptors), pipeline)
            prepared = False
        elif request == FORK:
            if not prepared:
                _prepare_for_workers(pipeline)
                prepared = True
            _fork(pipeline, requests, descriptors)
        else:
            # A plugin's threads must not keep this process alive.
            os._exit(0)


def _fork(pipeline: Pipeline, requests: socket.socket, descriptors: list[int]) -> None:
    # If there is no process to be had, the daemon sees the connection close.
    with suppress(OSError):
        if os.fork() == 0:
            try:
                requests.close()
                _work(pipeline, descriptors)
            finally:
                os._exit(0)
    for descriptor in descriptors:
        os.close(descriptor)


if __name__ == "__main__":
    main()
