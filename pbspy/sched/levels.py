"""How much of each resource is free on each node, as masks of the nodes that have the same amount.

Each operation costs the number of distinct amounts, not of nodes. None changes its arguments,
so states can share what they have in common.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from operator import or_

# Amount -> nodes. Every node is in exactly one mask. An amount is negative where a node is overbooked.
Levels = dict[int, int]
# By resource. What a server or queue has is one more entry, with the single "node" POOL.
Free = dict[str, Levels]
# (resource, amount on each node, nodes)
Take = tuple[str, int, int]

POOL = 1
# Exclusive use as a resource: each node has ALL_SLOTS, a job takes one, and an exclusive job all.
SLOTS = ""
ALL_SLOTS = 1 << 29


# Up to so many amounts, or so many searches, a scan costs less than an index.
_FEW_LEVELS, _FEW_SEARCHES = 16, 4


class _Many(dict[int, int]):
    """Levels that remember answers. Where every node has its own amount of free memory, each waiting job
    would otherwise scan them all: see benchmarks/shared_nodes.py."""

    def __init__(self, levels: Levels) -> None:
        super().__init__(levels)
        self.searches = 0
        self._amounts: list[int] = []
        self._from_the_top: list[int] = []  # the nodes of the 0, 1, 2... highest amounts
        self.totals: dict[int, int] = {}  # by the nodes asked about
        self.maxima: dict[int, int] = {}

    def at_least(self, amount: int) -> int:
        if not self._amounts:
            self._amounts = sorted(self)
            self._from_the_top = [*accumulate(map(self.__getitem__, self._amounts[::-1]), or_, initial=0)]
        return self._from_the_top[len(self) - bisect_left(self._amounts, amount)]


def at_least(levels: Levels, amount: int) -> int:
    if type(levels) is _Many:
        levels.searches += 1
        if levels.searches > _FEW_SEARCHES:
            return levels.at_least(amount)
    nodes = 0
    for level, mask in levels.items():
        if level >= amount:
            nodes |= mask
    return nodes


def amount_on(levels: Levels, node: int) -> int:
    return next(level for level, mask in levels.items() if mask & node)


def total_on(levels: Levels, nodes: int) -> int:
    known = levels.totals if type(levels) is _Many else {}
    if nodes not in known:
        known[nodes] = sum(
            [level * (mask & nodes).bit_count() for level, mask in levels.items() if level > 0]
        )
    return known[nodes]


def most_on(levels: Levels, nodes: int) -> int:
    known = levels.maxima if type(levels) is _Many else {}
    if nodes not in known:
        known[nodes] = max([level for level, mask in levels.items() if level > 0 and mask & nodes], default=0)
    return known[nodes]


def after(free: Free, takes: Sequence[Take], sign: int = -1) -> Free:
    """What is left once `takes` are taken or, with sign 1, given back."""
    result = dict(free)
    for resource, amount, nodes in takes if len(takes) < 64 else _summed(takes):
        result[resource] = _shifted(result[resource], nodes, sign * amount)
    return result


def _shifted(levels: Levels, nodes: int, change: int) -> Levels:
    result = _Many(levels) if len(levels) > _FEW_LEVELS else dict(levels)
    for level, mask in levels.items():
        if moved := mask & nodes:
            if rest := result[level] ^ moved:
                result[level] = rest
            else:
                del result[level]
            result[level + change] = result.get(level + change, 0) | moved
            if not (nodes := nodes ^ moved):
                break
    return result


def _summed(takes: Sequence[Take]) -> list[Take]:
    """One take for each distinct sum. There are few of those, even where every node's memory differs."""
    sums: Free = {}
    for resource, amount, nodes in takes:
        sums[resource] = _shifted(sums.get(resource, {0: -1}), nodes, amount)
    return [(name, total, nodes) for name, levels in sums.items() for total, nodes in levels.items() if total]


def lesser(one: Levels, other: Levels) -> Levels:
    """For each node, the smaller of its two amounts."""
    if one == other:
        return one
    result: Levels = {}
    seen = 0
    for level in sorted({*one, *other}):
        reached = seen | one.get(level, 0) | other.get(level, 0)
        if reached != seen:
            result[level] = reached ^ seen
            seen = reached
    return _Many(result) if len(result) > _FEW_LEVELS else result


def least(one: Free, other: Free) -> Free:
    return {resource: lesser(levels, other[resource]) for resource, levels in one.items()}
