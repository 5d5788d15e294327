"""Moving jobs between queues: routing queues, qmove and qorder."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.site import Queue
from pbspy.server.core import accounting, admit, delete, lifecycle
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.lookup import find_job, recorded_subjobs
from pbspy.server.core.state import State
from pbspy.server.core.txn import Event, Txn

DEFAULT_RETRY_TIME = 30


def next_rank(txn: Txn) -> int:
    state = txn.state
    state.last_rank = max(state.last_rank + 1, int(txn.clock * 1_000_000))
    return state.last_rank


def move(txn: Txn, caller: Caller, job_id: str, destination: str) -> None:
    job = find_job(txn.state, job_id)
    require_control(caller, job)
    _require_movable(job)
    queue = admit.find_queue(txn.state, destination)
    arrive(txn, admit.admit(txn.state, job, queue, forced=caller.role == Role.MANAGER), next_rank(txn))


def swap(txn: Txn, caller: Caller, one_id: str, other_id: str) -> None:
    """`qorder`: each job takes the other's place, in the other's queue."""
    state = txn.state
    one, other = find_job(state, one_id), find_job(state, other_id)
    for job in one, other:
        require_control(caller, job)
        _require_movable(job)
    for job, place in (one, other), (other, one):
        if job.queue == place.queue:
            lifecycle.save(txn, job, rank=place.rank)
        else:
            arrive(txn, admit.admit(state, job, state.queues[place.queue]), place.rank)


def arrive(txn: Txn, job: Job, rank: int) -> None:
    """Put a job, as `admit` gave it back, into its new queue."""
    job = lifecycle.save(txn, job, rank=rank, queued=txn.now, first_eligible=None, comment=None)
    accounting.queued(txn, job)
    for subjob in recorded_subjobs(txn.state, job):
        moved = admit.admit(txn.state, subjob, txn.state.queues[job.queue], forced=True)
        lifecycle.save(txn, moved, rank=rank, queued=txn.now)


def check_routable(state: State, job: Job) -> None:
    """Refuse at submission a job that no destination will ever take."""
    queue = state.queues[job.queue]
    if _may_leave(job, queue) and not (job.holds or job.depend or job.not_before):
        _destination(state, job, queue, {queue.name}, [])


def follow(txn: Txn, event: Event) -> None:
    if event.what == "changed" and event.job.in_routing_queue:
        _route(txn, event.job.id)


def retry(txn: Txn) -> None:
    state = txn.state
    for name, job_ids in list(state.in_routing.items()):
        if txn.now >= state.next_routing.get(name, 0):
            state.next_routing[name] = txn.now + (state.queues[name].route_retry_time or DEFAULT_RETRY_TIME)
            for job_id in list(job_ids):
                _route(txn, job_id)


def _route(txn: Txn, job_id: str) -> None:
    job = txn.state.jobs.get(job_id)
    if not job or not job.in_routing_queue or job.index is not None:
        return
    queue, reasons = txn.state.queues[job.queue], list[str]()
    try:
        if _may_leave(job, queue) and (moved := _destination(txn.state, job, queue, {queue.name}, reasons)):
            arrive(txn, moved, next_rank(txn))
        elif queue.route_lifetime and txn.now > job.queued + queue.route_lifetime:
            raise PbsError(errors.ROUTE_EXPIRED)
        elif job.state == "Q":
            comment = f"Not Running: Waiting to be routed: {'; '.join(reasons) or 'the queue is not started'}"
            if comment != job.comment:
                txn.put(replace(job, comment=comment), lazily=True)
    except PbsError as error:
        delete.abort(txn, job, f"{error.text}: {error.hint}" if error.hint else error.text)


def _may_leave(job: Job, queue: Queue) -> bool:
    allowed = {"H": queue.route_held_jobs, "W": queue.route_waiting_jobs}.get(job.state, True)
    return bool(queue.started and allowed)


def _destination(state: State, job: Job, queue: Queue, visited: set[str], reasons: list[str]) -> Job | None:
    """The job in the first queue that takes it, or None if one may later. Adds refusals to `reasons`."""
    later = False
    for name in queue.route_destinations:
        try:
            target = admit.find_queue(state, name)
            if target.name in visited:
                continue
            visited.add(target.name)
            moved = admit.admit(state, job, target, routed=True)
            # Going all the way at once means that a ring of routing queues cannot keep a job moving.
            if target.routes and _may_leave(job, target):
                if onward := _destination(state, moved, target, visited, reasons):
                    return onward
                later = True
            else:
                return moved
        except PbsError as error:
            later = later or error.code in admit.PASSING_REFUSALS
            if error.code != errors.ROUTE_REJECTED:
                reasons.append(f"{name}: {error.text.strip()}" + (f" ({error.hint})" if error.hint else ""))
    if later:
        return None
    raise PbsError(errors.ROUTE_REJECTED, hint="; ".join(reasons) or f"{queue.name} leads to no other queue")


def _require_movable(job: Job) -> None:
    if job.index is not None:
        raise PbsError(errors.INVALID_REQUEST, hint="move the whole array")
    if job.run or (job.array and job.array.started):
        raise PbsError(errors.BAD_STATE, hint="the job has started")
