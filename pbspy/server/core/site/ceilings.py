"""A node offers no more than its MOM can give to jobs, whoever has set its resources.

That is less than the machine has if cores or memory are set aside, or GPUs have vanished. The node remembers
what it had, and gets that back when the ceiling is lifted.
"""

from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.values import Resources, amount


def lifted(node: Node) -> Node:
    """A value that has been set since it was lowered stays."""
    if not node.lowered:
        return node
    restored = {name: was for name, (was, now) in node.lowered.items() if node.available.get(name) == now}
    return replace(node, available=node.available | restored, lowered={})


def imposed(node: Node, ceilings: Resources) -> Node:
    """On a node that has been `lifted`."""
    over = {name: most for name, most in ceilings.items() if amount(node.available.get(name)) > amount(most)}
    if not over:
        return node
    lowered = {name: (node.available[name], most) for name, most in over.items()}
    return replace(node, available=node.available | over, lowered=lowered)
