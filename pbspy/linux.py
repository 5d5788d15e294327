"""What pbspy asks of Linux beyond what every Python offers. It needs only the standard library.

conda's Python is built against an old C library, so it has no `os.memfd_create` and nothing about pidfds.
"""

import ctypes
import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

_MFD_CLOEXEC = 1
_PIDFD_SEND_SIGNAL = 424  # on every architecture
_OOM_SCORE = "/proc/self/oom_score_adj"
_NEVER_KILLED = -1000
_FIRST_PAUSE = 0.0005
_LONGEST_PAUSE = 0.02

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    """A function of the C library that fails with -1, and takes only integers and pointers."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*words)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def memory_file(name: str) -> int:
    """The descriptor of a new file that is on no disk."""
    return call("memfd_create", name.encode(), _MFD_CLOEXEC)


def send_signal(pid: int, number: int, is_the_one: Callable[[], bool]) -> None:
    """Signal the process that has `pid`, unless it has ended or `is_the_one` finds a later one there."""
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        handle = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            if is_the_one():
                call("syscall", _PIDFD_SEND_SIGNAL, handle, number, None, 0)
        except OSError as error:
            if error.errno == errno.ESRCH:
                raise
            # Before Linux 5.1, only the time that pids take to come round guards this instant.
            os.kill(pid, number)
        finally:
            os.close(handle)


def poll_until(done: Callable[[], object], seconds: float) -> None:
    """For the end of a process, of which Linux 4.18 tells no descriptor."""
    deadline = time.monotonic() + seconds
    pause = _FIRST_PAUSE
    while not done() and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(2 * pause, _LONGEST_PAUSE)


def shun_oom_killer() -> None:
    """For a daemon, before it starts any process. It takes root."""
    _set_oom_score(_NEVER_KILLED)


def face_oom_killer() -> None:
    """For a daemon's child that runs the site's code."""
    if _oom_score() < 0:
        _set_oom_score(0)


@contextmanager
def children_face_oom_killer() -> Iterator[None]:
    """A child inherits the score, and the lowest that it may choose for itself."""
    score = _oom_score()
    face_oom_killer()
    try:
        yield
    finally:
        if score < 0:
            _set_oom_score(score)


@cache
def _oom_score() -> int:
    with suppress(OSError), open(_OOM_SCORE, "rb", buffering=0) as file:
        return int(file.read())
    return 0


def _set_oom_score(score: int) -> None:
    with suppress(OSError), open(_OOM_SCORE, "wb", buffering=0) as file:
        file.write(b"%d" % score)
