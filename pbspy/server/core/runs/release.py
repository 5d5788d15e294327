"""`pbs_release_nodes`: a running job gives back nodes that it no longer needs."""

from collections import deque
from itertools import groupby
from operator import itemgetter

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import Chunk, Placement, Share, format_select, sum_of
from pbspy.model.job import Job
from pbspy.model.orders import Amend
from pbspy.model.record import replace
from pbspy.model.resources import by_name
from pbspy.model.run import Allocation, Run, Seat
from pbspy.model.stages.run import RunStage, run_stage
from pbspy.model.values import amount
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.indexes.placements import alike, matched
from pbspy.server.core.jobs import accounting, demand
from pbspy.server.core.lookup import find_job
from pbspy.server.core.runs import progress
from pbspy.server.core.runs.conclusion import used_since_release
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

MAX_PASSED_OVER = 50_000  # unsuitable chunks, summed over those of a select that says what to keep


def release(txn: Txn, caller: Caller, job_id: str, names: list[str], keep: str = "") -> None:
    """Give back the named nodes or hosts, all but a `keep` select statement, or all but the first host."""
    job = find_job(txn.state, job_id)
    require_control(caller, job)
    run = job.run
    if not run or run_stage(run) is not RunStage.RUNNING:
        raise PbsError(errors.BAD_STATE, hint="the job is not running")
    kept = _all_but(txn.state, run, keep) if keep else _without(run, names)
    if kept == run.placement:
        return
    accounting.phase_ended(txn, job, "u", used_since_release(run))
    job = _shrunk(txn.state, job, run, kept)
    assert job.run
    progress.advance(txn, job, job.run)
    accounting.started(txn, job, "c")
    amend = Amend(txn.state.jobs[job.id])
    for mom in job.run.moms:
        txn.send(mom, amend)


def _without(run: Run, names: list[str]) -> Placement:
    """What each chunk keeps, which may be nothing."""
    first = run.seats[0].host
    named = set(names)
    groups = []
    position = 0
    for shares, count in alike(run.placement):
        groups.append((shares, run.seats[position].host, count))
        position += count
    places = {(share.node, host) for shares, host, _ in groups for share in shares}
    known = {name for place in places for name in place}
    on_first = {node for node, host in places if host == first} | {first}
    for name in names:
        if name in on_first:
            raise PbsError(errors.SYSTEM, f"Can't free '{name}' since it's on a primary execution host")
        if name not in known:
            raise PbsError(errors.SYSTEM, f"node(s) requested to be released not part of the job: {name}")
    kept: list[tuple[Share, ...]] = []
    for shares, host, count in groups:
        host_goes = host in named if names else host != first
        kept += [() if host_goes else tuple([share for share in shares if share.node not in named])] * count
    return tuple(kept)


def _all_but(state: State, run: Run, keep: str) -> Placement:
    """As `_without`."""
    from pbspy.model.grammar import parse_select

    # Neighbours are mostly alike, and so are compared once. Each list has the last position first.
    groups = groupby(enumerate(run.placement), itemgetter(1))
    left = deque([(shares, [position for position, _ in group][::-1]) for shares, group in groups])
    passed_over = 0
    for chunk in parse_select(keep, state.catalog):
        wanted = chunk.count
        unsuitable = []
        while wanted and left:
            shares, positions = left[0]
            if not _suits(state, chunk, shares):
                unsuitable.append(left.popleft())
            elif wanted < len(positions):
                del positions[-wanted:]
                wanted = 0
            else:
                wanted -= len(left.popleft()[1])
        if wanted:
            raise PbsError(errors.SYSTEM, f"the job's nodes cannot satisfy select={keep}")
        left.extendleft(reversed(unsuitable))
        passed_over += len(unsuitable)
        if passed_over > max(MAX_PASSED_OVER, len(run.placement)):
            hint = "list its chunks in the job's own order, or name the nodes to release"
            raise PbsError(errors.SYSTEM, "that select is too hard to match with the job's nodes", hint=hint)
    kept = list(run.placement)
    for _, positions in left:
        if run.seats[positions[0]].host != run.seats[0].host:
            for position in positions:
                kept[position] = ()
    return tuple(kept)


def _suits(state: State, chunk: Chunk, shares: tuple[Share, ...]) -> bool:
    has = sum_of(share.resources for share in shares)
    node = state.nodes[shares[0].node]
    return all(
        amount(has.get(name)) >= amount(value)
        if state.catalog[name].counted_on_nodes
        else name in ("mpiprocs", "ompthreads") or node.available.get(name) == value
        for name, value in chunk.resources.items()
    )


def _shrunk(state: State, job: Job, run: Run, kept: Placement) -> Job:
    chunks: list[Chunk] = []
    seats: list[Seat] = []
    end = 0
    for asked, shares, count in matched(job.chunks, kept):
        end += count
        if shares:
            chunk = Chunk(1, asked.resources | sum_of(share.resources for share in shares))
            ncpus = int(amount(chunk.resources.get("ncpus")))
            chunks += [chunk] * count
            had = run.seats[end - count : end]
            seats += [seat if seat.ncpus == ncpus else replace(seat, ncpus=ncpus) for seat in had]
    old_totals = demand.totals(job.chunks, state.catalog)
    others = {name: value for name, value in job.resources.items() if name not in old_totals}
    joined = tuple([Chunk(len(list(equal)), chunk.resources) for chunk, equal in groupby(chunks)])
    resources = by_name(others | demand.totals(joined, state.catalog) | {"select": format_select(chunks)})
    run = replace(
        run,
        placement=tuple(filter(None, kept)),
        seats=tuple(seats),
        original=run.original or Allocation(run.placement, run.seats, job.resources, job.chunks),
        usage_at_release=run.resources_used(),
    )
    return replace(job, run=run, resources=resources, chunks=tuple(chunks))
