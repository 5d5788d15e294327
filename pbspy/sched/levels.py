"""How much of each resource is free on each node, as masks of the nodes that have the same amount.

Each operation costs the number of distinct amounts, not of nodes. None changes its arguments,
so states can share what they have in common.
"""

from collections.abc import Sequence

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


def at_least(levels: Levels, amount: int) -> int:
    nodes = 0
    for level, mask in levels.items():
        if level >= amount:
            nodes |= mask
    return nodes


def amount_on(levels: Levels, node: int) -> int:
    return next(level for level, mask in levels.items() if mask & node)


def total_on(levels: Levels, nodes: int) -> int:
    return sum([level * (mask & nodes).bit_count() for level, mask in levels.items() if level > 0])


def most_on(levels: Levels, nodes: int) -> int:
    return max([level for level, mask in levels.items() if level > 0 and mask & nodes], default=0)


def after(free: Free, takes: Sequence[Take], sign: int = -1) -> Free:
    """What is left once `takes` are taken or, with sign 1, given back."""
    result = dict(free)
    for resource, amount, nodes in takes if len(takes) < 64 else _summed(takes):
        result[resource] = _shifted(result[resource], nodes, sign * amount)
    return result


def _shifted(levels: Levels, nodes: int, change: int) -> Levels:
    result = dict(levels)
    for level, mask in levels.items():
        if moved := mask & nodes:
            if rest := result[level] ^ moved:
                result[level] = rest
            else:
                del result[level]
            result[level + change] = result.get(level + change, 0) | moved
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
    return result


def least(one: Free, other: Free) -> Free:
    return {resource: lesser(levels, other[resource]) for resource, levels in one.items()}
