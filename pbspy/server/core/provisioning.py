"""The two ways out of a run's provisioning. `server.hooking.provision` runs the hooks."""

from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.run import Exit, RunId
from pbspy.model.stages.run import RunStage, provisioned, run_stage, stopped
from pbspy.server.core import runs
from pbspy.server.core.conclusion import conclude
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn


def waiting_job(state: State, run: RunId) -> Job | None:
    """The job, if this run of it still waits for its nodes to be provisioned."""
    job = state.jobs.get(run.job_id)
    if job and job.run and job.run_id == run and run_stage(job.run) is RunStage.PROVISIONING:
        return job
    return None


def go_on(txn: Txn, run: RunId) -> None:
    job = waiting_job(txn.state, run)
    if job and job.run:
        runs.advance(txn, job, provisioned(job.run))


def give_up(txn: Txn, run: RunId, cause: str, *, hold: bool) -> None:
    """No node has heard of the run. `hold` is for a fault that another try would meet again."""
    job = waiting_job(txn.state, run)
    if job and job.run:
        ended = replace(stopped(job.run, "requeue", Exit.RETRY), note=cause)
        if hold:
            job = replace(job, holds="s" + job.holds.lstrip("s"))
        conclude(txn, job, ended)
