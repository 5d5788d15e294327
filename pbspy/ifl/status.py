"""The objects in a status reply."""

from __future__ import annotations

from pbspy.ifl import protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from pbspy.ifl.dis import Attribute

_PART_SIZE = 500


class Status:
    """A job, queue, node or other object as the server reported it. Values are PBS's raw text."""

    __slots__ = ("attributes", "kind", "name")

    def __init__(self, kind: int, name: str, attributes: list[Attribute]) -> None:
        self.kind = kind
        self.name = name
        self.attributes = attributes

    def as_dict(self) -> dict[str, str]:
        """Values by `name` or `name.resource`, in the server's order. Repeats are joined by commas."""
        values: dict[str, str] = {}
        for name, resource, value, _ in self.attributes:
            key = f"{name}.{resource}" if resource else name
            values[key] = f"{values[key]},{value}" if key in values else value
        return values

    def __repr__(self) -> str:
        return f"Status({self.name!r}, {self.as_dict()!r})"


def _indices(ranges: str) -> Iterator[int]:
    if ranges in ("", "-"):
        return
    for item in ranges.split(","):
        span, _, step = item.partition(":")
        first, _, last = span.partition("-")
        yield from range(int(first), int(last or first) + 1, int(step or 1))


def _queued_subjobs(parent: Status) -> Iterator[Status]:
    shared: list[Attribute] = []
    for name, resource, value, op in parent.attributes:
        if name.startswith("array"):
            break
        shared.append((name, resource, {"job_state": "Q", "substate": "10"}.get(name, value), op))
    for index in _indices(parent.as_dict().get("array_indices_remaining", "")):
        yield Status(protocol.OBJECT_SUBJOB, parent.name.replace("[]", f"[{index}]", 1), shared.copy())


def _index_of(subjob: Status) -> int:
    return int(subjob.name.partition("[")[2].partition("]")[0])


def _with_queued(jobs: Iterable[Status]) -> Iterator[Status]:
    queued: Iterator[Status] = iter(())
    upcoming: Status | None = None
    for job in jobs:
        while upcoming and (job.kind != protocol.OBJECT_SUBJOB or _index_of(upcoming) < _index_of(job)):
            yield upcoming
            upcoming = next(queued, None)
        yield job
        if job.kind == protocol.OBJECT_ARRAY:
            queued = _queued_subjobs(job)
            upcoming = next(queued, None)
    if upcoming:
        yield upcoming
        yield from queued


def with_queued_subjobs(parts: Iterable[list[Status]]) -> Iterator[list[Status]]:
    """Sort in the subjobs that have not started, which a server sends only as a range on their parent."""
    part: list[Status] = []
    for job in _with_queued(job for received in parts for job in received):
        part.append(job)
        if len(part) == _PART_SIZE:
            yield part
            part = []
    yield part
