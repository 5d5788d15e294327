"""What a run keeps when it gives nodes back, and the job that it then belongs to."""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import Chunk, Placement, Share, format_select, sum_of
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.resources import by_name
from pbspy.model.run import Allocation, Run, Seat
from pbspy.model.values import Resources, amount
from pbspy.server.core.indexes.placements import alike, by_node, matched
from pbspy.server.core.jobs import accounting, demand
from pbspy.server.core.runs.conclusion import used_since_release
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

MAX_PASSED_OVER = 50_000  # unsuitable chunks, summed over those of a select that says what to keep


class Offer(NamedTuple):
    """Equal chunks of a run, of which some may be kept."""

    resources: Resources
    shares: tuple[Share, ...]
    positions: list[int]


def without(run: Run, names: list[str]) -> Placement:
    """What each chunk keeps, which may be nothing. With no names, only the first host's are kept."""
    first = run.seats[0].host
    groups = []
    position = 0
    for shares, count in alike(run.placement):
        groups.append((shares, run.seats[position].host, count))
        position += count
    host_of = {share.node: host for shares, host, _ in groups for share in shares}
    # A host's name stands for all its vnodes, unless the job has a vnode of that name.
    named_hosts = set(names).intersection(host_of.values()) - host_of.keys()
    for name in names:
        if host_of.get(name, name) == first:
            raise PbsError(errors.SYSTEM, f"Can't free '{name}' since it's on a primary execution host")
    if unknown := [name for name in names if name not in host_of and name not in named_hosts]:
        listed = " ".join(unknown[:100])
        raise PbsError(errors.SYSTEM, f"node(s) requested to be released not part of the job: {listed}")
    named = set(names)
    kept: list[tuple[Share, ...]] = []
    for shares, host, count in groups:
        host_goes = host in named_hosts if names else host != first
        kept += [() if host_goes else tuple([share for share in shares if share.node not in named])] * count
    return tuple(kept)


def all_but(state: State, job: Job, keep: tuple[Chunk, ...]) -> Placement:
    """As `without`. The first chunk stays besides those to `keep`, and so do any others on its host."""
    run = job.run
    assert run
    first = run.seats[0].host
    kept = [
        shares if seat.host == first else () for shares, seat in zip(run.placement, run.seats, strict=True)
    ]
    left = _offers(job, run)
    asked_for = {name for chunk in job.chunks for name in chunk.resources}
    passed_over = 0
    for chunk in keep:
        wanted = chunk.count
        unsuitable = []
        while wanted and left:
            offer = left[-1]
            if not _suits(state, chunk, offer, asked_for):
                unsuitable.append(left.pop())
                continue
            needed = _needed(chunk, offer.shares)
            for position in offer.positions[-wanted:]:
                kept[position] = kept[position] or needed
            taken = min(wanted, len(offer.positions))
            del offer.positions[-taken:]
            wanted -= taken
            if not offer.positions:
                left.pop()
        if wanted:
            # Scripts know PBS's line, which gives no cause.
            cause = f"its other nodes cannot satisfy select={chunk}"
            raise PbsError(errors.SYSTEM, f"Server returned error {errors.SYSTEM} for job: {cause}")
        left += reversed(unsuitable)
        passed_over += len(unsuitable)
        if passed_over > max(MAX_PASSED_OVER, len(run.placement)):
            hint = "list its smallest chunks first, or name the nodes to release"
            raise PbsError(errors.SYSTEM, "that select is too hard to match with the job's nodes", hint=hint)
    return tuple(kept)


def _offers(job: Job, run: Run) -> list[Offer]:
    """The one to try first comes last. As in PBS, that is the smallest chunk, and of equal ones the last."""
    offers = []
    end = 0
    for asked, shares, count in matched(job.chunks, run.placement):
        end += count
        if positions := list(range(max(1, end - count), end)):
            offers.append(Offer(asked.resources | _total(shares), shares, positions))
    return sorted(offers, key=_smallness)


