"""How much of each resource is free on each node, as masks of the nodes that have the same amount.

Each operation costs the number of distinct amounts, not of nodes. None changes its arguments,
so states can share what they have in common.
"""

from collections.abc import Iterable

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


def after(free: Free, takes: Iterable[Take], sign: int = -1) -> Free:
    """What is left once `takes` are taken or, with sign 1, given back."""
    result = dict(free)
    for resource, amount, nodes in takes:
        shifted: Levels = {}
        for level, mask in result[resource].items():
            moved = mask & nodes
            if moved != mask:
                rest = mask ^ moved if moved else mask
                shifted[level] = shifted[level] | rest if level in shifted else rest
            if moved:
                level += sign * amount
                shifted[level] = shifted[level] | moved if level in shifted else moved
        result[resource] = shifted
    return result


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
