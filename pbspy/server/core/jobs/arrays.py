"""An array follows its subjobs: it begins with the first and ends with the last."""

from datetime import datetime

from pbspy.model.indices import IndexSet
from pbspy.model.job import Array, Job, Substate
from pbspy.model.record import replace
from pbspy.model.stages.job import begun, queued_again
from pbspy.model.stages.run import NEVER_BEGAN
from pbspy.server.core.indexes.fanouts import Review
from pbspy.server.core.jobs import accounting, lifecycle
from pbspy.server.core.jobs.fanouts.adding import add_fanout
from pbspy.server.core.lookup import by_number
from pbspy.server.core.quarantine import contained
from pbspy.server.core.state import State
from pbspy.server.core.txn import JobNews, Txn

_HELD_FOR_SUBJOB = "Job Array Held, too many failed attempts to run subjob"


def moment(seconds: int) -> str:
    """As PBS writes a time in a comment."""
    return f"{datetime.fromtimestamp(seconds):%a %b %d at %H:%M}"


def begin(txn: Txn, subjob: Job) -> None:
    parent = by_number(txn.state, subjob.number)
    if parent and parent.array and parent.array.started is None:
        parent = replace(begun(parent, txn.now), comment=_began(txn.now))
        txn.put(parent)
        accounting.started(txn, parent)
        txn.events.append(JobNews("started", parent))
    elif parent and parent.state == "Q":
        assert parent.array and parent.array.started is not None
        txn.put(replace(begun(parent, txn.now), comment=_began(parent.array.started)))


def skip(txn: Txn, parent: Job, indices: IndexSet) -> None:
    """Give up pending subjobs. They get no records, however many they are."""
    assert parent.array
    if indices:
        array = parent.array
        array = replace(
            array,
            pending=array.pending - indices,
            blocked=array.blocked - indices,
            deleted=array.deleted | indices,
        )
        parent = replace(parent, array=array, modified=txn.now)
        lifecycle.put(txn, parent)
        txn.events.append(JobNews("skipped", parent))
        if txn.state.waits.is_awaited(parent):
            add_fanout(txn, parent.id, Review(indices))


def hold_for_subjob(txn: Txn, subjob: Job) -> None:
    """A subjob is held after too many failed runs, and the others would most likely fail in the same way."""
    parent = by_number(txn.state, subjob.number)
    if parent and parent.array and "s" not in parent.holds:
        lifecycle.save(txn, parent, holds="s" + parent.holds, comment=f"{_HELD_FOR_SUBJOB} {subjob.id}")


def after_release(state: State, job: Job) -> Job:
    """Without an outdated comment. As in PBS, it is Q again if no subjob runs or has run to its end."""
    if not job.array or job.array.started is None or "s" in job.holds:
        return job
    if (job.comment or "").startswith(_HELD_FOR_SUBJOB):
        job = replace(job, comment=_began(job.array.started))
    if job.state == "H" and not job.holds and _are_all_waiting_or_deleted(state, job):
        return queued_again(job)
    return job


def _are_all_waiting_or_deleted(state: State, parent: Job) -> bool:
    array = parent.array
    assert array
    recorded = state.subjobs.get(parent.number, ())
    deleted = len(array.deleted) + len(array.interrupted)
    if len(array.pending) + len(recorded) + deleted < len(array.indices):
        return False
    return not any(state.jobs[subjob_id].run for subjob_id in recorded)


def _began(started: int) -> str:
    return f"Job Array Began at {moment(started)}"


def follow(txn: Txn, event: JobNews) -> None:
    job = event.job
    if event.what == "skipped" or (event.what == "ended" and job.index is not None):
        parent = by_number(txn.state, job.number)
        if parent and is_done(txn, parent):
            with contained(txn, "job", parent.id):
                finish_if_done(txn, emptied_by(txn, parent, job.deleted_by, job.mail_points))
    elif event.what == "requeued" and job.index is not None:
        _after_refusal(txn, job)


