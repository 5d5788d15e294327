"""Finding nodes for a reservation's chunks, at a given time or at the earliest."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from heapq import merge
from operator import itemgetter

from pbspy.model.chunks import Placement
from pbspy.model.job import Job
from pbspy.model.reservation import Extent, Occurrence, Reservation
from pbspy.model.site import Queue
from pbspy.model.values import LAST_TIME
from pbspy.sched.api import Closure
from pbspy.sched.capacity.free_amounts import SLOTS, Free, Take, after, at_least, each_fits, least
from pbspy.sched.capacity.timeline import Timeline
from pbspy.sched.cycle.candidate import MAX_CLOSURES, Candidate
from pbspy.sched.fit import shortage
from pbspy.sched.mirror.backlog import Shape, SharedRequest
from pbspy.sched.policies.view import ClusterView

MAX_NAMED = 5
# A reservation is placed like a job of a queue that has no nodes, limits or hours of its own.
_NO_QUEUE = {"": Queue(name="", kind="Execution", started=True)}


class NoRoom(Exception):
    """Its text says what is in the way."""


class Sweep:
    """`Timeline.during` for ascending starts, while the timeline does not change.

    It passes each job's end once, not once for each occurrence (`resv.hourly` of pbsbench).
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._openings: Iterator[tuple[int, Free]] = iter(())
        self._passed: tuple[int, Free] | None = None
        self._next: tuple[int, Free] | None = None

    def during(self, start: int, end: int) -> Free:
        timeline = self._timeline
        if start <= timeline.now:
            return timeline.during(start, end)
        if self._passed is None or start < self._passed[0]:
            self._openings = timeline.openings(start)
            self._passed = self._next = next(self._openings)
        while self._next and self._next[0] <= start:
            self._passed = self._next
            self._next = next(self._openings, None)
        time, state = self._passed
        still_holds = bisect_right(timeline.starts, time) == bisect_right(timeline.starts, start)
        return timeline.during(start, end, state if still_holds else None)


