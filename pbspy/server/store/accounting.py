"""The accounting files. Lines are committed with their place in a file before they are written there."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class PlacedLines(NamedTuple):
    """Whole lines, and the offset at which they belong in the file of one day."""

    day: str
    start: int
    lines: bytes

    @property
    def is_sound(self) -> bool:
        """Whether it can be trusted, as it comes from the outbox, to name a place in an accounting file."""
        match self:
            case (str(day), int(start), bytes()):
                return day.isascii() and day.isdigit() and len(day) == 8 and start >= 0
        return False


def lines_by_day(lines: Iterable[tuple[str, str]]) -> dict[str, bytes]:
    days: dict[str, list[str]] = {}
    for day, line in lines:
        days.setdefault(day, []).append(f"{line}\n")
    return {day: "".join(texts).encode(errors="backslashreplace") for day, texts in days.items()}


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _read(path: Path, entry: PlacedLines) -> bytes:
    with path.open("rb") as file:
        file.seek(entry.start)
        return file.read(len(entry.lines))


def _is_damaged_copy(found: bytes, lines: bytes) -> bool:
    """Whether a crash could have left `found`: it cuts a write short, and a power failure leaves zeros."""
    return all(byte in (wanted, 0) for byte, wanted in zip(found, lines, strict=False))


class AccountingFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._current: dict[str, tuple[int, int]] = {}  # by day: descriptor and inode
        self._unsynced: list[int] = []

    def _open(self, day: str, flags: int) -> int:
        self._folder.mkdir(exist_ok=True)
        self._unsynced.append(os.open(self._folder / day, os.O_RDWR | os.O_CREAT | flags, 0o644))
        return self._unsynced[-1]

    def place(self, day: str, lines: bytes) -> PlacedLines:
        """Where `lines` will go. An admin may have moved, emptied or removed the file since the last time."""
        try:
            found = os.stat(self._folder / day)
            if day in self._current and self._current[day][1] == found.st_ino:
                return PlacedLines(day, found.st_size, lines)
        except FileNotFoundError:
            pass
        descriptor = self._open(day, 0)
        found = os.fstat(descriptor)
        self._current[day] = descriptor, found.st_ino
        ends_mid_line = found.st_size and os.pread(descriptor, 1, found.st_size - 1) != b"\n"
        return PlacedLines(day, found.st_size, b"\n" + lines if ends_mid_line else lines)

    def append(self, entry: PlacedLines) -> None:
        """In its place, not at the end: a deposed leader that wakes up here repeats its successor's write."""
        descriptor = self._current[entry.day][0]
        os.lseek(descriptor, min(entry.start, os.fstat(descriptor).st_size), os.SEEK_SET)
        _write(descriptor, entry.lines)

    def repair(self, entry: PlacedLines) -> bool:
        """After a crash, see that `entry` is in its place. False if that place no longer exists."""
        path = self._folder / entry.day
        # A rotated file keeps the day at the front of its name.
        for holder in sorted(self._folder.glob(f"{entry.day}*")):
            if holder.is_file() and _read(holder, entry) == entry.lines:
                self._unsynced.append(os.open(holder, os.O_RDONLY))
                return True
        if not path.exists() or path.stat().st_size < entry.start:
            return False
        # An entry follows the end of a line, or else supplies it.
        lead = b"\n" if entry.start and not entry.lines.startswith(b"\n") else b""
        wanted = PlacedLines(entry.day, entry.start - len(lead), lead + entry.lines)
        if not _is_damaged_copy(_read(path, wanted), wanted.lines):
            return False
        descriptor = self._open(entry.day, 0)
        os.lseek(descriptor, entry.start, os.SEEK_SET)
        _write(descriptor, entry.lines)
        return True

    def take_unsynced(self) -> list[int]:
        """Hand over all that was written so far, for `sync`."""
        descriptors = self._unsynced
        self._unsynced = []
        self._current = {}
        return descriptors

    def sync(self, descriptors: list[int]) -> None:
        """Make files durable and close them. It may run beside the other methods."""
        try:
            if descriptors and self._folder.exists():
                descriptors.append(os.open(self._folder, os.O_RDONLY))
            for descriptor in descriptors:
                os.fsync(descriptor)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
