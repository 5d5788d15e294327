"""What has become of a job, and which conditions that meets."""

from enum import Enum, auto

from pbspy.model.job import Job
from pbspy.server.core.state import State


class Fate(Enum):
    WAITING = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    NEVER_RAN = auto()
    # A condition of its own failed, or held it when it was deleted. As in PBS, its dependants all go too.
    DROPPED = auto()


OVER = (Fate.SUCCEEDED, Fate.FAILED, Fate.NEVER_RAN, Fate.DROPPED)
MET_BY = {
    "after": (Fate.RUNNING, Fate.SUCCEEDED, Fate.FAILED),
    "afterok": (Fate.SUCCEEDED,),
    "afternotok": (Fate.FAILED, Fate.NEVER_RAN),
    "afterany": (Fate.SUCCEEDED, Fate.FAILED, Fate.NEVER_RAN),
}


def fate_of(state: State, whole: Job, index: int | None = None) -> Fate:
    """Of a live or finished job or array, or of one of its subjobs."""
    array = whole.array
    if array and index is not None:
        if subjob := state.jobs.get(whole.subjob_id(index)):
            return fate_of(state, subjob)
        if index in array.pending:
            return Fate.WAITING
        if index in array.unpartnered:
            return Fate.DROPPED
        if index in array.deleted:
            return Fate.NEVER_RAN
        return Fate.FAILED if index in array.failed else Fate.SUCCEEDED
    began = array is not None and array.started is not None
    if not whole.finished:
        return Fate.RUNNING if whole.run or began else Fate.WAITING
    if whole.aborted_for == "dependency" and not began:
        return Fate.DROPPED
    if whole.deleted_by and whole.dependent and not (whole.attempts or began):
        return Fate.DROPPED
    if whole.aborted_for == "runone" or not (whole.attempts or began):
        return Fate.NEVER_RAN
    return Fate.SUCCEEDED if whole.exit_status == 0 and not whole.deleted_by else Fate.FAILED


def present_fate(state: State, target: str) -> Fate:
    """Of a condition's target. A job that was requeued has started all the same."""
    if job := state.jobs.get(target):
        return Fate.RUNNING if job.attempts else fate_of(state, job)
    number, _, rest = target.partition("[")
    inside, _, server = rest.partition("]")
    whole = known(state, f"{number}[]{server}" if inside else target)
    # It has ended in this very transaction, or its row cannot be read. Either way, news of it is to come.
    if whole is None:
        return Fate.WAITING
    return fate_of(state, whole, int(inside) if inside else None)


def known(state: State, job_id: str) -> Job | None:
    """A live job or array, or one that has ended and is still waited for."""
    return state.jobs.get(job_id) or state.waits.ended.get(job_id)


def outline(job: Job) -> Job:
    """All that `fate_of` needs of a finished job."""
    return Job(
        id=job.id,
        number=job.number,
        index=job.index,
        state=job.state,
        array=job.array,
        attempts=job.attempts,
        exit_status=job.exit_status,
        deleted_by=job.deleted_by,
        aborted_for=job.aborted_for,
        dependent=job.dependent,
    )
