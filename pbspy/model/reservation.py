"""A reservation: what was asked for, and the nodes that each of its occurrences has."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Literal, NamedTuple

import msgspec

from pbspy.model.chunks import Chunk, Place, Placement
from pbspy.model.record import Message, Record
from pbspy.model.values import Resources, amount

# What PBS assumes of a job without a walltime: five years.
ENDLESS = 5 * 365 * 86400

_ADVANCE = "R"
_STANDING = "S"
_MAINTENANCE = "M"

_Kind = frozenset[tuple[str, object]]


class Occurrence(NamedTuple):
    """Half-open. `placement` is empty until it is confirmed, and so is a chunk that maintenance took."""

    start: int
    end: int
    placement: Placement = ()


class Schedule(Record, frozen=True):
    """Occurrences, ascending and apart. Most have the same nodes, so each placement is kept once."""

    spans: tuple[tuple[int, int, int], ...]  # start, end, and position in `placements`
    placements: tuple[Placement, ...]

    @staticmethod
    def of(occurrences: Iterable[Occurrence]) -> "Schedule":
        listed = list(occurrences)
        objects = {id(each.placement): each.placement for each in listed}
        # Placements hold dicts, and so cannot be hashed themselves.
        codes = {key: msgspec.msgpack.encode(placement) for key, placement in objects.items()}
        distinct = {codes[key]: placement for key, placement in objects.items()}
        positions = {code: at for at, code in enumerate(distinct)}
        spans = tuple([(start, end, positions[codes[id(placement)]]) for start, end, placement in listed])
        return Schedule(spans, tuple(distinct.values()))

    @property
    def first(self) -> Occurrence:
        start, end, at = self.spans[0]
        return Occurrence(start, end, self.placements[at])

    def occurrences(self) -> list[Occurrence]:
        return [Occurrence(start, end, self.placements[at]) for start, end, at in self.spans]

    def after(self, passed: int) -> "Schedule":
        """Without the first few occurrences."""
        spans = self.spans[passed:]
        if list(dict.fromkeys(map(itemgetter(2), spans))) == list(range(len(self.placements))):
            return Schedule(spans, self.placements)
        return Schedule.of(self.occurrences()[passed:])

    def with_first(self, occurrence: Occurrence) -> "Schedule":
        return Schedule.of([occurrence, *self.occurrences()[1:]])


class Extent(Record, frozen=True):
    """How much is reserved. `resources` is `Resource_List` with its totals, but for the walltime."""

    resources: Resources
    chunks: tuple[Chunk, ...]

    def each_chunk(self) -> list[Resources]:
        """In the order of a placement."""
        each: list[Resources] = []
        for chunk in self.chunks:
            each += [chunk.resources] * chunk.count
        return each


class Terms(Record, frozen=True, kw_only=True):
    """What a client may set. The first group is used up by the request, and is not kept."""

    start: int | None = None
    end: int | None = None
    duration: int | None = None
    resources: Resources = {}

    patience: int | None = None  # seconds to wait for the verdict; if negative, give up after them
    name: str = "NULL"
    user_list: tuple[str, ...] = ()
    group_list: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    account: str | None = None
    mail_points: str | None = None
    mail_users: tuple[str, ...] = ()
    variables: bytes = b""
    rule: str | None = None
    zone: str | None = None
    idle_time: int | None = None
    queued_job: str | None = None  # to be moved in, at the earliest time that fits it
    running_job: str | None = None  # whose nodes it took over


class Alteration(Record, frozen=True):
    """A change to the next occurrence. Nothing of it shows until it is confirmed."""

    start: int
    end: int
    extent: Extent
    changes: tuple[tuple[str, str, str, int], ...] = ()  # to the terms


class Reservation(Record, frozen=True, kw_only=True):
    id: str
    # Rises with each change, so that a decision about an older record is refused.
    version: int = 0
    # Its stage: see `model.stages.reservation`.
    phase: Literal["unconfirmed", "confirmed", "running", "over"] = "unconfirmed"
    owner: str
    owner_host: str
    group: str = ""
    terms: Terms
    place: Place
    extent: Extent  # of the next occurrence
    usual: Extent | None = None  # of the later ones, if the next was made smaller
    schedule: Schedule  # from the next occurrence on, which may be running
    index: int = 1  # of the next occurrence
    count: int = 1
    created: int = 0
    modified: int = 0

    alteration: Alteration | None = None
    revised: bool = False  # it was altered while it was unconfirmed
    capped: bool = False  # the request or the alteration is a user's, whom the server's caps bind
    give_up_at: int | None = None  # on the request or the alteration, if it is undecided by then
    refusals: int = 0  # how often the server has turned down the scheduler's proposal for it
    retry_at: int | None = None  # set while it is degraded
    idle_since: int | None = None

    # Its chores, which may be too long for one transaction:
    ended_by: str = ""  # deleting the jobs that must go with it, or with its last occurrence
    stretching: bool = False  # giving its jobs the time that was added
    displacing: bool = False  # taking its hosts from other reservations, if it is for maintenance

    @property
    def queue(self) -> str:
        return self.id.partition(".")[0]

    @property
    def maintenance(self) -> bool:
        """As in PBS, only its id records that: see `id_letter`."""
        return self.id.startswith(_MAINTENANCE)

    @property
    def booked(self) -> bool:
        return self.phase in ("confirmed", "running")

    @property
    def has_chores(self) -> bool:
        return self.phase == "over" or bool(self.ended_by) or self.stretching or self.displacing

    @property
    def in_conflict(self) -> bool:
        return self.retry_at is not None and any(() in each for each in self.schedule.placements)

    def extent_of(self, position: int) -> Extent:
        return self.extent if position == 0 or self.usual is None else self.usual


class Confirm(Message, frozen=True):
    """The scheduler's word on a request, an alteration or a repair: the whole new schedule, or why not."""

    reservation_id: str
    version: int
    schedule: Schedule | None = None
    reason: str = ""


