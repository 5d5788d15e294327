"""`sched_priv/usage.json`: what each entity has used. The scheduler and `pbsfs` change it under a lock."""

import fcntl
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

FORMAT = 1
FILE = "usage.json"
# OpenPBS's file `usage`: a tag, a version and the time of the last decay; then names with their usage.
_OPENPBS_HEAD = struct.Struct("=9s7xdq")
_OPENPBS_ENTRY = struct.Struct("=50s6xd")


class Charge(msgspec.Struct, array_like=True):
    """What a run has paid so far, so that a restart of the scheduler does not charge it again."""

    attempt: int
    amount: float
    time: int


class _Versioned(msgspec.Struct):
    format: int


class UsageLedger(msgspec.Struct):
    format: int = FORMAT
    decayed_at: int | None = None
    usage: dict[str, float] = {}
    charges: dict[str, Charge] = {}

    def decay(self, factor: float) -> None:
        self.usage = {name: used * factor for name, used in self.usage.items() if used * factor > 1}


def load(folder: Path) -> UsageLedger:
    """Raises OSError, also for a file that makes no sense."""
    path = folder / FILE
    try:
        if not path.exists():
            path = folder / "usage"
            return _from_openpbs(path.read_bytes()) if path.exists() else UsageLedger()
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
            raise OSError(f"{path} has format {version}, which needs a later release of pbspy")
        return msgspec.json.decode(data, type=UsageLedger)
    except (msgspec.DecodeError, struct.error, ValueError) as error:
        raise OSError(f"{path} is damaged ({error}); restore it, or remove it to start afresh") from None


def _from_openpbs(data: bytes) -> UsageLedger:
    tag, version, decayed_at = _OPENPBS_HEAD.unpack_from(data)
    if (tag, version) != (b"PBS_MAG!\0", 2):
        raise ValueError("it is not a usage file of OpenPBS")
    entries = _OPENPBS_ENTRY.iter_unpack(data[_OPENPBS_HEAD.size :])
    usage = {name.partition(b"\0")[0].decode(): used for name, used in entries if 0 < used < math.inf}
    return UsageLedger(decayed_at=decayed_at or None, usage=usage)


def save(folder: Path, ledger: UsageLedger) -> None:
    draft = folder / f"{FILE}.new"
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o644)) as file:
        file.write(msgspec.json.encode(ledger))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / FILE)


def stamp(folder: Path) -> tuple[int, int] | None:
    """Changes whenever the file does."""
    try:
        status = (folder / FILE).stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


@contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[None]:
    """Without `wait`, raises BlockingIOError if another has the lock."""
    # Whoever can read a file can lock it.
    descriptor = os.open(folder / f"{FILE}.guard", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
