"""The server's own check that nothing is booked twice, whoever proposes the booking."""

from bisect import bisect_right
from collections.abc import Collection, Hashable, Iterator
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import Placement
from pbspy.model.job import Job
from pbspy.model.reservation import ENDLESS, Extent, Reservation, nodes_of
from pbspy.model.values import Resources, amount
from pbspy.server.core.ledger import Claim
from pbspy.server.core.reservations.index import Hold, hold_of
from pbspy.server.core.state import State

# A job starts a moment later than the scheduler reckoned, and may have been cut to fit exactly.
START_SLACK = 60


class Rival(NamedTuple):
    name: str
    start: int
    end: int
    hold: Hold | Claim


def check(state: State, now: int, old: Reservation, new: Reservation) -> None:
    """Only what `new` has and `old` did not is checked: a manager may have overbooked the rest."""
    calendar = Calendar(state, now, new.owner, (new.id, new.terms.running_job if not old.booked else None))
    before = old.schedule.occurrences() if old.booked else []
    for at, (start, end, placement) in enumerate(new.schedule.occurrences()):
        hold = calendar.hold(new, placement, new.extent_of(at))
        if at >= len(before):
            calendar.require_free(hold, start, end)
            continue
        had = before[at]
        calendar.require_free(hold, start, min(end, had.start))
        calendar.require_free(hold, max(start, had.end), end)
        grown = calendar.growth(calendar.hold(old, had.placement, old.extent_of(at)), hold)
        calendar.require_free(grown, max(start, had.start), min(end, had.end))


def check_job(state: State, now: int, job: Job) -> None:
    """A start must not reach into a booking, which the scheduler may have assumed gone or not yet seen."""
    assert job.run
    booked_on, end = state.reserved.booked_on, job_end(job, now) - START_SLACK
    if not booked_on or state.queues[job.queue].reservation:
        return
    ids = {other for name in nodes_of(job.run.placement) for other in booked_on.get(name, ())}
    if any(state.reservations[other].schedule.spans[0][0] < end for other in ids):
        hold = hold_of(job.run.placement, job.place.sharing, {}, state.nodes, state.catalog)
        Calendar(state, now, job.owner, (), START_SLACK).require_free(hold, now, end)


def job_end(job: Job, now: int) -> int:
    assert job.run
    return max(now + 1, job.run.started + (ENDLESS if job.walltime is None else job.walltime))


