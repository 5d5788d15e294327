"""A set of nodes that jobs compete for: the cluster, or the share of it that a reservation holds."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from pbspy.model.reservation import ENDLESS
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

    @property
    def present(self) -> Free:
        """What is free now. It is the same object until that changes."""
        return self.planned.present

    @property
    def has_claims_to_come(self) -> bool:
        return bool(self.planned.starts)

    def supply_on(self, nodes: int) -> Supply:
        """What is free now on those nodes."""
        present = self.present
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


class ShareCalendar(NodeCalendar):
    """What a reservation holds until `end`. Of a resource that it did not name it holds none, so its
    jobs borrow that from the `cluster`, where they must leave room for top jobs and bookings."""

    def __init__(
        self, capacity: Free, nodes: int, end: int, cluster: NodeCalendar, unnamed: Collection[str]
    ) -> None:
        whole = cluster.planned.capacity
        super().__init__(capacity | {name: whole[name] for name in unnamed}, nodes, cluster.planned.now)
        self._end, self._cluster, self._unnamed = end, cluster, unnamed
        self._loans: dict[Claim, Claim] = {}  # on the cluster, by the claim here
        self._present: tuple[Free, Free, Free] | None = None  # ours, the cluster's, and both together

    def promise(self, claim: Claim, at_the_latest: int) -> None:
        super().promise(claim, at_the_latest)
        if borrowed := tuple(take for take in claim.takes if take[0] in self._unnamed):
            loan = self._loans[claim] = replace(claim, takes=borrowed)
            self._cluster.promise(loan, at_the_latest)

    def release(self, claim: Claim) -> None:
        super().release(claim)
        if loan := self._loans.pop(claim, None):
            self._cluster.release(loan)

    @property
    def present(self) -> Free:
        ours, theirs = self.planned.present, self._cluster.present
        if self._present is None or self._present[0] is not ours or self._present[1] is not theirs:
            self._present = ours, theirs, self._together(ours, theirs)
        return self._present[2]

    @property
    def has_claims_to_come(self) -> bool:
        return self._cluster.has_claims_to_come

    def free_for(self, start: int, length: Length, at_start: Free | None = None) -> Free:
        ours = super().free_for(start, length, at_start)
        if length.limit == ENDLESS:  # It has no walltime, and will be given the time that is left.
            left = max(1, self._end - start)
            length = Length(min(length.expected, left), left)
        return self._together(ours, self._cluster.free_for(start, length))

    def _together(self, ours: Free, theirs: Free) -> Free:
        return ours | {name: theirs[name] for name in self._unnamed}
