"""Acting on what the scheduler says."""

from collections.abc import Sequence
from functools import partial

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.decisions import Estimate, Explain, Preempt, Resume
from pbspy.model.record import replace
from pbspy.model.stages.job import AWAITING_SCHEDULER
from pbspy.model.wait_reason import refused_by_server
from pbspy.server.core import quarantine
from pbspy.server.core.access import the_server
from pbspy.server.core.indexes.explanations import CommentGroup, Explanations
from pbspy.server.core.jobs import lifecycle
from pbspy.server.core.lookup import job_if_live
from pbspy.server.core.runs import suspend
from pbspy.server.core.state import State
from pbspy.server.core.txn import PORTION, Txn


def explain(txn: Txn, message: Explain) -> list[str]:
    """Returns the jobs, beyond a first portion, that are still to be given to `accrue`."""
    state = txn.state
    group = state.explanations.groups.get(message.group) or CommentGroup(message.group)
    counts_time = state.server.eligible_time_enable
    flipped = list(group.members) if counts_time and group.ineligible != message.ineligible else []
    txn.set_field(group, "comment", message.comment)
    txn.set_field(group, "reason", message.reason)
    txn.set_field(group, "ineligible", message.ineligible)
    joined = [
        job_id
        for job_id in message.joined
        if job_id in state.jobs and state.jobs[job_id].state in AWAITING_SCHEDULER
    ]
    _regroup(txn, joined, group)
    if not counts_time:
        return []
    affected = flipped + joined
    accrue(txn, affected[:PORTION])
    return affected[PORTION:]


def _regroup(txn: Txn, job_ids: list[str], group: CommentGroup | None) -> None:
    explanations = txn.state.explanations
    earlier = list(map(explanations.group_of.get, job_ids))
    txn.on_roll_back(partial(explanations.regroup, job_ids, earlier))
    explanations.regroup(job_ids, [group] * len(job_ids))


def forget_explanations(txn: Txn) -> None:
    """A scheduler that connects sends its own."""
    txn.set_field(txn.state, "explanations", Explanations())


def accrue(txn: Txn, job_ids: Sequence[str]) -> None:
    """Start or stop each job's eligible time, as the reason for its waiting demands."""
    state = txn.state
    for job_id in job_ids:
        job = state.jobs.get(job_id)
        group = state.explanations.group_of.get(job_id)
        if job and group and not job.run and lifecycle.has_something_waiting(job):
            with quarantine.contained(txn, "job", job_id):
                if (changed := lifecycle.accruing(job, txn.now, not group.ineligible)) is not job:
                    txn.put(changed)


def estimate(txn: Txn, message: Estimate) -> None:
    estimates = txn.state.explanations.estimates
    if "start_time" in estimates.get(message.job_id, ()) and not message.values:
        kept = {} if txn.state.server.clears_topjob_estimates else estimates[message.job_id]
        txn.set_item(txn.state.explanations.former_top_jobs, message.job_id, kept)
    if message.values and message.job_id in txn.state.jobs:
        txn.set_item(estimates, message.job_id, message.values)
    else:
        txn.pop_item(estimates, message.job_id)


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
    job = job_if_live(txn.state, job_id)
    if job and job.id not in txn.state.jobs:
        # A subjob without a record has the comment of its array, until that begins.
        job = txn.state.jobs[job.script_id]
        job_id = job.id
    if job and not job.run and job.state != "B":
        txn.put(replace(job, comment=refused_by_server(reason).comment), lazily=True)
        _regroup(txn, [job_id], None)
        txn.set_item(txn.state.explanations.refusals, job_id, reason)


def culprit(state: State, kind: str, key: str) -> str | None:
    """The record to set aside for an error, unless it has gone or is set aside already."""
    key = quarantine.with_a_record(state, kind, key)
    if key not in state.tables.get(kind, ()) or state.quarantine_of(kind, key):
        return None
    return key
