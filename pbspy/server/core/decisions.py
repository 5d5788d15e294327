"""Acting on what the scheduler says."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.decisions import Estimate, Explain, Preempt, Resume
from pbspy.model.record import replace
from pbspy.server.core import lifecycle, suspend
from pbspy.server.core.access import the_server
from pbspy.server.core.explanations import Group
from pbspy.server.core.txn import Txn


def explain(txn: Txn, message: Explain) -> None:
    state = txn.state
    group = state.explanations.groups.get(message.group) or Group(message.group)
    flipped = list(group.members) if group.ineligible != message.ineligible else []
    group.comment, group.ineligible = message.comment, message.ineligible
    joined = [
        job_id for job_id in message.joined if job_id in state.jobs and state.jobs[job_id].state in "QBS"
    ]
    for job_id in joined:
        state.explanations.join(job_id, group)
    for job_id in flipped + joined if state.server.eligible_time_enable else ():
        job = state.jobs[job_id]
        if not job.run and (changed := lifecycle.accruing(job, txn.now, not group.ineligible)) is not job:
            txn.put(changed)


def estimate(txn: Txn, message: Estimate) -> None:
    estimates = txn.state.explanations.estimates
    if message.values and message.job_id in txn.state.jobs:
        estimates[message.job_id] = message.values
    else:
        estimates.pop(message.job_id, None)


def interrupt(txn: Txn, decision: Preempt | Resume) -> None:
    job = txn.state.jobs.get(decision.job_id)
    if not job or not job.run or job.attempts != decision.attempt:
        raise PbsError(errors.BAD_STATE)
    if isinstance(decision, Preempt):
        suspend.preempt(txn, the_server(txn.state, "Scheduler"), job, decision.how)
    elif job.state == "S" and job.run.suspended_by == "scheduler":
        suspend.resume(txn, job)


def note_refusal(txn: Txn, job_id: str, reason: str) -> None:
    """Say in the job's comment why the server would not start it."""
    job = txn.state.jobs.get(job_id)
    if job and not job.run:
        txn.state.explanations.leave_group(job_id)
        txn.put(replace(job, comment=f"Not Running: PBS Error: {reason}"), lazily=True)
