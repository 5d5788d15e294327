"""The jobs of a log, and reading a log's lines."""

import bz2
import gzip
import lzma
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from pbspy.model.job import Job

LONGEST_LINE = 16 << 20  # an accounting record names each node of its job twice
LAST_TIME = 2**35
_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class BadInput(Exception):
    """Ends the simulation with this message."""


@dataclass(frozen=True, slots=True)
class LoggedJob:
    """`job.queued` is when it arrives. The scheduler never sees `runtime` or `cput`."""

    job: Job
    runtime: int
    cput: int


@dataclass
class Workload:
    submissions: list[LoggedJob] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    procs: int | None = None  # the size of the machine, if the log gives it
    undefined: set[str] = field(default_factory=set)  # resources that jobs asked for


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank, stripped."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(
            path, "rt", encoding="utf-8-sig", errors="replace"
        ) as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE:
                    raise BadInput(f"{path}, line {number}: longer than the limit of {LONGEST_LINE >> 20} MB")
                if "\0" in line:
                    advice = "the name of a compressed file must end in .gz, .bz2 or .xz"
                    raise BadInput(f"{path}, line {number}: this is not UTF-8 text; {advice}")
                if line := line.strip():
                    yield number, line
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise BadInput(f"{path}: {getattr(error, 'strerror', None) or error}") from None
