"""Keep a job's nodes close: within a block, on a stretch of a ring, or in a box of a torus."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import or_

from pbspy.model.job import Job
from pbspy.model.values import amount, format_value
from pbspy.sched.api import Cluster, Grouping, JobShape, NodeSet, Setting, hookimpl

_AXES = {"ring": 1, "torus": 3}
LONGEST_SIDE = 65536

Capacity = tuple[tuple[str, int | float], ...]


def _parse_topology(text: str) -> tuple[str, tuple[str, ...]]:
    kind, *resources = text.replace(",", " ").split() or [""]
    if (kind.lower() == "block" and resources) or (kind.lower() in _AXES and len(resources) == 1):
        return kind.lower(), tuple(resources)
    raise ValueError('write "block RESOURCE...", "ring RESOURCE" or "torus RESOURCE"')


TOPOLOGY: Setting[tuple[str, tuple[str, ...]]] = Setting("topology", _parse_topology, ("", ()))


class Torus:
    """Nodes at whole-numbered coordinates, wrapped around on each axis. A ring has one axis."""

    def __init__(self, points: dict[tuple[int, ...], NodeSet]) -> None:
        self.nodes = NodeSet.union_of(points.values())
        self._origin = [min(axis) for axis in zip(*points, strict=True)]
        # For each axis and each position along it, the nodes that lie before that position.
        self._before: list[list[NodeSet]] = []
        for axis, low in enumerate(self._origin):
            layers = [NodeSet()] * (max(point[axis] for point in points) - low + 1)
            for point, nodes in points.items():
                layers[point[axis] - low] |= nodes
            self._before.append(list(accumulate(layers, or_, initial=NodeSet())))
        self._sides = tuple(len(before) - 1 for before in self._before)

    def boxes(self, count: int, room: NodeSet) -> Iterator[tuple[str, NodeSet]]:
        """The smallest boxes that hold `count` nodes and lie wholly in `room`, the most compact first."""
        for box in _smallest_boxes(count, self._sides):
            for corner, nodes in self._corners(box, room & self.nodes, ()):
                yield f"{'x'.join(map(str, box))} at {'-'.join(map(str, corner))}", nodes

    def _corners(
        self, box: tuple[int, ...], room: NodeSet, corner: tuple[int, ...]
    ) -> Iterator[tuple[tuple[int, ...], NodeSet]]:
        axis = len(corner)
        if len(room) < math.prod(box):
            return
        if axis == len(box):
            yield corner, room
            return
        before = self._before[axis]
        side = self._sides[axis]
        length = box[axis]
        for start in range(side if length < side else 1):
            slab = (before[min(start + length, side)] - before[start]) | before[max(0, start + length - side)]
            yield from self._corners(box, room & slab, (*corner, start + self._origin[axis]))


@lru_cache(maxsize=256)
def _smallest_boxes(count: int, sides: tuple[int, ...]) -> list[tuple[int, ...]]:
    bases: list[tuple[int, ...]] = [()]
    for side in sides[:-1]:
        bases = [(*b, n) for b in bases for n in range(1, min(side, _divided_up(count, math.prod(b))) + 1)]
    boxes = [(*base, last) for base in bases if (last := _divided_up(count, math.prod(base))) <= sides[-1]]
    least = min(map(math.prod, boxes), default=0)
    return sorted((box for box in boxes if math.prod(box) == least), key=sum)


def _divided_up(count: int, by: int) -> int:
    return (count + by - 1) // by


class Topology:
    def __init__(self) -> None:
        self._built_for: object = None
        self._blocks: list[list[tuple[str, NodeSet]]] = []
        self._torus: Torus | None = None
        self._capacities: set[Capacity] = set()

    @hookimpl
    def settings(self) -> list[Setting[tuple[str, tuple[str, ...]]]]:
        return [TOPOLOGY]

    @hookimpl
    def begin_cycle(self, cluster: Cluster) -> None:
        kind, resources = cluster.setting(TOPOLOGY)
        if self._built_for == (kind, resources, cluster.layout):
            return
        self._built_for = kind, resources, cluster.layout
        self._blocks = []
        self._torus = None
        try:
            self._build(kind, resources, cluster)
            cluster.report("topology", None)
        except ValueError as error:
            cluster.report("topology", f"topology: {error}, so jobs are placed without it")

    @hookimpl
    def group_nodes(self, shape: JobShape, cluster: Cluster) -> Grouping | None:
        if not (self._blocks or self._torus) or sum(chunk.count for chunk in shape.job.chunks) < 2:
            return None
        if torus := self._torus:
            needs = {_nodes_needed(shape.job, dict(capacity)) for capacity in self._capacities}
            counts = sorted({min(count, len(torus.nodes)) for count in needs if count})
            return Grouping(lambda room: (box for count in counts for box in torus.boxes(count, room)))
        blocks = self._blocks
        return Grouping(lambda room: _fullest_first(blocks, room), not cluster.scheduler.do_not_span_psets)

    def _build(self, kind: str, resources: Sequence[str], cluster: Cluster) -> None:
        if unset := [name for name in resources if not cluster.nodes_by_value(name)]:
            raise ValueError(f"no node has resources_available.{unset[0]}")
        if kind == "block":
            self._blocks = [
                [(f"{name}={value}", nodes) for value, nodes in cluster.nodes_by_value(name).items()]
                for name in resources
            ]
        elif kind:
            self._torus = Torus(_points(resources[0], _AXES[kind], cluster))
            counted = [name for name, resource in cluster.catalog.items() if resource.counted_on_nodes]
            self._capacities = {
                tuple((name, amount(node.available[name])) for name in counted if name in node.available)
                for node in cluster.nodes_in(self._torus.nodes)
            }


def _fullest_first(levels: list[list[tuple[str, NodeSet]]], room: NodeSet) -> Iterator[tuple[str, NodeSet]]:
    """This keeps empty blocks whole for the jobs that need them."""
    for blocks in levels:
        yield from sorted(
            (block for block in blocks if block[1] & room), key=lambda block: len(block[1] & room)
        )


def _points(resource: str, axes: int, cluster: Cluster) -> dict[tuple[int, ...], NodeSet]:
    points: dict[tuple[int, ...], NodeSet] = {}
    for node in cluster.nodes_in(cluster.nodes):
        if resource in node.available:
            text = format_value(node.available[resource])
            point = tuple(map(int, re.findall("[0-9]+", text)))
            if len(point) != axes or max(point) >= LONGEST_SIDE:
                example = "-".join("402"[:axes])
                raise ValueError(f"node {node.name} has {resource}={text}, not a position like {example}")
            if point in points:
                raise ValueError(f"node {node.name} is not the only one with {resource}={text}")
            points[point] = cluster.nodes_named([node.name])
    return points


def _nodes_needed(job: Job, capacity: dict[str, int | float]) -> int:
    """How many empty nodes of one kind the job takes; 0 if a chunk is too big for them."""
    nodes = 0
    for chunk in job.chunks:
        asked = {name: amount(chunk.resources.get(name)) for name in capacity}
        on_each = int(
            min((capacity[name] // asked[name] for name in asked if asked[name]), default=chunk.count)
        )
        if not on_each:
            return 0
        nodes += (
            chunk.count if job.place.arrangement.endswith("scatter") else _divided_up(chunk.count, on_each)
        )
    return 1 if job.place.arrangement == "pack" else nodes
