"""The events that tell of what has happened. Their hooks run in order, and no request waits for them."""

import asyncio
from collections import deque
from typing import NamedTuple

from pbspy.hooks.messages.calls import Call

MAX_WAITING_NOTICES = 100_000


class Notice(NamedTuple):
    call: Call
    told: asyncio.Event | None  # only at the events that something may wait for


class WaitingNotices:
    """The first one stays in line while its hooks run."""

    def __init__(self) -> None:
        self._line: deque[Notice] = deque()
        self._latest: dict[tuple[str, str | None], asyncio.Event] = {}  # by event and job

    def __len__(self) -> int:
        return len(self._line)

    @property
    def first(self) -> Call:
        return self._line[0].call

    def is_last_of_its_job(self) -> bool:
        """Of the first in line, at `postqueuejob`."""
        call, told = self._line[0]
        return self._latest[call.event, call.job_id] is told

    def is_to_come(self, event: str, job_id: str | None) -> bool:
        """Not the first in line, which may have done its work already."""
        told = self._latest.get((event, job_id))
        return told is not None and told is not self._line[0].told

    def add(self, call: Call) -> None:
        told = None
        if call.event in ("postqueuejob", "management"):
            told = self._latest[call.event, call.job_id] = asyncio.Event()
        self._line.append(Notice(call, told))

    def drop_first(self) -> None:
        call, told = self._line.popleft()
        if told:
            told.set()
            if self._latest[call.event, call.job_id] is told:
                del self._latest[call.event, call.job_id]

    async def until_told(self, event: str, job_id: str | None = None) -> None:
        while told := self._latest.get((event, job_id)):
            await told.wait()
