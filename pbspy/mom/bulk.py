"""Work that grows with a job's size must not hold the MOM's loop: see benchmarks/limits."""

import asyncio
import json
from collections.abc import Callable
from typing import TypeVar

import msgspec

from pbspy.model.job import Job

_MANY_BYTES = 64 << 10
_MANY_ITEMS = 1000

T = TypeVar("T")


def is_bulky(job: Job) -> bool:
    items = len(job.stagein) + len(job.stageout) + len(job.shells) + (len(job.run.seats) if job.run else 0)
    return items > _MANY_ITEMS or len(job.variables) + len(job.arguments) > _MANY_BYTES


async def work_out(job: Job, work: Callable[[], T]) -> T:
    """In a thread if need be. An ordinary job is spared the hand-over."""
    return await asyncio.to_thread(work) if is_bulky(job) else work()


def as_json(job: Job, value: object) -> bytes:
    """`json.dumps` is quicker, but lets no other thread run."""
    return ("".join(json.JSONEncoder().iterencode(value)) if is_bulky(job) else json.dumps(value)).encode()


def as_json_at_once(value: object) -> bytes:
    """For what a task sends, which may be megabytes. msgspec is quicker, but refuses surrogate escapes."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value).encode()
