"""From an id as a user typed it to the job."""

from collections.abc import Iterator

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job, JobName
from pbspy.model.record import replace
from pbspy.model.stages.job import as_pending_subjob
from pbspy.server.core.state import State


def parse_id(state: State, text: str) -> JobName:
    """The server may be left out, given in full, or cut short as qstat prints it."""
    name = JobName.parse(text)
    ours = state.server.name
    if name:
        given = name.server.rstrip("*")
        if ours.startswith(given) or given.startswith(ours + ".") or given == "localhost":
            return name
    raise PbsError(errors.UNKNOWN_JOB)


def by_number(state: State, number: int) -> Job | None:
    """The live job or array."""
    suffix = state.server.name
    return state.jobs.get(f"{number}.{suffix}") or state.jobs.get(f"{number}[].{suffix}")


def find_whole(state: State, name: JobName) -> Job:
    """The live job, or the array that `name` is a part of."""
    job = by_number(state, name.number)
    if not job or (name.inside is not None and not job.array):
        raise PbsError(errors.UNKNOWN_JOB)
    return job


def find_job(state: State, text: str) -> Job:
    """A live job, array or subjob. A pending subjob is made up, and not yet in the state."""
    if job := state.jobs.get(text):
        return job
    name = parse_id(state, text)
    job = find_whole(state, name)
    if not name.inside or not job.array:
        return job
    if name.index is None:
        raise PbsError(errors.INVALID_REQUEST, hint="name the whole array or one subjob, not a range")
    if name.index in job.array.pending:
        return pending_subjob(job, name.index)
    if subjob := state.jobs.get(job.subjob_id(name.index)):
        return subjob
    if name.index in job.array.indices:
        raise PbsError(errors.SUBJOB_FINISHED)
    raise PbsError(errors.INVALID_REQUEST, hint=f"the array's indices are {job.array.submitted}")


def job_if_live(state: State, job_id: str) -> Job | None:
    try:
        return find_job(state, job_id)
    except PbsError:
        return None


def running_jobs(state: State, text: str) -> tuple[Job, list[Job]]:
    """The job that an id belongs to, and those of a job, array or range that have a run."""
    name = parse_id(state, text)
    whole = find_whole(state, name) if name.is_range else find_job(state, text)
    jobs = recorded_subjobs(state, whole) if whole.array else [whole]
    indices = IndexSet.parse(name.inside or "") if name.is_range else None
    return whole, [job for job in jobs if job.run and (indices is None or job.key[1] in indices)]


def pending_subjob(parent: Job, index: int) -> Job:
    """It waits for whatever its array does, without a copy of the conditions."""
    assert parent.array
    blocked = index in parent.array.blocked
    return replace(
        as_pending_subjob(parent, is_blocked=blocked),
        id=parent.subjob_id(index),
        index=index,
        array=None,
        max_run_subjobs=None,
        block=None,
        comment=None,
        depend=(),
        runone=None,
        # An array that is being deleted has yet to delete this one.
        deleted_by=parent.deleted_by if parent.finished else "",
        aborted_for=None,
        dependent=parent.dependent or blocked,
    )


def subjob_ids(state: State, array_id: str, indices: IndexSet | None) -> Iterator[str]:
    """Of the subjobs that have a record: all, or those with `indices`."""
    number, _, server = array_id.partition("[]")
    recorded = state.subjobs.get(int(number), {})
    if indices is None:
        return iter(recorded)
    if len(indices.spans) < len(recorded) and len(indices) < len(recorded):
        return filter(recorded.__contains__, (f"{number}[{index}]{server}" for index in indices))
    return (job_id for job_id in recorded if state.jobs[job_id].key[1] in indices)


def recorded_subjobs(state: State, parent: Job) -> list[Job]:
    return [state.jobs[job_id] for job_id in state.subjobs.get(parent.number, ())]
