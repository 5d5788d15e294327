"""Why a job does not fit, in PBS's words. R, A and T are the amounts requested, available and in total."""

from functools import reduce
from itertools import islice
from operator import or_

from pbspy.model.resources import format_resource
from pbspy.model.values import Size, Value
from pbspy.sched.capacity.free_amounts import POOL, SLOTS, Free, at_least, most_on, total_on
from pbspy.sched.capacity.nodes import NodeTable
from pbspy.sched.fit.demand import Bound, Demand, Need
from pbspy.sched.fit.placement import from_units

NO_FREE_NODES = "Not enough free nodes available"
NO_TOTAL_NODES = "Not enough total nodes available"
NO_RESOURCES = "No available resources on nodes"
CONFLICT = "Job would conflict with reservation or top job"


def pool_shortage(demand: Demand, free: Free, capacity: Free) -> str:
    for name, wanted, _ in demand.pools:
        if not at_least(free[name], wanted):
            resource, _, queue = name.partition("@")
            had = _had(demand.table, resource, most_on(free[name], POOL), most_on(capacity[name], POOL))
            asked = _shown(demand.table, resource, wanted)
            owner = "queue" if queue else "server"
            return f"Insufficient amount of {owner} resource: {resource} (R: {asked}{had}"
    return ""


def lasting_shortage(demand: Demand, capacity: Free, nodes: int) -> str:
    """For a job that does not fit on `nodes` even when they are empty."""
    if reason := pool_shortage(demand, capacity, capacity):
        return reason
    if not nodes or ("scatter" in demand.place.arrangement and nodes.bit_count() < demand.count):
        return NO_TOTAL_NODES
    return Supply(capacity, capacity, nodes).of_resources(demand, nodes) or NO_TOTAL_NODES


class Supply:
    """What is `free` on `nodes`. It keeps its sums, which thousands of waiting jobs may ask for."""

    def __init__(self, free: Free, capacity: Free, nodes: int) -> None:
        self._free = free
        self._capacity = capacity
        # The nodes that pbsnodes shows as free.
        self._open = nodes & at_least(free[SLOTS], 1)
        if self._open and "ncpus" in free:
            self._open &= at_least(free["ncpus"], 1) | capacity["ncpus"].get(0, 0)
        self._measured: dict[tuple[tuple[str, int, bool], int], tuple[int, str]] = {}

    def shortage(self, demand: Demand) -> str:
        """For a job that does not fit."""
        if demand.pools and (reason := pool_shortage(demand, self._free, self._capacity)):
            return reason
        if demand.pinned is not None:
            return NO_RESOURCES
        nodes = self._open
        if "scatter" in demand.place.arrangement and nodes.bit_count() < demand.count:
            return NO_FREE_NODES
        for need in demand.needs:
            if not need.suitable & nodes:
                return _first_unmet(need, nodes)
        return self.of_resources(demand, nodes) or NO_RESOURCES

    def of_resources(self, demand: Demand, nodes: int) -> str:
        """The plainest cause, if it is a resource."""
        for need in demand.needs:
            if need.filters and (reason := _unsuitable(need, demand.table, nodes)):
                return reason
        if demand.bounds is None:
            demand.bounds = _bounds(demand)
        for wanted, measure, wording in demand.bounds:
            available, rest = self._measured.get((measure, nodes)) or self._measure(
                measure, nodes, demand.table
            )
            if available < wanted:
                return wording + rest
        for need in demand.needs:
            if name := _scarcest(need, demand, self._free, nodes & need.suitable):
                return f"Insufficient amount of resource: {name}"
        return ""

    def _measure(self, measure: tuple[str, int, bool], nodes: int, table: NodeTable) -> tuple[int, str]:
        """What is available, and the end of a comment that says so."""
        name, suitable, on_one_host = measure

        def amount_in(state: Free, among: int) -> int:
            among = table.shared.one_of_each_group(name, among)
            return _most_on_a_host(table, state, name, among) if on_one_host else total_on(state[name], among)

        available = amount_in(self._free, nodes & suitable)
        total = amount_in(self._capacity, suitable)
        self._measured[measure, nodes] = found = available, _had(table, name, available, total)
        return found


def _bounds(demand: Demand) -> list[Bound]:
    """Ever less plain causes."""

    def bound(name: str, wanted: int, nodes: int, on_one_host: bool) -> Bound:
        wording = f"Insufficient amount of resource: {name} (R: {_shown(demand.table, name, wanted)}"
        return Bound(wanted, (name, nodes, on_one_host), wording)

    suitable = reduce(or_, (need.suitable for need in demand.needs), 0)
    totals = demand.totals.items()
    bounds = [bound(name, wanted, suitable, False) for name, wanted in totals]
    bounds += [bound(name, wanted, n.suitable, True) for n in demand.needs for name, wanted in n.amounts]
    if demand.place.arrangement == "pack":
        bounds += [bound(name, wanted, suitable, True) for name, wanted in totals]
    return bounds


def _first_unmet(need: Need, nodes: int) -> str:
    """For a chunk that none of the free `nodes` suits."""
    if nodes:
        for name, _, having in need.filters:
            nodes &= having
            if not nodes:
                return f"Insufficient amount of resource: {name}"
    return NO_FREE_NODES


def _unsuitable(need: Need, table: NodeTable, nodes: int) -> str:
    for name, wanted, having in need.filters:
        if not nodes & having:
            offered = (value for value, mask in table.by_value(name).items() if mask & nodes)
            some = ",".join(format_resource(name, value) for value in islice(offered, 3))
            asked = format_resource(name, wanted)
            if table.catalog[name].numeric:
                return f"Insufficient amount of resource: {name} (R: {asked} A: 0 T: {some or 0})"
            return f"Insufficient amount of resource: {name} ({asked} != {some or 'unset'})"
        nodes &= having
    return ""


def _most_on_a_host(table: NodeTable, free: Free, name: str, nodes: int) -> int:
    shared = (total_on(free[name], nodes & host) for host in table.hosts_in(nodes & table.with_siblings))
    return max([most_on(free[name], nodes), *shared])


def _scarcest(need: Need, demand: Demand, free: Free, nodes: int) -> str:
    """The resource that is there in all, but in pieces too small for the chunks."""
    scattered = "scatter" in demand.place.arrangement
    if scattered and nodes.bit_count() < need.count:
        return ""
    for name, wanted in need.amounts:
        nodes &= at_least(free[name], wanted)
        chunks = nodes.bit_count()
        if 0 < chunks < need.count and not scattered:
            chunks = sum(level // wanted * (mask & nodes).bit_count() for level, mask in free[name].items())
        if chunks < need.count:
            return name
    return ""


def _had(table: NodeTable, name: str, available: int, total: int) -> str:
    return f" A: {_shown(table, name, available)} T: {_shown(table, name, total)})"


def _shown(table: NodeTable, name: str, amount: int) -> str:
    return format_resource(name, _tidy(from_units(table, name, amount)))


def _tidy(value: Value) -> Value:
    if isinstance(value, Size):
        for unit, size in ("tb", 1 << 40), ("gb", 1 << 30), ("mb", 1 << 20):
            if value.bytes and value.bytes % size == 0:
                return Size(value.bytes, unit)
    return value
