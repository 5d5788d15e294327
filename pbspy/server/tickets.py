"""What became of a submission whose reply was lost. Its client knows only the ticket that it made up.

Each user has tickets of their own, so that nobody can use up, or ask about, another's.
"""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from pbspy.ifl.errors import BadValue
from pbspy.link.shares import FairSemaphore
from pbspy.server.port.connection import ClientConnection
from pbspy.server.site import Site
from pbspy.server.store.interface import HistorySearch

TICKETS = range(1, 1 << 63)
# The clock may have been set back, or be another server's.
CLOCK_SLACK_SECONDS = 60
MAX_AGE_SECONDS = 86400
REDEEMED_KEPT = 1000  # for each user
SEARCHES_AT_ONCE = 4
JOBS_AT_ONCE = 20_000


class Tickets:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._in_hand: dict[tuple[str, int], ClientConnection] = {}
        # The question can overtake the submission, which came on another connection.
        self._redeemed: defaultdict[str, OrderedDict[int, None]] = defaultdict(OrderedDict)
        self._searches = FairSemaphore(SEARCHES_AT_ONCE, each=1)

    @contextmanager
    def in_hand(self, user: str, ticket: int, connection: ClientConnection) -> Iterator[None]:
        if ticket not in TICKETS or (user, ticket) in self._in_hand or ticket in self._redeemed.get(user, ()):
            raise BadValue("each submission needs a ticket of its own, from 1 to 2^63 - 1")
        self._in_hand[user, ticket] = connection
        try:
            yield
        finally:
            del self._in_hand[user, ticket]

    async def redeem(self, user: str, ticket: int, age: float) -> str:
        """The id of the job that was submitted `age` seconds ago. If it is empty, no job will be made."""
        if ticket not in TICKETS or not 0 <= age <= MAX_AGE_SECONDS:
            raise BadValue(f"a ticket is from 1 to 2^63 - 1, and good for {MAX_AGE_SECONDS} s")
        since = int(time.time() - age - CLOCK_SLACK_SECONDS)
        redeemed = self._redeemed[user]
        redeemed[ticket] = None
        if len(redeemed) > REDEEMED_KEPT:
            redeemed.popitem(last=False)
        if connection := self._in_hand.get((user, ticket)):
            # It is still with the hooks, on a connection whose loss the server has not noticed.
            connection.abort()
        async with self._searches:
            return await self._among_live(user, ticket) or await self._in_history(user, ticket, since)

    async def _among_live(self, user: str, ticket: int) -> str:
        """Newest first. An index would cost every job memory, for a question that only follows an outage."""
        jobs = list(self._site.state.jobs.values())
        while jobs:
            for job in jobs[-JOBS_AT_ONCE:]:
                if job.ticket == ticket and job.owner == user and job.index is None:
                    return job.id
            del jobs[-JOBS_AT_ONCE:]
            await asyncio.sleep(0)
        return ""

    async def _in_history(self, user: str, ticket: int, since: int) -> str:
        await self._site.durable()
        archive = self._site.archive
        last = 1 << 62
        wanted = HistorySearch(since, (last, last, last), owner=user)
        while rows := await archive.search(wanted):
            for _, job in rows:
                if job and job.ticket == ticket:
                    return job.id
            wanted = wanted._replace(before=rows[-1][0])
        return ""
