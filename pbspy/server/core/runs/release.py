"""`pbs_release_nodes`: a running job gives back nodes that it no longer needs."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.grammar import parse_select
from pbspy.model.orders import Amend
from pbspy.model.stages.run import RunStage, run_stage
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.lookup import find_job
from pbspy.server.core.runs import progress, shrinking
from pbspy.server.core.txn import Txn


def release(txn: Txn, caller: Caller, job_id: str, names: list[str], keep: str = "") -> None:
    """Give back the named nodes or hosts, or all but the first host and a `keep` select statement."""
    job = find_job(txn.state, job_id)
    require_control(caller, job)
    if job.array:
        raise PbsError(errors.UNSUPPORTED, "not supported for Array Jobs or multiple sub-jobs")
    run = job.run
    if not run or run_stage(run) is not RunStage.RUNNING:
        raise PbsError(errors.BAD_STATE, hint="the job is not running")
    if keep:
        kept = shrinking.all_but(txn.state, job, parse_select(keep, txn.state.catalog))
    else:
        kept = shrinking.without(run, names)
    if kept == run.placement:
        return
    job = shrinking.shrink(txn, job, kept, as_asked=bool(keep))
    assert job.run
    progress.advance(txn, job, job.run)
    amend = Amend(txn.state.jobs[job.id])
    for mom in job.run.moms:
        txn.send(mom, amend)
