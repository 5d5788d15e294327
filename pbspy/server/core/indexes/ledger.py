"""Who holds what right now. The server checks every start against this, whoever proposed it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from pbspy.model.chunks import Placement, Share, charged
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.reservation import nodes_of
from pbspy.model.resources import Catalog
from pbspy.model.run import Run, Seat
from pbspy.model.site import Server
from pbspy.model.values import Resources, plus
from pbspy.server.core.indexes.placements import by_node

_HOST = attrgetter("host")
_SLOT = attrgetter("slot")


class Allotment(NamedTuple):
    queue: str
    array: int | None  # the number of a subjob's
    placement: Placement
    leaving: dict[str, tuple[Share, ...]]
    seats: tuple[Seat, ...]  # as in PBS, a run keeps its numbers in `exec_host` on hosts that it has released
    suspended_by: str
    on_nodes: dict[str, Resources]
    charges: dict[str, Resources]  # the same, but an indirect resource is under its target
    on_server: Resources
    # Each is empty while the job is suspended.
    nodes: tuple[str, ...]
    hosts: tuple[str, ...]
    whole_nodes: tuple[str, ...]
    whole_hosts: tuple[str, ...]


def claim_of(job: Job, nodes: Mapping[str, Node], catalog: Catalog, server: Server) -> Allotment:
    """What the job's run takes, or keeps while suspended."""
    run = job.run
    assert run
    on_nodes = by_node(run.held)
    if any("f" in catalog[name].flags for name in set[str]().union(*on_nodes.values())):
        first = by_node(run.placement[:1])
        on_nodes = {
            node: first.get(node, {}) | charged(total, catalog, first=False)
            for node, total in on_nodes.items()
        }
    totals = run.totals_held(job.resources)
    on_server = {name: value for name, value in totals.items() if catalog[name].counted_on_server}
    if run.suspended_by:
        on_nodes = {node: _kept(total, server, run) for node, total in on_nodes.items()}
        on_server = _kept(on_server, server, run)
    used = [] if run.suspended_by else [nodes[name] for name in on_nodes]
    levels = [(node, node.is_exclusive_for(job.place.sharing)) for node in used]
    return Allotment(
        job.queue,
        None if job.index is None else job.number,
        run.placement,
        run.leaving,
        (run.original or run).seats,
        run.suspended_by,
        on_nodes,
        _charges(on_nodes, nodes),
        on_server,
        tuple(node.name for node in used),
        tuple({node.host for node in used}),
        tuple(node.name for node, level in levels if level),
        tuple({node.host for node, level in levels if level == "exclhost"}),
    )


def _charges(on_nodes: dict[str, Resources], nodes: Mapping[str, Node]) -> dict[str, Resources]:
    if not any(nodes[name].indirect for name in on_nodes):
        return on_nodes
    charges: dict[str, Resources] = {}
    for node, resources in on_nodes.items():
        for name, value in resources.items():
            target = nodes[node].indirect.get(name, node)
            _add(charges.setdefault(target if target in nodes else node, {}), {name: value}, 1)
    return charges


def _kept(resources: Resources, server: Server, run: Run) -> Resources:
    return {name: value for name, value in resources.items() if not server.frees_on_suspend(name, run)}


class Ledger:
    def __init__(self) -> None:
        self.claims: dict[str, Allotment] = {}
        self.suspended: dict[str, None] = {}
        self.subjobs: Counter[int] = Counter()  # how many have a claim, by the array's number
        self.on_server: Resources = {}
        self.in_queue: defaultdict[str, Resources] = defaultdict(dict)
        self.on_node: defaultdict[str, Resources] = defaultdict(dict)
        self.jobs_on_node: defaultdict[str, dict[str, None]] = defaultdict(dict)  # suspended ones too
        self.slots: defaultdict[str, set[int]] = defaultdict(set)  # the numbers in `exec_host`, by host
        self.admin_suspended: Counter[str] = Counter()  # by node
        self.active_on_node: Counter[str] = Counter()
        self.active_on_host: Counter[str] = Counter()
        self.whole_nodes: Counter[str] = Counter()
        self.whole_hosts: Counter[str] = Counter()

    def update(
        self, job_id: str, job: Job | None, nodes: Mapping[str, Node], catalog: Catalog, server: Server
    ) -> None:
        old = self.claims.get(job_id)
        run = job.run if job and job.run and job.run.holds_nodes else None
        if old and job and run and old.placement is run.placement and old.leaving == run.leaving:
            unchanged = old.queue == job.queue and old.suspended_by == run.suspended_by
            if unchanged:
                return
        self.enter(job_id, claim_of(job, nodes, catalog, server) if job and run else None)

    def enter(self, job_id: str, claim: Allotment | None) -> None:
        """In place of the one that the job had."""
        if job_id in self.claims:
            self.suspended.pop(job_id, None)
            self._book(job_id, self.claims.pop(job_id), -1)
        if claim:
            self.claims[job_id] = claim
            self._book(job_id, claim, 1)
            if claim.suspended_by:
                self.suspended[job_id] = None

    def forget_resource(self, name: str) -> None:
        for totals in (self.on_server, *self.in_queue.values(), *self.on_node.values()):
            totals.pop(name, None)

    def _book(self, job_id: str, claim: Allotment, sign: int) -> None:
        _add(self.on_server, claim.on_server, sign)
        _add(self.in_queue[claim.queue], claim.on_server, sign)
        for node, resources in claim.charges.items():
            _add(self.on_node[node], resources, sign)
        for node in claim.on_nodes:
            if sign > 0:
                self.jobs_on_node[node][job_id] = None
            else:
                del self.jobs_on_node[node][job_id]
        for host, seats in groupby(claim.seats, _HOST):
            self.slots[host].symmetric_difference_update(map(_SLOT, seats))
        if claim.array is not None:
            self.subjobs[claim.array] += sign
            if not self.subjobs[claim.array]:
                del self.subjobs[claim.array]
        for counter, names in (
            (self.admin_suspended, set(nodes_of(claim.placement)) if claim.suspended_by == "admin" else ()),
            (self.active_on_node, claim.nodes),
            (self.active_on_host, claim.hosts),
            (self.whole_nodes, claim.whole_nodes),
            (self.whole_hosts, claim.whole_hosts),
        ):
            for name in names:
                counter[name] += sign


def _add(totals: Resources, resources: Resources, sign: int) -> None:
    for name, value in resources.items():
        totals[name] = plus(totals.get(name), value, sign)
