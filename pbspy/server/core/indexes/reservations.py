"""What is known of all reservations by node, and what happens to them in a transaction."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.reservation import Reservation
from pbspy.model.resources import Catalog
from pbspy.model.site import Queue
from pbspy.model.stages.reservation import ReservationStage, reservation_stage
from pbspy.model.values import Resources
from pbspy.server.core.indexes.placements import by_node

# What one placement has on each of its nodes.
Footprint = dict[str, Resources]
Index = dict[str, dict[str, None]]


class Notice(NamedTuple):
    """Something that happened to a reservation. `text` gives the cause, who asked, or what for.

    `denied` is for a request or an alteration, and `expired` for one that was not decided in time.
    """

    what: Literal[
        "requested",
        "altering",
        "confirmed",
        "altered",
        "moved",
        "denied",
        "expired",
        "begun",
        "ended",
        "deleted",
    ]
    reservation: Reservation
    text: str = ""


class Hold(NamedTuple):
    """What an occurrence takes."""

    on_nodes: Footprint
    on_server: Resources
    hosts: frozenset[str]
    whole_nodes: frozenset[str]
    whole_hosts: frozenset[str]
    named: frozenset[str]  # the resources that it has on some node

    def borrowed(self, on_nodes: Footprint) -> Footprint:
        """What one of its jobs has that it did not name, and so takes from what the nodes have free."""
        parts = {
            node: {name: value for name, value in resources.items() if name not in self.named}
            for node, resources in on_nodes.items()
        }
        return {node: part for node, part in parts.items() if part}


def hold_of(
    footprint: Footprint, sharing: str, resources: Resources, nodes: Mapping[str, Node], catalog: Catalog
) -> Hold:
    """Nodes that have been deleted are left out."""
    levels = [(nodes[name], nodes[name].is_exclusive_for(sharing)) for name in footprint if name in nodes]
    return Hold(
        {node.name: footprint[node.name] for node, _ in levels},
        on_server(resources, catalog),
        frozenset([node.host for node, _ in levels]),
        frozenset([node.name for node, level in levels if level]),
        frozenset([node.host for node, level in levels if level == "exclhost"]),
        frozenset[str]().union(*footprint.values()),
    )


def on_server(resources: Resources, catalog: Catalog) -> Resources:
    return {name: value for name, value in resources.items() if catalog[name].counted_on_server}


class ReservationIndex:
    def __init__(self) -> None:
        self.due: dict[str, int] = {}  # when the clock next has something to do for each
        self.booked_on: Index = {}  # ids by node, for any occurrence
        # Those that may be degraded without saying so, or the reverse. After a restart, any may be.
        self.unreviewed: dict[str, None] = {}
        self._footprints: dict[str, tuple[Reservation, tuple[Footprint, ...]]] = {}  # of the booked
        # The rest goes by the names of their queues. These are about occurrences that are running,
        self.holds: dict[str, Hold] = {}
        self.on_node: Index = {}
        self.on_host: Index = {}
        # and these have the jobs that an end would have to delete.
        self.running_jobs: Index = {}
        self.waiting_jobs: Index = {}  # with arrays, and without subjobs

    def footprints(self, reservation: Reservation) -> tuple[Footprint, ...]:
        """One for each of its placements. Most changes to a reservation leave those as they are."""
        placements = reservation.schedule.placements
        stored, footprints = self._footprints.get(reservation.id, (None, ()))
        if stored and stored.schedule.placements is placements:
            return footprints
        known = dict(zip(map(id, stored.schedule.placements), footprints, strict=True)) if stored else {}
        return tuple([known.get(id(placement)) or by_node(placement) for placement in placements])

    def first_footprint(self, reservation: Reservation) -> Footprint:
        return self.footprints(reservation)[reservation.schedule.spans[0][2]]

    def update(
        self, old: Reservation | None, new: Reservation | None, nodes: Mapping[str, Node], catalog: Catalog
    ) -> None:
        either = new or old
        if either is None:
            return
        due = _due(new) if new else None
        footprints = self.footprints(new) if new and new.booked else ()
        if not (old and new and _runs_alike(old, new)):
            self.renew_hold(either.queue, new, nodes, catalog)
        self._move_footprints(either.id, footprints)
        if new and footprints:
            self._footprints[new.id] = new, footprints
        if due is None:
            self.due.pop(either.id, None)
        else:
            self.due[either.id] = due
        # The second is for a review that is rolled back.
        if new and footprints and (old is None or (old.retry_at is None) != (new.retry_at is None)):
            self.unreviewed[either.id] = None

    def renew_hold(
        self, queue: str, reservation: Reservation | None, nodes: Mapping[str, Node], catalog: Catalog
    ) -> None:
        running = None
        if reservation and reservation_stage(reservation) is ReservationStage.RUNNING:
            footprint = self.first_footprint(reservation)
            resources = reservation.extent.resources
            running = hold_of(footprint, reservation.place.sharing, resources, nodes, catalog)
        self.enter_hold(queue, running)

    def enter_hold(self, queue: str, running: Hold | None) -> None:
        """In place of the one that the queue had."""
        if hold := self.holds.pop(queue, None):
            _leave(self.on_node, hold.on_nodes, queue)
            _leave(self.on_host, hold.hosts, queue)
        if running:
            self.holds[queue] = running
            _join(self.on_node, running.on_nodes, queue)
            _join(self.on_host, running.hosts, queue)

    def update_job(self, old: Job | None, new: Job | None, queues: Mapping[str, Queue]) -> None:
        for index in self.running_jobs, self.waiting_jobs:
            if old and old.id in index.get(old.queue, ()):
                _leave(index, [old.queue], old.id)
        if not (new and new.queue in queues and queues[new.queue].reservation):
            return
        if new.run and new.state != "E":
            _join(self.running_jobs, [new.queue], new.id)
        elif not new.run and not new.deleted_by and new.index is None:
            _join(self.waiting_jobs, [new.queue], new.id)

    def _move_footprints(self, reservation_id: str, footprints: tuple[Footprint, ...]) -> None:
        _, had = self._footprints.pop(reservation_id, (None, ()))
        if footprints is not had:
            before = set[str]().union(*had)
            after = set[str]().union(*footprints)
            _leave(self.booked_on, before - after, reservation_id)
            _join(self.booked_on, after - before, reservation_id)


def _due(reservation: Reservation) -> int | None:
    """The first moment at which `periods.advance` may have work. Zero is for every second."""
    start, end, _ = reservation.schedule.spans[0]
    stage = reservation_stage(reservation)
    if reservation.has_chores or (
        stage is ReservationStage.RUNNING and reservation.terms.idle_time is not None
    ):
        return 0
    moments = [start if stage is ReservationStage.CONFIRMED else end]
    if reservation.give_up_at is not None:
        moments.append(reservation.give_up_at)
    return min(moments)


def _runs_alike(old: Reservation, new: Reservation) -> bool:
    same_nodes = old.schedule.first.placement is new.schedule.first.placement
    return same_nodes and old.phase == new.phase and old.extent is new.extent


def _join(index: Index, keys: Iterable[str], member: str) -> None:
    for key in keys:
        index.setdefault(key, {})[member] = None


def _leave(index: Index, keys: Iterable[str], member: str) -> None:
    for key in keys:
        del index[key][member]
        if not index[key]:
            del index[key]
