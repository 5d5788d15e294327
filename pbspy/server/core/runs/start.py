"""Starting a run. Whoever proposed it, everything is checked again here."""

from collections.abc import Iterator
from itertools import count, filterfalse, islice

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.chunks import Chunk, Placement, Share, counted
from pbspy.model.job import Job
from pbspy.model.job_attributes import MAX_RUN_COUNT
from pbspy.model.record import replace
from pbspy.model.resources import by_name, format_resource
from pbspy.model.run import Phase, Run, Seat
from pbspy.model.stages.job import with_run
from pbspy.model.stages.run import awaiting_provisioning
from pbspy.model.values import Resources, amount
from pbspy.server.core.indexes.ledger import Allotment, claim_of
from pbspy.server.core.indexes.placements import abridged, compact, matched
from pbspy.server.core.indexes.room import first_lacking
from pbspy.server.core.jobs import accounting, arrays, lifecycle
from pbspy.server.core.jobs.dependencies import holds
from pbspy.server.core.lookup import by_number, find_job
from pbspy.server.core.reservations import clashes
from pbspy.server.core.reservations import shares as reserved
from pbspy.server.core.runs import progress
from pbspy.server.core.runs.capabilities import require_capable
from pbspy.server.core.state import State
from pbspy.server.core.txn import JobNews, Txn

# A part of the select statement, the shares of one of its chunks, and how many in a row have just those.
Group = tuple[Chunk, tuple[Share, ...], int]


def startable(state: State, job_id: str) -> Job:
    job = find_job(state, job_id)
    if job.array:
        raise PbsError(errors.INVALID_REQUEST, hint="name one subjob, not the array")
    if job.state != "Q" or job.in_routing_queue or state.closing:
        raise PbsError(
            errors.BAD_STATE, hint=f"only a queued job can be run; {job.id} is in state {job.state}"
        )
    holds.require_settled(state, job)
    return job


def propose(state: State, job: Job, placement: Placement, walltime: int | None, now: int) -> Job:
    """The job as it would be once started, or the reason why it cannot be."""
    _require_one_for_each_chunk(job, placement)
    placement = compact(placement)
    groups = list(matched(job.chunks, placement))
    for name in (share.node for _, shares, _ in groups for share in shares):
        if name not in state.nodes:
            raise PbsError(errors.UNKNOWN_NODE, hint=f"there is no node {name}").about(abridged(placement))
    phases = {state.nodes[shares[0].node].mom: Phase.ORDERED for _, shares, _ in groups}
    require_capable(state, job, phases)
    run = Run(job.attempts + 1, now, placement, _seats(state, groups), phases)
    if any(_needs_provisioning(state, shares, chunk) for chunk, shares, _ in groups):
        run = awaiting_provisioning(run)
    if (time_left := reserved.time_left(state, job, now)) is not None:
        walltime = time_left
    if walltime is not None:
        resources = by_name(job.resources | {"walltime": walltime})
        job = replace(job, resources=resources, derived=(*job.derived, "walltime"))
    job = replace(
        with_run(lifecycle.accruing(job, now, False), run, now),
        attempts=run.attempt,
        run_count=1 if job.run_count is None else min(job.run_count + 1, MAX_RUN_COUNT),
        comment=f"Job run at {arrays.moment(now)} on {abridged(placement)}",
    )
    check_fits(state, now, job)
    return job


def start(
    txn: Txn, job_id: str, version: int | None, placement: Placement, walltime: int | None = None
) -> None:
    """`version` is the one that the scheduler decided on; None is for qrun."""
    state = txn.state
    job = startable(state, job_id)
    if version is not None:
        _check_still_wanted(state, job, version)
    job = propose(state, job, placement, walltime, txn.now)
    lifecycle.put(txn, job)
    if job.index is not None:
        arrays.begin(txn, job)
    accounting.started(txn, job)
    txn.events.append(JobNews("started", job))
    progress.launch(txn, job)


def as_asked(state: State, job: Job, placement: Placement) -> Placement:
    """For `qrun -H`: a node named without resources gets those of the job's chunk."""
    _require_one_for_each_chunk(job, placement)
    completed: list[tuple[Share, ...]] = []
    for chunk, shares, repeats in matched(job.chunks, placement):
        if len(shares) == 1 and not shares[0].resources:
            shares = (Share(shares[0].node, counted(chunk.resources, state.catalog)),)
        completed += [shares] * repeats
    return tuple(completed)


