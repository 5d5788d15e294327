"""Deleting jobs, arrays and ranges of subjobs."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.indices import MAX_PIECES, IndexSet
from pbspy.model.job import AbortCause, Job
from pbspy.model.record import replace
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.indexes.fanouts import Deleting, Skipping
from pbspy.server.core.jobs import arrays, lifecycle
from pbspy.server.core.jobs.fanouts.adding import add_fanout, windows
from pbspy.server.core.lookup import find_job, find_whole, parse_id, subjob_ids
from pbspy.server.core.runs import progress
from pbspy.server.core.txn import Txn

_RANGES_PER_RECORD = 3


def delete(
    txn: Txn, caller: Caller, job_id: str, *, force: bool = False, mail: bool = True, forget: bool = False
) -> None:
    """`force` does not wait for the job's nodes. A refusal comes before any change."""
    state = txn.state
    how = Deleting(by=str(caller), force=force, mail=mail, forget=forget)
    if job_id not in state.jobs and (name := parse_id(state, job_id)).is_range:
        parent = find_whole(state, name)
        require_control(caller, parent)
        _delete_range(txn, parent, IndexSet.parse(name.inside or ""), how)
        return
    job = find_job(state, job_id)
    require_control(caller, job)
    _end(txn, job, how)


def erase(txn: Txn, caller: Caller, job: Job) -> None:
    """Remove a finished job from the history."""
    require_control(caller, job)
    txn.erased.append(job.key)


def abort(txn: Txn, job: Job, reason: str, cause: AbortCause) -> None:
    """The server's own decision, about a job that is waiting."""
    _end(txn, job, Deleting(cause=cause, reason=reason))


def skip_window(txn: Txn, _: str, step: Skipping, array_id: str) -> None:
    parent = txn.state.jobs.get(array_id)
    if parent and parent.array:
        pending = parent.array.pending & step.indices
        txn.count_work(len(pending.spans) // _RANGES_PER_RECORD)
        arrays.skip(txn, parent, pending)


def delete_subjob(txn: Txn, _: str, how: Deleting, subjob_id: str) -> None:
    if subjob := txn.state.jobs.get(subjob_id):
        _end(txn, subjob, how)


def _delete_range(txn: Txn, parent: Job, indices: IndexSet, how: Deleting) -> None:
    array = parent.array
    state = txn.state
    assert array
    pending = array.pending & indices
    txn.count_work((len(indices.spans) + len(pending.spans)) // _RANGES_PER_RECORD)
    _check_pieces(array.pending, pending)
    if not pending and not any(subjob_ids(state, parent.id, indices)):
        if not indices & array.indices:
            raise PbsError(errors.INVALID_REQUEST, hint=f"the array's indices are {array.submitted}")
        # As in PBS, only a subjob that is named by itself is refused for having finished.
        return
    if pending:
        txn.account("D", parent.id.replace("[]", f"[{pending}]"), f"requestor={how.by}")
    if array.started is None and parent.number not in state.subjobs and len(pending) == len(array.pending):
        _end(txn, parent, how)
    else:
        _end_subjobs(txn, parent, pending, replace(how, indices=indices))


def _check_pieces(pending: IndexSet, picked: IndexSet) -> None:
    """Each index that is picked from between others may leave a range of its own behind."""
    stepped = IndexSet(tuple(span for span in picked.spans if span[2] > 1))
    if len(stepped) <= MAX_PIECES:
        return
    hull = pending & IndexSet(tuple((first, last, 1) for first, last, _ in stepped.spans))
    if len(stepped) < len(hull):
        hint = f"a range that skips subjobs may delete at most {MAX_PIECES} at a time"
        raise PbsError(errors.INVALID_REQUEST, hint=hint)


def _end(txn: Txn, job: Job, how: Deleting) -> None:
    job = _marked(txn, job, how)
    if job.run:
        progress.stop(txn, job, "delete", force=how.force)
    elif not job.array:
        lifecycle.finish_unrun(txn, job)
    else:
        lifecycle.put(txn, job)
        _end_subjobs(txn, job, job.array.pending, how)
        arrays.finish_if_done(txn, txn.state.jobs[job.id])


def _marked(txn: Txn, job: Job, how: Deleting) -> Job:
    """With the cause of its end, which goes into the accounting once."""
    if how.cause is None:
        if not job.deleted_by:
            txn.account("D", job.id, f"requestor={how.by}")
        mail_points = job.mail_points if how.mail else "n"
        return replace(
            job, deleted_by=job.deleted_by or how.by, mail_points=mail_points, unrecorded=how.forget
        )
    if job.deleted_by or job.aborted_for:
        return job
    txn.account("A", job.id, how.reason.replace(";", ","))
    return replace(job, aborted_for=how.cause, comment=how.reason)


def _end_subjobs(txn: Txn, parent: Job, pending: IndexSet, how: Deleting) -> None:
    assert parent.array
    parts = windows(pending, parent.array.deleted, parent.array.blocked)
    if len(parts) == 1:
        arrays.skip(txn, parent, pending)
    else:
        for part in parts:
            if piece := pending & part:
                add_fanout(txn, parent.id, Skipping(piece))
    if len(parts) > 1 or parent.number in txn.state.subjobs:
        add_fanout(txn, parent.id, how)
