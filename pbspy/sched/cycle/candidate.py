"""Trying to place one job: now, later, or ever. Cycles and answers to questions both go through this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pbspy.sched.api import FOREVER, Closure, Exclusion, Grouping, Refusal
from pbspy.sched.capacity.free_amounts import Free
from pbspy.sched.capacity.nodeset import NodeSet
from pbspy.sched.fit import shortage
from pbspy.sched.fit.demand import Demand
from pbspy.sched.fit.placement import Fit, fit
from pbspy.sched.mirror.backlog import Shape
from pbspy.sched.mirror.node_calendar import Length
from pbspy.sched.policies.view import ClusterView

# A search for a start time gives up after so many closed periods: a year of nights and weekends.
MAX_CLOSURES = 750
# Among fewer, trying each opening costs less than working out which to skip.
_MANY_STARTS = 256


@dataclass(frozen=True, slots=True)
class Slot:
    start: int
    length: Length
    fit: Fit


class Candidate:
    """A job that is being considered for a start, with the nodes and the time that it may have.

    It is good for `shape.job` until another job starts, or for as long as the shape is skipped.

    Whatever asks a policy may raise `PolicyFailed`, and whatever places the job `Overtime`.
    """

    def __init__(self, shape: Shape, view: ClusterView, *, for_reservation: bool = False) -> None:
        self.shape = shape
        self.job = shape.job
        self._view = view
        mirror = self._mirror = view.mirror
        self.calendar = mirror.calendar_for(self.job.queue)
        self.demand = self._demand()
        self.length = mirror.length_of(self.job)
        self.longest: int | None = None  # the most that a shrink-to-fit job would take
        self.open_until = FOREVER  # as far as `closure` has seen, a run may start before then
        self._spans = False
        self._too_little: Free | None = None  # the last state in which it lacked room
        self._shortage: Refusal | None = None  # the last that `misfit` found
        self._grouping: Grouping | None = None
        self._has_asked_for_grouping = False
        # The nodes that its queue may use, and those of them that it may use now.
        self.permitted = (
            mirror.table.serving(self.job.queue) if self.calendar is mirror.calendar else self.calendar.nodes
        )
        self.nodes = self.permitted & mirror.table.usable
        self.exclusions: list[Exclusion] = []
        if for_reservation:
            return  # What policies exclude goes by the present, which says nothing of its time.
        self.exclusions = view.policies.answers("exclude_nodes", shape, view)
        self.exclusions += mirror.steering.exclusions(self.job.user, mirror.table)
        self.exclusions += mirror.lacks.exclusions(self.job, mirror.table)
        if self.demand.pinned is not None:
            # A suspended job has its nodes already: only what other jobs do there can keep it off them.
            self.exclusions = [each for each in self.exclusions if each.preemption_helps]
            self.permitted = mirror.table.all
            self.nodes = mirror.table.usable
        for exclusion in self.exclusions:
            self.nodes &= ~exclusion.nodes.bits
        if self.demand.pinned is not None and self.job.run:
            done = self.job.run.time_run(mirror.now)
            self.length = Length(max(1, self.length.expected - done), max(1, self.length.limit - done))
        elif bounds := view.policies.first("walltime_range", shape, view):
            self.length = Length(max(1, bounds[0]), max(1, bounds[0]))
            self.longest = max(0, *bounds)

    def _demand(self) -> Demand:
        mirror = self._mirror
        request = self.shape.request
        job = self.job
        if request.demand is None or request.demand[0] != mirror.stamps.demands:
            pinned = None
            if job.state == "S" and job.run:
                takes = mirror.takes_held(job, job.run)
                pinned = tuple(take for take in takes if not mirror.kept_when_suspended(take, job.run))
            demand = Demand(job, mirror.table, mirror.server, self.shape.queue, pinned)
            demand.pools = [take for take in demand.pools if take[0] in self.calendar.planned.capacity]
            request.demand = mirror.stamps.demands, demand
        return request.demand[1]

    @property
    def grouping(self) -> Grouping | None:
        if not self._has_asked_for_grouping:
            if self.demand.pinned is None:
                self._grouping = self._view.policies.first("group_nodes", self.shape, self._view)
            self._has_asked_for_grouping = True
        return self._grouping

    def place(self, free: Free, nodes: int | None = None, order: Sequence[int] = ()) -> Fit | None:
        nodes = self.nodes if nodes is None else nodes
        found = self._fit(free, nodes, order)
        if (not found and len(self.demand.needs) == 1) or self._spans or not self.grouping:
            return found
        for _, members in self._sets(free, nodes):
            if found := self._fit(free, nodes & members, order):
                return found
        return None

    def _fit(self, free: Free, nodes: int, order: Sequence[int] = ()) -> Fit | None:
        return fit(self.demand, free, nodes, order, self._view.effort.check)

    def _sets(self, free: Free, nodes: int) -> Iterator[tuple[str, int]]:
        assert self.grouping
        nodes = self.demand.open_nodes(free, nodes)
        room = nodes & self.demand.table.with_siblings
        for need in self.demand.needs:
            room |= need.room(free, nodes)
        for name, members in self.grouping.sets(NodeSet(room)):
            if members.bits & room:
                yield name, members.bits

    def place_best(self, free: Free) -> Fit | None:
        """As `place`, in the order that policies prefer. They are asked only if the job fits."""
        found = self.place(free)
        if found and (order := self._view.policies.first("order_nodes", self.shape, self._view)):
            return self.place(free, order=[nodes.bits for nodes in order]) or found
        return found

    def hopeless(self) -> Refusal | None:
        """Why no job's end could make room for it. Ask this before anything else."""
        request = self.shape.request
        mirror = self._mirror
        circumstances = mirror.stamps.hopeless, self.nodes
        if request.hopeless is None or request.hopeless[0] != circumstances:
            refusal = self.never() or self._lacks_nodes()
            request.hopeless = circumstances, refusal, self._spans
        _, refusal, self._spans = request.hopeless
        return refusal

    def never(self) -> Refusal | None:
        """Why it would not fit even if every node were up and empty."""
        capacity = self.calendar.planned.capacity
        if self.demand.pinned is not None:
            return None
        if self.demand.mismatch:
            return Refusal(self.demand.mismatch, never=True)
        if not self._fit(capacity, self.permitted):
            return Refusal(shortage.lasting_shortage(self.demand, capacity, self.permitted), never=True)
        if self.grouping and not self.place(capacity, self.permitted):
            if not self.grouping.may_span:
                return Refusal("can't fit in the largest placement set, and can't span psets", never=True)
            self._spans = True
        return None

    def _lacks_nodes(self) -> Refusal | None:
        capacity = self.calendar.planned.capacity
        usable = self._mirror.table.usable
        nodes = self.nodes_after_preemption
        if (nodes == self.permitted and self.demand.pinned is None) or self.place(capacity, nodes):
            return None
        if self.exclusions and self.place(capacity, self.permitted & usable):
            return self._excluded()
        return Refusal(shortage.NO_FREE_NODES, culprit="nodes that are down or offline")

    @property
    def nodes_after_preemption(self) -> int:
        nodes = self.permitted & self._mirror.table.usable
        for exclusion in self.exclusions:
            if not exclusion.preemption_helps:
                nodes &= ~exclusion.nodes.bits
        return nodes

    def _excluded(self) -> Refusal:
        widest = max(self.exclusions, key=lambda each: (each.nodes.bits & self.permitted).bit_count())
        return Refusal(widest.reason)

    @property
    def length_for_closures(self) -> int:
        """As in PBS, a manager's soft walltime counts for closed periods. A policy's own guess does not."""
        return self.length.expected if "soft_walltime" in self.job.resources else self.length.limit

    def closure(self, start: int, duration: int) -> Closure | None:
        """A closed period that a run would fall in, if any. Of several, the one that ends last."""
        found = None
        for closure in self._view.policies.answers("next_closure", self.shape, start, self._view):
            closed_from = closure.start + min(0, closure.spill - duration + 1)
            self.open_until = min(self.open_until, closed_from)
            if closed_from <= start and closure.end > max(start, found.end if found else 0):
                found = closure
        return found

    def fits_now(self) -> bool:
        if self.lacks_room():
            return False
        return self.place(self.calendar.free_for(self._mirror.now, self.length)) is not None

    def lacks_room(self) -> bool:
        """A quick test: True only if it cannot fit now, whatever is planned."""
        present = self.calendar.planned.present
        if present is not self._too_little and self.demand.lacks_room(present, self.nodes):
            self._too_little = present
        return present is self._too_little

    def now(self) -> Slot | None:
        now = self._mirror.now
        length = self.length
        found = self.place_best(self.calendar.free_for(now, length))
        if found and self.longest is not None:
            length = self._stretched(self.longest)
            found = self.place_best(self.calendar.free_for(now, length))
        return Slot(now, length, found) if found else None

    def _stretched(self, longest: int) -> Length:
        now = self._mirror.now
        low = self.length.limit
        for closure in self._view.policies.answers("next_closure", self.shape, now, self._view):
            if closure.start > now:
                longest = min(longest, closure.start + closure.spill - now)
        choices = [
            low,
            *(t - now for t in self.calendar.planned.starts if low < t - now < longest),
            max(low, longest),
        ]
        fits = 0
        fails = len(choices)
        while fails - fits > 1:
            middle = (fits + fails) // 2
            if self.place(self.calendar.free_for(now, Length(choices[middle], choices[middle]))):
                fits = middle
            else:
                fails = middle
        return Length(choices[fits], choices[fits])

    def earliest(self) -> Slot | None:
        """The first time after now at which it fits."""
        since = self._mirror.now + 1
        blocked = -1
        timeline = self.calendar.planned
        for _ in range(MAX_CLOSURES):
            for start, state in timeline.openings(since, self.place):
                if start <= blocked:
                    continue
                if closure := self.closure(start, self.length_for_closures):
                    since = closure.end
                    break
                if not self.place(state):
                    continue
                if found := self.place_best(self.calendar.free_for(start, self.length, state)):
                    return Slot(start, self.length, found)
                if len(timeline.starts) > _MANY_STARTS:
                    blocked = timeline.last_blocked(start, start + self.length.expected, self.place)
            else:
                break
        return None

    def is_known_misfit(self) -> bool:
        """Whether its request did not fit before, and nothing has come free since."""
        known = self.shape.request.misfit
        return known is not None and known[0] == self._circumstances()

    def remembered_misfit(self) -> Refusal:
        """As `misfit`, and worked out once for all shapes of its request."""
        request = self.shape.request
        circumstances = self._circumstances()
        if request.misfit is None or request.misfit[0] != circumstances:
            request.misfit = circumstances, self.misfit()
        return request.misfit[1]

    def _circumstances(self) -> tuple[object, ...]:
        return self._mirror.stamps.misfits, self.nodes, self.length

    def misfit(self) -> Refusal:
        """Why `now` found nothing."""
        timeline = self.calendar.planned
        demand = self.demand
        present = self.calendar.present
        if self.calendar.has_claims_to_come and not self.lacks_room() and self.place(present):
            return Refusal(shortage.CONFLICT)
        if self.exclusions and self.place(present, self.permitted & self._mirror.table.usable):
            return self._excluded()
        if (
            self.grouping
            and not self._spans
            and not shortage.pool_shortage(demand, present, timeline.capacity)
        ):
            for name, members in self._sets(timeline.capacity, self.nodes):
                if self._fit(timeline.capacity, self.nodes & members):
                    return Refusal(f"Placement set {name} has too few free resources")
        reason = self.calendar.supply_on(self.nodes).shortage(demand)
        if self._shortage is None or self._shortage.reason != reason:
            self._shortage = Refusal(reason)
        return self._shortage
