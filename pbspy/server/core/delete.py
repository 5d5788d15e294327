"""Deleting jobs, arrays and ranges of subjobs."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.indices import MAX_PIECES, IndexSet
from pbspy.model.job import Job, Substate
from pbspy.model.record import replace
from pbspy.server.core import arrays, lifecycle, runs
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.lookup import find_job, find_whole, parse_id, recorded_subjobs
from pbspy.server.core.txn import Txn


def delete(
    txn: Txn, caller: Caller, job_id: str, *, force: bool = False, mail: bool = True, forget: bool = False
) -> None:
    """`force` does not wait for the job's nodes. A refusal comes before any change."""
    state = txn.state
    if job_id not in state.jobs and (name := parse_id(state, job_id)).is_range:
        parent = find_whole(state, name)
        require_control(caller, parent)
        _delete_range(txn, caller, parent, IndexSet.parse(name.inside or ""), force)
        return
    job = find_job(state, job_id)
    require_control(caller, job)
    deleted_by = job.deleted_by or str(caller)
    if not job.deleted_by:
        txn.account("D", job.id, f"requestor={deleted_by}")
    job = replace(job, deleted_by=deleted_by, mail_points=job.mail_points if mail else "n", unrecorded=forget)
    _end(txn, job, Substate.TERMINATED, force)


def erase(txn: Txn, caller: Caller, job: Job) -> None:
    """Remove a finished job from the history."""
    require_control(caller, job)
    txn.erased.append(job.key)


def abort(txn: Txn, job: Job, reason: str, substate: Substate = Substate.TERMINATED) -> None:
    """The server's own decision, about a job that is waiting."""
    txn.account("A", job.id, reason.replace(";", ","))
    _end(txn, replace(job, comment=reason), substate, False)


def _delete_range(txn: Txn, caller: Caller, parent: Job, indices: IndexSet, force: bool) -> None:
    assert parent.array
    if not indices & parent.array.indices:
        raise PbsError(errors.INVALID_REQUEST, hint=f"the array's indices are {parent.array.submitted}")
    pending = parent.array.pending & indices
    # Each index that is picked from between others may leave a range of its own behind.
    hull = parent.array.pending & IndexSet(tuple((first, last, 1) for first, last, _ in pending.spans))
    if MAX_PIECES < len(pending) < len(hull):
        hint = f"a range that skips subjobs may delete at most {MAX_PIECES} at a time"
        raise PbsError(errors.INVALID_REQUEST, hint=hint)
    recorded = [subjob for subjob in recorded_subjobs(txn.state, parent) if subjob.key[1] in indices]
    if not pending and not recorded:
        raise PbsError(errors.SUBJOB_FINISHED)
    if pending:
        txn.account("D", parent.id.replace("[]", f"[{pending}]"), f"requestor={caller}")
    arrays.skip(txn, parent, pending)
    for subjob in recorded:
        delete(txn, caller, subjob.id, force=force)


def _end(txn: Txn, job: Job, substate: Substate, force: bool) -> None:
    if job.run:
        runs.stop(txn, job, "delete", force=force)
    elif job.array:
        txn.put(job)
        arrays.skip(txn, job, job.array.pending)
        for subjob in recorded_subjobs(txn.state, job):
            _end(txn, replace(subjob, deleted_by=subjob.deleted_by or job.deleted_by), substate, force)
        arrays.finish_if_done(txn, txn.state.jobs[job.id], substate)
    else:
        lifecycle.finish(txn, job, substate)
