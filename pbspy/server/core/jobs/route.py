"""Moving jobs between queues: routing queues, qmove and qorder."""

from collections import deque
from itertools import islice

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.site import Queue
from pbspy.model.wait_reason import WaitReason
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.indexes.fanouts import Moving
from pbspy.server.core.jobs import accounting, admit, delete, lifecycle
from pbspy.server.core.jobs.dependencies import conditions
from pbspy.server.core.jobs.fanouts.adding import add_fanout
from pbspy.server.core.lookup import find_job, subjob_ids
from pbspy.server.core.quarantine import contained
from pbspy.server.core.state import State
from pbspy.server.core.txn import PORTION, JobNews, Txn

DEFAULT_RETRY_TIME = 30


def next_rank(txn: Txn) -> int:
    state = txn.state
    txn.set_field(state, "last_rank", max(state.last_rank + 1, int(txn.clock * 1_000_000)))
    return state.last_rank


def move(txn: Txn, caller: Caller, job_id: str, destination: str) -> None:
    state = txn.state
    forced = caller.role == Role.MANAGER
    job = _movable(state, caller, job_id)
    moved = admit.admit(state, job, admit.find_queue(state, destination), forced=forced)
    _check_subjobs(state, moved, forced)
    arrive(txn, moved, next_rank(txn), forced=forced)


def swap(txn: Txn, caller: Caller, one_id: str, other_id: str) -> None:
    """`qorder`: each job takes the other's place, in the other's queue."""
    state = txn.state
    one = _movable(state, caller, one_id)
    other = _movable(state, caller, other_id)
    if one.queue == other.queue:
        for job, place in (one, other), (other, one):
            _take_subjobs_along(txn, lifecycle.save(txn, job, rank=place.rank), forced=True)
        return
    arrivals = [
        (admit.admit(state, job, state.queues[place.queue], instead_of=place), place.rank)
        for job, place in ((one, other), (other, one))
    ]
    for job, rank in arrivals:
        _check_subjobs(state, job, forced=False)
        arrive(txn, job, rank, forced=False)


def _movable(state: State, caller: Caller, job_id: str) -> Job:
    job = find_job(state, job_id)
    require_control(caller, job)
    if job.index is not None:
        raise PbsError(errors.INVALID_REQUEST, hint="move the whole array")
    if job.run or (job.array and job.array.started is not None):
        raise PbsError(errors.BAD_STATE, hint="the job has started")
    if job.deleted_by or job.aborted_for:
        raise PbsError(errors.BAD_STATE, hint="the job is being deleted")
    return job


def arrive(txn: Txn, job: Job, rank: int, *, forced: bool = True) -> None:
    """Put a job, as `admit` gave it back, into its new queue. `forced` is for its subjobs."""
    is_outdated = txn.state.jobs[job.id].in_routing_queue and not job.holds
    comment = None if is_outdated else job.comment
    if txn.state.has_postqueue_hooks and job.queue != txn.state.jobs[job.id].queue:
        job = replace(job, unvetted=True)
    job = lifecycle.save(txn, job, rank=rank, queued=txn.now, first_eligible=None, comment=comment)
    accounting.queued(txn, conditions.in_full(txn.state, job))
    txn.count_work(len(txn.state.waits.pages.get(job.id, ())))
    _take_subjobs_along(txn, job, forced)


def vetted(txn: Txn, job_id: str) -> None:
    """Its postqueuejob hooks have run, so a routing queue may send it on as they have left it."""
    if (job := txn.state.jobs.get(job_id)) and job.unvetted:
        txn.put(replace(job, unvetted=False))
        _route(txn, job_id)


def move_subjob(txn: Txn, array_id: str, step: Moving, subjob_id: str) -> None:
    state = txn.state
    subjob = state.jobs.get(subjob_id)
    if not subjob or subjob.run:
        return
    parent = state.jobs[array_id]
    queue = state.queues[parent.queue]
    subjob = replace(subjob, rank=parent.rank, queued=parent.queued)
    try:
        lifecycle.save(txn, _following(state, subjob, queue, step.forced))
    except PbsError as error:
        subjob = replace(subjob, queue=queue.name, in_routing_queue=queue.routes)
        lifecycle.hold_for(txn, subjob, f"{queue.name} took its array, but not this subjob: {_told(error)}")


def check_routable(state: State, job: Job) -> None:
    """Refuse at submission a job that no destination will ever take."""
    queue = state.queues[job.queue]
    if queue.started and not job.holds and job.not_before is None:
        _destination(state, job, queue, {queue.name}, [], now=0)


