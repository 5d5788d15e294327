"""The server's own check that nothing is booked twice, whoever proposes the booking or the start."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.reservation import ENDLESS, Reservation
from pbspy.model.values import Resources, amount
from pbspy.server.core.indexes.ledger import Allotment
from pbspy.server.core.indexes.reservations import Footprint, on_server
from pbspy.server.core.indexes.room import ROUNDING, room_beside
from pbspy.server.core.reservations.spans import Span, first_excess, within
from pbspy.server.core.state import State

# A job starts a moment later than the scheduler reckoned, and may have been cut to fit exactly.
START_SLACK = 60


class Wish(NamedTuple):
    on_nodes: Footprint
    on_server: Resources
    sharing: str


@dataclass(eq=False, slots=True)
class Rival:
    """A job, or those occurrences of a reservation that have the same nodes."""

    name: str
    spans: Sequence[Span]
    on_nodes: Footprint
    on_server: Resources
    sharing: str | None  # None for a job that is suspended or only borrows, which keeps nobody off its nodes
    maintenance: bool = False


def check(state: State, now: int, old: Reservation, new: Reservation) -> None:
    """Only what `new` has and `old` did not is checked: a manager may have overbooked the rest."""
    own = (new.id,) if old.booked else (new.id, new.terms.running_job)
    for wish, spans in _additions(state, old, new):
        if upcoming := [(max(start, now), end, at) for start, end, at in spans if end > max(start, now)]:
            Calendar(state, now, new.owner, own, upcoming).require_free(wish)


def check_job(state: State, now: int, job: Job, claim: Allotment, since: int | None = None) -> None:
    """A job that starts, resumes or gets more time `since` a moment must not reach into a booking."""
    if not state.reservations:  # one that has lost its nodes still has the server's resources
        return
    start = now if since is None else max(now, since)
    end = job_end(job, now) - START_SLACK
    if start >= end:
        return
    calendar = Calendar(state, now, job.owner, (job.id,), [(start, end, 0)], for_a_job=True)
    if not state.queues[job.queue].reservation:
        calendar.require_free(Wish(claim.on_nodes, claim.on_server, job.place.sharing))
    elif hold := state.reserved.holds.get(job.queue):
        calendar.require_to_spare(hold.borrowed(claim.on_nodes))


def check_longer(state: State, now: int, old: Job, new: Job) -> None:
    """For a change to the walltime of a running job. One that is suspended is checked as it resumes."""
    if old.state == "R" and job_end(new, now) > job_end(old, now):
        check_job(state, now, new, state.ledger.claims[old.id], job_end(old, now) - START_SLACK)


def job_end(job: Job, now: int) -> int:
    """At the latest. Nobody knows for how long a suspended job will keep what it has not freed."""
    run = job.run
    walltime = job.walltime
    assert run
    if walltime is None or run.suspended_by:
        walltime = ENDLESS
    return max(now + 1, run.started + run.paused + walltime)


def _additions(state: State, old: Reservation, new: Reservation) -> Iterator[tuple[Wish, list[Span]]]:
    """What `new` takes that `old` did not, and when."""
    before = old.schedule.spans if old.booked else ()
    had = state.reserved.footprints(old)
    has = state.reserved.footprints(new)
    added: defaultdict[tuple[int, bool], list[Span]] = defaultdict(list)  # by placement, and whether first
    moved: defaultdict[tuple[int, int], list[Span]] = defaultdict(list)  # by new and old placement
    for position, span in enumerate(new.schedule.spans):
        start, end, at = span
        first = position == 0 and new.usual is not None
        if position >= len(before):
            added[at, first].append(span)
            continue
        old_start, old_end, old_at = before[position]
        if start < old_start:
            added[at, first].append((start, min(end, old_start), at))
        if end > old_end:
            added[at, first].append((max(start, old_end), end, at))
        if has[at] is not had[old_at]:
            moved[at, old_at].append((max(start, old_start), min(end, old_end), at))
    for (at, first), spans in added.items():
        resources = new.extent_of(0 if first else 1).resources
        yield Wish(has[at], on_server(resources, state.catalog), new.place.sharing), spans
    for (at, old_at), spans in moved.items():
        grown = {node: share for node, share in has[at].items() if _is_more(share, had[old_at].get(node))}
        yield Wish(grown, {}, new.place.sharing), spans
    if before and new.extent != old.extent:
        # An alteration takes up the server's present defaults, and so may want more of its resources.
        held = on_server(old.extent.resources, state.catalog)
        wanted = on_server(new.extent.resources, state.catalog)
        more = {name: value for name, value in wanted.items() if amount(value) > amount(held.get(name))}
        yield Wish({}, more, new.place.sharing), [new.schedule.spans[0]]


def _is_more(share: Resources, before: Resources | None) -> bool:
    return before is None or any(amount(value) > amount(before.get(name)) for name, value in share.items())


class Calendar:
    """The jobs and reservations, but for `own`, during `spans`. Its refusals are for the user `reader`.

    Times are looked at only where all the rivals together would leave too little, and then once for all
    the nodes that are alike. The cost is n log n in the occurrences there.
    """

    def __init__(
        self,
        state: State,
        now: int,
        reader: str,
        own: Collection[str | None],
        spans: Sequence[Span],
        *,
        for_a_job: bool = False,
    ) -> None:
        self._state = state
        self._now = now
        self._reader = reader
        self._own = own
        self._spans = spans
        self._for_a_job = for_a_job
        self._start = spans[0][0]
        self._end = spans[-1][1]
        self._rivals: dict[str, list[Rival]] = {}  # by the id of the job or the reservation
        self._passed: set[Hashable] = set()

    def require_free(self, wish: Wish) -> None:
        nodes = self._state.nodes
        wanted_on: defaultdict[str, list[Node]] = defaultdict(list)
        for name in wish.on_nodes:
            if name in nodes:
                wanted_on[nodes[name].host].append(nodes[name])
        for host, wanted in wanted_on.items():
            self._require_host(wish, host, wanted)
        self._require_server(wish.on_server)

    def require_to_spare(self, borrowed: Footprint) -> None:
        """For a job whose reservation has the nodes, so that only amounts can be in its way."""
        state = self._state
        for name, wanted in borrowed.items():
            if name in state.reserved.booked_on:
                rivals = [*self._booked_on(name), *self._running_on(name)]
                shares = [(each, each.on_nodes[name]) for each in rivals]
                self._require_amounts(name, wanted, state.nodes[name].available, shares)

    def _require_host(self, wish: Wish, host: str, wanted: list[Node]) -> None:
        state = self._state
        names = state.nodes_of_host[host]
        booked = {name: self._booked_on(name) for name in names if name in state.reserved.booked_on}
        # What jobs take from each other has been checked against the ledger, and only gets less.
        if self._for_a_job and not any(booked.values()):
            return
        whole_host = any(node.is_exclusive_for(wish.sharing) == "exclhost" for node in wanted)
        for name in names:
            node = state.nodes[name]
            rivals = [*booked.get(name, ()), *self._running_on(name)]
            is_wanted = name in wish.on_nodes
            whole_node = is_wanted and bool(node.is_exclusive_for(wish.sharing))
            if barred := [each for each in rivals if _bars(each, node, is_wanted, whole_host or whole_node)]:
                self._require_room(0, [(each, 1) for each in barred], f"{name} cannot be shared", " with ")
            if is_wanted:
                shares = [(each, each.on_nodes[name]) for each in rivals]
                self._require_amounts(name, wish.on_nodes[name], node.available, shares)

    def _require_server(self, wanted: Resources) -> None:
        state = self._state
        available = state.server.resources_available
        limited = dict(room_beside(wanted, available))
        if not limited:
            return
        rivals = [
            rival
            for each in state.reservations.values()
            if each.booked and not each.extent.resources.keys().isdisjoint(limited)
            for rival in self._of_reservation(each.id)
        ]
        if self._for_a_job and not rivals:
            return
        at_most = [state.ledger.on_server, *(rival.on_server for rival in rivals)]
        if any(sum(amount(part.get(name)) for part in at_most) > room for name, room in limited.items()):
            rivals += [rival for job_id in state.ledger.claims for rival in self._of_job(job_id)]
            self._require_amounts(
                "the server", wanted, available, [(each, each.on_server) for each in rivals]
            )

    def _require_amounts(
        self, where: str, wanted: Resources, available: Resources, shares: list[tuple[Rival, Resources]]
    ) -> None:
        for name, room in room_beside(wanted, available):
            users = [(rival, amount(share[name])) for rival, share in shares if name in share]
            if sum([used for _, used in users]) - room > ROUNDING:
                self._require_room(room + ROUNDING, users, f"{where} has too little {name}", " beside ")

    def _require_room(self, room: float, users: list[tuple[Rival, float]], problem: str, link: str) -> None:
        key = room, *users
        if key in self._passed:
            return
        moment = first_excess(self._spans, room, [(rival.spans, used) for rival, used in users])
        if moment is not None:
            names = {rival.name: None for rival, _ in users if within(rival.spans, moment, moment + 1)}
            others = link + ", ".join(list(names)[:5]) if names else ""
            hint = f"{problem}{others} at {datetime.fromtimestamp(moment).ctime()}"
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=hint)
        self._passed.add(key)

    def _booked_on(self, node: str) -> list[Rival]:
        ids = self._state.reserved.booked_on[node]
        return [rival for each in ids for rival in self._of_reservation(each) if node in rival.on_nodes]

    def _running_on(self, node: str) -> list[Rival]:
        return [
            rival for each in self._state.ledger.jobs_on_node.get(node, ()) for rival in self._of_job(each)
        ]

    def _of_reservation(self, reservation_id: str) -> list[Rival]:
        other = self._state.reservations[reservation_id]
        spans = other.schedule.spans
        if spans[0][0] >= self._end or spans[-1][1] <= self._start or reservation_id in self._own:
            return []
        if reservation_id not in self._rivals:
            self._rivals[reservation_id] = list(self._occurrences(other))
        return self._rivals[reservation_id]

    def _occurrences(self, other: Reservation) -> Iterator[Rival]:
        footprints = self._state.reserved.footprints(other)
        spans = other.schedule.spans
        if other.usual is None:
            parts = [(other.extent, spans)]
        else:
            parts = [(other.extent, spans[:1]), (other.usual, spans[1:])]
        for extent, part in parts:
            for at, alike in _by_placement(within(part, self._start, self._end), len(footprints)).items():
                sharing = other.place.sharing
                yield Rival(other.id, alike, footprints[at], extent.resources, sharing, other.maintenance)

    def _of_job(self, job_id: str) -> list[Rival]:
        if job_id not in self._rivals:
            self._rivals[job_id] = list(self._as_rival(self._state.jobs[job_id]))
        return self._rivals[job_id]

    def _as_rival(self, job: Job) -> Iterator[Rival]:
        state = self._state
        claim = state.ledger.claims[job.id]
        hold = state.reserved.holds.get(job.queue)
        end = job_end(job, self._now) - (START_SLACK if self._for_a_job else 0)
        if end <= self._start or job.id in self._own:
            return
        is_shown = state.server.query_other_jobs or job.owner == self._reader
        name = job.id if is_shown else "another user's job"
        if hold is None or not claim.on_nodes.keys() <= hold.on_nodes.keys():
            sharing = None if claim.suspended_by else job.place.sharing
            yield Rival(name, [(0, end, 0)], claim.on_nodes, claim.on_server, sharing)
        elif borrowed := hold.borrowed(claim.on_nodes):
            # Its reservation's share already counts for the rest.
            yield Rival(
                name, [(0, end, 0)], {node: borrowed.get(node, {}) for node in claim.on_nodes}, {}, None
            )


def _bars(rival: Rival, node: Node, is_wanted: bool, wanted_whole: bool) -> bool:
    """Whether a rival on `node` excludes a wish for that node, or for another vnode of its host."""
    if rival.sharing is None:
        return False
    level = node.is_exclusive_for(rival.sharing)
    return wanted_whole or rival.maintenance or level == "exclhost" or (is_wanted and bool(level))


def _by_placement(spans: Sequence[Span], placements: int) -> dict[int, Sequence[Span]]:
    if placements == 1:
        return {0: spans} if spans else {}
    found: defaultdict[int, list[Span]] = defaultdict(list)
    for span in spans:
        found[span[2]].append(span)
    return dict(found)
