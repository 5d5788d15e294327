"""Resources set aside for spans of time. Jobs of a booking's queue use its share, on its nodes."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from pbspy.model.chunks import Placement
from pbspy.model.site import Queue, Server
from pbspy.model.values import Resources
from pbspy.sched.api import FOREVER
from pbspy.sched.capacity.free_amounts import POOL, SLOTS, Take, after
from pbspy.sched.capacity.nodes import NodeTable, units
from pbspy.sched.capacity.timeline import Claim
from pbspy.sched.faults import Culprits
from pbspy.sched.fit.demand import pool_name, pools_of
from pbspy.sched.mirror.node_calendar import NodeCalendar, ShareCalendar


@dataclass(frozen=True)
class Booking:
    queue: str
    spans: tuple[tuple[int, int, Placement], ...]  # start, end and nodes; ascending and apart
    sharing: str = ""
    resources: Resources = field(default_factory=dict)  # in all, for what the server counts


class Bookings:
    def __init__(self, faults: Culprits) -> None:
        self._faults = faults
        self.calendars: dict[str, NodeCalendar] = {}  # by queue, while its booking lasts
        self.next_change = FOREVER
        self._bookings: dict[str, Booking] = {}
        self._claims: dict[str, deque[Claim]] = {}
        self._open: dict[str, Claim] = {}

    def replace(
        self, name: str, booking: Booking | None, calendar: NodeCalendar, table: NodeTable, server: Server
    ) -> None:
        for claim in self._claims.pop(name, ()):
            calendar.release(claim)
        self._bookings.pop(name, None)
        self.next_change = 0
        if booking is None:
            return
        try:
            claims = deque(_claims(name, booking, table, server))
        except Exception as error:
            self._faults.blame("reservation", name, error)
            return
        while claims and claims[0].end <= calendar.planned.now:
            claims.popleft()
        self._bookings[name] = booking
        self._claims[name] = claims
        for claim in claims:
            calendar.promise(claim, claim.end)

    def rebuild(self, calendar: NodeCalendar, table: NodeTable, server: Server) -> None:
        for kept in self._claims, self._open, self.calendars:
            kept.clear()
        for name, booking in list(self._bookings.items()):
            self.replace(name, booking, calendar, table, server)

    def advance(self, calendar: NodeCalendar, table: NodeTable, queues: Mapping[str, Queue]) -> Iterator[str]:
        """Begin and end what is due. Yields the queues whose calendar has changed."""
        now = calendar.planned.now
        if now >= self.next_change:
            before = self._open
            self._open = dict(self._due(calendar, now))
            for queue in {*before, *self._open}:
                if before.get(queue) is not self._open.get(queue):
                    self.calendars.pop(queue, None)
                    if claim := self._open.get(queue):
                        booking = self._bookings[claim.owner]
                        self.calendars[queue] = _share(booking, claim, calendar, table, queues.get(queue))
                    yield queue
        for inner in self.calendars.values():
            inner.advance(now)

    def _due(self, calendar: NodeCalendar, now: int) -> Iterator[tuple[str, Claim]]:
        self.next_change = FOREVER
        for name, claims in self._claims.items():
            while claims and claims[0].end <= now:
                calendar.release(claims.popleft())
            if claims:
                begun = claims[0].start <= now
                self.next_change = min(self.next_change, claims[0].end if begun else claims[0].start)
                if begun:
                    yield self._bookings[name].queue, claims[0]


def _claims(name: str, booking: Booking, table: NodeTable, server: Server) -> Iterator[Claim]:
    pools = [
        (pool_name(resource.name, server), units(resource, booking.resources[resource.name]), POOL)
        for resource, _ in pools_of(server, table)
        if resource.name in booking.resources
    ]
    takes: dict[int, tuple[Take, ...]] = {}  # by placement, which most spans share
    for start, end, placement in booking.spans:
        if id(placement) not in takes:
            takes[id(placement)] = (*table.takes_of(placement, booking.sharing), *pools)
        yield Claim(name, start, end, takes[id(placement)])


def _share(
    booking: Booking, claim: Claim, cluster: NodeCalendar, table: NodeTable, queue: Queue | None
) -> ShareCalendar:
    nodes = 0
    for resource, _, mask in claim.takes:
        if resource == SLOTS:
            nodes |= mask
    held = [take for take in claim.takes if take[0] != SLOTS and take[0] in table.capacity]
    capacity = after({resource: {0: table.all} for resource in table.capacity}, held, 1)
    capacity[SLOTS] = table.capacity[SLOTS]
    if queue:
        for counted, total in pools_of(queue, table):
            capacity[pool_name(counted.name, queue)] = {total: POOL}
    placement = next(placement for start, _, placement in booking.spans if start == claim.start)
    named = {name for chunk in placement for share in chunk for name in share.resources}
    return ShareCalendar(capacity, nodes, claim.end, cluster, table.capacity.keys() - named - {SLOTS})