def id_letter(*, maintenance: bool, standing: bool) -> str:
    """What a new reservation's id begins with."""
    if maintenance:
        return _MAINTENANCE
    return _STANDING if standing else _ADVANCE


def nodes_of(placement: Placement) -> Iterator[str]:
    return (share.node for chunk in placement for share in chunk)


def fewer_chunks(
    old: Extent, placement: Placement, new: Extent, in_use: Mapping[str, Resources]
) -> Placement | None:
    """The chunks of `placement` that `new` keeps, or None if they cannot hold what jobs have `in_use`."""
    if new == old:
        return placement
    wanted = _by_kind(new.chunks)
    lacking = {node: {name: amount(v) for name, v in used.items()} for node, used in in_use.items()}
    kinds: list[_Kind] = []
    for each in old.chunks:
        kinds += [_kind(each.resources)] * each.count
    kept: dict[int, int] = {}  # the old position of each new one
    spare: list[int] = []
    for at, chunk in enumerate(placement):
        if not (lacking and wanted.get(kinds[at]) and any(share.node in lacking for share in chunk)):
            spare.append(at)
            continue
        kept[wanted[kinds[at]].pop()] = at
        for share in chunk:
            left = {n: v - amount(share.resources.get(n)) for n, v in lacking.pop(share.node, {}).items()}
            if any(value > 1e-9 for value in left.values()):
                lacking[share.node] = left
    # A chunk that has lost its node is the first to go.
    for at in [at for at in spare if placement[at]] + [at for at in spare if not placement[at]]:
        if wanted.get(kinds[at]):
            kept[wanted[kinds[at]].pop()] = at
    if any(wanted.values()) or (lacking and not lacking.keys().isdisjoint(nodes_of(placement))):
        return None
    return tuple([placement[kept[at]] for at in sorted(kept)])


def is_subset(new: Extent, old: Extent) -> bool:
    had = _by_kind(old.chunks)
    return all(len(at) <= len(had.get(kind, ())) for kind, at in _by_kind(new.chunks).items())


def _kind(resources: Resources) -> _Kind:
    """Chunks are alike whatever the order of their resources and the units of their sizes."""
    return frozenset((name, amount(value) or value) for name, value in resources.items())


def _by_kind(chunks: Sequence[Chunk]) -> dict[_Kind, list[int]]:
    """The positions of each kind of chunk, descending."""
    positions: dict[_Kind, list[int]] = {}
    last = sum(chunk.count for chunk in chunks) - 1
    for chunk in reversed(chunks):
        positions.setdefault(_kind(chunk.resources), []).extend(range(last, last - chunk.count, -1))
        last -= chunk.count
    return positions
