"""Choosing nodes for a job's chunks, first fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pbspy.model.chunks import Placement, Share
from pbspy.model.values import Size, Value
from pbspy.sched.capacity.free_amounts import (
    SLOTS,
    Free,
    Levels,
    Take,
    after,
    amount_on,
    at_least,
    each_fits,
    lesser,
    total_on,
)
from pbspy.sched.capacity.nodes import FLOAT_UNITS, NodeTable
from pbspy.sched.capacity.nodeset import lowest, positions
from pbspy.sched.fit.demand import Demand, Need

SEARCH_CHUNKS = 64
SEARCH_STEPS = 200


@dataclass(frozen=True, slots=True)
class Stack:
    """`copies` chunks on each of `nodes`."""

    nodes: int
    copies: int


@dataclass(frozen=True, slots=True)
class Spread:
    """One chunk over several vnodes of a host."""

    nodes: int
    takes: tuple[Take, ...]


Piece = Stack | Spread


@dataclass(frozen=True, slots=True)
class Fit:
    demand: Demand
    pieces: Sequence[Sequence[Piece]]  # for each need

    def takes(self) -> tuple[Take, ...]:
        demand = self.demand
        if demand.pinned is not None:
            return demand.pinned
        takes = list(demand.pools)
        nodes = 0
        for need, pieces in zip(demand.needs, self.pieces, strict=True):
            takes += _takes(need, pieces)
            for piece in pieces:
                nodes |= piece.nodes
        if demand.table.shared.members:
            takes = demand.table.shared.from_groups(takes)
        return (*takes, *demand.table.slots_taken(nodes, demand.place.sharing))

    def placement(self) -> Placement:
        table = self.demand.table
        chunks: list[tuple[Share, ...]] = []
        for need, pieces in zip(self.demand.needs, self.pieces, strict=False):
            for piece in pieces:
                if isinstance(piece, Spread):
                    chunks.append(_shares(need, piece, table))
                else:
                    for name in table.names(piece.nodes):
                        chunks += [(Share(name, need.share),)] * piece.copies
        return tuple(chunks)


def fit(
    demand: Demand, free: Free, nodes: int, order: Sequence[int], check_time: Callable[[], None]
) -> Fit | None:
    """Place the job on `nodes`. They are filled mask by mask of `order`, and by position within each."""
    if demand.pinned is not None:
        whole = each_fits(free, demand.pinned)
        barred = any(name == SLOTS and mask & ~nodes for name, _, mask in demand.pinned)
        return Fit(demand, ()) if whole and not barred else None
    for name, wanted, _ in demand.pools:
        if not at_least(free[name], wanted):
            return None
    nodes = demand.open_nodes(free, nodes)
    if not nodes:
        return None
    check_time()
    shared = demand.table.shared.members
    arrange = partial(_one_by_one, check_time) if shared and shared.keys() & demand.totals else _arrange
    if demand.place.arrangement != "pack":
        return arrange(demand, free, nodes, order, demand.place.arrangement)
    for host in _hosts(demand.table, _could_pack(demand, free, nodes), order):
        check_time()
        if found := arrange(demand, free, nodes & host, order, "free"):
            return found
    return None


def _could_pack(demand: Demand, free: Free, nodes: int) -> int:
    single = nodes
    for need in demand.needs:
        single &= need.suitable
    for name, wanted in demand.totals.items():
        single &= at_least(free[name], wanted)
    return single | _with_some(demand.needs[0], free, nodes & demand.table.with_siblings)


def _with_some(need: Need, free: Free, nodes: int) -> int:
    """A host with none of these nodes cannot take the chunk."""
    nodes &= need.suitable
    return nodes & at_least(free[need.amounts[0][0]], 1) if nodes and need.amounts else nodes


def _arrange(demand: Demand, free: Free, nodes: int, order: Sequence[int], arrangement: str) -> Fit | None:
    needs = demand.needs
    if len(needs) > 1 and not _could_hold(demand, free, nodes, arrangement):
        return None
    as_written = list(range(len(needs)))
    found = _in_sequence(demand, as_written, free, nodes, order, arrangement)
    if found or len(needs) == 1:
        return found
    # An easy chunk may have taken the only node that suits a later one.
    hardest = sorted(as_written, key=lambda at: (needs[at].room(free, nodes).bit_count(), -_size(needs[at])))
    if hardest != as_written and (found := _in_sequence(demand, hardest, free, nodes, order, arrangement)):
        return found
    return _Backtracking(demand, order, arrangement).run(hardest, free, nodes)


def _one_by_one(
    check_time: Callable[[], None],
    demand: Demand,
    free: Free,
    nodes: int,
    order: Sequence[int],
    arrangement: str,
) -> Fit | None:
    """For an indirect resource, of which each chunk may leave less on other vnodes than its own."""
    table = demand.table
    placed: list[list[Piece]] = []
    for need in demand.needs:
        single = replace(need, count=1)
        pieces: list[Piece] = []
        untried = nodes
        while len(pieces) < need.count:
            check_time()
            if arrangement != "vscatter" and untried & table.with_siblings:
                found = _host_by_host(single, table, free, untried, order, once=True)
            else:
                found = _one_each(single, free, untried, order)
            if not found:
                return None
            used = found[0].nodes
            takes = table.shared.from_groups(_takes(need, found))
            if not each_fits(free, takes):
                untried &= ~used  # spread over vnodes that share one amount
                continue
            free = after(free, takes)
            pieces += found
            nodes &= ~_closed_by(used, table, arrangement)
            untried &= nodes
        placed.append(pieces)
    return Fit(demand, placed)


def _closed_by(used: int, table: NodeTable, arrangement: str) -> int:
    """The nodes that a job's other chunks may not go to, once one is on `used`."""
    return {"free": 0, "vscatter": used, "scatter": table.whole_hosts(used)}[arrangement]


