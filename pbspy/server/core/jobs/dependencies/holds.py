"""Whether dependencies hold a job back, and deleting one for which they can never be met."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.indices import IndexSet
from pbspy.model.job import AbortCause, Dependency, Job
from pbspy.model.record import replace
from pbspy.server.core.indexes.dependencies import job_of
from pbspy.server.core.indexes.fanouts import Inheriting, Recheck
from pbspy.server.core.jobs import arrays, delete, lifecycle
from pbspy.server.core.jobs.dependencies import conditions
from pbspy.server.core.jobs.dependencies.fates import MET_BY
from pbspy.server.core.jobs.fanouts.adding import add_fanout
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn


def is_held_back(state: State, job: Job) -> bool:
    """`job` need not be stored yet. `aftercorr` holds back subjobs, and not the array."""
    waits = state.waits
    stored = state.jobs.get(job.id)
    if any(each.kind != "aftercorr" for each in job.depend) or _has_lost_its_turn(state, job):
        return True
    if job.id in waits.pages:
        on_first_page = sum(each.kind in MET_BY for each in stored.depend) if stored else 0
        if waits.counts[job.id] - waits.partners[job.id] > on_first_page:
            return True
    parent = state.jobs.get(job.script_id) if job.index is not None else None
    return bool(parent and parent.array and (parent.dependent or job.key[1] in parent.array.blocked))


def save(txn: Txn, job: Job) -> Job:
    """Store a job whose dependencies have changed."""
    was_dependent = job.dependent
    job = lifecycle.save(txn, job, dependent=not job.run and is_held_back(txn.state, job))
    if job.array and job.dependent != was_dependent:
        if job.number in txn.state.subjobs:
            add_fanout(txn, job.id, Inheriting())
        if job.array.blocked and not job.dependent:
            add_fanout(txn, job.id, Recheck())
    return job


def meet(txn: Txn, key: str, met: set[Dependency]) -> None:
    """Take conditions off the page that has them."""
    job = txn.state.jobs[job_of(key)]
    if key == job.id:
        save(txn, replace(job, depend=tuple(each for each in job.depend if each not in met)))
        return
    page = txn.state.tables["conditions"][key]
    if left := tuple(each for each in page.depend if each not in met):
        txn.put(replace(page, depend=left))
    else:
        txn.remove(page)
    refresh(txn, job)


def refresh(txn: Txn, job: Job) -> None:
    """Hold or release a job, if something outside its own record calls for that."""
    if not job.run and job.dependent != is_held_back(txn.state, job):
        save(txn, job)


def drop(txn: Txn, job: Job, target: str, cause: AbortCause = "dependency") -> None:
    delete.abort(txn, job, arrays.dependency_failure(target), cause)


def overruled(txn: Txn, job: Job) -> Job:
    """The job, to be stored by the caller, after a manager has dropped its dependencies."""
    conditions.remove_pages(txn, job.id)
    parent = txn.state.jobs.get(job.script_id) if job.index is not None else None
    if parent and parent.array and job.index is not None and job.index in parent.array.blocked:
        blocked = parent.array.blocked - IndexSet.of(job.index)
        txn.put(replace(parent, array=replace(parent.array, blocked=blocked)))
    array = job.array and replace(job.array, blocked=IndexSet())
    return replace(job, depend=(), dependent=False, runone=None, array=array)


def require_settled(state: State, job: Job) -> None:
    """A job does not start while a fanout that might stop it has yet to reach it."""
    if not state.fanouts:
        return
    for each in job, state.jobs.get(job.script_id, job):
        changing = state.fanout_index.is_changing
        if changing(each.id) or (each.runone and changing(each.runone)) or _has_lost_its_turn(state, each):
            raise PbsError(errors.BAD_STATE, hint=f"a change to {each.id} is still being carried out")


def _has_lost_its_turn(state: State, job: Job) -> bool:
    if job.runone is None:
        return False
    started = state.waits.started.get(job.runone, ())
    is_its_turn = job.id in started or job.script_id in started
    return not is_its_turn and (bool(started) or job.runone in state.waits.winners)
