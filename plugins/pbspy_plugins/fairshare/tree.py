"""The tree of shares in `resource_group`, and where each entity stands in it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from pbspy.sched.api import Mistake

ROOT = "TREEROOT"
UNKNOWN = "unknown"
MAX_DEPTH = 64
_LINE = re.compile(r"(\S+)\s+([0-9]{1,18})\s+(\S+)\s+([0-9]{1,18})(?:\s*#.*)?")


@dataclass(frozen=True)
class TreeEntry:
    name: str
    number: int
    parent: str
    shares: int


Tree = Sequence[TreeEntry]  # parents before their children


def parse_tree(lines: Sequence[tuple[int, str]]) -> Tree:
    entries = []
    depths = {ROOT: 0, "root": 0, UNKNOWN: 1}
    for line, text in lines:
        if not (match := _LINE.fullmatch(text)):
            raise Mistake(line, "write a name, a number, the parent and the shares, as in `alice 11 root 10`")
        name = match[1]
        parent = ROOT if match[3] == "root" else match[3]
        # The user root may have shares too; as a parent, the word always means the top of the tree.
        if name in depths and (name != "root" or depths[name]):
            raise Mistake(line, f"{name} is already in the tree")
        if parent not in depths:
            nearest = get_close_matches(parent[:100], list(depths), n=1)
            advice = f"; did you mean {nearest[0]}?" if nearest else ""
            raise Mistake(line, f"the parent {parent} is not on an earlier line{advice}")
        if depths[parent] == MAX_DEPTH:
            raise Mistake(line, f"the tree may be at most {MAX_DEPTH} deep")
        depths[name] = depths[parent] + 1
        entries.append(TreeEntry(name, int(match[2]), parent, int(match[4])))
    return entries


@dataclass(eq=False)
class Vertex:
    name: str
    number: int
    shares: int
    parent: "Vertex | None" = None
    children: list["Vertex"] = field(default_factory=list)
    shares_below: int = 0
    used: float = 0  # with all that is below it
    planned: float = 0  # likewise, for this cycle's top jobs; it counts in `rank` alone

    @property
    def usage(self) -> float:
        """As PBS counts it: never under 1, so that shares decide between those who have used nothing."""
        return self.used + 1 if self.children else max(self.used, 1)

    @property
    def part_of_parent(self) -> float:
        return self.shares / (self.parent.shares_below or 1) if self.parent else 1

    @property
    def fraction(self) -> float:
        """Its part of the whole cluster."""
        return self.part_of_parent * self.parent.fraction if self.parent else 1

    @property
    def path(self) -> list["Vertex"]:
        return [*self.parent.path, self] if self.parent else [self]

    @property
    def tree_usage(self) -> float:
        """Its part of all usage, plus its part of what its siblings used."""
        root, *path = self.path
        effective = 0.0
        for vertex in path:
            own = vertex.usage / root.usage
            effective = own if vertex.parent is root else own + (effective - own) * vertex.part_of_parent
        return effective

    @property
    def factor(self) -> float:
        """1 with no usage, 0.5 when it has used just its share, and towards 0 beyond."""
        return float(2 ** -(self.tree_usage / self.fraction)) if self.fraction else 0

    @property
    def over_share(self) -> bool:
        return self.used > self.fraction * self.path[0].used

    @property
    def rank(self) -> tuple[tuple[bool, float], ...]:
        """Lowest first. Two entities are compared where their paths part; those without shares come last."""
        if self.parent is None:
            return ()
        # Without a tree all are under `unknown`, whose usage would change every rank at each start.
        if self.parent.parent is None and len(self.parent.children) == 1:
            return ()
        return (*self.parent.rank, (not self.shares, (self.usage + self.planned) / (self.shares or 1)))

    def walk(self) -> Iterator["Vertex"]:
        """In PBS's order: the last child first."""
        yield self
        for child in reversed(self.children):
            yield from child.walk()


class Standings:
    """The tree with usage. Entities that it does not list have one share each of the group `unknown`."""

    def __init__(self, tree: Tree, unknown_shares: int, usage: Mapping[str, float]) -> None:
        self.root = Vertex(ROOT, 0, -1)
        self.vertices = {ROOT: self.root}
        if not tree and unknown_shares == 0:
            unknown_shares = 1  # Without a tree, everybody is unknown.
        for entry in (TreeEntry(UNKNOWN, 1, ROOT, unknown_shares), *tree):
            self._add(entry)
        for name, used in usage.items():
            self.charge(name, used)

    def of(self, name: str) -> Vertex:
        return self.vertices.get(name) or self._add(TreeEntry(name, -1, UNKNOWN, 1))

    def charge(self, name: str, used: float) -> None:
        for vertex in self.of(name).path:
            vertex.used += used

    def _add(self, entry: TreeEntry) -> Vertex:
        parent = self.vertices[entry.parent]
        vertex = self.vertices[entry.name] = Vertex(entry.name, entry.number, entry.shares, parent)
        parent.children.append(vertex)
        parent.shares_below += entry.shares
        return vertex
