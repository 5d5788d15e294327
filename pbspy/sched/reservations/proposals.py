"""The schedule that a request, an alteration or a repair would give, or `NoRoom`."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby

from pbspy.model.chunks import Chunk, Placement, sum_of
from pbspy.model.reservation import Extent, Occurrence, Reservation, Schedule, fewer_chunks, nodes_of
from pbspy.model.values import Resources
from pbspy.sched.capacity.nodes import NodeTable
from pbspy.sched.cycle.backfill_plans import BackfillPlans
from pbspy.sched.mirror.bookings import Booking
from pbspy.sched.mirror.mirror import Mirror
from pbspy.sched.policies.view import ClusterView
from pbspy.sched.reservations.search import NoRoom, ReservationSearch


def booking_of(reservation: Reservation, occurrences: list[Occurrence]) -> Booking:
    resources = (reservation.usual or reservation.extent).resources
    return Booking(reservation.queue, tuple(occurrences), reservation.place.sharing, resources)


def for_request(view: ClusterView, plans: BackfillPlans, reservation: Reservation) -> Schedule:
    """All of its occurrences or none."""
    search = ReservationSearch(view, reservation, reservation.extent)
    occurrences = reservation.schedule.occurrences()
    if job_id := reservation.terms.queued_job:
        if job_id in plans.plans:
            plans.withdraw(job_id)
        length = occurrences[0].end - occurrences[0].start
        # Or anyone could jump the queue this way.
        return Schedule.of([search.earliest(view.now, length, behind_top_jobs=True)])
    return Schedule.of(Occurrence(start, end, search.find(start, end)) for start, end, _ in occurrences)


def for_alteration(view: ClusterView, reservation: Reservation) -> Schedule:
    """It stays on its nodes if it can, and must while it has running jobs."""
    change = reservation.alteration
    old = reservation.schedule.first
    mirror = view.mirror
    assert change
    search = ReservationSearch(view, reservation, change.extent)
    in_use = _in_use(mirror, reservation)

    def staying() -> Placement:
        kept = fewer_chunks(reservation.extent, old.placement, change.extent, in_use)
        if kept is None:
            raise NoRoom(f"its jobs on {', '.join(list(in_use)[:5])} need more chunks than that")
        if reservation.phase != "running" and _lost_chunks(mirror.table, kept, ()):
            raise NoRoom("it has lost nodes, and no others are free")
        search.require_free(kept, change.start, min(change.end, old.start))
        search.require_free(kept, max(change.start, old.end), change.end)
        return kept

    def moving() -> Placement:
        occurrences = reservation.schedule.occurrences()
        with _booked_only(mirror, reservation, occurrences[1:]):
            return search.find(change.start, change.end)

    # As in PBS, one that shrinks before it has begun is packed afresh.
    afresh = change.extent != reservation.extent and reservation.phase != "running"
    first, second = (moving, staying) if afresh else (staying, moving)
    if in_use:
        placement = staying()
    else:
        try:
            placement = first()
        except NoRoom:
            placement = second()
    return reservation.schedule.with_first(Occurrence(change.start, change.end, placement))


@contextmanager
def _booked_only(mirror: Mirror, reservation: Reservation, occurrences: list[Occurrence]) -> Iterator[None]:
    """For a search that may take again what the reservation has besides."""
    mirror.book(reservation.id, booking_of(reservation, occurrences))
    try:
        yield
    finally:
        mirror.book(reservation.id, booking_of(reservation, reservation.schedule.occurrences()))


def for_repair(view: ClusterView, reservation: Reservation) -> Schedule:
    """Only lost chunks move, and not those that a job is on. Each occurrence is repaired if it can be."""
    table = view.mirror.table
    occurrences = reservation.schedule.occurrences()
    busy = _in_use(view.mirror, reservation)
    repairs: dict[tuple[int, bool], _Repair] = {}
    chosen = []  # for each occurrence
    for at, (_, _, placement) in enumerate(occurrences):
        key = id(placement), at == 0
        if key not in repairs:
            lost = _lost_chunks(table, placement, busy if at == 0 else ())
            repairs[key] = _Repair(view, reservation, reservation.extent_of(at), placement, lost)
        chosen.append(repairs[key])
    # A lost chunk may have vnodes that still work, which its replacement can use.
    kept = [
        Occurrence(start, end, repair.kept)
        for (start, end, _), repair in zip(occurrences, chosen, strict=True)
    ]
    with _booked_only(view.mirror, reservation, kept):
        for at, (start, end, _) in enumerate(kept):
            with suppress(NoRoom):
                occurrences[at] = Occurrence(start, end, chosen[at].placement(start, end))
    schedule = Schedule.of(occurrences)
    if schedule == reservation.schedule:
        raise NoRoom("no other nodes are free")
    return schedule


class _Repair:
    """For the occurrences that have one placement."""

    def __init__(
        self,
        view: ClusterView,
        reservation: Reservation,
        extent: Extent,
        placement: Placement,
        lost: list[int],
    ) -> None:
        self._placement = placement
        self._lost = lost
        self._mended: tuple[Placement, Placement] = (), placement  # the last new chunks, and the whole
        gone = set(lost)
        self.kept = tuple(chunk for at, chunk in enumerate(placement) if at not in gone)
        if lost:
            wanted = extent.each_chunk()
            runs = [list(alike) for _, alike in groupby(wanted[at] for at in lost)]
            # What the server counts is still booked.
            missing = Extent({}, tuple(Chunk(len(alike), alike[0]) for alike in runs))
            self._search = ReservationSearch(view, reservation, missing)
            self._search.nodes &= _beside(view.mirror.table, reservation, self.kept)

    def placement(self, start: int, end: int) -> Placement:
        if self._lost and (found := self._search.find(start, end)) != self._mended[0]:
            new = dict(zip(self._lost, found, strict=True))
            self._mended = found, tuple(new.get(at, chunk) for at, chunk in enumerate(self._placement))
        return self._mended[1]


def _lost_chunks(table: NodeTable, placement: Placement, busy: Collection[str]) -> list[int]:
    def usable(node: str) -> bool:
        return node in table.index and table.nodes[table.index[node]].usable

    return [
        at
        for at, chunk in enumerate(placement)
        if not (chunk and all(usable(share.node) for share in chunk))
        and not any(share.node in busy for share in chunk)
    ]


def _beside(table: NodeTable, reservation: Reservation, kept: Placement) -> int:
    """The nodes on which `place` allows more chunks."""
    place = reservation.place
    held = table.mask(table.index[name] for name in nodes_of(kept) if name in table.index)
    if not held:
        return table.all
    hosts = table.whole_hosts(held)
    nodes = {"free": table.all, "pack": hosts, "scatter": ~hosts, "vscatter": ~held}[place.arrangement]
    if place.group:
        nodes &= next((mask for mask in table.by_value(place.group).values() if not held & ~mask), table.all)
    return nodes


def _in_use(mirror: Mirror, reservation: Reservation) -> dict[str, Resources]:
    """By its jobs, on each node."""
    if reservation.phase != "running":
        return {}
    parts: defaultdict[str, list[Resources]] = defaultdict(list)
    for job in mirror.known_jobs.holding.values():
        if job.run is None or job.queue != reservation.queue:
            continue
        for chunk in job.run.held:
            for share in chunk:
                parts[share.node].append(share.resources)
    return {node: sum_of(shares) for node, shares in parts.items()}