def _could_hold(demand: Demand, free: Free, nodes: int, arrangement: str) -> bool:
    """By the sums alone. It spares a job of many chunks a try on each host or placement set."""
    if arrangement != "free" and nodes.bit_count() < demand.count:
        return False
    return all(total_on(free[name], nodes) >= wanted for name, wanted in demand.totals.items())


class _Backtracking:
    """For unlike chunks that first fit cannot place: backtracking over the kinds of node, within a budget."""

    def __init__(self, demand: Demand, order: Sequence[int], arrangement: str) -> None:
        self._demand = demand
        self._order = order
        self._arrangement = arrangement
        self._steps_left = SEARCH_STEPS

    def run(self, sequence: list[int], free: Free, nodes: int) -> Fit | None:
        needs = self._demand.needs
        if self._demand.count > SEARCH_CHUNKS or not self._could_fit(free, nodes):
            return None
        chunks = [at for at in sequence for _ in range(needs[at].count)]
        if (chosen := self._choose(chunks, free, nodes)) is None:
            return None
        placed: list[list[Piece]] = [[] for _ in needs]
        for at, node in zip(chunks, chosen, strict=True):
            placed[at].append(Stack(node, 1))
        return Fit(self._demand, placed)

    def _could_fit(self, free: Free, nodes: int) -> bool:
        useful = 0
        for need in self._demand.needs:
            room = need.room(free, nodes)
            most = (
                total_on(_copies(need, free, room), room) if self._arrangement == "free" else room.bit_count()
            )
            if most < need.count:
                return False
            useful |= room
        return all(total_on(free[name], useful) >= wanted for name, wanted in self._demand.totals.items())

    def _choose(self, chunks: list[int], free: Free, nodes: int) -> list[int] | None:
        if not chunks:
            return []
        need = self._demand.needs[chunks[0]]
        table = self._demand.table
        for node in self._one_of_each_kind(need.room(free, nodes), free):
            self._steps_left -= 1
            if self._steps_left < 0:
                break
            used = _closed_by(node, table, self._arrangement)
            rest = self._choose(chunks[1:], after(free, _takes(need, [Stack(node, 1)])), nodes & ~used)
            if rest is not None:
                return [node, *rest]
        return None

    def _one_of_each_kind(self, room: int, free: Free) -> Iterator[int]:
        needs = self._demand.needs
        seen = 0
        for tier in _tiers(room, self._order):
            while tier := tier & ~seen:
                node = tier & -tier
                yield node
                alike = node if node & self._demand.table.with_siblings else ~self._demand.table.with_siblings
                for need in needs:
                    alike &= need.suitable if node & need.suitable else ~need.suitable
                    for name, _ in need.amounts:
                        alike &= free[name][amount_on(free[name], node)]
                seen |= alike


def _size(need: Need) -> int:
    return dict(need.amounts).get("ncpus", 0)


def _in_sequence(
    demand: Demand, sequence: list[int], free: Free, nodes: int, order: Sequence[int], arrangement: str
) -> Fit | None:
    table = demand.table
    placed: list[Sequence[Piece]] = [()] * len(sequence)
    for at in sequence:
        need = demand.needs[at]
        if arrangement != "vscatter" and nodes & table.with_siblings:
            pieces = _host_by_host(need, table, free, nodes, order, arrangement == "scatter")
        elif arrangement == "free" and need.count > 1:
            pieces = _fill(need, free, nodes, order)
        else:
            pieces = _one_each(need, free, nodes, order)
        if pieces is None:
            return None
        placed[at] = pieces
        if at == sequence[-1]:
            break
        if arrangement == "free":
            free = after(free, _takes(need, pieces))
        else:
            for piece in pieces:
                nodes &= ~(table.whole_hosts(piece.nodes) if arrangement == "scatter" else piece.nodes)
    return Fit(demand, placed)


def _tiers(nodes: int, order: Sequence[int]) -> Iterator[int]:
    for mask in order:
        if tier := nodes & mask:
            nodes ^= tier
            yield tier
    if nodes:
        yield nodes