class Calendar:
    """The jobs and reservations but for `own`. Occurrences mostly repeat each other, so findings are kept.

    Its refusals are for the user `reader`. Running jobs are taken to end `slack` seconds early.
    """

    def __init__(
        self, state: State, now: int, reader: str, own: Collection[str | None], slack: int = 0
    ) -> None:
        self._state, self._now, self._reader, self._own, self._slack = state, now, reader, own, slack
        # All by the ids of objects that these or the state keep alive.
        self._holds: dict[tuple[int, int], Hold] = {}
        self._growths: dict[tuple[int, int], Hold] = {}
        self._near: dict[int, tuple[list[Rival], list[Reservation]]] = {}
        self._passed: set[Hashable] = set()

    def hold(self, owner: Reservation, placement: Placement, extent: Extent) -> Hold:
        key, state = (id(placement), id(extent)), self._state
        if key not in self._holds:
            sharing = owner.place.sharing
            self._holds[key] = hold_of(placement, sharing, extent.resources, state.nodes, state.catalog)
        return self._holds[key]

    def growth(self, old: Hold, new: Hold) -> Hold:
        """`new` on the nodes where it has more than `old`."""
        key = id(old), id(new)
        if key not in self._growths:
            grown = {n: r for n, r in new.on_nodes.items() if n not in old.nodes or _more(r, old.on_nodes[n])}
            nodes, hosts = frozenset(grown), frozenset(self._state.nodes[name].host for name in grown)
            self._growths[key] = Hold(
                grown, {}, nodes, hosts, new.whole_nodes & nodes, new.whole_hosts & hosts
            )
        return self._growths[key]

    def require_free(self, hold: Hold, start: int, end: int) -> None:
        start = max(start, self._now)
        if start >= end or not (hold.nodes or hold.on_server):
            return
        rivals = list(self._rivals(hold, start, end))
        # Use only rises where something starts.
        for moment in sorted({start, *(rival.start for rival in rivals if rival.start > start)}):
            present = [rival for rival in rivals if rival.start <= moment < rival.end]
            key = id(hold), *(id(rival.hold) for rival in present)
            if key not in self._passed and (problem := self._clash(hold, present)):
                hint = f"{problem} at {datetime.fromtimestamp(moment).ctime()}"
                raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=hint)
            self._passed.add(key)

    def _rivals(self, hold: Hold, start: int, end: int) -> Iterator[Rival]:
        if id(hold) not in self._near:
            self._near[id(hold)] = self._neighbours(hold)
        jobs, reservations = self._near[id(hold)]
        yield from (job for job in jobs if job.end > start)
        for other in reservations:
            spans, placements = other.schedule.spans, other.schedule.placements
            at = bisect_right(spans, start, key=itemgetter(1))
            while at < len(spans) and spans[at][0] < end:
                theirs = self.hold(other, placements[spans[at][2]], other.extent_of(at))
                yield Rival(other.id, spans[at][0], spans[at][1], theirs)
                at += 1

    def _neighbours(self, hold: Hold) -> tuple[list[Rival], list[Reservation]]:
        """Those that are ever on the same hosts, or all if the server limits one of the resources."""
        state, ledger = self._state, self._state.ledger
        if hold.on_server.keys() & state.server.resources_available.keys():
            job_ids, ids = set(ledger.claims), set(state.reservations)
        else:
            nodes = [name for host in hold.hosts for name in state.nodes_of_host[host]]
            job_ids = {job_id for name in nodes for job_id in ledger.jobs_on_node.get(name, ())}
            ids = {other for name in nodes for other in state.reserved.booked_on.get(name, ())}
        jobs = [
            self._as_rival(state.jobs[job_id])
            for job_id in sorted(job_ids)
            if job_id not in self._own and not self._is_covered(job_id)
        ]
        others = (state.reservations[other] for other in sorted(ids.difference(self._own)))
        return jobs, [other for other in others if other.booked]

    def _as_rival(self, job: Job) -> Rival:
        state = self._state
        name = job.id if state.server.query_other_jobs or job.owner == self._reader else "another user's job"
        return Rival(name, 0, job_end(job, self._now) - self._slack, state.ledger.claims[job.id])

    def _is_covered(self, job_id: str) -> bool:
        """Whether a reservation's share already counts for the job."""
        claim = self._state.ledger.claims[job_id]
        hold = self._state.reserved.holds.get(claim.queue)
        return hold is not None and hold.nodes.issuperset(claim.on_nodes)

    def _clash(self, hold: Hold, rivals: list[Rival]) -> str:
        state = self._state
        on_node: dict[str, list[tuple[str, Resources]]] = {}
        for name, _, _, other in rivals:
            shared = (
                hold.whole_nodes.intersection(other.nodes)
                or hold.nodes.intersection(other.whole_nodes)
                or hold.whole_hosts.intersection(other.hosts)
                or hold.hosts.intersection(other.hosts if name.startswith("M") else other.whole_hosts)
            )
            if shared:
                return f"{min(shared)} cannot be shared with {name}"
            for node in hold.nodes.intersection(other.on_nodes):
                on_node.setdefault(node, []).append((name, other.on_nodes[node]))
        for node, wanted in hold.on_nodes.items():
            if problem := _excess(node, wanted, state.nodes[node].available, on_node.get(node, [])):
                return problem
        users = [(rival.name, rival.hold.on_server) for rival in rivals]
        return _excess("the server", hold.on_server, state.server.resources_available, users)


def _more(one: Resources, other: Resources) -> bool:
    return any(amount(value) > amount(other.get(name)) for name, value in one.items())


def _excess(where: str, wanted: Resources, available: Resources, users: list[tuple[str, Resources]]) -> str:
    for name, value in wanted.items():
        if name in available and amount(value):
            used = sum(amount(resources.get(name)) for _, resources in users)
            if amount(value) + used > amount(available[name]) + 1e-9:
                others = ", ".join([*{user: None for user, resources in users if name in resources}][:5])
                return f"{where} has too little {name}" + (f" beside {others}" if others else "")
    return ""
