"""When a run is over: its accounting record, and then the job's end or its return to the queue."""

from itertools import chain

from pbspy.model.job import Job, Substate
from pbspy.model.orders import Forget
from pbspy.model.record import replace
from pbspy.model.resources import by_name
from pbspy.model.run import Allocation, Exit, Run
from pbspy.model.stages.job import waiting_for_stagein
from pbspy.model.stages.run import NEVER_BEGAN, runs_again, without_nodes
from pbspy.model.values import Resources, amount
from pbspy.model.wait_reason import WaitReason, refused_by_server
from pbspy.server.core.access import the_server
from pbspy.server.core.jobs import accounting, arrays, lifecycle
from pbspy.server.core.reservations import shares
from pbspy.server.core.runs import setbacks
from pbspy.server.core.state import State
from pbspy.server.core.txn import JobNews, Txn

MAX_FAILED_RUNS = 20
PROMPT_RETRIES = 3
STAGEIN_RETRY_SECONDS = 1800
# The resource that a run with this status has used too much of.
LIMITS: dict[int, str] = {
    Exit.OVER_WALLTIME: "walltime",
    Exit.OVER_CPUT: "cput",
    Exit.OVER_MEM: "mem",
    Exit.OVER_VMEM: "vmem",
}
# The kernel enforces these two, with SIGXCPU and SIGXFSZ. A shell reports its child's signal plus 128.
_LIMITS_BY_SIGNAL = {128 + 24: "pcput", 256 + 24: "pcput", 128 + 25: "file", 256 + 25: "file"}


def conclude(txn: Txn, job: Job, run: Run) -> None:
    for mom in run.phases:
        txn.send(mom, Forget(job.run_id))
    status = int(Exit.FAILED_TO_START if run.exit_status is None else run.exit_status)
    if run.hook_status is not None:
        status = run.hook_status
    job = replace(job, run=without_nodes(run))
    if runs_again(job, run):
        accounting.ended(txn, job, "R", status)
        txn.last_runs[job.id] = replace(job, exit_status=status)
        _requeue(txn, job, run)
        return
    if run.original:
        accounting.phase_ended(txn, job, "e", used_since_release(run))
    accounting.ended(txn, job, "E", status)
    _finish(txn, job, run, status)


def used_since_release(run: Run) -> Resources:
    used = run.resources_used()
    for name in "cput", "walltime":
        used[name] = amount(used[name]) - amount(run.usage_at_release.get(name))
    return used


def _finish(txn: Txn, job: Job, run: Run, status: int) -> None:
    substate, ending = _ending(txn.state, job, status)
    if status == Exit.HOOK_DELETE and run.hook_status is None:
        comment = refused_by_server(f"Execution server rejected request and {ending}").comment
    else:
        comment = f"{job.comment or 'Job ran'} and {ending}"
        if run.note:
            comment += f": {run.note}"
    lifecycle.finish(txn, job, substate, exit_status=status, comment=comment)


def _ending(state: State, job: Job, status: int) -> tuple[Substate, str]:
    if job.deleted_by and _has_outlasted_its_occurrence(state, job):
        return Substate.FAILED, "failed: the occurrence of its reservation ended"
    if job.deleted_by:
        return Substate.TERMINATED, f"terminated by {job.deleted_by}"
    if _LIMITS_BY_SIGNAL.get(status) in job.resources:
        return Substate.FAILED, f"exceeded resource {_LIMITS_BY_SIGNAL[status]}"
    if status in LIMITS:
        return Substate.FAILED, f"exceeded resource {LIMITS[status]}"
    if status != 0:
        return Substate.FAILED, "failed"
    return Substate.FINISHED, "finished"


def _has_outlasted_its_occurrence(state: State, job: Job) -> bool:
    """PBS calls such a job failed, and only one that goes with the whole reservation terminated."""
    reservation = shares.reservation_of(state, job.queue)
    return reservation is not None and reservation.booked and job.deleted_by == str(the_server(state))


def _requeue(txn: Txn, job: Job, run: Run) -> None:
    if run.original:
        job = _with_released_nodes(job, run.original)
    if "min_walltime" in job.resources and "walltime" in job.derived:
        job = replace(job, resources={name: v for name, v in job.resources.items() if name != "walltime"})
    comment = WaitReason(run.note).comment if run.note else None
    job = replace(job, run=None, stageout_status=None, comment=comment)
    if run.fault or run.exit_status in (*NEVER_BEGAN, Exit.NODE_LOST, Exit.SISTER_LOST):
        job = _after_failure(txn, job, run)
    txn.events.append(JobNews("requeued", lifecycle.save(txn, job)))


def _with_released_nodes(job: Job, original: Allocation) -> Job:
    """Only what follows from the chunks comes back. The rest may have been altered since."""
    sizes = {"select", "nodect", *chain(*[chunk.resources for chunk in original.chunks])}
    kept = {name: value for name, value in job.resources.items() if name not in sizes}
    restored = {name: value for name, value in original.resources.items() if name in sizes}
    return replace(job, resources=by_name(kept | restored), chunks=original.chunks)


def _after_failure(txn: Txn, job: Job, run: Run) -> Job:
    """No job is run again without end."""
    job = replace(job, failed_runs=job.failed_runs + 1)
    # After a hook's refusal PBS goes by `run_count`. The owner can lower that, so it is not the only limit.
    failures = job.failed_runs
    if run.fault == "hook" and run.exit_status in NEVER_BEGAN and job.run_count is not None:
        failures = max(failures, job.run_count)
    if failures > MAX_FAILED_RUNS:
        cause = f": {run.note}" if run.note and run.fault != "hook" else ""
        comment = f"job held, too many failed attempts to run{cause}"
        if job.index is not None:
            arrays.hold_for_subjob(txn, job)
        return replace(job, holds="s" + job.holds.lstrip("s"), comment=comment)
    if run.stagein_failed:
        return waiting_for_stagein(job, txn.now + STAGEIN_RETRY_SECONDS)
    if run.fault in ("node", "job") and job.failed_runs > PROMPT_RETRIES:
        # If every node has the fault, the job must not use up its runs within seconds.
        pause = min(2 ** (job.failed_runs - PROMPT_RETRIES), setbacks.LONGEST_PAUSE)
        return replace(job, not_before=txn.now + pause)
    return job
