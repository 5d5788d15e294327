"""Maintenance takes whole hosts, whatever they are doing and whoever has booked them."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.chunks import Placement, Share
from pbspy.model.reservation import Extent, Occurrence, Reservation, Schedule, nodes_of
from pbspy.server.core.reservations import clashes, records
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn


def whole_hosts(state: State, extent: Extent) -> Placement:
    """Each chunk names a host, and gets all the processors of all its vnodes."""
    on_host: dict[str, list[Share]] = {}
    for node in state.nodes.values():
        on_host.setdefault(node.host, []).append(Share(node.name, {"ncpus": node.available.get("ncpus", 0)}))
    hosts = [str(chunk.get("host", "")) for chunk in extent.each_chunk()]
    if "" in hosts or len(set(hosts)) < len(hosts):
        raise BadValue("each chunk of a maintenance reservation names a host of its own")
    for host in hosts:
        if host not in on_host:
            raise PbsError(errors.UNKNOWN_NODE).about(host)
    return tuple(tuple(on_host[host]) for host in hosts)


def displace(txn: Txn, maintenance: Reservation) -> None:
    """The occurrences that overlap it lose their chunks on its hosts, and are in conflict."""
    for other, schedule in list(displaced(txn.state, maintenance)):
        records.save(txn, other, schedule=schedule, retry_at=txn.now, modified=txn.now)


def displaced(state: State, maintenance: Reservation) -> Iterator[tuple[Reservation, Schedule]]:
    """The reservations that lose something to it, with what they have left."""
    spans, taken = maintenance.schedule.spans, [set(nodes_of(p)) for p in maintenance.schedule.placements]
    ids = {other for nodes in taken for name in nodes for other in state.reserved.booked_on.get(name, ())}
    for other in map(state.reservations.__getitem__, sorted(ids)):
        if other.maintenance:
            continue
        left, remains = [], dict[tuple[int, int], Placement]()
        for start, end, placement in other.schedule.occurrences():
            at = bisect_right(spans, start, key=itemgetter(1))
            while at < len(spans) and spans[at][0] < end:
                key = id(placement), spans[at][2]
                if key not in remains:
                    remains[key] = _without(placement, taken[key[1]])
                placement, at = remains[key], at + 1
            left.append(Occurrence(start, end, placement))
        if left != other.schedule.occurrences():
            yield other, Schedule.of(left)


def jobs_in_the_way(state: State, now: int, maintenance: Reservation) -> list[str]:
    """Those that may still be running on its hosts when it starts."""
    start, _, placement = maintenance.schedule.first
    ids = {job_id: None for name in nodes_of(placement) for job_id in state.ledger.jobs_on_node.get(name, ())}
    return [job_id for job_id in ids if clashes.job_end(state.jobs[job_id], now) > start]


def _without(placement: Placement, nodes: set[str]) -> Placement:
    return tuple(() if any(share.node in nodes for share in chunk) else chunk for chunk in placement)
