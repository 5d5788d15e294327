"""Why each node does not suit a job, from the masks that placement goes by."""

from collections.abc import Iterator
from itertools import islice

from pbspy.model.inquiry import NodeGroup
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.resources import format_resource
from pbspy.sched.capacity.free_amounts import Free, at_least
from pbspy.sched.capacity.nodes import NodeTable
from pbspy.sched.capacity.nodeset import positions
from pbspy.sched.core import Core
from pbspy.sched.cycle.candidate import Candidate
from pbspy.sched.fit.demand import Need
from pbspy.sched.questions import candidate_of

NAMES_SHOWN = 5
MAX_NOTES = 10

# A reason, and the nodes that it applies to.
Fault = tuple[str, int]


def node_groups(core: Core, job: Job) -> tuple[NodeGroup, ...]:
    """Each node counts once, under its first fault. The lasting faults come first."""
    candidate = candidate_of(job, core.view)
    table = candidate.demand.table
    if candidate.demand.pinned is not None:
        return ()
    left = table.all
    groups = dict[str, int]()
    for reason, nodes in (*_faults(candidate, core.mirror.now), ("has room for a chunk", table.all)):
        if nodes := nodes & left:
            groups[reason] = groups.get(reason, 0) | nodes
            left ^= nodes
    return tuple(
        NodeGroup(
            reason,
            nodes.bit_count(),
            tuple(table.nodes[at].name for at in islice(positions(nodes), NAMES_SHOWN)),
        )
        for reason, nodes in groups.items()
    )


def _faults(candidate: Candidate, now: int) -> Iterator[Fault]:
    demand = candidate.demand
    timeline = candidate.calendar.planned
    table = demand.table
    owner = "reservation" if candidate.shape.queue.reservation else "queue"
    yield f"not among the nodes of {owner} {candidate.job.queue}", table.all & ~candidate.permitted
    unsuitable = table.all
    for need in demand.needs:
        unsuitable &= ~need.suitable
    for need in demand.needs:
        for name, wanted, having in need.filters:
            yield f"does not have {name}={format_resource(name, wanted)}", unsuitable & ~having
    yield from _lacking(candidate, timeline.capacity, "has less than {}")
    yield from _out_of_service(table)
    for exclusion in candidate.exclusions:
        yield exclusion.reason, exclusion.nodes.bits
    open_nodes = demand.open_nodes(candidate.calendar.present, table.all)
    yield "in use, and cannot be shared", table.all & ~open_nodes
    yield from _lacking(candidate, candidate.calendar.present, "busy: less than {} is free")
    throughout = candidate.calendar.free_for(now, candidate.length)
    set_aside = "set aside for a reservation or top job before this job would end"
    yield set_aside, table.all & ~demand.open_nodes(throughout, table.all)
    yield from _lacking(candidate, throughout, set_aside)


def _lacking(candidate: Candidate, free: Free, wording: str) -> Iterator[Fault]:
    """The nodes that have room for none of the job's chunks."""
    needs = candidate.demand.needs
    table = candidate.demand.table
    useless = table.all
    for need in needs:
        useless &= ~need.room(free, table.all)
    for need in needs:
        for name, wanted in need.amounts:
            yield wording.format(_asked(need, name)), useless & need.suitable & ~at_least(free[name], wanted)


def _asked(need: Need, name: str) -> str:
    return f"{name}={format_resource(name, need.share[name])}"


def _out_of_service(table: NodeTable) -> Iterator[Fault]:
    by_note: dict[str, list[int]] = {}
    for at in positions(table.all & ~table.usable):
        node = table.nodes[at]
        noted = f"{_state(node)}: {node.comment}" if node.comment else _state(node)
        if noted not in by_note and len(by_note) >= MAX_NOTES:
            noted = _state(node)
        by_note.setdefault(noted, []).append(at)
    return ((note, table.mask(members)) for note, members in by_note.items())


def _state(node: Node) -> str:
    if node.offline:
        return "offline"
    if node.asleep:
        return "asleep"
    if node.down:
        return "down"
    if node.maintenance:
        return "in maintenance"
    return "stale" if node.stale else "above its host's load limit"
