"""Starting a run. Whoever proposed it, everything is checked again here."""

from collections.abc import Iterator
from itertools import count, filterfalse, repeat

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.chunks import Chunk, Placement, Share, counted, format_placement, sum_of
from pbspy.model.job import Job, Substate
from pbspy.model.record import replace
from pbspy.model.resources import by_name, format_resource
from pbspy.model.run import Phase, Run, Seat
from pbspy.model.values import Resources, amount
from pbspy.server.core import accounting, arrays, lifecycle, runs
from pbspy.server.core.ledger import claim_of
from pbspy.server.core.lookup import by_number, find_job, recorded_subjobs
from pbspy.server.core.reservations import clashes
from pbspy.server.core.reservations import shares as reserved
from pbspy.server.core.state import State
from pbspy.server.core.txn import Event, Txn


def startable(state: State, job_id: str) -> Job:
    job = find_job(state, job_id)
    if job.array:
        raise PbsError(errors.INVALID_REQUEST, hint="name one subjob, not the array")
    if job.state != "Q" or job.in_routing_queue or state.closing:
        raise PbsError(
            errors.BAD_STATE, hint=f"only a queued job can be run; {job.id} is in state {job.state}"
        )
    return job


def propose(state: State, job: Job, placement: Placement, walltime: int | None, now: int) -> Job:
    """The job as it would be once started, or the reason why it cannot be."""
    chunks = list(_each_chunk(job))
    if len(placement) != len(chunks):
        raise BadValue(f"the job has {len(chunks)} chunk(s), and {len(placement)} were given")
    for share in (share for shares in placement for share in shares):
        if share.node not in state.nodes:
            raise PbsError(errors.UNKNOWN_NODE).about(format_placement(placement))
    seats = tuple(_seats(state, placement, chunks))
    run = Run(job.attempts + 1, now, placement, seats, {seat.mom: Phase.ORDERED for seat in seats})
    if any(
        _needs_provisioning(state, shares, chunk) for shares, chunk in zip(placement, chunks, strict=True)
    ):
        run = replace(run, provisioning=True)
    walltime = reserved.time_left(state, job, now) or walltime
    if walltime is not None:
        resources = by_name(job.resources | {"walltime": walltime})
        job = replace(job, resources=resources, derived=(*job.derived, "walltime"))
    job = replace(
        lifecycle.accruing(job, now, False),
        run=run,
        attempts=run.attempt,
        run_count=(job.run_count or 0) + 1,
        state="R",
        substate=Substate.STARTING,
        modified=now,
        comment=f"Job run at {arrays.moment(now)} on {format_placement(placement)}",
    )
    check_fits(state, job)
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
    if version is not None:
        clashes.check_job(state, txn.now, job)
    lifecycle.put(txn, job)
    if job.index is not None:
        arrays.begin(txn, job)
    accounting.started(txn, job)
    txn.events.append(Event("started", job))
    runs.launch(txn, job)


def as_asked(state: State, job: Job, placement: Placement) -> Placement:
    """For `qrun -H`: a node named without resources gets those of the job's chunk."""
    return tuple(
        (Share(shares[0].node, counted(chunk.resources, state.catalog)),)
        if chunk and len(shares) == 1 and not shares[0].resources
        else shares
        for shares, chunk in zip(placement, [*_each_chunk(job), *repeat(None, len(placement))], strict=False)
    )


def check_fits(state: State, job: Job, *, in_maintenance: bool = False) -> None:
    """No resource is handed out twice. A node is not asked for what it does not define."""
    ledger, claim = state.ledger, claim_of(job, state.nodes, state.catalog, state.server)
    kept = ledger.claims.get(job.id)  # by a suspended job
    for name, wanted in claim.on_nodes.items():
        node = state.nodes[name]
        if node.down or (node.offline and not kept) or (node.maintenance and not in_maintenance):
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=f"{name} is down, offline or in maintenance")
        taken = ledger.whole_nodes[name] or ledger.whole_hosts[node.host]
        if taken or (ledger.active_on_node[name] and node.is_exclusive_for(job.place.sharing)):
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=f"{name} cannot be shared")
        _check_free(name, wanted, node.available, ledger.on_node[name], kept.on_nodes[name] if kept else {})
    for host in claim.whole_hosts:
        if ledger.active_on_host[host]:
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=f"{host} cannot be shared")
    if not in_maintenance:
        reserved.check_start(state, job, claim)
    own, queue = kept.on_server if kept else {}, state.queues[job.queue]
    _check_free("the server", claim.on_server, state.server.resources_available, ledger.on_server, own)
    _check_free(queue.name, claim.on_server, queue.resources_available, ledger.in_queue[queue.name], own)


def _check_free(
    where: str, wanted: Resources, available: Resources, assigned: Resources, own: Resources
) -> None:
    for name, value in wanted.items():
        if name in available and amount(value):
            free = amount(available[name]) - amount(assigned.get(name)) + amount(own.get(name))
            if amount(value) > free + 1e-9:
                hint = f"{where} does not have {name}={format_resource(name, value)} free"
                raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=hint)


def _check_still_wanted(state: State, job: Job, version: int) -> None:
    queue = state.queues[job.queue]
    if job.version != version or not (state.server.scheduling and (queue.started or queue.reservation)):
        raise PbsError(errors.BAD_STATE)
    parent = by_number(state, job.number) if job.index is not None else None
    if parent and parent.max_run_subjobs:
        running = sum(bool(each.run and each.run.holds_nodes) for each in recorded_subjobs(state, parent))
        if running >= parent.max_run_subjobs:
            raise PbsError(errors.BAD_STATE)


def _needs_provisioning(state: State, shares: tuple[Share, ...], chunk: Chunk) -> bool:
    aoe = chunk.resources.get("aoe")
    return bool(aoe) and any((state.nodes[share.node].current_aoe,) != aoe for share in shares)


def _each_chunk(job: Job) -> Iterator[Chunk]:
    for chunk in job.chunks:
        yield from repeat(chunk, chunk.count)


def _seats(state: State, placement: Placement, chunks: list[Chunk]) -> Iterator[Seat]:
    free_slots: dict[str, Iterator[int]] = {}
    for shares, chunk in zip(placement, chunks, strict=True):
        node = state.nodes[shares[0].node]
        if node.host not in free_slots:
            free_slots[node.host] = filterfalse(state.ledger.slots[node.host].__contains__, count())
        ncpus = int(amount(sum_of(share.resources for share in shares).get("ncpus")))
        ranks = int(amount(chunk.resources.get("mpiprocs", 1)))
        threads = int(amount(chunk.resources.get("ompthreads", ncpus)))
        yield Seat(node.host, node.mom, next(free_slots[node.host]), ncpus, ranks, threads)