class ReservationSearch:
    """Running jobs count by their hard walltime, and waiting jobs not at all."""

    def __init__(self, view: ClusterView, reservation: Reservation, extent: Extent) -> None:
        self._view = view
        self._calendar = view.mirror.calendar
        self._table = view.mirror.table
        self._id = reservation.id
        self._sharing = reservation.place.sharing
        job = Job(
            id=reservation.id,
            number=0,
            owner=reservation.owner,
            user=reservation.owner,
            group=reservation.group,
            resources=extent.resources,
            chunks=extent.chunks,
            place=reservation.place,
        )
        shape = Shape(job.id, SharedRequest(job.id), _NO_QUEUE, job, jobs=[job])
        candidate = self._candidate = Candidate(shape, view, for_reservation=True)
        table = self._table
        candidate.permitted &= ~table.mask(
            at for at, node in enumerate(table.nodes) if node.resv_enable is False
        )
        self.nodes = candidate.nodes = candidate.permitted & table.usable
        self._never = candidate.never()
        self._sweep = Sweep(self._calendar.firm)
        self._last: tuple[Sequence[Take], Placement] | None = None
        self._held_last: Free | None = None  # a state that had room for `_last`

    def find(self, start: int, end: int) -> Placement:
        """On `nodes`. Those of the last answer again, if they are free: a series should not wander."""
        self._require_possible()
        self._require_open(start, end)
        free = self._sweep.during(start, end)
        self._view.effort.check()
        if self._last and (free == self._held_last or _has(free, self._last[0])):
            self._held_last = free
            return self._last[1]
        self._candidate.nodes = self.nodes
        if not (fit := self._candidate.place_best(free)):
            raise NoRoom(self._obstacles(start, end, self._candidate.nodes & self._suitable()))
        self._last = fit.takes(), fit.placement()
        self._held_last = free
        return self._last[1]

    def require_free(self, placement: Placement, start: int, end: int) -> None:
        start = max(start, self._view.now)
        if start >= end:
            return
        self._require_open(start, end)
        takes = self._table.takes_of(placement, self._sharing)
        if not _has(self._calendar.firm.during(start, end), [*takes, *self._candidate.demand.pools]):
            raise NoRoom(self._obstacles(start, end, _nodes_in(takes)))

    def earliest(self, since: int, length: int, *, behind_top_jobs: bool = False) -> Occurrence:
        self._require_possible()
        self._candidate.nodes = self.nodes
        timelines = (
            [self._calendar.firm, self._calendar.planned] if behind_top_jobs else [self._calendar.firm]
        )
        sweeps = list(map(Sweep, timelines))
        blocked = -1
        for _ in range(MAX_CLOSURES):
            for start, state in self._openings(timelines, since):
                if start <= blocked:
                    continue
                if start + length > LAST_TIME:
                    raise NoRoom(f"it could not be over by {_moment(LAST_TIME)}")
                if closure := self._closure(start, start + length):
                    since = closure.end
                    break
                if self._candidate.place(state):
                    firm, *planned = (sweep.during(start, start + length) for sweep in sweeps)
                    if fit := self._candidate.place_best(least(firm, planned[0]) if planned else firm):
                        return Occurrence(start, start + length, fit.placement())
                    blocked = max(
                        each.last_blocked(start, start + length, self._candidate.place) for each in timelines
                    )
            else:
                raise NoRoom("too many of the nodes that it needs are down or offline")
        raise NoRoom("it does not fit between the periods of dedicated time")

    def _openings(self, timelines: list[Timeline], since: int) -> Iterator[tuple[int, Free]]:
        now = self._view.now
        if since <= now:
            yield now, timelines[0].present
        yield from merge(*(each.openings(max(since, now + 1)) for each in timelines), key=itemgetter(0))

    def _require_possible(self) -> None:
        if self._never:
            raise NoRoom(f"the nodes that may be reserved can never hold it: {self._never.reason}")

    def _closure(self, start: int, end: int) -> Closure | None:
        view = self._view
        for closure in view.policies.answers("next_closure", self._candidate.shape, start, view):
            if closure.bars_reservations and closure.start < end and closure.end > start:
                found: Closure = closure
                return found
        return None

    def _require_open(self, start: int, end: int) -> None:
        if closure := self._closure(start, end):
            raise NoRoom(f"{closure.reason_inside} from {_moment(max(start, closure.start))}")

    def _suitable(self) -> int:
        nodes = 0
        for need in self._candidate.demand.needs:
            nodes |= need.suitable
        return nodes

    def _obstacles(self, start: int, end: int, nodes: int) -> str:
        firm = self._calendar.firm
        candidate = self._candidate
        if not candidate.place(firm.capacity):
            return "too many of the nodes that it needs are down or offline"
        pools = shortage.pool_shortage(candidate.demand, firm.during(start, end), firm.capacity)
        wanted = {name for name, _, _ in candidate.demand.pools}
        owners = {
            claim.owner: None
            for claim in reversed(firm.claims_during(start, end))
            if claim.owner != self._id
            and (any(take[0] in wanted for take in claim.takes) if pools else _nodes_in(claim.takes) & nodes)
        }
        named = self._listed(owners)
        when = f"from {_moment(start)} to {_moment(end)}"
        text = f"{pools or 'Too few nodes are free'} {when}"
        return f"{text}; in the way: {named}" if named else text

    def _listed(self, ids: Collection[str]) -> str:
        """Reservations first. The text is mailed to the owner, whoever asked, and so goes by its rights."""
        mirror = self._view.mirror
        reader = self._candidate.job.owner
        jobs = [mirror.known_jobs.by_id[each] for each in ids if each in mirror.known_jobs.by_id]
        shown = [job for job in jobs if mirror.server.query_other_jobs or job.owner == reader]
        names = [f"reservation {each}" for each in ids if each not in mirror.known_jobs.by_id]
        if len(shown) < len(jobs):
            names.append("other users' jobs")
        names += [f"job {job.id}" for job in shown]
        more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
        return ", ".join(names[:MAX_NAMED]) + more


def _has(free: Free, takes: Sequence[Take]) -> bool:
    """Several takes may name one resource of one node, and then add up."""
    if len({name for name, _, _ in takes}) == len(takes):
        return each_fits(free, takes)
    left = after(free, takes)
    return all(at_least(left[name], 0) & nodes == nodes for name, _, nodes in takes)


def _nodes_in(takes: Sequence[Take]) -> int:
    nodes = 0
    for name, _, mask in takes:
        if name == SLOTS:
            nodes |= mask
    return nodes


def _moment(time: int) -> str:
    return datetime.fromtimestamp(time).ctime() if time <= LAST_TIME else "the far future"