def check_fits(state: State, now: int, job: Job, *, in_maintenance: bool = False) -> None:
    """For a job that starts or resumes: no resource is handed out twice, now or to a reservation later."""
    claim = claim_of(job, state.nodes, state.catalog, state.server)
    _check_ledger(state, job, claim, in_maintenance)
    clashes.check_job(state, now, job, claim)


def _check_ledger(state: State, job: Job, claim: Allotment, in_maintenance: bool) -> None:
    """A node is not asked for what it does not define."""
    ledger = state.ledger
    kept = ledger.claims.get(job.id)  # by a suspended job
    for name in claim.on_nodes:
        node = state.nodes[name]
        if node.down or (node.offline and not kept) or (node.maintenance and not in_maintenance):
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=f"{name} is down, offline or in maintenance")
        if node.asleep:
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=f"{name} is asleep")
        if (node.busy or node.stale) and not kept:
            raise PbsError(
                errors.RESOURCES_UNAVAILABLE, hint=f"{name} is {'stale' if node.stale else 'busy'}"
            )
        taken = ledger.whole_nodes[name] or ledger.whole_hosts[node.host]
        if taken or (ledger.active_on_node[name] and node.is_exclusive_for(job.place.sharing)):
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=f"{name} cannot be shared")
    for name, wanted in claim.charges.items():
        own = kept.charges.get(name, {}) if kept else {}
        _check_free(name, wanted, state.nodes[name].available, ledger.on_node[name], own)
    for host in claim.whole_hosts:
        if ledger.active_on_host[host]:
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=f"{host} cannot be shared")
    reserved.check_start(state, job, claim)
    own = kept.on_server if kept else {}
    queue = state.queues[job.queue]
    _check_free("the server", claim.on_server, state.server.resources_available, ledger.on_server, own)
    _check_free(queue.name, claim.on_server, queue.resources_available, ledger.in_queue[queue.name], own)


def _check_free(
    where: str, wanted: Resources, available: Resources, assigned: Resources, own: Resources
) -> None:
    if name := first_lacking(wanted, available, assigned, own):
        hint = f"{where} does not have {name}={format_resource(name, wanted[name])} free"
        raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=hint)


def _check_still_wanted(state: State, job: Job, version: int) -> None:
    queue = state.queues[job.queue]
    if job.version != version or not (state.server.scheduling and (queue.started or queue.reservation)):
        raise PbsError(errors.BAD_STATE)
    parent = by_number(state, job.number) if job.index is not None else None
    most = parent.max_run_subjobs if parent else None
    if most is not None and state.ledger.subjobs[job.number] >= most:
        raise PbsError(errors.BAD_STATE)


def _require_one_for_each_chunk(job: Job, placement: Placement) -> None:
    chunks = sum([chunk.count for chunk in job.chunks])
    if len(placement) != chunks:
        raise BadValue(f"the job has {chunks} chunk(s), and {len(placement)} were given")


def _needs_provisioning(state: State, shares: tuple[Share, ...], chunk: Chunk) -> bool:
    aoe = chunk.resources.get("aoe")
    return bool(aoe) and any((state.nodes[share.node].current_aoe,) != aoe for share in shares)


def _seats(state: State, groups: list[Group]) -> tuple[Seat, ...]:
    seats: list[Seat] = []
    free_slots: dict[str, Iterator[int]] = {}
    for chunk, shares, repeats in groups:
        node = state.nodes[shares[0].node]
        host = node.host
        if host not in free_slots:
            free_slots[host] = filterfalse(state.ledger.slots[host].__contains__, count())
        ncpus = int(sum([amount(share.resources.get("ncpus")) for share in shares]))
        ranks = int(amount(chunk.resources.get("mpiprocs", 1)))
        threads = int(amount(chunk.resources.get("ompthreads", ncpus)))
        slots = islice(free_slots[host], repeats)
        is_renamed = node.name != node.mom and len(state.nodes_of_mom[node.mom]) == 1
        alias = node.name if is_renamed and host == node.mom.partition(".")[0] else ""
        seats += [Seat(host, node.mom, slot, ncpus, ranks, threads, alias, len(shares) > 1) for slot in slots]
    return tuple(seats)
