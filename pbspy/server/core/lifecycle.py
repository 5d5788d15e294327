"""A job's state while it waits, and its end."""

from typing import Any

from pbspy.model.indices import IndexSet
from pbspy.model.job import Job, JobState, Substate
from pbspy.model.record import replace
from pbspy.server.core.lookup import by_number
from pbspy.server.core.txn import Event, Txn


def save(txn: Txn, job: Job, /, **changes: Any) -> Job:
    """Store a change to what a job asks for, or to what holds it back."""
    job = replace(job, version=job.version + 1, modified=txn.now, **changes)
    if not job.run:
        job = _waiting(txn, job)
    put(txn, job)
    txn.events.append(Event("changed", job))
    return job


def put(txn: Txn, job: Job) -> None:
    """Like `txn.put`, but a pending subjob is first taken out of its array."""
    if job.index is not None and job.id not in txn.state.jobs:
        parent = by_number(txn.state, job.number)
        assert parent and parent.array
        array, this = parent.array, IndexSet.of(job.index)
        array = replace(array, pending=array.pending - this, blocked=array.blocked and array.blocked - this)
        txn.put(replace(parent, array=array))
    txn.put(job)


def finish(txn: Txn, job: Job, substate: Substate, /, **changes: Any) -> Job:
    """Move the job to the history."""
    if job.id not in txn.state.jobs:
        put(txn, job)
    job = accruing(job, txn.now, False)
    job = replace(job, state="F", substate=substate, ended=txn.now, modified=txn.now, **changes)
    txn.remove(job)
    if job.index is not None:
        _note_in_array(txn, job)
    txn.finished.append(job)
    txn.events.append(Event("ended", job))
    return job


def accruing(job: Job, now: int, on: bool) -> Job:
    """Start or stop the clock of eligible time."""
    if on == (job.accruing_since is not None):
        return job
    return replace(job, accrued=job.eligible_time(now), accruing_since=now if on else None)


def _note_in_array(txn: Txn, subjob: Job) -> None:
    parent = by_number(txn.state, subjob.number)
    if parent and parent.array and subjob.index is not None:
        array, this = parent.array, IndexSet.of(subjob.index)
        if not subjob.attempts:
            txn.put(replace(parent, array=replace(array, deleted=array.deleted | this)))
            return
        if subjob.exit_status != 0 or subjob.deleted_by:
            array = replace(array, failed=array.failed | this)
        copied = int(parent.stageout_status != 0 and subjob.stageout_status != 0)
        if array is not parent.array or copied != parent.stageout_status:
            txn.put(replace(parent, array=array, stageout_status=copied))


def _waiting(txn: Txn, job: Job) -> Job:
    state: JobState
    if job.dependent:
        state, substate = "H", Substate.DEPENDENT
    elif job.holds:
        state, substate = "H", Substate.HELD
    elif job.not_before and job.not_before > txn.now:
        state, substate = "W", job.substate if job.substate == Substate.STAGEIN_FAILED else Substate.WAITING
    elif job.array and job.array.started:
        state, substate = "B", Substate.BEGUN
    else:
        state, substate = "Q", Substate.QUEUED
    eligible = state in "QB" and not job.in_routing_queue
    since = (job.first_eligible or txn.now) if eligible else None
    job = replace(job, state=state, substate=substate, first_eligible=since)
    return accruing(job, txn.now, eligible and txn.state.server.eligible_time_enable)
