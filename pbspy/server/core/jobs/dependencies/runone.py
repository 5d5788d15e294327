"""`runone`: of a group of jobs only one runs. Each member names its group, and not the others."""

from collections.abc import Collection, Iterable

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.server.core.indexes.fanouts import Arbitration, Joining, Line
from pbspy.server.core.jobs.dependencies import holds
from pbspy.server.core.jobs.fanouts.adding import add_fanout
from pbspy.server.core.lookup import job_if_live
from pbspy.server.core.state import State
from pbspy.server.core.txn import PORTION, Txn


def grouped(txn: Txn, job: Job, other_ids: Collection[str]) -> Job:
    """The job, to be stored by the caller, in one group with those others and all that are in theirs."""
    state = txn.state
    index = txn.state.fanout_index
    groups = {state.jobs[each].runone for each in other_ids if each in state.jobs} | {job.runone}
    found = sorted(group for group in groups if group is not None)
    if any(Line(group, True) in index.lines for group in found) or not index.named.keys().isdisjoint(
        other_ids
    ):
        raise PbsError(errors.BAD_DEPENDENCY, hint="those jobs are just joining another group; try again")
    # The smaller groups move, so that no job moves often. A job's version never comes twice.
    group = max(found, key=lambda each: len(state.waits.members[each]), default=f"{job.id} {job.version}")
    joining = [each for each in other_ids if each not in state.jobs or state.jobs[each].runone is None]
    joining += [each for other in found if other != group for each in state.waits.members[other]]
    for at in range(0, len(joining), PORTION):
        add_fanout(txn, group, Joining(tuple(joining[at : at + PORTION])))
    return replace(job, runone=group)


def join(txn: Txn, group: str, _: Joining, job_id: str) -> None:
    job = job_if_live(txn.state, job_id)
    if job is None or job.runone == group:
        return
    if _lose_if_beaten(txn, job):
        return
    holds.save(txn, replace(job, runone=group))
    if job.id in txn.state.waits.started.get(group, ()) or txn.state.waits.winner_of(group):
        add_fanout(txn, group, Arbitration())


def members(state: State, group: str, _: Arbitration) -> Iterable[str]:
    return state.waits.members.get(group, ())


def arbitrate(txn: Txn, group: str, _: Arbitration, job_id: str) -> None:
    job = txn.state.jobs.get(job_id)
    if job and job.runone == group and not txn.state.quarantine_of("job", job_id):
        settle(txn, job)


def settle(txn: Txn, job: Job) -> None:
    """Hold, release or delete a job, as the others of its group have fared."""
    if not _lose_if_beaten(txn, job):
        holds.refresh(txn, job)


def _lose_if_beaten(txn: Txn, job: Job) -> bool:
    waits = txn.state.waits
    winner = waits.winner_of(job.runone)
    if winner is None or winner == job.script_id or job.id in waits.started.get(job.runone or "", ()):
        return False
    holds.drop(txn, job, winner, "runone")
    return True