def _hosts(table: NodeTable, nodes: int, order: Sequence[int]) -> Iterator[int]:
    seen = 0
    for tier in _tiers(nodes, order):
        for host in table.hosts_in(tier & ~seen):
            seen |= host
            yield host


def _one_each(need: Need, free: Free, nodes: int, order: Sequence[int]) -> list[Piece] | None:
    room = need.room(free, nodes)
    left = need.count
    if not room or (left > 1 and room.bit_count() < left):
        return None
    pieces: list[Piece] = []
    for tier in _tiers(room, order):
        pieces.append(Stack(lowest(tier, left), 1))
        left -= pieces[-1].nodes.bit_count()
        if not left:
            break
    return pieces


def _copies(need: Need, free: Free, room: int) -> Levels:
    """The nodes of `room`, by how many chunks each can take."""
    holds = {need.count: room}
    for name, wanted in need.amounts:
        by_this: Levels = {}
        for level, mask in free[name].items():
            if mask := mask & room:
                by_this[level // wanted] = by_this.get(level // wanted, 0) | mask
        holds = lesser(holds, by_this)
    return holds


def _fill(need: Need, free: Free, nodes: int, order: Sequence[int]) -> list[Piece] | None:
    room = need.room(free, nodes)
    left = need.count
    if not room:
        return None
    holds = _copies(need, free, room)
    if total_on(holds, room) < left:
        return None
    pieces: list[Piece] = []
    for tier in _tiers(room, order):
        while tier and left:
            # Take at once the nodes before the first that holds a different number.
            copies = amount_on(holds, tier & -tier)
            others = tier & ~holds[copies]
            run = tier & ((others & -others) - 1)
            copies = min(copies, left)
            pieces.append(Stack(lowest(run, left // copies), copies))
            tier ^= pieces[-1].nodes
            left -= copies * pieces[-1].nodes.bit_count()
    return pieces


def _host_by_host(
    need: Need, table: NodeTable, free: Free, nodes: int, order: Sequence[int], once: bool
) -> list[Piece] | None:
    """The slower way, for hosts of several vnodes, over which a chunk may be spread."""
    nodes &= need.suitable
    if any(total_on(free[name], nodes) < wanted * need.count for name, wanted in need.amounts):
        return None
    pieces: list[Piece] = []
    candidates = need.room(free, nodes) | _with_some(need, free, nodes & table.with_siblings)
    for host in _hosts(table, candidates, order):
        spare = {
            1 << at: {name: amount_on(free[name], 1 << at) for name, _ in need.amounts}
            for tier in _tiers(nodes & host, order)
            for at in positions(tier)
        }
        while piece := _one_on_host(need, spare):
            pieces.append(piece)
            if len(pieces) == need.count:
                return pieces
            if once:
                break
    return None


def _one_on_host(need: Need, spare: dict[int, dict[str, int]]) -> Piece | None:
    """Take one chunk out of `spare`: from one vnode if possible."""
    for node, has in spare.items():
        if all(has[name] >= wanted for name, wanted in need.amounts):
            for name, wanted in need.amounts:
                has[name] -= wanted
            return Stack(node, 1)
    takes = []
    nodes = 0
    for name, missing in need.amounts:
        for node, has in spare.items():
            # Sizes are handed out in whole kilobytes.
            part = has[name]
            if isinstance(need.share[name], Size):
                part -= part % 1024
            part = min(part, missing)
            if part > 0:
                takes.append((name, part, node))
                has[name] -= part
                missing -= part
                nodes |= node
        if missing:
            return None
    return Spread(nodes, tuple(takes))


def _takes(need: Need, pieces: Sequence[Piece]) -> list[Take]:
    """With as few takes as may be, since each costs a step at each time that its claim spans."""
    takes: list[Take] = []
    layers: dict[tuple[str, int], int] = {}
    for piece in pieces:
        if isinstance(piece, Spread):
            parts = piece.takes
        else:
            parts = tuple((name, wanted * piece.copies, piece.nodes) for name, wanted in need.amounts)
        for name, amount, nodes in parts:
            if layers.get((name, amount), 0) & nodes:
                takes.append((name, amount, nodes))
            else:
                layers[name, amount] = layers.get((name, amount), 0) | nodes
    return takes + [(name, amount, nodes) for (name, amount), nodes in layers.items()]


def _shares(need: Need, spread: Spread, table: NodeTable) -> tuple[Share, ...]:
    divided = dict(need.amounts)
    shares: list[Share] = []
    for at in positions(spread.nodes):
        parts = {name: amount for name, amount, node in spread.takes if node == 1 << at}
        resources = {
            name: from_units(table, name, parts[name]) if name in parts else value
            for name, value in reversed(need.share.items())  # PBS's order, in a chunk that is spread
            if name in parts or (name not in divided and not shares)
        }
        shares.append(Share(table.nodes[at].name, resources))
    return tuple(shares)


def from_units(table: NodeTable, resource: str, amount: int) -> Value:
    kind = table.catalog[resource].type
    if kind == "size":
        return Size(amount, "kb")
    if kind == "float":
        return amount / FLOAT_UNITS
    return amount
