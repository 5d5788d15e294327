"""What is known of all reservations by node, and what happens to them in a transaction."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from pbspy.model.chunks import Placement, sum_of
from pbspy.model.node import Node
from pbspy.model.reservation import Reservation, nodes_of
from pbspy.model.resources import Catalog
from pbspy.model.values import Resources


class Notice(NamedTuple):
    """Something that happened to a reservation. `text` gives the cause, or who asked.

    `denied` is for a request or an alteration, and `expired` for one that was not decided in time.
    """

    what: Literal["confirmed", "altered", "moved", "denied", "expired", "begun", "ended", "deleted"]
    reservation: Reservation
    text: str = ""


class Hold(NamedTuple):
    """What an occurrence takes. A job's `Claim` has these fields too."""

    on_nodes: dict[str, Resources]
    on_server: Resources
    nodes: frozenset[str]
    hosts: frozenset[str]
    whole_nodes: frozenset[str]
    whole_hosts: frozenset[str]


def hold_of(
    placement: Placement, sharing: str, resources: Resources, nodes: Mapping[str, Node], catalog: Catalog
) -> Hold:
    """Nodes that have been deleted are left out."""
    parts: defaultdict[str, list[Resources]] = defaultdict(list)
    for share in (share for chunk in placement for share in chunk if share.node in nodes):
        parts[share.node].append(share.resources)
    levels = [(nodes[name], nodes[name].is_exclusive_for(sharing)) for name in parts]
    return Hold(
        {name: sum_of(shares) for name, shares in parts.items()},
        {name: value for name, value in resources.items() if catalog[name].counted_on_server},
        frozenset(parts),
        frozenset(node.host for node, _ in levels),
        frozenset(node.name for node, level in levels if level),
        frozenset(node.host for node, level in levels if level == "exclhost"),
    )


class ReservationIndex:
    def __init__(self) -> None:
        self.booked_on: dict[str, dict[str, None]] = {}  # ids by node, for any occurrence
        # The rest is about occurrences that are running, and goes by the names of their queues.
        self.holds: dict[str, Hold] = {}
        self.on_node: dict[str, dict[str, None]] = {}
        self.on_host: dict[str, dict[str, None]] = {}

    def update(
        self, old: Reservation | None, new: Reservation | None, nodes: Mapping[str, Node], catalog: Catalog
    ) -> None:
        running = None
        if new and new.phase == "running":
            placement, resources = new.schedule.first.placement, new.extent.resources
            running = hold_of(placement, new.place.sharing, resources, nodes, catalog)
        if old and old.booked:
            _leave(self.booked_on, _all_nodes(old), old.id)
        if old and (hold := self.holds.pop(old.queue, None)):
            _leave(self.on_node, hold.nodes, old.queue)
            _leave(self.on_host, hold.hosts, old.queue)
        if new and new.booked:
            _join(self.booked_on, _all_nodes(new), new.id)
        if new and running:
            self.holds[new.queue] = running
            _join(self.on_node, running.nodes, new.queue)
            _join(self.on_host, running.hosts, new.queue)


def _all_nodes(reservation: Reservation) -> set[str]:
    return {name for placement in reservation.schedule.placements for name in nodes_of(placement)}


def _join(index: dict[str, dict[str, None]], keys: Iterable[str], member: str) -> None:
    for key in keys:
        index.setdefault(key, {})[member] = None


def _leave(index: dict[str, dict[str, None]], keys: Iterable[str], member: str) -> None:
    for key in keys:
        del index[key][member]
        if not index[key]:
            del index[key]
