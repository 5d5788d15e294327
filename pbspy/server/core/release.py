"""`pbs_release_nodes`: a running job gives back nodes that it no longer needs."""

from collections import deque
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import Chunk, Share, format_select, sum_of
from pbspy.model.job import Job
from pbspy.model.orders import Amend
from pbspy.model.record import replace
from pbspy.model.resources import by_name
from pbspy.model.run import Allocation, Run
from pbspy.model.stages.run import RunStage, run_stage
from pbspy.model.values import amount
from pbspy.server.core import accounting, demand, runs
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.conclusion import used_since_release
from pbspy.server.core.lookup import find_job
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
    going = _all_but(txn.state, run, keep) if keep else _named(run, names)
    if not going:
        return
    shares = dict(enumerate(run.placement))
    for position, node in going:
        shares[position] = tuple([share for share in shares[position] if share.node != node])
    shares = {position: kept for position, kept in shares.items() if kept}
    accounting.phase_ended(txn, job, "u", used_since_release(run))
    job = _shrunk(txn.state, job, run, shares)
    assert job.run
    runs.advance(txn, job, job.run)
    accounting.started(txn, job, "c")
    amend = Amend(txn.state.jobs[job.id])
    for mom in job.run.moms:
        txn.send(mom, amend)


def _named(run: Run, names: list[str]) -> set[tuple[int, str]]:
    """The shares that go, by chunk and node."""
    first, named = run.seats[0].host, set(names)
    shares = [(n, share.node, run.seats[n].host) for n, chunk in enumerate(run.placement) for share in chunk]
    known = {node for _, node, _ in shares} | {host for _, _, host in shares}
    on_first = {node for _, node, host in shares if host == first} | {first}
    for name in names:
        if name in on_first:
            raise PbsError(errors.SYSTEM, f"Can't free '{name}' since it's on a primary execution host")
        if name not in known:
            raise PbsError(errors.SYSTEM, f"node(s) requested to be released not part of the job: {name}")
    if not names:
        return {(n, node) for n, node, host in shares if host != first}
    return {(n, node) for n, node, host in shares if node in named or host in named}


def _all_but(state: State, run: Run, keep: str) -> set[tuple[int, str]]:
    from pbspy.model.grammar import parse_select

    # Neighbours are mostly alike, and so are compared once. Each list has the last position first.
    alike = groupby(enumerate(run.placement), itemgetter(1))
    left = deque([(shares, [position for position, _ in group][::-1]) for shares, group in alike])
    passed_over = 0
    for chunk in parse_select(keep, state.catalog):
        wanted, unsuitable = chunk.count, []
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
    first = run.seats[0].host
    unkept = ((n, shares) for shares, positions in left for n in positions if run.seats[n].host != first)
    return {(n, share.node) for n, shares in unkept for share in shares}


def _suits(state: State, chunk: Chunk, shares: tuple[Share, ...]) -> bool:
    has, node = sum_of(share.resources for share in shares), state.nodes[shares[0].node]
    return all(
        amount(has.get(name)) >= amount(value)
        if state.catalog[name].counted_on_nodes
        else name in ("mpiprocs", "ompthreads") or node.available.get(name) == value
        for name, value in chunk.resources.items()
    )


def _shrunk(state: State, job: Job, run: Run, shares: dict[int, tuple[Share, ...]]) -> Job:
    asked = [chunk for chunk in job.chunks for _ in range(chunk.count)]
    chunks = tuple(_chunks_left([(asked[position], kept) for position, kept in shares.items()]))
    old_totals = demand.totals(job.chunks, state.catalog)
    others = {name: value for name, value in job.resources.items() if name not in old_totals}
    resources = by_name(others | demand.totals(chunks, state.catalog) | {"select": format_select(chunks)})
    run = replace(
        run,
        placement=tuple(shares.values()),
        seats=tuple(
            replace(run.seats[position], ncpus=int(amount(chunk.resources.get("ncpus"))))
            for position, chunk in zip(shares, chunks, strict=True)
        ),
        original=run.original or Allocation(run.placement, run.seats, job.resources, job.chunks),
        usage_at_release=run.resources_used(),
    )
    return replace(job, run=run, resources=resources, chunks=chunks)


def _chunks_left(kept: list[tuple[Chunk, tuple[Share, ...]]]) -> Iterator[Chunk]:
    """From what each asked for, and the shares that it keeps."""
    for (asked, shares), alike in groupby(kept):
        chunk = Chunk(1, asked.resources | sum_of(share.resources for share in shares))
        yield from (chunk for _ in alike)
