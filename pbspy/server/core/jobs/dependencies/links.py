"""`before` and `on`: a job makes others wait for it. They keep that as an `after` condition."""

from collections.abc import Iterable

from pbspy.ifl.errors import PbsError
from pbspy.model.job import Dependency, Job
from pbspy.model.record import replace
from pbspy.server.core.indexes.fanouts import Linking
from pbspy.server.core.jobs import delete
from pbspy.server.core.jobs.dependencies import conditions, holds
from pbspy.server.core.jobs.dependencies.fates import MET_BY, OVER, present_fate
from pbspy.server.core.jobs.fanouts.adding import add_fanout
from pbspy.server.core.lookup import job_if_live
from pbspy.server.core.txn import PORTION, Txn


def make_wait(txn: Txn, job: Job, kind: str, other_ids: Iterable[str]) -> None:
    others = tuple(other_ids)
    for at in range(0, len(others), PORTION):
        add_fanout(txn, job.script_id, Linking(Dependency(kind, job.id), others[at : at + PORTION]))


def link(txn: Txn, _: str, step: Linking, job_id: str) -> None:
    job = job_if_live(txn.state, job_id)
    if job is None or job.run:
        return
    target = step.condition.target
    fate = present_fate(txn.state, target)
    job = expecting(job, max(0, expected(job) - 1))
    if fate in MET_BY[step.condition.kind]:
        holds.save(txn, job)
    elif fate in OVER:
        holds.drop(txn, job, target)
    else:
        try:
            holds.save(txn, conditions.extended(txn, job, [step.condition]))
        except PbsError as error:
            delete.abort(txn, job, f"It cannot wait for {target} as well: {error.hint}", "dependency")


def expected(job: Job) -> int:
    """How many more jobs are to name it."""
    return max((int(each.target) for each in job.depend if each.kind == "on"), default=0)


def expecting(job: Job, count: int) -> Job:
    others = tuple(each for each in job.depend if each.kind != "on")
    return replace(job, depend=(Dependency("on", str(count)), *others) if count else others)
