"""A run's standard output and error: open while it runs, and delivered when it has ended."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress

from pbspy.mom.supervisor.account import Account
from pbspy.mom.supervisor.plan import Remote, Stream

_CHUNK = 1 << 20


def _open_target(owner: Account, stream: Stream, umask: int, append: bool) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if append else os.O_TRUNC)
    path = os.path.join(owner.home, stream["target"]["path"])
    with owner.acting():
        if os.path.isdir(path):
            path = os.path.join(path, os.path.basename(stream["spool"]))
        # Without O_NONBLOCK, a FIFO that nobody reads would hold the supervisor for ever.
        descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666 & ~umask)
    os.set_blocking(descriptor, True)
    return descriptor


def open_stream(owner: Account, stream: Stream, umask: int, append: bool) -> int:
    """Output that cannot be written in place is spooled, and gets another chance at the end."""
    if stream["in_place"]:
        with suppress(OSError):
            descriptor = _open_target(owner, stream, umask, append)
            found = os.fstat(descriptor)
            # A pipe or a terminal that is not read would hold the supervisor, and with it the job's limits.
            if stat.S_ISREG(found.st_mode) or os.path.samestat(found, os.stat(os.devnull)):
                return descriptor
            os.close(descriptor)
    return owner.create(stream["spool"], 0o666 & ~umask | 0o600)


def copy_here(
    owner: Account, stream: Stream, umask: int, append: bool, keep_alive: Callable[[], None]
) -> None:
    with open(stream["spool"], "rb", buffering=0) as spool:
        left = os.fstat(spool.fileno()).st_size
        with open(_open_target(owner, stream, umask, append), "wb") as target:
            while left > 0 and (data := spool.read(min(left, _CHUNK))):
                # As the owner, so that quotas hold.
                with owner.acting():
                    target.write(data)
                    target.flush()
                left -= len(data)
                keep_alive()


def merge(owner: Account, first: Stream, second: Stream, keep_alive: Callable[[], None]) -> None:
    """Make one spool of two, since scp cannot append."""
    with suppress(OSError):
        if os.path.exists(first["spool"]):
            copy_here(
                owner, second | {"target": Remote(host="", path=first["spool"])}, 0o077, True, keep_alive
            )
            os.unlink(second["spool"])


def remove_written_in_place(owner: Account, stream: Stream) -> None:
    path = os.path.join(owner.home, stream["target"]["path"])
    with suppress(OSError), owner.acting():
        if stat.S_ISREG(os.lstat(path).st_mode):
            os.unlink(path)


def keep(stream: Stream, folder: str) -> str:
    """Move output that could not be delivered out of the spool, without replacing an earlier attempt's."""
    path = wanted = os.path.join(folder, os.path.basename(stream["spool"]))
    number = 1
    while os.path.lexists(path):
        number += 1
        path = f"{wanted}.{number}"
    try:
        os.rename(stream["spool"], path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        path = stream["spool"] + os.path.basename(path).removeprefix(os.path.basename(wanted)) + ".kept"
        os.rename(stream["spool"], path)
    return path
