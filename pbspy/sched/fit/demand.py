"""What a job asks for, in terms of one layout of the nodes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from pbspy.model.chunks import Chunk, charged, counted
from pbspy.model.job import Job
from pbspy.model.resources import Resource, format_resource
from pbspy.model.site import Queue, Rules, Server
from pbspy.model.values import Resources, Value, amount
from pbspy.sched.capacity.free_amounts import ALL_SLOTS, POOL, SLOTS, Free, Take, at_least
from pbspy.sched.capacity.nodes import UNLIMITED_IF_UNSET, NodeTable, units, words_of

# These go in a chunk, but say how to run it and not where.
_NOT_OF_NODES = frozenset({"mpiprocs", "ompthreads", "nchunk"})


@dataclass(frozen=True, slots=True)
class Need:
    """Equal chunks."""

    count: int
    amounts: tuple[tuple[str, int], ...]  # of each resource that one chunk uses up
    suitable: int  # the nodes that pass all of `filters`
    filters: tuple[tuple[str, Value, int], ...]  # resource, value asked for, nodes that have it
    share: Resources

    def room(self, free: Free, nodes: int) -> int:
        """Those of `nodes` that can take one chunk."""
        nodes &= self.suitable
        for resource, wanted in self.amounts:
            if not nodes:
                break
            nodes &= at_least(free[resource], wanted)
        return nodes


class Bound(NamedTuple):
    """An amount that the `suitable` nodes must have free, in all or on one host."""

    wanted: int
    measure: tuple[str, int, bool]  # resource, suitable nodes, on one host
    wording: str  # of a shortage, up to the amounts that change


class Demand:
    """`pinned` is set for a suspended job, which needs just those takes again."""

    def __init__(
        self, job: Job, table: NodeTable, server: Server, queue: Queue, pinned: tuple[Take, ...] | None = None
    ) -> None:
        self.table = table
        self.place = job.place
        self.pinned = pinned
        self.needs = list(_needs(job.chunks, table))
        self.pools = pool_takes(job, table, server, queue) if pinned is None else []
        self.mismatch = next(_mismatches(job, table, server, queue), "")
        self.bounds: list[Bound] | None = None  # worked out by `shortage`, when first needed
        self._own_vnode, self._own_host = table.exclusive_for(job.place.sharing)

    @cached_property
    def count(self) -> int:
        """Of its chunks."""
        return sum(need.count for need in self.needs)

    @cached_property
    def totals(self) -> dict[str, int]:
        """Of each resource that the chunks use up."""
        totals: dict[str, int] = {}
        for need in self.needs:
            for name, wanted in need.amounts:
                totals[name] = totals.get(name, 0) + wanted * need.count
        return totals

    def lacks_room(self, free: Free, nodes: int) -> bool:
        """A quick test: True only if it cannot fit."""
        if self.pinned is None and not nodes & self.table.with_siblings:
            for need in self.needs:
                if not need.room(free, nodes):
                    return True
        return False

    def open_nodes(self, free: Free, nodes: int) -> int:
        """Those of `nodes` that no exclusive use, by this job or another, rules out."""
        slots = free[SLOTS]
        nodes &= at_least(slots, 1)
        if nodes & self._own_vnode or nodes & self._own_host:
            in_use = self.table.all ^ slots.get(ALL_SLOTS, 0)
            nodes &= ~(in_use & self._own_vnode)
            if nodes & self._own_host:
                nodes &= ~(self.table.whole_hosts(in_use) & self._own_host)
        return nodes


def _needs(chunks: tuple[Chunk, ...], table: NodeTable) -> Iterator[Need]:
    """A resource with flag `f` is used up by the first chunk only, which is then a need of its own."""
    for at, chunk in enumerate(chunks):
        later = _need(chunk, table, first=False)
        first = later
        if at == 0 and len(charged(later.share, table.catalog, first=False)) != len(later.share):
            first = _need(Chunk(1, chunk.resources), table, first=True)
        if first.amounts == later.amounts:
            yield later
        else:
            yield first
            if chunk.count > 1:
                yield replace(later, count=chunk.count - 1)


def _need(chunk: Chunk, table: NodeTable, first: bool) -> Need:
    share = counted(chunk.resources, table.catalog)
    used_up = charged(share, table.catalog, first=first)
    amounts = []
    filters = []
    suitable = table.all
    for name, value in chunk.resources.items():
        resource = table.catalog.get(name)
        if resource is None or name in _NOT_OF_NODES:
            continue
        if name in table.capacity and name in used_up:
            if wanted := units(resource, share[name]):
                amounts.append((name, wanted))
        elif name in table.scheduled and name not in UNLIMITED_IF_UNSET:
            # Also a counted resource that no node has, which only a request for zero passes.
            filters.append((name, value, table.matching(resource, value)))
            suitable &= filters[-1][2]
    return Need(chunk.count, tuple(amounts), suitable, tuple(filters), share)


def pool_name(resource: str, owner: Rules) -> str:
    return f"{resource}@{owner.name if isinstance(owner, Queue) else ''}"


def pools_of(owner: Rules, table: NodeTable) -> Iterator[tuple[Resource, int]]:
    """What a server or queue has that jobs use up. Anything unset is unlimited."""
    for name, value in owner.resources_available.items():
        if (resource := table.catalog.get(name)) and resource.counted_on_server and resource.numeric:
            yield resource, units(resource, value)


def pool_takes(job: Job, table: NodeTable, *owners: Rules) -> list[Take]:
    return [
        (pool_name(resource.name, owner), wanted, POOL)
        for owner in reversed(owners)
        for resource, _ in pools_of(owner, table)
        if (wanted := units(resource, job.resources.get(resource.name)))
    ]


def _mismatches(job: Job, table: NodeTable, server: Server, queue: Queue) -> Iterator[str]:
    """What a server or queue has that is only compared with the request."""
    for kind, owner in ("queue", queue), ("server", server):
        for name, value in owner.resources_available.items():
            resource = table.scheduled.get(name)
            wanted = job.resources.get(name)
            if resource is None or wanted is None or (resource.counted_on_server and resource.numeric):
                continue
            asked = format_resource(name, wanted)
            offered = format_resource(name, value)
            if resource.numeric and amount(wanted) > max(amount(value), 0):
                yield f"Insufficient amount of {kind} resource: {name} (R: {asked} A: {offered} T: {offered})"
            elif not resource.numeric and set(words_of(wanted)).isdisjoint(words_of(value)):
                yield f"Insufficient amount of {kind} resource: {name} ({asked} != {offered})"
