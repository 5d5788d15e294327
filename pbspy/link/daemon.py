"""What the three daemons do alike: hold a lock, keep a log, and run until told to stop."""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TextIO

import uvloop

from pbspy import linux
from pbspy.link.locks import take_for_daemon

# PBS's event classes, which `log_events` selects from.
_ERROR = 0x1
_ADMIN = 0x4
_JOB = 0x8
_DEBUG = 0x800
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), 127)}


def server_address(home: Path) -> str:
    return str(home / "daemons" / "server.sock")


def hold_lock(path: Path) -> None:
    """Exit if another daemon has this home. From here on, no other user can write what the daemon makes."""
    os.umask(0o022)
    if not take_for_daemon(path):
        sys.exit(f"{Path(sys.argv[0]).name}: another daemon holds {path}")


@lru_cache(maxsize=4)
def day_and_stamp(second: int) -> tuple[str, str]:
    """The name of the day's file, and the time as a line of a log or of the accounting begins with it."""
    moment = time.localtime(second)
    return time.strftime("%Y%m%d", moment), time.strftime("%m/%d/%Y %H:%M:%S", moment)


@cache
def _code(event: int) -> str:
    return f"{event:04x}"


def _lines(text: str) -> list[str]:
    return (
        [text] if text.isprintable() else [line.translate(_CONTROL_CHARACTERS) for line in text.split("\n")]
    )


LogLine = tuple[int, str, str, str]  # its bits of `log_events`, its class, its subject and its text


class DailyLog(logging.Handler):
    """PBS's log lines, in one file a day.

    `extra` says what a line is about: `{"job": id}`, `{"reservation": id}`, or `{"hook": True}` for a hook's
    own words. With `"event"` it gives the bits of `log_events` that ask for the line, if not the usual ones.
    """

    def __init__(self, folder: Path, daemon: str, *, microseconds: bool = False) -> None:
        super().__init__()
        self.events = ~_DEBUG
        self._folder, self._daemon, self._day = folder, daemon, ""
        self._microseconds = microseconds
        self._file: TextIO | None = None

    def reopen(self) -> None:
        """The next line goes to a new file if this one was moved. A signal's handler may call it."""
        self._day = ""

    def emit(self, record: logging.LogRecord) -> None:
        event, kind, subject = self._about(record)
        if record.levelno >= logging.WARNING:
            event = _ERROR
        elif record.levelno < logging.INFO:
            event = _DEBUG
        self.write(getattr(record, "event", event), kind, [(subject, self.format(record))], record.created)

    def write_about(self, job_id: str, text: str, at: float) -> None:
        """For the lines that every job gets: a tenth of the cost of going through `logging`."""
        self.write(_JOB, "Job", [(job_id, text)], at)

    def write_about_each(self, texts: list[tuple[str, str]], at: float) -> None:
        """Job ids with their texts, in one write."""
        self.write(_JOB, "Job", texts, at)

    def _about(self, record: logging.LogRecord) -> tuple[int, str, str]:
        if job_id := getattr(record, "job", None):
            return _JOB, "Job", job_id
        if reservation_id := getattr(record, "reservation", None):
            # PBS has a bit for reservations, but logs most of their lines without its being set.
            return _JOB, "Resv", reservation_id
        if getattr(record, "hook", False):
            # PBS's MOMs run their hooks in that program.
            return _ADMIN, "Hook", "pbs_python" if self._daemon == "pbs_mom" else self._daemon
        return _ADMIN, "Svr", self._daemon

    def write(self, event: int, kind: str, texts: list[tuple[str, str]], at: float) -> None:
        if event & self.events:
            self.write_lines([(event, kind, subject, text) for subject, text in texts], at)

    def write_lines(self, entries: list[LogLine], at: float) -> None:
        """Those that `events` asks for, in one write."""
        day, stamp = day_and_stamp(int(at))
        if self._microseconds:
            stamp += f".{int(at % 1 * 1e6):06d}"
        lines = [
            f"{stamp};{_code(event)};{self._daemon};{kind};{subject};{line}\n"
            for event, kind, subject, text in entries
            if event & self.events
            for line in _lines(text)
        ]
        # A full disk must not stop the daemon.
        with suppress(OSError):
            self._file_for(day).write("".join(lines))

    def _file_for(self, day: str) -> TextIO:
        if self._file is None or day != self._day:
            previous = self._file
            self._file = (self._folder / day).open("a", 1, "utf-8", "backslashreplace")
            self._day = day
            if previous:
                previous.close()
        return self._file


def start_log(folder: Path, daemon: str, conf: Mapping[str, str]) -> DailyLog:
    folder.mkdir(parents=True, exist_ok=True)
    handler = DailyLog(
        folder, daemon, microseconds=conf.get("PBS_LOG_HIGHRES_TIMESTAMP", "0") not in ("", "0")
    )
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[handler], force=True)
    return handler


def run_until_stopped(work: Coroutine[Any, Any, None]) -> None:
    """Run `work`; SIGTERM and SIGINT cancel it."""
    linux.shun_oom_killer()

    async def supervised() -> None:
        task = asyncio.ensure_future(work)
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    uvloop.run(supervised())
