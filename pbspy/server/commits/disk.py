"""A filling disk stops new work first, so that there is room to record the work in hand."""

import os
from contextlib import suppress
from pathlib import Path

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError

FREE_FOR_NEW_WORK = 32 << 20
FREE_FOR_A_COMMIT = 4 << 20
RESERVE = 16 << 20


class Disk:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._reserve = folder / "reserve"
        self._reserved = self._reserve.exists()

    def require_room(self, script_bytes: int = 0) -> None:
        # SQLite writes a script twice: to its log, and then to the database.
        if self._free() < FREE_FOR_NEW_WORK + 2 * script_bytes:
            raise PbsError(errors.SYSTEM, "The server's disk is full, so it takes no new work")

    def problems(self) -> list[str]:
        full = self._free() < FREE_FOR_NEW_WORK
        return [f"the disk of {self._folder} is full, so new jobs are refused"] if full else []

    def make_room(self) -> None:
        if self._reserved and self._free() < FREE_FOR_A_COMMIT:
            self._reserved = False
            self._reserve.unlink(missing_ok=True)

    def refill(self) -> None:
        with suppress(OSError):
            if not self._reserved and self._free() > FREE_FOR_NEW_WORK + RESERVE:
                with self._reserve.open("wb") as file:
                    self._reserved = True
                    os.posix_fallocate(file.fileno(), 0, RESERVE)

    def _free(self) -> int:
        usage = os.statvfs(self._folder)
        return usage.f_bavail * usage.f_frsize
