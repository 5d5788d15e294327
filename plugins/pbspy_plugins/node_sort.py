"""node_sort_key: which nodes are tried first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pbspy.model.values import amount
from pbspy.sched.api import Cluster, JobShape, NodeSet, Setting, hookimpl

PRIORITY = "sort_priority"
_DIRECTIONS = "high", "low"
_MEASURES = "total", "assigned", "unused"


class Key(NamedTuple):
    resource: str
    high: bool
    measure: str = "total"


def _key(text: str) -> Key:
    words = text.split()
    if len(words) == 2:
        words.append("total")
    if len(words) != 3 or words[1].lower() not in _DIRECTIONS or words[2].lower() not in _MEASURES:
        raise ValueError(f"expected RESOURCE HIGH|LOW [total|assigned|unused], not {text!r}")
    resource = words[0]
    direction = words[1].lower()
    measure = words[2].lower()
    if resource.lower() == PRIORITY:
        return Key(PRIORITY, direction == "high")
    return Key(resource, direction == "high", measure)


NODE_SORT_KEY = Setting("node_sort_key", _key, Key(PRIORITY, high=True))


class NodeSort:
    def __init__(self) -> None:
        self._layout = 0
        self._totals: dict[str, dict[float, NodeSet]] = {}
        self._fixed: dict[tuple[Key, ...], list[NodeSet]] = {}  # the orders that do not depend on load

    @hookimpl
    def settings(self) -> list[Setting[Key]]:
        return [NODE_SORT_KEY]

    @hookimpl
    def begin_cycle(self, cluster: Cluster) -> None:
        problems = (
            f"sched_config, line {cluster.line_of(NODE_SORT_KEY, key)}: "
            f"node_sort_key: {key.resource} is no numeric resource"
            for key in cluster.settings(NODE_SORT_KEY)
            if key.resource != PRIORITY and not _numeric(key.resource, cluster)
        )
        cluster.report("node_sort_key", next(problems, None))

    @hookimpl
    def order_nodes(self, shape: JobShape, cluster: Cluster) -> Sequence[NodeSet] | None:
        if cluster.layout != self._layout:
            self._layout = cluster.layout
            self._totals = {}
            self._fixed = {}
        keys = tuple(cluster.settings(NODE_SORT_KEY)) or (NODE_SORT_KEY.default,)
        tiers = self._fixed.get(keys) or self._tiers(keys, cluster)
        if all(key.measure == "total" for key in keys):
            self._fixed[keys] = tiers
        if images := [chunk.resources["aoe"] for chunk in shape.job.chunks if "aoe" in chunk.resources]:
            # Nodes that need no provisioning come first.
            nodes = cluster.nodes_in(cluster.nodes_with("aoe"))
            ready = cluster.nodes_named(node.name for node in nodes if (node.current_aoe,) in images)
            return [tier & ready for tier in tiers] + tiers
        return tiers if len(tiers) > 1 else None

    def _tiers(self, keys: tuple[Key, ...], cluster: Cluster) -> list[NodeSet]:
        tiers = [cluster.nodes]
        for key in keys:
            levels = self._levels(key, cluster)
            ranked = [levels[level] for level in sorted(levels, reverse=key.high)]
            tiers = [part for tier in tiers for nodes in ranked if (part := tier & nodes)]
        return tiers

    def _levels(self, key: Key, cluster: Cluster) -> Mapping[float, NodeSet]:
        if key.resource not in self._totals:
            self._totals[key.resource] = _totals(key.resource, cluster)
        totals = self._totals[key.resource]
        if key.measure == "total":
            return totals
        unused = cluster.nodes_by_unused(key.resource)
        if key.measure == "unused":
            return unused
        assigned: dict[float, NodeSet] = defaultdict(NodeSet)
        for total, having in totals.items():
            for left, nodes in unused.items():
                assigned[total - left] |= having & nodes
        return assigned


def _numeric(name: str, cluster: Cluster) -> bool:
    return name in cluster.catalog and cluster.catalog[name].numeric


def _totals(resource: str, cluster: Cluster) -> dict[float, NodeSet]:
    names = defaultdict(list)
    for node in cluster.nodes_in(cluster.nodes):
        value = node.priority if resource == PRIORITY else node.available.get(resource)
        names[amount(value)].append(node.name)
    return {level: cluster.nodes_named(members) for level, members in names.items()}
