"""The nodes as bits, with the masks that do not depend on load."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from operator import or_
from typing import TypeVar

from pbspy.ifl.hosts import same_host, short_name
from pbspy.model.chunks import Placement, charged
from pbspy.model.node import Node
from pbspy.model.resources import Catalog, Resource
from pbspy.model.values import LARGEST, Size, Value, amount
from pbspy.sched.capacity.free_amounts import ALL_SLOTS, SLOTS, Free, Take
from pbspy.sched.capacity.indirect import SharedAmounts, with_targets_values
from pbspy.sched.capacity.nodeset import positions

# Floats are counted in millionths, so that giving back what was taken leaves no rounding error.
FLOAT_UNITS = 10**6
_LARGEST_FLOAT = 1e290  # so that a sum of millionths is still a float
# Every node has virtual memory, but few sites say how much.
UNLIMITED_IF_UNSET = frozenset({"vmem"})

K = TypeVar("K")


def units(resource: Resource, value: Value | None) -> int:
    if resource.type != "float":
        return int(amount(value))
    return round(max(-_LARGEST_FLOAT, min(amount(value), _LARGEST_FLOAT)) * FLOAT_UNITS)


def words_of(value: Value) -> tuple[Value, ...]:
    """The words of a string_array, or else the one value."""
    return value if isinstance(value, tuple) else (value,)


def same_layout(one: Node, other: Node) -> bool:
    """Whether the two differ at most in state and in what no placement depends on."""
    return (
        one.available == other.available and one.indirect == other.indirect and _traits(one) == _traits(other)
    )


def _traits(node: Node) -> tuple[object, ...]:
    limits = node.no_multinode_jobs, node.max_running, node.max_user_run, node.max_group_run
    image = node.current_aoe, node.provision_enable
    return node.position, node.queue, node.sharing, node.priority, node.resv_enable, limits, image


class NodeTable:
    """`scheduled` names the resources that count in placement; None stands for all. Booleans always do.

    The server overbooks nothing, so the amounts of the others count too, on the nodes that define them.
    """

    def __init__(self, nodes: Iterable[Node], catalog: Catalog, scheduled: Collection[str] | None) -> None:
        self.catalog = catalog
        self.scheduled = {
            name: resource
            for name, resource in catalog.items()
            if scheduled is None
            or name.lower() in scheduled
            or (resource.type == "boolean" and resource.in_chunk)
        }
        self.nodes = sorted(nodes, key=lambda node: node.position)
        self.index = {node.name: at for at, node in enumerate(self.nodes)}
        self.shared = SharedAmounts(self.nodes, self.index, catalog)
        self.nodes = [with_targets_values(n, self.nodes, self.index) if n.indirect else n for n in self.nodes]
        self.all = (1 << len(self.nodes)) - 1
        self.usable = self.mask(at for at, node in enumerate(self.nodes) if node.usable)
        self._by_queue = self._grouped(node.queue for node in self.nodes)
        self._by_sharing = self._grouped(node.sharing for node in self.nodes)
        self._by_value: dict[str, dict[Value, int]] = {}
        self._ranked: dict[str, tuple[list[int | float], list[int]]] = {}
        # Only for hosts of several vnodes: by position, the whole host.
        self._hosts: dict[int, int] = {}
        on_host = defaultdict(list)
        for at, node in enumerate(self.nodes):
            on_host[node.host.lower()].append(at)
        for members in on_host.values():
            if len(members) > 1:
                self._hosts |= dict.fromkeys(members, self.mask(members))
        self.with_siblings = self.mask(self._hosts)
        self.capacity: Free = {SLOTS: {ALL_SLOTS: self.all}}
        for name in {name for node in self.nodes for name in node.available}:
            if (resource := catalog.get(name)) and resource.counted_on_nodes:
                unset = Size(LARGEST) if name in UNLIMITED_IF_UNSET or name not in self.scheduled else None
                self.capacity[name] = self._grouped(
                    units(resource, n.available.get(name, unset)) for n in self.nodes
                )

    def mask(self, members: Iterable[int]) -> int:
        bits = bytearray(len(self.nodes) // 8 + 1)
        for at in members:
            bits[at >> 3] |= 1 << (at & 7)
        return int.from_bytes(bits, "little")

    def _grouped(self, keys: Iterable[K]) -> dict[K, int]:
        members = defaultdict(list)
        for at, key in enumerate(keys):
            members[key].append(at)
        return {key: self.mask(group) for key, group in members.items()}

    def update(self, node: Node) -> None:
        """For a record with the same layout."""
        at = self.index[node.name]
        if node.usable != self.nodes[at].usable:
            self.usable ^= 1 << at
        self.nodes[at] = with_targets_values(node, self.nodes, self.index) if node.indirect else node

    def serving(self, queue: str) -> int:
        """A queue that has nodes of its own uses no others."""
        return self._by_queue.get(queue) or self._by_queue.get(None, 0)

    def by_value(self, resource: str) -> dict[Value, int]:
        if resource not in self._by_value:
            members = defaultdict(list)
            for at, node in enumerate(self.nodes):
                value = _value_on(node, resource)
                if value is not None:
                    for word in words_of(value):
                        members[word].append(at)
            self._by_value[resource] = {value: self.mask(group) for value, group in members.items()}
        return self._by_value[resource]

    def matching(self, resource: Resource, wanted: Value) -> int:
        """The nodes that suit a request for a resource that is not used up."""
        name = resource.name
        if name == "vnode" and wanted in self.index:
            return 1 << self.index[str(wanted)]
        values = self.by_value(name)
        if resource.type == "boolean":
            return values.get(True, 0) if wanted else self.all & ~values.get(True, 0)
        if resource.numeric:
            return self._with_at_least(name, amount(wanted)) if amount(wanted) > 0 else self.all
        if name == "host" and wanted not in values:
            alike = self._hosts_by_short_name.get(short_name(str(wanted)), ())
            return sum(values[host] for host in alike if same_host(str(host), str(wanted)))
        nodes = 0
        for word in words_of(wanted):
            nodes |= values.get(word, 0)
        return self._able_to_run(wanted, nodes) if name == "aoe" else nodes

    def _with_at_least(self, name: str, wanted: int | float) -> int:
        if name not in self._ranked:
            ranked = sorted(self.by_value(name).items(), key=lambda each: -amount(each[0]))
            masks = accumulate((mask for _, mask in ranked), or_, initial=0)
            self._ranked[name] = [-amount(value) for value, _ in ranked], list(masks)
        negated, from_the_top = self._ranked[name]
        return from_the_top[bisect_right(negated, -wanted)]

    @cached_property
    def _hosts_by_short_name(self) -> dict[str, list[Value]]:
        hosts = defaultdict(list)
        for host in self.by_value("host"):
            hosts[short_name(str(host))].append(host)
        return hosts

    def _able_to_run(self, image: Value, nodes: int) -> int:
        """Those that have the image loaded, or may be provisioned with it."""
        images = words_of(image)
        candidates = ((at, self.nodes[at]) for at in positions(nodes))
        return self.mask(at for at, node in candidates if node.provision_enable or node.current_aoe in images)

    def host_of(self, at: int) -> int:
        return self._hosts.get(at) or 1 << at

    def hosts_in(self, nodes: int) -> Iterator[int]:
        """Each host that has one of `nodes`, whole."""
        while nodes:
            host = self.host_of((nodes & -nodes).bit_length() - 1)
            nodes &= ~host
            yield host

    def whole_hosts(self, nodes: int) -> int:
        return nodes | sum(self.hosts_in(nodes & self.with_siblings))

    def exclusive_for(self, asked: str) -> tuple[int, int]:
        """Where a job that asks this gets the vnode to itself, and where the whole host."""
        found = {"": 0, "excl": 0, "exclhost": 0}
        for mask in self._by_sharing.values():
            found[self.nodes[mask.bit_length() - 1].is_exclusive_for(asked)] |= mask
        return found["excl"], found["exclhost"]

    def slots_taken(self, nodes: int, asked: str) -> list[Take]:
        vnodes, hosts = self.exclusive_for(asked)
        alone = nodes & vnodes | self.whole_hosts(nodes & hosts)
        takes = [(SLOTS, ALL_SLOTS, alone), (SLOTS, 1, nodes & ~alone)]
        return [take for take in takes if take[2]]

    def takes_of(self, placement: Placement, asked: str) -> list[Take]:
        """No two of the takes name the same resource of the same node."""
        held: dict[tuple[str, int], int] = defaultdict(int)
        used = set()
        for number, chunk in enumerate(placement):
            for share in chunk:
                if (at := self.index.get(share.node)) is not None:
                    used.add(at)
                    for name, value in charged(share.resources, self.catalog, first=number == 0).items():
                        if name in self.capacity:
                            held[name, at] += units(self.catalog[name], value)
        alike = defaultdict(list)
        for (name, at), total in held.items():
            alike[name, total].append(at)
        takes = [(name, total, self.mask(members)) for (name, total), members in alike.items() if total]
        if self.shared.members:
            takes = self.shared.from_groups(takes)
        return takes + self.slots_taken(self.mask(used), asked)

    def names(self, nodes: int) -> list[str]:
        return [self.nodes[at].name for at in positions(nodes)]


def _value_on(node: Node, resource: str) -> Value | None:
    return node.available.get(resource, node.name if resource in ("host", "vnode") else None)
