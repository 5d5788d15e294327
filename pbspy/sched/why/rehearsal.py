"""Deciding without consequences: the process forks, and the copy runs real cycles on changes of our choice.

A fork copies the policies' own state too, which nothing else could undo. The copy has no link, log or
folder, and its background work is never run.
"""

import gc
import logging
import os
import signal
import warnings
from collections.abc import Callable
from typing import NoReturn, TypeVar

import msgspec

from pbspy.model.decisions import Answer, Changes, Resume, StartJob
from pbspy.model.job import Job
from pbspy.sched.core import Core

LONGEST_LIFE = 30  # seconds

T = TypeVar("T")


class CopyFailed(Exception):
    pass


class ForkedCopy:
    def __init__(self, core: Core, work: Callable[[], object]) -> None:
        self._reply, end = os.pipe()
        try:
            with warnings.catch_warnings():
                # Python warns of locks that other threads hold. Those run background work only.
                warnings.simplefilter("ignore", DeprecationWarning)
                self._pid = os.fork()
            if self._pid == 0:
                _be_the_copy(core, work, end)
        except OSError:
            os.close(self._reply)
            raise
        finally:
            os.close(end)

    def result(self, kind: type[T]) -> T:
        with open(self._reply, "rb") as pipe:
            reply = pipe.read()
        _, status = os.waitpid(self._pid, 0)
        if status != 0:
            raise CopyFailed(reply.decode(errors="replace") or f"it took more than {LONGEST_LIFE} s")
        return msgspec.msgpack.decode(reply, type=kind)


def _be_the_copy(core: Core, work: Callable[[], object], reply: int) -> NoReturn:
    status = 1
    try:
        gc.disable()
        logging.disable()
        signal.set_wakeup_fd(-1)
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGALRM:
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(LONGEST_LIFE)
        _let_go_of_files(keep=reply)
        core.view.folder = None
        with open(reply, "wb") as pipe:
            try:
                pipe.write(msgspec.msgpack.encode(work()))
                status = 0
            except Exception as error:
                pipe.write(ascii(error).encode())
    finally:
        os._exit(status)


def _let_go_of_files(keep: int) -> None:
    """Or the copy would hold the scheduler's lock and link. Their numbers stay taken: libuv closes some
    at each fork, and must not hit a pipe of ours."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {keep, nothing}:
        os.dup2(nothing, descriptor)


def rehearse(core: Core, work: Callable[[], T], kind: type[T]) -> T:
    """The result of `work`, and none of its effects."""
    return ForkedCopy(core, work).result(kind)


def nodes_given(core: Core, job: Job, changes: Changes, now: int | None = None) -> tuple[str, ...]:
    """Apply `changes` and run a cycle, in a copy only. Where the job, or its next subjob, then starts."""
    mirror = core.mirror
    if now is None:
        now = mirror.now
    started = None if job.array else mirror.known_jobs.running.get(job.id)
    if started is None:
        core.apply(changes, now)
        for decision in list(core.cycle(now)):
            start = decision.start if isinstance(decision, Answer) else decision
            if isinstance(start, StartJob | Resume):
                other = mirror.known_jobs.by_id[start.job_id]
                if job.id in (other.id, other.array_id):
                    started = other
                    break
    placement = started.run.placement if started and started.run else ()
    return tuple(dict.fromkeys(share.node for chunk in placement for share in chunk))


def ended(job: Job, now: int) -> Job:
    return msgspec.structs.replace(job, state="F", ended=now)
