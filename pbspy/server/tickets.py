"""What became of a submission whose reply was lost. Its client knows only the ticket that it made up.

A ticket is random and never shown, so whoever has it may learn the id.
"""

import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from pbspy.ifl.errors import BadValue
from pbspy.server.connection import Connection
from pbspy.server.site import Site
from pbspy.server.store.search import Search

TICKETS = range(1, 1 << 63)
# The clock may have been set back, or be another server's.
CLOCK_SLACK_SECONDS = 60
MAX_AGE_SECONDS = 86400
REDEEMED_KEPT = 10_000


class Tickets:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._in_hand: dict[int, Connection] = {}
        # The question can overtake the submission, which came on another connection.
        self._redeemed: OrderedDict[int, None] = OrderedDict()

    @contextmanager
    def in_hand(self, ticket: int, connection: Connection) -> Iterator[None]:
        if ticket not in TICKETS or ticket in self._in_hand or ticket in self._redeemed:
            raise BadValue("each submission needs a ticket of its own, from 1 to 2^63 - 1")
        self._in_hand[ticket] = connection
        try:
            yield
        finally:
            del self._in_hand[ticket]

    async def redeem(self, ticket: int, age: float) -> str:
        """The id of the job that was submitted `age` seconds ago. If it is empty, no job will be made."""
        if ticket not in TICKETS or not 0 <= age <= MAX_AGE_SECONDS:
            raise BadValue(f"a ticket is from 1 to 2^63 - 1, and good for {MAX_AGE_SECONDS} s")
        self._redeemed[ticket] = None
        if len(self._redeemed) > REDEEMED_KEPT:
            self._redeemed.popitem(last=False)
        if connection := self._in_hand.get(ticket):
            # It is still with the hooks, on a connection whose loss the server has not noticed.
            connection.abort()
        for job in self._site.state.jobs.values():
            if job.ticket == ticket and job.index is None:
                return job.id
        await self._site.durable()
        archive, last = self._site.archive, 1 << 62
        wanted = Search(int(time.time() - age - CLOCK_SLACK_SECONDS), (last, last, last))
        while rows := await archive.search(wanted):
            for _, finished in rows:
                if finished and finished.ticket == ticket:
                    return finished.id
            wanted = wanted._replace(before=rows[-1][0])
        return ""
