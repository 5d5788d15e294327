"""Users' questions to the scheduler take turns, so that nobody waits behind a heap of another's."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError

MAX_OF_ONE_USER = 64  # with those that wait


class Inquiries:
    def __init__(self, at_once: int) -> None:
        self._places = asyncio.Semaphore(at_once)
        self._own_turns: dict[str, asyncio.Lock] = {}
        self._asked: Counter[str] = Counter()

    @asynccontextmanager
    async def turn_of(self, user: str) -> AsyncIterator[None]:
        """Only a user's first question stands in the common line."""
        if self._asked[user] >= MAX_OF_ONE_USER:
            text = f"{MAX_OF_ONE_USER} questions of yours are waiting for the scheduler; ask again later"
            raise PbsError(errors.NO_SCHEDULER, text)
        self._asked[user] += 1
        try:
            async with self._own_turns.setdefault(user, asyncio.Lock()), self._places:
                yield
        finally:
            self._asked[user] -= 1
            if not self._asked[user]:
                del self._asked[user], self._own_turns[user]
