"""A job's state while it waits, and its end."""

from typing import Any

from pbspy.model.indices import IndexSet
from pbspy.model.job import Job, Substate
from pbspy.model.record import replace
from pbspy.model.stages.job import READY, finished, with_state
from pbspy.model.wait_reason import WaitReason
from pbspy.server.core.indexes.fanouts import Accruing
from pbspy.server.core.jobs.dependencies import conditions
from pbspy.server.core.lookup import by_number
from pbspy.server.core.state import State
from pbspy.server.core.txn import JobNews, Txn

# So much of a large job takes as long to store as an ordinary job does.
_BYTES_PER_RECORD = 20_000
_RANGES_PER_RECORD = 200
_RECORDS_PER_REPEAT = 2


def save(txn: Txn, job: Job, /, **changes: Any) -> Job:
    """Store a change to what a job asks for, or to what holds it back."""
    job = replace(job, version=job.version + 1, modified=txn.now, **changes)
    if not job.run:
        job = _waiting(txn, job)
    put(txn, job)
    txn.events.append(JobNews("changed", job))
    return job


def put(txn: Txn, job: Job) -> None:
    """Like `txn.put`, but a pending subjob is first taken out of its array."""
    if job.index is not None and job.id not in txn.state.jobs:
        parent = by_number(txn.state, job.number)
        assert parent and parent.array
        pending = parent.array.pending - IndexSet.of(job.index)
        put(txn, replace(parent, array=replace(parent.array, pending=pending)))
    if job.array and not has_something_waiting(job):
        job = accruing(job, txn.now, False)
    # However often a transaction changes a job, it stores it once.
    is_repeated = ("job", job.id) in txn.before
    txn.count_work(min(_bulk(job), _RECORDS_PER_REPEAT) if is_repeated else _bulk(job))
    txn.put(job)


def finish(txn: Txn, job: Job, substate: Substate, /, **changes: Any) -> Job:
    """Move the job to the history."""
    if job.id not in txn.state.jobs:
        put(txn, job)
    job = accruing(conditions.in_full(txn.state, job), txn.now, False)
    job = replace(finished(job, substate, txn.now), modified=txn.now, **changes)
    if job.run and "soft_walltime" in (estimate := txn.state.explanations.estimates.get(job.id, {})):
        job = replace(job, estimated=estimate)
    txn.remove(job)
    txn.count_work(_bulk(job))
    if job.index is not None:
        _note_in_array(txn, job)
    txn.finished.append(job)
    txn.events.append(JobNews("ended", job))
    return job


def finish_unrun(txn: Txn, job: Job) -> None:
    """End a waiting job that somebody has deleted, or the server has."""
    if job.deleted_by and job.index is not None:
        # PBS gives a comment to a subjob, and only adds to that of any other job.
        finish(txn, job, Substate.TERMINATED, comment=f"Subjob finished: deleted by {job.deleted_by}")
    elif not job.deleted_by and job.aborted_for in ("dependency", "runone"):
        # PBS calls such a job finished, not terminated.
        finish(txn, job, Substate.FINISHED)
    elif job.deleted_by and job.comment:
        finish(txn, job, Substate.TERMINATED, comment=f"{job.comment} and terminated")
    else:
        finish(txn, job, Substate.TERMINATED)


def accruing(job: Job, now: int, on: bool) -> Job:
    """Start or stop the clock of eligible time."""
    if on == (job.accruing_since is not None):
        return job
    return replace(job, accrued=job.eligible_time(now), accruing_since=now if on else None)


def has_something_waiting(job: Job) -> bool:
    """An array's eligible time is that of its subjobs without a record. The others count their own."""
    return job.array is None or bool(job.array.pending)


def follow_accrual_setting(txn: Txn, _: str, __: Accruing, job_id: str) -> None:
    job = txn.state.jobs.get(job_id)
    if job and not job.run and _accrues(txn.state, job) != (job.accruing_since is not None):
        save(txn, job)


def hold_for(txn: Txn, job: Job, reason: str) -> None:
    """A system hold, which only a manager lifts."""
    save(txn, job, holds="s" + job.holds.lstrip("s"), comment=WaitReason(reason).comment)


def _bulk(job: Job) -> int:
    """How many ordinary jobs it is worth, besides itself."""
    bulk = (len(job.variables) + len(job.arguments) + len(job.submit_arguments)) // _BYTES_PER_RECORD
    if array := job.array:
        sets = array.pending, array.blocked, array.failed, array.deleted, array.interrupted
        bulk += sum(len(each.spans) for each in sets) // _RANGES_PER_RECORD
    return bulk


def _note_in_array(txn: Txn, subjob: Job) -> None:
    parent = by_number(txn.state, subjob.number)
    if not (parent and parent.array and subjob.index is not None):
        return
    array = parent.array
    this = IndexSet.of(subjob.index)
    copied = parent.stageout_status
    if subjob.index in array.blocked:
        array = replace(array, blocked=array.blocked - this)
    if subjob.aborted_for == "dependency" and not subjob.run:
        array = replace(array, unpartnered=array.unpartnered | this)
    if not subjob.attempts:
        array = replace(array, deleted=array.deleted | this)
    else:
        if subjob.exit_status != 0 or subjob.deleted_by:
            array = replace(array, failed=array.failed | this)
        if subjob.deleted_by:
            array = replace(array, interrupted=array.interrupted | this)
        copied = 0 if 0 in (parent.stageout_status, subjob.stageout_status) else 1
    if array is not parent.array or copied != parent.stageout_status:
        put(txn, replace(parent, array=array, stageout_status=copied))


def _is_eligible(job: Job) -> bool:
    return job.state in READY and not job.in_routing_queue


def _accrues(state: State, job: Job) -> bool:
    return state.server.eligible_time_enable and _is_eligible(job) and has_something_waiting(job)


def _waiting(txn: Txn, job: Job) -> Job:
    if job.not_before is not None and job.not_before <= txn.now:
        job = replace(job, not_before=None)
    job = with_state(job, txn.now)
    if not _is_eligible(job):
        job = replace(job, first_eligible=None)
    elif job.first_eligible is None:
        job = replace(job, first_eligible=txn.now)
    return accruing(job, txn.now, _accrues(txn.state, job))
