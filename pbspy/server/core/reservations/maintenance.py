"""Maintenance takes whole hosts, whatever they are doing and whoever has booked them."""

from collections.abc import Iterator
from operator import attrgetter

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.chunks import Placement, Share
from pbspy.model.reservation import Extent, Occurrence, Reservation, Schedule, nodes_of
from pbspy.server.core.indexes.placements import alike
from pbspy.server.core.indexes.reservations import Footprint
from pbspy.server.core.quarantine import contained
from pbspy.server.core.reservations import clashes, records
from pbspy.server.core.reservations.spans import Span, within
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn


def whole_hosts(state: State, extent: Extent) -> Placement:
    """Each chunk names a host, and gets all the processors of all its vnodes."""
    hosts = [str(chunk.get("host", "")) for chunk in extent.each_chunk()]
    if "" in hosts or len(set(hosts)) < len(hosts):
        raise BadValue("each chunk of a maintenance reservation names a host of its own")
    placement = []
    for host in hosts:
        if host not in state.nodes_of_host:
            raise PbsError(errors.UNKNOWN_NODE).about(host)
        nodes = sorted(map(state.nodes.__getitem__, state.nodes_of_host[host]), key=attrgetter("position"))
        placement.append(
            tuple([Share(node.name, {"ncpus": node.available.get("ncpus", 0)}) for node in nodes])
        )
    return tuple(placement)


def displace(txn: Txn, maintenance: Reservation) -> None:
    """A portion of the reservations that overlap it lose their chunks on its hosts."""
    for other in neighbours(txn.state, maintenance):
        if txn.state.quarantine_of("reservation", other.id):
            continue
        with contained(txn, "reservation", other.id):
            if is_in_the_way(txn.state, other, maintenance):
                if not records.has_room_for(txn, other):
                    return
                give_way(txn, other, maintenance)


def neighbours(state: State, reservation: Reservation) -> list[Reservation]:
    """Those that have one of its nodes at some time: for maintenance the ordinary ones, and the reverse."""
    ids: dict[str, None] = {}
    for name in set[str]().union(*state.reserved.footprints(reservation)):
        ids |= state.reserved.booked_on.get(name, {})
    others = (state.reservations[key] for key in sorted(ids))
    return [other for other in others if other.maintenance != reservation.maintenance]


def is_in_the_way(state: State, other: Reservation, maintenance: Reservation) -> bool:
    return any(True for _ in _overlaps(state, other, maintenance))


def give_way(txn: Txn, other: Reservation, maintenance: Reservation) -> None:
    """The occurrences that overlap the maintenance are then in conflict."""
    taken = txn.state.reserved.first_footprint(maintenance)
    placements = other.schedule.placements
    overlapping = set(_overlaps(txn.state, other, maintenance))
    remains = {at: _without(placements[at], taken) for at in {span[2] for span in overlapping}}
    left = [
        Occurrence(span[0], span[1], remains[span[2]] if span in overlapping else placements[span[2]])
        for span in other.schedule.spans
    ]
    records.save(txn, other, schedule=Schedule.of(left), retry_at=txn.now, modified=txn.now)


def hurry_repairs(txn: Txn) -> None:
    """Once a maintenance has gone. Any that the transaction has no room for are tried at their usual time."""
    for other in [each for each in txn.state.reservations.values() if each.in_conflict]:
        if not txn.state.quarantine_of("reservation", other.id) and records.has_room_for(txn, other):
            with contained(txn, "reservation", other.id):
                records.save(txn, other, retry_at=txn.now)


def jobs_in_the_way(state: State, now: int, maintenance: Reservation) -> list[str]:
    """Those that may still be running on its hosts when it starts."""
    start, _, placement = maintenance.schedule.first
    ids = {job_id: None for name in nodes_of(placement) for job_id in state.ledger.jobs_on_node.get(name, ())}
    return [job_id for job_id in ids if clashes.job_end(state.jobs[job_id], now) > start]


def _overlaps(state: State, other: Reservation, maintenance: Reservation) -> Iterator[Span]:
    """The occurrences of `other` that have a node of the maintenance during it. Some may come twice."""
    taken = state.reserved.first_footprint(maintenance).keys()
    shares_nodes = [not taken.isdisjoint(footprint.keys()) for footprint in state.reserved.footprints(other)]
    theirs = other.schedule.spans
    ours = within(maintenance.schedule.spans, theirs[0][0], theirs[-1][1])
    if len(ours) < len(theirs):
        return (
            span for start, end, _ in ours for span in within(theirs, start, end) if shares_nodes[span[2]]
        )
    return (span for span in theirs if shares_nodes[span[2]] and within(ours, span[0], span[1]))


def _without(placement: Placement, nodes: Footprint) -> Placement:
    left: list[tuple[Share, ...]] = []
    for chunk, count in alike(placement):
        left += [() if any(share.node in nodes for share in chunk) else chunk] * count
    return tuple(left)
