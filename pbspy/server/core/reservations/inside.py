"""What a reservation does to jobs as it begins, grows and ends. An error stays with the job."""

from collections import Counter
from collections.abc import Iterator

from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.model.orders import Amend
from pbspy.model.record import replace
from pbspy.model.reservation import Reservation
from pbspy.model.stages.reservation import ReservationStage, reservation_stage
from pbspy.model.values import Resources, amount
from pbspy.server.core.access import Caller, the_server
from pbspy.server.core.indexes.ledger import Allotment
from pbspy.server.core.indexes.reservations import Hold
from pbspy.server.core.jobs import delete, lifecycle
from pbspy.server.core.quarantine import contained
from pbspy.server.core.reservations import clashes, shares
from pbspy.server.core.runs import progress
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn


def delete_jobs(txn: Txn, reservation: Reservation) -> None:
    """A portion of the running ones and, if the reservation is over, of all the others."""
    state = txn.state
    doomed = (job_id for job_id in _doomed(state, reservation) if not state.quarantine_of("job", job_id))
    for job_id in list(txn.portion(doomed)):
        _delete(txn, reservation, job_id)


def delete_set_aside(txn: Txn, reservation: Reservation) -> None:
    """Such a job gets this one try, at the moment of the end."""
    state = txn.state
    if any(aside.kind == "job" for aside in state.quarantined.values()):
        for job_id in [each for each in _doomed(state, reservation) if state.quarantine_of("job", each)]:
            _delete(txn, reservation, job_id)


def stretch_jobs(txn: Txn, reservation: Reservation) -> None:
    """Jobs that were given the time that was left get the time that has been added."""
    for job, walltime in list(txn.portion(_too_short(txn.state, txn.now, reservation))):
        assert job.run
        with contained(txn, "job", job.id):
            longer = lifecycle.save(txn, job, resources=job.resources | {"walltime": walltime})
            for mom in job.run.moms:
                txn.send(mom, Amend(longer))


def requeue_suspended(txn: Txn, reservation: Reservation) -> None:
    """Those that still have what the reservation needs, such as GPUs. They could not resume to free it."""
    state = txn.state
    hold = state.reserved.holds[reservation.queue]
    freed = Counter[tuple[str, str]]()
    for job in [state.jobs[job_id] for job_id in state.ledger.suspended]:
        claim = state.ledger.claims[job.id]
        if state.queues[job.queue].reservation or not job.run:
            continue
        kept = dict(_in_the_way(state, hold, claim, freed))
        if kept and job.rerunnable and not job.run.stopping:
            with contained(txn, "job", job.id):
                progress.stop(txn, job, "requeue")
        if job.rerunnable or job.run.stopping:
            freed.update(kept)


def _doomed(state: State, reservation: Reservation) -> Iterator[str]:
    running = state.reserved.running_jobs.get(reservation.queue, ())
    if reservation_stage(reservation) is not ReservationStage.OVER:
        yield from running
        return
    # An array takes its subjobs with it.
    yield from (job_id for job_id in running if state.jobs[job_id].index is None)
    yield from state.reserved.waiting_jobs.get(reservation.queue, ())


def _delete(txn: Txn, reservation: Reservation, job_id: str) -> None:
    """The right to end the reservation is the right to delete its jobs, whoever owns them."""
    user, _, host = reservation.ended_by.rpartition("@")
    caller = Caller(user, host, Role.MANAGER) if user else the_server(txn.state)
    if job_id in txn.state.jobs:
        with contained(txn, "job", job_id):
            delete.delete(txn, caller, job_id)


def _too_short(state: State, now: int, reservation: Reservation) -> Iterator[tuple[Job, int]]:
    for job_id in state.reserved.running_jobs.get(reservation.queue, ()):
        job = state.jobs[job_id]
        if job.run and job.walltime is not None and not state.quarantine_of("job", job_id):
            walltime = shares.time_left(state, job, job.run.started)
            if walltime is not None and walltime > job.walltime and _may_last(state, now, job, walltime):
                yield job, walltime


def _may_last(state: State, now: int, job: Job, walltime: int) -> bool:
    """Not if it has borrowed what another reservation has booked for the added time."""
    try:
        clashes.check_longer(state, now, job, replace(job, resources=job.resources | {"walltime": walltime}))
    except PbsError:
        return False
    return True


def _in_the_way(
    state: State, hold: Hold, claim: Allotment, freed: Counter[tuple[str, str]]
) -> Iterator[tuple[tuple[str, str], float]]:
    """What the claim has of resources that are overbooked, by node and name. The server's node is ""."""

    def overbooked(where: str, kept: Resources, needed: Resources, available: Resources) -> Iterator[str]:
        for name in kept.keys() & needed.keys() & available.keys():
            assigned = shares.assigned_on(state, where) if where else shares.assigned_on_server(state)
            if amount(kept[name]) and amount(assigned[name]) - freed[where, name] > amount(available[name]):
                yield name

    for node, kept in claim.on_nodes.items():
        if kept and node in hold.on_nodes:
            for name in overbooked(node, kept, hold.on_nodes[node], state.nodes[node].available):
                yield (node, name), amount(kept[name])
    for name in overbooked("", claim.on_server, hold.on_server, state.server.resources_available):
        yield ("", name), amount(claim.on_server[name])