def follow(txn: Txn, event: JobNews) -> None:
    if event.what == "changed" and event.job.in_routing_queue:
        _route(txn, event.job.id)


def retry(txn: Txn) -> None:
    """Each queue's jobs are tried in a round, which a restart only begins anew."""
    state = txn.state
    for name, job_ids in state.in_routing.items():
        if name not in state.routing_rounds and txn.now >= state.next_routing.get(name, 0):
            pause = state.queues[name].route_retry_time
            pause = DEFAULT_RETRY_TIME if pause is None else max(1, pause)
            txn.set_item(state.next_routing, name, txn.now + pause)
            txn.set_item(state.routing_rounds, name, deque(job_ids))
    for name, ahead in list(state.routing_rounds.items()):
        for _ in txn.portion(range(len(ahead))):
            _route(txn, txn.pop_first(ahead))
        # A queue that has more goes to the back, so that the queues take turns.
        txn.pop_item(state.routing_rounds, name)
        if ahead:
            txn.set_item(state.routing_rounds, name, ahead)
            return


def _take_subjobs_along(txn: Txn, job: Job, forced: bool) -> None:
    if job.array and job.number in txn.state.subjobs:
        add_fanout(txn, job.id, Moving(forced))


def _check_subjobs(state: State, moved: Job, forced: bool) -> None:
    """Refuse a move that one of the first subjobs cannot follow. A later one that cannot is held."""
    if moved.array:
        for subjob_id in islice(subjob_ids(state, moved.id, None), PORTION):
            try:
                _following(state, state.jobs[subjob_id], state.queues[moved.queue], forced)
            except PbsError as error:
                error.hint = f"{subjob_id}: {error.hint}"
                raise


def _following(state: State, subjob: Job, queue: Queue, forced: bool) -> Job:
    """A subjob may have been altered to ask for more than its array does."""
    if subjob.queue == queue.name:
        return subjob
    subjob = admit.fitted(state, subjob, queue)
    if not forced:
        admit.check_size(state, subjob, queue)
        admit.check_room(state, subjob, queue)
    return subjob


def _route(txn: Txn, job_id: str) -> None:
    job = txn.state.jobs.get(job_id)
    if not job or not job.in_routing_queue or job.index is not None or job.deleted_by or job.aborted_for:
        return
    if not job.unvetted and not txn.state.quarantine_of("job", job_id):
        with contained(txn, "job", job_id):
            _send_on(txn, job)


def _send_on(txn: Txn, job: Job) -> None:
    queue = txn.state.queues[job.queue]
    reasons = list[str]()
    try:
        may_leave = _may_leave(job, queue, txn.now)
        moved = _destination(txn.state, job, queue, {queue.name}, reasons, txn.now) if may_leave else None
        if not moved and queue.route_lifetime is not None and txn.now > job.queued + queue.route_lifetime:
            raise PbsError(errors.ROUTE_EXPIRED)
    except PbsError as error:
        delete.abort(txn, job, _told(error), "routing")
        return
    if moved:
        arrive(txn, moved, next_rank(txn), forced=False)
    elif job.state == "Q":
        causes = "; ".join(reasons) or "the queue is not started"
        comment = WaitReason(f"Waiting to be routed: {causes}").comment
        if comment != job.comment:
            txn.put(replace(job, comment=comment), lazily=True)


def _told(error: PbsError) -> str:
    return f"{error.text}: {error.hint}" if error.hint else error.text


def _may_leave(job: Job, queue: Queue, now: int) -> bool:
    """As in PBS, a dependency does not keep a job in a routing queue."""
    if not queue.started:
        return False
    if job.holds:
        return bool(queue.route_held_jobs)
    if job.not_before is not None and job.not_before > now:
        return bool(queue.route_waiting_jobs)
    return True


def _destination(
    state: State, job: Job, queue: Queue, visited: set[str], reasons: list[str], now: int
) -> Job | None:
    """The job in the first queue that takes it, or None if one may later. Adds refusals to `reasons`."""
    later = not queue.route_destinations
    if later:
        reasons.append("the queue has no route_destinations")
    for name in queue.route_destinations:
        try:
            target = admit.find_queue(state, name)
            if target.name in visited:
                continue
            visited.add(target.name)
            moved = admit.admit(state, job, target, routed=True)
            # Going all the way at once means that a ring of routing queues cannot keep a job moving.
            if target.routes and _may_leave(job, target, now):
                if onward := _destination(state, moved, target, visited, reasons, now):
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
