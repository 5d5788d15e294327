"""`pbs_release_nodes`: a running job gives back nodes that it no longer needs."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import Chunk, Share, format_select, sum_of
from pbspy.model.job import Job
from pbspy.model.orders import Amend
from pbspy.model.record import replace
from pbspy.model.resources import by_name
from pbspy.model.run import Allocation, Phase, Run
from pbspy.model.values import amount
from pbspy.server.core import accounting, demand, runs
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.lookup import find_job
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn


def release(txn: Txn, caller: Caller, job_id: str, names: list[str], keep: str = "") -> None:
    """Give back the named nodes or hosts, all but a `keep` select statement, or all but the first host."""
    job = find_job(txn.state, job_id)
    require_control(caller, job)
    run = job.run
    if not run or job.state != "R" or run.stopping or run.phase != Phase.RUNNING:
        raise PbsError(errors.BAD_STATE, hint="the job is not running")
    going = _all_but(txn.state, job, run, keep) if keep else _named(run, names)
    shares = {
        position: kept
        for position, chunk in enumerate(run.placement)
        if (kept := tuple(share for share in chunk if (position, share.node) not in going))
    }
    if not going:
        return
    accounting.phase_ended(txn, job, "u", runs.used_since_release(run))
    job = _shrunk(txn.state, job, run, shares)
    assert job.run
    runs.advance(txn, job, job.run)
    accounting.started(txn, job, "c")
    for mom in job.run.moms:
        txn.send(mom, Amend(txn.state.jobs[job.id]))


def _named(run: Run, names: list[str]) -> set[tuple[int, str]]:
    """The shares that go, by chunk and node."""
    first = run.seats[0].host
    shares = [(n, share.node, run.seats[n].host) for n, chunk in enumerate(run.placement) for share in chunk]
    for name in names:
        hosts = {host for _, node, host in shares if name in (node, host)}
        if first in hosts:
            raise PbsError(errors.SYSTEM, f"Can't free '{name}' since it's on a primary execution host")
        if not hosts:
            raise PbsError(errors.SYSTEM, f"node(s) requested to be released not part of the job: {name}")
    return {
        (n, node) for n, node, host in shares if (node in names or host in names if names else host != first)
    }


def _all_but(state: State, job: Job, run: Run, keep: str) -> set[tuple[int, str]]:
    from pbspy.model.grammar import parse_select

    left = dict(enumerate(run.placement))
    for chunk in parse_select(keep, state.catalog):
        for _ in range(chunk.count):
            position = next((n for n, shares in left.items() if _suits(state, chunk, shares)), None)
            if position is None:
                raise PbsError(errors.SYSTEM, f"the job's nodes cannot satisfy select={keep}")
            del left[position]
    first = run.seats[0].host
    return {(n, share.node) for n, shares in left.items() for share in shares if run.seats[n].host != first}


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
    chunks = tuple(
        Chunk(1, asked[position].resources | sum_of(share.resources for share in kept))
        for position, kept in shares.items()
    )
    others = {
        name: value
        for name, value in job.resources.items()
        if name not in demand.totals(job.chunks, state.catalog)
    }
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
