"""Amounts that several vnodes share, because all but one have them as an indirect resource.

Each of such a group counts as having the whole amount, and what is taken from one is taken from all.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.resources import Catalog
from pbspy.sched.capacity.free_amounts import Take
from pbspy.sched.capacity.nodeset import positions


def with_targets_values(node: Node, nodes: Sequence[Node], index: Mapping[str, int]) -> Node:
    """One whose target has been deleted has none of the resource."""
    values = {
        name: nodes[index[target]].available[name]
        for name, target in node.indirect.items()
        if target in index and name in nodes[index[target]].available
    }
    return replace(node, available=node.available | values)


class SharedAmounts:
    def __init__(self, nodes: Sequence[Node], index: Mapping[str, int], catalog: Catalog) -> None:
        groups: dict[tuple[str, int], int] = defaultdict(int)
        for at, node in enumerate(nodes):
            for name, target in node.indirect.items():
                if target in index and name in catalog and catalog[name].counted_on_nodes:
                    groups[name, index[target]] |= 1 << at | 1 << index[target]
        # By resource: all nodes that are in a group, and by position the whole of each one's.
        self.members: dict[str, int] = {}
        self._groups: dict[str, dict[int, int]] = defaultdict(dict)
        for (name, _), group in groups.items():
            self.members[name] = self.members.get(name, 0) | group
            self._groups[name] |= dict.fromkeys(positions(group), group)

    def from_groups(self, takes: Iterable[Take]) -> list[Take]:
        """The same takes, with one from the whole of each group in place of those from its members."""
        result = []
        totals: dict[tuple[str, int], int] = defaultdict(int)
        for name, amount, nodes in takes:
            if alone := nodes & ~self.members.get(name, 0):
                result.append((name, amount, alone))
            for group in self._groups_in(name, nodes):
                totals[name, group] += amount * (nodes & group).bit_count()
        return result + [(name, total, group) for (name, group), total in totals.items()]

    def one_of_each_group(self, name: str, nodes: int) -> int:
        """So that a sum over the nodes counts no amount twice."""
        for group in self._groups_in(name, nodes):
            present = nodes & group
            nodes ^= present & (present - 1)
        return nodes

    def _groups_in(self, name: str, nodes: int) -> Iterator[int]:
        nodes &= self.members.get(name, 0)
        while nodes:
            group = self._groups[name][nodes.bit_length() - 1]
            nodes &= ~group
            yield group
