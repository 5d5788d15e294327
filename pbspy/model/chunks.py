"""What a job asks of nodes (chunks, place), and what it was given (a placement)."""

from collections.abc import Iterable
from typing import Literal

from pbspy.model.record import Record
from pbspy.model.resources import Catalog, format_resource
from pbspy.model.values import Resources, Size, plus

MAX_CHUNKS = 100_000


class Chunk(Record, frozen=True):
    """`count` equal sets of resources, each of which must come from one host."""

    count: int
    resources: Resources

    def __str__(self) -> str:
        return f"{self.count}{_spell(self.resources)}"


class Place(Record, frozen=True):
    arrangement: Literal["free", "pack", "scatter", "vscatter"] = "free"
    sharing: Literal["", "excl", "shared", "exclhost"] = ""
    group: str = ""


class Share(Record, frozen=True):
    """The counted resources that one chunk takes from one node."""

    node: str
    resources: Resources


# One entry for each chunk, in the order of the select statement. A chunk has several
# shares only when it is spread over the vnodes of one host.
Placement = tuple[tuple[Share, ...], ...]


def counted(resources: Resources, catalog: Catalog) -> Resources:
    """The part of a chunk that a share holds. PBS gives its sizes in kb."""
    return {
        name: value.in_kb() if isinstance(value, Size) else value
        for name, value in resources.items()
        if name in catalog and catalog[name].counted_on_nodes
    }


def charged(share: Resources, catalog: Catalog, *, first: bool) -> Resources:
    """What a share uses up on its node: a resource with the flag `f` only in a job's first chunk."""
    return (
        share if first else {name: value for name, value in share.items() if "f" not in catalog[name].flags}
    )


def sum_of(parts: Iterable[Resources]) -> Resources:
    total: Resources = {}
    for resources in parts:
        for name, value in resources.items():
            total[name] = plus(total.get(name), value)
    return total


def format_select(chunks: Iterable[Chunk]) -> str:
    return "+".join(map(str, chunks))


def format_placement(placement: Placement) -> str:
    """As `exec_vnode`."""
    return "+".join(
        "(" + "+".join([share.node + _spell(share.resources) for share in chunk]) + ")" for chunk in placement
    )


def _spell(resources: Resources) -> str:
    return "".join([f":{name}={quoted(format_resource(name, value))}" for name, value in resources.items()])


def quoted(text: str) -> str:
    if any(mark in text for mark in ":+=() "):
        return f"'{text}'" if '"' in text else f'"{text}"'
    return text
