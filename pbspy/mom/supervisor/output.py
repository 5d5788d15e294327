"""A run's standard output and error: open while it runs, and delivered when it has ended."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, count
from typing import BinaryIO

from pbspy.mom.supervisor.account import JobOwner
from pbspy.mom.supervisor.plan import Progress, Remote, Stream

_CHUNK = 1 << 20


def _open_target(owner: JobOwner, stream: Stream, umask: int, append: bool) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if append else os.O_TRUNC)
    path = os.path.join(owner.home, stream["target"]["path"])
    with owner.acting():
        if os.path.isdir(path):
            path = os.path.join(path, os.path.basename(stream["spool"]))
        # Without O_NONBLOCK, a FIFO that nobody reads would hold the supervisor for ever.
        descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666 & ~umask)
    os.set_blocking(descriptor, True)
    return descriptor


def open_in_place(owner: JobOwner, stream: Stream, umask: int, append: bool) -> int | None:
    """Output that cannot be written in place is spooled, and gets another chance at the end."""
    if stream["in_place"]:
        with suppress(OSError):
            descriptor = _open_target(owner, stream, umask, append)
            found = os.fstat(descriptor)
            # A pipe or a terminal that is not read would hold the job's tasks.
            if stat.S_ISREG(found.st_mode) or os.path.samestat(found, os.stat(os.devnull)):
                return descriptor
            os.close(descriptor)
    return None


def open_spool(owner: JobOwner, stream: Stream, umask: int) -> int:
    """An empty file can be made on a full disk, where all that the job writes would be lost."""
    if is_full(os.path.dirname(stream["spool"])):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), stream["spool"])
    return owner.create(stream["spool"], 0o666 & ~umask | 0o600)


def is_full(folder: str) -> bool:
    """For users, who cannot have the blocks that are kept for root."""
    disk = os.statvfs(folder)
    return disk.f_blocks > 0 and disk.f_bavail == 0


def restore(owner: JobOwner, descriptor: int, spool: str, umask: int, keep_alive: Callable[[], None]) -> None:
    """Put back a spool file that was removed while it was open, as by a cleaner of old files."""
    if os.path.exists(spool):
        return
    with open(f"/proc/self/fd/{descriptor}", "rb", buffering=0) as removed:
        try:
            with open(owner.create(spool, 0o666 & ~umask | 0o600), "wb") as restored:
                _copy(owner, removed, restored, keep_alive)
        except OSError:
            os.unlink(spool)
            raise


def _copy(owner: JobOwner, source: BinaryIO, target: BinaryIO, keep_alive: Callable[[], None]) -> None:
    left = os.fstat(source.fileno()).st_size
    while left > 0 and (data := source.read(min(left, _CHUNK))):
        # As the owner, so that quotas hold.
        with owner.acting():
            target.write(data)
            target.flush()
        left -= len(data)
        keep_alive()


def copy_here(
    owner: JobOwner, stream: Stream, umask: int, append: bool, keep_alive: Callable[[], None]
) -> None:
    with (
        open(stream["spool"], "rb", buffering=0) as spool,
        open(_open_target(owner, stream, umask, append), "wb") as target,
    ):
        _copy(owner, spool, target, keep_alive)


def merge(owner: JobOwner, first: Stream, second: Stream, keep_alive: Callable[[], None]) -> bool:
    """Add the second spool to the first, since scp cannot append."""
    with suppress(OSError):
        if os.path.exists(first["spool"]):
            copy_here(
                owner, second | {"target": Remote(host="", path=first["spool"])}, 0o077, True, keep_alive
            )
            return True
    return False


def remove_written_in_place(owner: JobOwner, stream: Stream) -> None:
    path = os.path.join(owner.home, stream["target"]["path"])
    with suppress(OSError), owner.acting():
        if stat.S_ISREG(os.lstat(path).st_mode):
            os.unlink(path)


def keep(spool: str, folder: str) -> str:
    """Move output that could not be delivered out of the spool. Returns words for where it is."""
    if not os.path.exists(spool):
        return f"{spool} was removed, and is lost"
    for wanted in os.path.join(folder, os.path.basename(spool)), f"{spool}.kept":
        # An earlier attempt's must not be replaced.
        names = chain([wanted], (f"{wanted}.{number}" for number in count(2)))
        path = next(name for name in names if not os.path.lexists(name))
        with suppress(OSError):
            os.rename(spool, path)
            return f"kept as {path}"
    return f"{spool} could not be kept, and is lost"


def keep_all(spools: list[str], folder: str) -> Progress:
    """In place of a delivery that cannot be made."""
    notes = [f"output is not delivered: {keep(spool, folder)}" for spool in spools]
    return Progress(copied=not notes, written=False, note="; ".join(notes))


def due(progress: Progress, spools: list[str]) -> list[str]:
    """Those of a run's spool files that should be there."""
    return progress["spooled"] if "spooled" in progress else list(filter(os.path.exists, spools))
