"""A job moves into the reservation that is made for it, and passes the checks of any other move."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.reservation import Reservation, Terms
from pbspy.model.stages.job import is_running
from pbspy.model.stages.reservation import ReservationStage, reservation_stage
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.jobs import admit, lifecycle, route
from pbspy.server.core.lookup import find_job
from pbspy.server.core.reservations import records
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn


def job_for(state: State, caller: Caller, terms: Terms) -> Job | None:
    """The job that a request is for, if any."""
    if not (job_id := terms.queued_job or terms.running_job):
        return None
    job = find_job(state, job_id)
    require_control(caller, job)
    if job.array or job.index is not None:
        raise PbsError(errors.RESERVATION_FROM_ARRAY)
    _require_free_to_move(state, job)
    if terms.running_job:
        if not is_running(job):
            raise PbsError(errors.BAD_STATE, hint=f"{job.id} is not running")
        return job
    for other in state.reservations.values():
        if other.terms.queued_job == job.id and reservation_stage(other) is ReservationStage.UNCONFIRMED:
            raise PbsError(errors.BAD_STATE, hint=f"a reservation for {job.id} is already being decided")
    return _waiting(state, job.id)


def require_welcome(state: State, reservation: Reservation, job: Job, *, forced: bool) -> None:
    """`forced` is a manager's move, which obeys only the access lists."""
    queue = records.queue_of(state, reservation)
    admit.check_access(job, queue)
    if not forced:
        # A routing queue has not held it to the server's limits.
        admit.check_size(state, job, queue)


def require_unchanged(state: State, reservation: Reservation) -> None:
    """Since the request, its job may have been started, moved or altered."""
    assert reservation.terms.queued_job
    job = _waiting(state, reservation.terms.queued_job)
    _require_free_to_move(state, job)
    start, end, _ = reservation.schedule.first
    is_longer = job.walltime is not None and job.walltime > end - start
    if is_longer or job.chunks != reservation.extent.chunks or job.place != reservation.place:
        raise PbsError(errors.BAD_STATE, hint=f"{job.id} has been altered since the request")
    require_welcome(state, reservation, job, forced=not reservation.capped)


def take_in_job(txn: Txn, reservation: Reservation) -> None:
    """The job stays as it is: the reservation was cut to fit it, the defaults of its old queue included."""
    terms = reservation.terms
    jobs = txn.state.jobs
    if terms.queued_job:
        job = replace(jobs[terms.queued_job], queue=reservation.queue, in_routing_queue=False)
        route.arrive(txn, job, route.next_rank(txn))
    elif terms.running_job:
        lifecycle.save(txn, jobs[terms.running_job], queue=reservation.queue)


def _waiting(state: State, job_id: str) -> Job:
    job = state.jobs.get(job_id)
    if job is None or job.run:
        raise PbsError(errors.BAD_STATE, hint=f"{job_id} is not waiting to run")
    return job


def _require_free_to_move(state: State, job: Job) -> None:
    if state.queues[job.queue].reservation:
        raise PbsError(errors.RESERVATION_FROM_RESERVED_JOB)
    if state.quarantine_of("job", job.id):
        raise PbsError(errors.BAD_STATE, hint=f"{job.id} was set aside")


def note_failure(txn: Txn, job_id: str, cause: str) -> None:
    """Say in a running job's comment why `create_resv_from_job` made no reservation."""
    job = txn.state.jobs.get(job_id)
    note = f", without a reservation ({cause})"
    if job and job.comment and note not in job.comment:
        txn.put(replace(job, comment=job.comment + note))
