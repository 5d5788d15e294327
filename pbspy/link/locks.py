"""Locks that no other user can take.

Whoever can read a file or a folder can `flock` it, so what keeps a second daemon out is a file that only its
owner can open: `NAME.guard`. `NAME.lock`, beside it, tells anyone the daemon's pid and that it still runs.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _open_private(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def take_for_daemon(lock: Path) -> bool:
    """False if another daemon has it. It lasts as long as the process."""
    try:
        fcntl.flock(_open_private(lock.with_suffix(".guard")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    if holder(lock) is not None:
        return False  # one of a release that had no guard
    # A user may have locked the old file. The new one is ours before anyone can read it.
    lock.unlink(missing_ok=True)
    descriptor = _open_private(lock)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.write(descriptor, f"{os.getpid()}\n".encode())
    os.fchmod(descriptor, 0o644)
    return True


def holder(lock: Path) -> int | None:
    """The pid of the daemon, if it runs. The file of a killed daemon still names a pid."""
    try:
        file = lock.open("rb")
    except FileNotFoundError:
        return None
    with file:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return None
        found = os.fstat(file.fileno())
        text = file.read().strip()
    if not text.isdigit():
        return None
    # Others cannot look into the daemon's process, but neither can they start or stop it.
    if found.st_uid != os.geteuid() or _is_ours_and_has_open(int(text), found):
        return int(text)
    return None


def _is_ours_and_has_open(pid: int, file: os.stat_result) -> bool:
    with suppress(OSError):
        real_uid = Path(f"/proc/{pid}/status").read_bytes().partition(b"\nUid:")[2].split()[0]
        if int(real_uid) != file.st_uid:
            return False
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.path.samestat(os.stat(f"/proc/{pid}/fd/{descriptor}"), file):
                    return True
    return False


@contextmanager
def in_turn(path: Path) -> Iterator[None]:
    """Wait until nobody else is inside. The file is there only meanwhile."""
    while True:
        with open(_open_private(path), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not _is_at(path, file.fileno()):
                continue  # the one before us has removed it
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


def _is_at(path: Path, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False
