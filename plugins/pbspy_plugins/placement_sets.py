"""place=group= and node_group_key: keep a job within nodes that share a value of a resource."""

from collections.abc import Iterator
from functools import partial

from pbspy.model.values import amount, format_value
from pbspy.sched.api import Cluster, Grouping, JobShape, NodeSet, hookimpl

# (cpus, memory), name, nodes
PlacementSet = tuple[tuple[float, float], str, NodeSet]


class PlacementSets:
    def __init__(self) -> None:
        self._layout = 0
        self._known: dict[tuple[tuple[str, ...], bool], list[PlacementSet]] = {}

    @hookimpl(trylast=True)
    def group_nodes(self, shape: JobShape, cluster: Cluster) -> Grouping | None:
        keys = _keys(shape, cluster)
        if not keys:
            return None
        if cluster.layout != self._layout:
            self._layout = cluster.layout
            self._known = {}
        wanted = keys, bool(cluster.scheduler.only_explicit_psets)
        if wanted not in self._known:
            self._known[wanted] = list(_sets(*wanted, cluster))
        return Grouping(
            partial(_smallest_first, self._known[wanted]), not cluster.scheduler.do_not_span_psets
        )


def _keys(shape: JobShape, cluster: Cluster) -> tuple[str, ...]:
    if shape.job.place.group:
        return (shape.job.place.group,)
    if not cluster.server.node_group_enable:
        return ()
    return shape.queue.node_group_key or cluster.server.node_group_key


def _sets(keys: tuple[str, ...], only_explicit: bool, cluster: Cluster) -> Iterator[PlacementSet]:
    for key in keys:
        named = {format_value(value): nodes for value, nodes in cluster.nodes_by_value(key).items()}
        if not only_explicit and (rest := cluster.nodes - NodeSet.union_of(named.values())):
            named['""'] = rest
        for value, nodes in named.items():
            members = cluster.nodes_in(nodes)
            cpus, mem = (
                sum(amount(node.available.get(name)) for node in members) for name in ("ncpus", "mem")
            )
            yield (cpus, mem), f"{key}={value}", nodes


def _smallest_first(sets: list[PlacementSet], room: NodeSet) -> list[tuple[str, NodeSet]]:
    """Of equal sets the fullest, which leaves the empty ones for large jobs."""
    usable = [(size, free, name, nodes) for size, name, nodes in sets if (free := len(nodes & room))]
    return [(name, nodes) for _, _, name, nodes in sorted(usable, key=lambda each: each[:2])]