def _smallness(offer: Offer) -> tuple[float, ...]:
    has = offer.resources
    return -len(has), *[-amount(has.get(name)) for name in ("ncpus", "mem", *sorted(has))]


def _total(shares: tuple[Share, ...]) -> Resources:
    return shares[0].resources if len(shares) == 1 else sum_of(share.resources for share in shares)


def _suits(state: State, chunk: Chunk, offer: Offer, asked_for: set[str]) -> bool:
    """By what the job asked for. What none of its chunks names, such as `host`, is looked up on the node."""
    node = state.nodes[offer.shares[0].node]
    for name, wanted in chunk.resources.items():
        has = offer.resources.get(name)
        if state.catalog[name].counted_on_nodes:
            is_met = amount(has) >= amount(wanted)
        elif name in ("mpiprocs", "ompthreads"):
            default = 1 if name == "mpiprocs" else offer.resources.get("ncpus")
            is_met = amount(default if has is None else has) >= amount(wanted)
        else:
            is_met = wanted == (has if name in asked_for else node.available.get(name))
        if not is_met:
            return False
    return True


def _needed(chunk: Chunk, shares: tuple[Share, ...]) -> tuple[Share, ...]:
    """A vnode goes if those before it have enough of all that it adds. What is not named is kept whole."""
    needed = [shares[0]]
    for share in shares[1:]:
        has = _total(tuple(needed))
        is_spare = all(
            name in chunk.resources and amount(has.get(name)) >= amount(chunk.resources[name])
            for name in share.resources
        )
        if not is_spare:
            needed.append(share)
    return shares if len(needed) == len(shares) else tuple(needed)


def shrink(txn: Txn, job: Job, kept: Placement, *, as_asked: bool = False) -> Job:
    """End the job's phase and begin the next. The caller stores the result.

    With `as_asked`, as for `-k`, the chunks that stay are spelt as before. Otherwise they say what they hold.
    """
    run = job.run
    assert run
    accounting.phase_ended(txn, job, "u", used_since_release(run))
    catalog = txn.state.catalog
    chunks: list[Chunk] = []
    seats: list[Seat] = []
    end = 0
    for asked, shares, count in matched(job.chunks, kept):
        end += count
        if shares:
            held = _total(shares)
            others = {name: v for name, v in asked.resources.items() if not catalog[name].counted_on_nodes}
            chunks += [Chunk(1, asked.resources if as_asked else held | others)] * count
            ncpus = int(amount(held.get("ncpus")))
            had = run.seats[end - count : end]
            seats += [seat if seat.ncpus == ncpus else replace(seat, ncpus=ncpus) for seat in had]
    joined = tuple([Chunk(len(list(equal)), chunk.resources) for chunk, equal in groupby(chunks)])
    listed = joined if as_asked else tuple(chunks)
    old_totals = demand.totals(job.chunks, catalog)
    job_wide = {name: value for name, value in job.resources.items() if name not in old_totals}
    resources = by_name(job_wide | demand.totals(joined, catalog) | {"select": format_select(listed)})
    run = replace(
        run,
        placement=tuple(filter(None, kept)),
        seats=tuple(seats),
        leaving=_leaving(run, kept),
        original=run.original or Allocation(run.placement, run.seats, job.resources, job.chunks),
        usage_at_release=run.resources_used(),
    )
    job = replace(job, run=run, resources=resources, chunks=listed)
    accounting.started(txn, job, "c")
    return job


def _leaving(run: Run, kept: Placement) -> dict[str, tuple[Share, ...]]:
    gone = defaultdict(list, {mom: [shares] for mom, shares in run.leaving.items()})
    for had, has, seat in zip(run.placement, kept, run.seats, strict=True):
        if not has:
            gone[seat.mom].append(had)
        elif len(has) < len(had):
            gone[seat.mom].append(tuple([share for share in had if share not in has]))
    return {
        mom: tuple([Share(node, total) for node, total in by_node(tuple(chunks)).items()])
        for mom, chunks in gone.items()
    }
