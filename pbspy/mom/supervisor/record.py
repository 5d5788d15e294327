"""A run's record on disk: lines of JSON, in which a later value of a key replaces an earlier one.

The first line has a fixed width and is overwritten with the latest usage, so a long run's record does
not grow. The MOM and the supervisor append the others. A line torn by a power cut is skipped.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from pbspy.mom.supervisor.plan import Progress, Used

FORMAT = 1
_HEAD_WIDTH = 255


def _head(**facts: object) -> bytes:
    return json.dumps({"format": FORMAT, **facts}).encode().ljust(_HEAD_WIDTH)


def _write(path: str, flags: int, data: bytes, durable: bool) -> None:
    descriptor = os.open(path, os.O_WRONLY | flags, 0o600)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
        if durable:
            # Linux's journalling file systems make a new file's name durable along with it.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def create(path: str, line: bytes) -> None:
    _write(path, os.O_CREAT | os.O_EXCL, _head() + b"\n" + line, durable=False)


def append_line(path: str, line: bytes) -> None:
    _write(path, os.O_APPEND, b"\n" + line, durable=False)


def append(path: str, facts: Mapping[str, object], *, durable: bool = False) -> None:
    _write(path, os.O_APPEND, b"\n" + json.dumps(facts).encode(), durable)


def save_usage(path: str, used: Used) -> None:
    """Also makes every line so far durable."""
    _write(path, 0, _head(used=used), durable=True)


def read(path: str) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    with open(path, "rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):
                facts.update(json.loads(line))
    return facts


def progress_in(facts: dict[str, Any]) -> Progress:
    return cast(Progress, {key: facts[key] for key in facts.keys() & Progress.__optional_keys__})
