"""How much of each resource is free on each node, as masks of the nodes that have the same amount.

Each operation costs the number of distinct amounts, not of nodes. None changes its arguments,
so states can share what they have in common.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from operator import itemgetter, or_

# Amount -> nodes. Every node is in exactly one mask; among many, a mask may be empty.
# An amount is negative where a node is overbooked.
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
_FEW_LEVELS = 16
_FEW_SEARCHES = 2
# An index is kept until so many nodes have changed, or it has been corrected for them so often.
_FEW_MOVED = 48
_FEW_CORRECTIONS = 64
_FEW_TAKES = 16
_MANY_TAKES = 64


class _Index:
    def __init__(self, levels: Levels) -> None:
        self._amounts = sorted(levels)
        # The nodes of the 0, 1, 2... highest amounts.
        self._from_the_top = [*accumulate(map(levels.__getitem__, self._amounts[::-1]), or_, initial=0)]

    def at_least(self, amount: int) -> int:
        return self._from_the_top[-1 - bisect_left(self._amounts, amount)]

    def amount_on(self, node: int) -> int:
        return self._amounts[-bisect_left(self._from_the_top, node, key=node.__and__)]


class _Many(dict[int, int]):
    """Levels with an index, which their successors inherit. Where every node has its own amount of free
    memory, each start and each waiting job would otherwise scan them all: see benchmarks/shared_nodes.py."""

    searches = 0
    index: _Index | None = None
    moved = 0  # the nodes for which `index` is out of date
    recent: Levels  # of those
    emptied = 0  # at most so many masks are empty

    def at_least(self, amount: int) -> int:
        self.searches += 1
        if self.index is None and self.searches <= _FEW_SEARCHES:
            return _scan(self, amount)
        if self.index is None or (self.moved and self.searches > _FEW_CORRECTIONS):
            self.index = _Index(self)
            self.moved = 0
            self.recent = {}
        nodes = self.index.at_least(amount)
        return nodes & ~self.moved | _scan(self.recent, amount) if self.moved else nodes

    @cached_property
    def totals(self) -> dict[int, int]:
        """By the nodes asked about."""
        return {}

    def shifted(self, node: int, change: int) -> "_Many":
        """For a single node."""
        if self.index is None:
            level = amount_on(self, node)
        else:
            level = amount_on(self.recent, node) if node & self.moved else self.index.amount_on(node)
        # An emptied mask stays for a while: a dict that has never lost a key is copied much faster.
        result = _Many(self if self.emptied < _FEW_MOVED else _occupied(self))
        result.emptied = self.emptied % _FEW_MOVED + 1
        result[level] ^= node
        result[level + change] = result.get(level + change, 0) | node
        if self.index is not None and len(self.recent) < _FEW_MOVED:
            result.index = self.index
            result.moved = self.moved | node
            result.recent = dict(self.recent)
            if node & self.moved:
                result.recent[level] ^= node
            result.recent[level + change] = result.recent.get(level + change, 0) | node
        else:
            result.searches = self.searches  # Each of a series of starts searches just once.
        return result


def _occupied(levels: Levels) -> Levels:
    return dict(filter(itemgetter(1), levels.items()))


def _indexed(levels: Levels) -> Levels:
    return _Many(levels) if len(levels) > _FEW_LEVELS else levels


def at_least(levels: Levels, amount: int) -> int:
    return levels.at_least(amount) if type(levels) is _Many else _scan(levels, amount)


def each_fits(free: Free, takes: Sequence[Take]) -> bool:
    """Each by itself: two that name one resource of one node are not added up."""
    return all(at_least(free[name], wanted) & nodes == nodes for name, wanted, nodes in takes)


def _scan(levels: Levels, amount: int) -> int:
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
    return max([level for level, mask in levels.items() if level > 0 and mask & nodes], default=0)


def after(free: Free, takes: Sequence[Take], sign: int = -1) -> Free:
    """What is left once `takes` are taken or, with sign 1, given back."""
    result = dict(free)
    if len(takes) > _FEW_TAKES:
        by_node, takes = _of_single_nodes(takes, sign)
        for resource, changes in by_node.items():
            result[resource] = _each_shifted(result[resource], changes)
    if len(takes) >= _MANY_TAKES:
        takes = _summed(takes)
    for resource, amount, nodes in takes:
        result[resource] = _shifted(result[resource], nodes, sign * amount)
    return result


def _shifted(levels: Levels, nodes: int, change: int) -> Levels:
    if type(levels) is _Many:
        if nodes.bit_count() == 1:
            return levels.shifted(nodes, change)
        levels = _occupied(levels) if levels.emptied else levels
    result = dict(levels)
    for level, mask in levels.items():
        if moved := mask & nodes:
            if rest := result[level] ^ moved:
                result[level] = rest
            else:
                del result[level]
            result[level + change] = result.get(level + change, 0) | moved
            if not (nodes := nodes ^ moved):
                break
    return _indexed(result)


def _of_single_nodes(takes: Sequence[Take], sign: int) -> tuple[dict[str, dict[int, int]], list[Take]]:
    """By resource and position, the sum of those that are of one node; and the other takes."""
    by_node: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    others = []
    for take in takes:
        resource, amount, nodes = take
        at = nodes.bit_length() - 1
        if nodes and nodes == 1 << at:
            by_node[resource][at] += sign * amount
        else:
            others.append(take)
    return by_node, others


def _each_shifted(levels: Levels, changes: dict[int, int]) -> Levels:
    """In one pass, each position by its own amount."""
    touched = sum([1 << at for at in changes])
    result = _occupied(levels)
    for level, mask in [each for each in levels.items() if each[1] & touched]:
        moved = mask & touched
        if rest := result[level] ^ moved:
            result[level] = rest
        else:
            del result[level]
        while moved:
            at = moved.bit_length() - 1
            moved ^= 1 << at
            result[level + changes[at]] = result.get(level + changes[at], 0) | 1 << at
    return _indexed(result)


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
    return _indexed(result)


def least(one: Free, other: Free) -> Free:
    return {resource: lesser(levels, other[resource]) for resource, levels in one.items()}
