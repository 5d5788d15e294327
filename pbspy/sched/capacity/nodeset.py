"""Sets of nodes, held as the bits of an int. Bit order is the order in which nodes were created."""

from collections.abc import Iterable, Iterator


class NodeSet:
    """An immutable set with `&`, `|`, `-` and `len`, each a few machine words per 64 nodes.

    `Cluster.nodes_named` and `Cluster.nodes_in` convert from and to nodes. A set keeps its
    meaning until `Cluster.layout` changes.
    """

    __slots__ = ("bits",)

    def __init__(self, bits: int = 0) -> None:
        self.bits = bits

    @staticmethod
    def union_of(sets: Iterable["NodeSet"]) -> "NodeSet":
        bits = 0
        for each in sets:
            bits |= each.bits
        return NodeSet(bits)

    def __and__(self, other: "NodeSet") -> "NodeSet":
        return NodeSet(self.bits & other.bits)

    def __or__(self, other: "NodeSet") -> "NodeSet":
        return NodeSet(self.bits | other.bits)

    def __sub__(self, other: "NodeSet") -> "NodeSet":
        return NodeSet(self.bits & ~other.bits)

    def __le__(self, other: "NodeSet") -> bool:
        return self.bits & other.bits == self.bits

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __bool__(self) -> bool:
        return self.bits != 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeSet) and self.bits == other.bits

    def __hash__(self) -> int:
        return hash(self.bits)

    def __repr__(self) -> str:
        return f"NodeSet({self.bits:#b})"


def positions(bits: int) -> Iterator[int]:
    """The numbers of the set bits, lowest first."""
    if bits.bit_count() < 16:
        while bits:
            low = bits & -bits
            yield low.bit_length() - 1
            bits ^= low
        return
    digits = bin(bits)[:1:-1]
    at = digits.find("1")
    while at >= 0:
        yield at
        at = digits.find("1", at + 1)


def lowest(bits: int, count: int) -> int:
    """The `count` lowest set bits, or all if there are fewer. Bisection beats taking them one by one."""
    if count <= 1:
        return bits & -bits if count == 1 else 0
    if bits.bit_count() <= count:
        return bits
    low = count
    high = bits.bit_length()
    while low < high:
        middle = (low + high) // 2
        if (bits & ((1 << middle) - 1)).bit_count() < count:
            low = middle + 1
        else:
            high = middle
    return bits & ((1 << low) - 1)
