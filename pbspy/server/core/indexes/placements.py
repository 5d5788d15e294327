"""A placement may have 100,000 chunks, most of them like the one before (benchmark: limits, "Chunks")."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import msgspec

from pbspy.model.chunks import Chunk, Placement, Share, format_placement
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.run import Run
from pbspy.model.site import Server
from pbspy.model.values import Resources, plus

CHUNKS_IN_A_MESSAGE = 100


def alike(placement: Placement) -> Iterator[tuple[tuple[Share, ...], int]]:
    """Each chunk, and how often it comes in a row."""
    for chunk, repeats in groupby(placement):
        yield chunk, len(list(repeats))


def matched(chunks: Iterable[Chunk], placement: Placement) -> Iterator[tuple[Chunk, tuple[Share, ...], int]]:
    """As `alike`, with the part of the select statement that each was placed for."""
    position = 0
    for chunk in chunks:
        for shares, count in alike(placement[position : position + chunk.count]):
            yield chunk, shares, count
        position += chunk.count


def compact(placement: Placement) -> Placement:
    """Equal neighbours become one object, which saves memory and makes `alike` quick."""
    if len(placement) == 1:
        return placement
    chunks: list[tuple[Share, ...]] = []
    identical = (list(repeats) for _, repeats in groupby(placement, id))
    for _, lists in groupby(identical, lambda same: msgspec.msgpack.encode(same[0])):
        equal = list(chain.from_iterable(lists))
        chunks += [equal[0]] * len(equal)
    return tuple(chunks)


def without_original(job: Job) -> Job:
    """For the scheduler or a MOM. What a run had before it released nodes is only for the accounting."""
    return replace(job, run=replace(job.run, original=None)) if job.run and job.run.original else job


def abridged(placement: Placement) -> str:
    """For a comment, a letter or the log."""
    more = "+..." if len(placement) > CHUNKS_IN_A_MESSAGE else ""
    return format_placement(placement[:CHUNKS_IN_A_MESSAGE]) + more


def freed_by_suspension(run: Run, server: Server) -> Placement:
    """As PBS shows it: each vnode on its own, and `ncpus=0` where nothing is freed."""
    freed: list[tuple[Share, ...]] = []
    for chunk, count in alike(run.placement):
        shares = []
        for share in chunk:
            resources = {name: v for name, v in share.resources.items() if server.frees_on_suspend(name, run)}
            shares.append((Share(share.node, resources or {"ncpus": 0}),))
        freed += shares * count
    return tuple(freed)


def by_node(placement: Placement) -> dict[str, Resources]:
    """The sum of the shares on each node."""
    totals: dict[str, Resources] = {}
    for chunk, count in alike(placement):
        for share in chunk:
            if count == 1 and share.node not in totals:
                totals[share.node] = share.resources
                continue
            had = totals.get(share.node, {})
            totals[share.node] = had | {
                name: plus(had.get(name), value, count) for name, value in share.resources.items()
            }
    return totals
