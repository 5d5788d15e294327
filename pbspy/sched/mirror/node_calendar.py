"""A set of nodes that jobs compete for: the cluster, or the share of it that a reservation holds."""

from dataclasses import replace
from typing import NamedTuple

from pbspy.sched.capacity.free_amounts import Free, least
from pbspy.sched.capacity.timeline import Claim, Timeline
from pbspy.sched.fit.shortage import Supply


class Length(NamedTuple):
    """How long a job is expected to run, and how long it may."""

    expected: int
    limit: int


class NodeCalendar:
    """Two views of the future. `planned` has what is expected: running jobs by their soft walltime,
    the starts planned for top jobs, and bookings. `firm` has what is promised: running jobs by their
    hard walltime, and bookings."""

    def __init__(self, capacity: Free, nodes: int, now: int) -> None:
        self.nodes = nodes
        self.planned = Timeline(capacity, now)
        self._promised: dict[Claim, Claim] = {}  # by the claim in `planned`
        self._firm: Timeline | None = None
        self._supplies: tuple[Free, dict[int, Supply]] = capacity, {}  # of one state, by nodes

    @property
    def firm(self) -> Timeline:
        """Kept only from its first use, so a site without reservations does not pay for it."""
        if self._firm is None:
            self._firm = Timeline(self.planned.capacity, self.planned.now)
            for claim in self._promised.values():
                self._firm.add(claim)
        return self._firm

    def advance(self, now: int) -> None:
        self.planned.advance(now)
        if self._firm:
            self._firm.advance(now)

    def promise(self, claim: Claim, at_the_latest: int) -> None:
        firm = claim if at_the_latest == claim.end else replace(claim, end=at_the_latest)
        self.planned.add(claim)
        if self._firm or claim.start > self.planned.now:
            self.firm.add(firm)
        self._promised[claim] = firm

    def release(self, claim: Claim) -> None:
        self.planned.remove(claim)
        firm = self._promised.pop(claim)
        if self._firm:
            self._firm.remove(firm)

    def supply_on(self, nodes: int) -> Supply:
        """What is free now on those nodes."""
        present = self.planned.present
        if self._supplies[0] is not present:
            self._supplies = present, {}
        known = self._supplies[1]
        return known.get(nodes) or known.setdefault(nodes, Supply(present, self.planned.capacity, nodes))

    def free_for(self, start: int, length: Length, at_start: Free | None = None) -> Free:
        """A job may overrun into a top job's time, but never into a booking."""
        free = self.planned.during(start, start + length.expected, at_start)
        if self._firm and self._firm.starts and length.limit > length.expected:
            for booked in self._firm.starts:
                if start < booked < start + length.limit:
                    free = least(free, self._firm.at(booked))
        return free
