"""What a job asks of nodes (chunks, place), and what it was given (a placement)."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Literal

import msgspec

from pbspy.ifl.errors import BadValue
from pbspy.model.record import Record
from pbspy.model.resources import MAX_CHUNKS as MAX_CHUNKS
from pbspy.model.resources import Catalog, format_resource
from pbspy.model.values import Resources, Size, Value, total_of

MAX_SELECT = 1 << 20  # bytes, once `nodes=` is converted and defaults are filled in
_NEEDS_QUOTES = re.compile("[:+=() ]")
_encode = msgspec.msgpack.Encoder().encode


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


def select_too_long() -> BadValue:
    return BadValue(f"with everything filled in, select is longer than the limit of {MAX_SELECT} bytes")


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
    found: defaultdict[str, list[Value]] = defaultdict(list)
    for resources in parts:
        for name, value in resources.items():
            found[name].append(value)
    return {name: total_of(values) for name, values in found.items()}


def format_select(chunks: Iterable[Chunk]) -> str:
    spell, texts, last = _speller(), list[str](), None
    for chunk in chunks:
        texts.append(texts[-1] if chunk is last else f"{chunk.count}{spell(chunk.resources)}")
        last = chunk
    return "+".join(texts)


def format_placement(placement: Placement) -> str:
    """As `exec_vnode`."""
    spell = _speller()
    texts = list[str]()
    last = None
    for chunk in placement:
        if chunk is last:
            texts.append(texts[-1])
        elif len(chunk) == 1:
            texts.append(f"({chunk[0].node}{spell(chunk[0].resources)})")
        else:
            texts.append(f"({'+'.join([share.node + spell(share.resources) for share in chunk])})")
        last = chunk
    return "+".join(texts)


def _speller() -> Callable[[Resources], str]:
    """As `_spell`, for many chunks, most of which are alike (benchmark: limits, "Chunks")."""
    known: dict[bytes, str] = {}

    def spell(resources: Resources) -> str:
        key = _encode(resources)
        if key not in known:
            known[key] = _spell(resources)
        return known[key]

    return spell


def _spell(resources: Resources) -> str:
    return "".join([f":{name}={quoted(format_resource(name, value))}" for name, value in resources.items()])


def quoted(text: str) -> str:
    if _NEEDS_QUOTES.search(text):
        return f"'{text}'" if '"' in text else f'"{text}"'
    return text