def _after_refusal(txn: Txn, subjob: Job) -> None:
    """As in PBS, an array shows as queued, with the cause, while the nodes have refused all its starts."""
    last = txn.last_runs.get(subjob.id)
    parent = by_number(txn.state, subjob.number)
    if not (last and last.run and last.run.exit_status in NEVER_BEGAN and parent and parent.state == "B"):
        return
    recorded = (txn.state.jobs[each] for each in txn.state.subjobs.get(parent.number, ()))
    if _are_all_waiting_or_deleted(txn.state, parent) and all(j.attempts == j.failed_runs for j in recorded):
        txn.put(replace(queued_again(parent), comment=subjob.comment))


def is_done(txn: Txn, parent: Job) -> bool:
    return bool(parent.array and not parent.array.pending and parent.number not in txn.state.subjobs)


def emptied_by(txn: Txn, parent: Job, deleted_by: str, mail_points: str) -> Job:
    """Whoever deletes the last subjob of an array that never began has deleted the array."""
    assert parent.array
    if not deleted_by or parent.array.started is not None or parent.deleted_by or parent.aborted_for:
        return parent
    txn.account("D", parent.id, f"requestor={deleted_by}")
    return replace(parent, deleted_by=deleted_by, mail_points=mail_points)


def finish_if_done(txn: Txn, parent: Job) -> None:
    """The array has failed if any subjob that ran has, or if a dependency kept any from running."""
    array = parent.array
    if not array or not is_done(txn, parent):
        return
    if array.started is None:
        if not parent.deleted_by and not parent.aborted_for:
            parent = _emptied(txn, parent, array)
        lifecycle.finish_unrun(txn, parent)
        return
    exit_status = 1 if array.failed or array.unpartnered or parent.aborted_for else 0
    if parent.deleted_by:
        substate = Substate.TERMINATED
        ending = f"terminated by {parent.deleted_by}"
    elif parent.aborted_for:
        substate = Substate.FAILED
        ending = f"failed: {parent.comment}"
    elif array.unpartnered:
        substate = Substate.FAILED
        ending = f"failed: {_lost(array)}"
    elif array.failed:
        substate = Substate.FAILED
        ending = "failed"
    else:
        substate = Substate.FINISHED
        ending = "finished"
    comment = f"{_began(array.started)} and {ending}"
    accounting.ended(txn, parent, "E", exit_status)
    lifecycle.finish(txn, parent, substate, exit_status=exit_status, comment=comment)


def dependency_failure(target: str) -> str:
    """In PBS's words."""
    return f"Job deleted as result of dependency on job {target}"


def partner_failure(array: Array, index: int) -> str:
    if not array.partner:
        return "Job deleted as result of a dependency"
    return dependency_failure(array.partner.replace("[]", f"[{index}]"))


def why_skipped(parent: Job, index: int) -> str | None:
    """The comment of a subjob that was deleted before it had a record."""
    assert parent.array
    if index in parent.array.unpartnered:
        return partner_failure(parent.array, index)
    if parent.aborted_for or (parent.finished and parent.array.started is None):
        return parent.comment
    return "Subjob finished: deleted before it started"


def _emptied(txn: Txn, parent: Job, array: Array) -> Job:
    """An array that lost all its subjobs, though nothing deleted it as a whole."""
    if not array.unpartnered:
        txn.account("A", parent.id, "All of its subjobs were deleted")
        return replace(parent, comment="All of its subjobs were deleted")
    reason = dependency_failure(array.partner) if array.partner else _lost(array)
    txn.account("A", parent.id, reason)
    return replace(parent, aborted_for="dependency", comment=reason)


def _lost(array: Array) -> str:
    cause = f"dependency on job {array.partner}" if array.partner else "their dependencies"
    return f"{len(array.unpartnered)} subjob(s) deleted as result of {cause}"
