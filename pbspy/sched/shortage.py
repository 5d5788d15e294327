"""Why a job does not fit, in PBS's words. R, A and T are the amounts requested, available and in total."""

from collections.abc import Iterator
from itertools import islice

from pbspy.model.resources import format_resource
from pbspy.model.values import Size, Value
from pbspy.sched.demand import Demand, Need
from pbspy.sched.levels import POOL, SLOTS, Free, at_least, most_on, total_on
from pbspy.sched.nodes import NodeTable
from pbspy.sched.placement import from_units

NO_FREE_NODES = "Not enough free nodes available"
NO_TOTAL_NODES = "Not enough total nodes available"
NO_RESOURCES = "No available resources on nodes"
CONFLICT = "Job would conflict with reservation or top job"


def pool_shortage(demand: Demand, free: Free, capacity: Free) -> str:
    for name, wanted, _ in demand.pools:
        if not at_least(free[name], wanted):
            resource, _, queue = name.partition("@")
            amounts = _amounts(
                demand.table, resource, wanted, *(most_on(f[name], POOL) for f in (free, capacity))
            )
            return f"Insufficient amount of {'queue' if queue else 'server'} resource: {resource} {amounts}"
    return ""


def lasting_shortage(demand: Demand, capacity: Free, nodes: int) -> str:
    """For a job that does not fit on `nodes` even when they are empty."""
    if reason := pool_shortage(demand, capacity, capacity):
        return reason
    if not nodes:
        return NO_TOTAL_NODES
    return next(_of_resources(demand, capacity, capacity, nodes), NO_TOTAL_NODES)


def present_shortage(demand: Demand, free: Free, capacity: Free, nodes: int) -> str:
    """For a job that does not fit in what is `free` on `nodes`."""
    if reason := pool_shortage(demand, free, capacity):
        return reason
    if demand.pinned is not None:
        return NO_RESOURCES
    # The nodes that pbsnodes shows as free.
    nodes &= at_least(free[SLOTS], 1)
    if "ncpus" in free:
        nodes &= at_least(free["ncpus"], 1) | capacity["ncpus"].get(0, 0)
    scattered = "scatter" in demand.place.arrangement
    if nodes.bit_count() < (sum(need.count for need in demand.needs) if scattered else 1):
        return NO_FREE_NODES
    if any(not need.suitable & nodes for need in demand.needs):
        return NO_FREE_NODES
    return next(_of_resources(demand, free, capacity, nodes), NO_RESOURCES)


def _of_resources(demand: Demand, free: Free, capacity: Free, nodes: int) -> Iterator[str]:
    """Ever less plain causes; only the first is meant to be true."""
    table = demand.table

    def short_of(name: str, wanted: int, available: int, total: int) -> str:
        return f"Insufficient amount of resource: {name} {_amounts(table, name, wanted, available, total)}"

    totals: dict[str, int] = {}
    suitable = 0
    for need in demand.needs:
        yield from _unsuitable(need, table, nodes)
        suitable |= need.suitable
        for name, wanted in need.amounts:
            totals[name] = totals.get(name, 0) + wanted * need.count
    for name, wanted in totals.items():
        if (available := total_on(free[name], nodes & suitable)) < wanted:
            yield short_of(name, wanted, available, total_on(capacity[name], suitable))
    for need in demand.needs:
        for name, wanted in need.amounts:
            if (most := _most_on_a_host(table, free, name, nodes & need.suitable)) < wanted:
                yield short_of(name, wanted, most, _most_on_a_host(table, capacity, name, need.suitable))
    if demand.place.arrangement == "pack":
        for name, wanted in totals.items():
            if (most := _most_on_a_host(table, free, name, nodes & suitable)) < wanted:
                yield short_of(name, wanted, most, _most_on_a_host(table, capacity, name, suitable))
    for need in demand.needs:
        if name := _scarcest(need, demand, free, nodes & need.suitable):
            yield f"Insufficient amount of resource: {name}"


def _unsuitable(need: Need, table: NodeTable, nodes: int) -> Iterator[str]:
    for name, wanted, having in need.filters:
        if not nodes & having:
            offered = (value for value, mask in table.by_value(name).items() if mask & nodes)
            some = ",".join(format_resource(name, value) for value in islice(offered, 3))
            asked = format_resource(name, wanted)
            if table.catalog[name].numeric:
                yield f"Insufficient amount of resource: {name} (R: {asked} A: 0 T: {some or 0})"
            yield f"Insufficient amount of resource: {name} ({asked} != {some or 'unset'})"
        nodes &= having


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


def _amounts(table: NodeTable, name: str, *amounts: int) -> str:
    requested, available, total = (format_resource(name, _tidy(from_units(table, name, a))) for a in amounts)
    return f"(R: {requested} A: {available} T: {total})"


def _tidy(value: Value) -> Value:
    if isinstance(value, Size):
        for unit, size in ("tb", 1 << 40), ("gb", 1 << 30), ("mb", 1 << 20):
            if value.bytes and value.bytes % size == 0:
                return Size(value.bytes, unit)
    return value
