"""A run, from its start to its end record. The orders to its MOMs follow from its state."""

from itertools import chain
from operator import attrgetter
from typing import Literal

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.job import Job, Substate
from pbspy.model.orders import Deliver, Forget, Order, Report, Start, Stop
from pbspy.model.record import replace
from pbspy.model.resources import by_name
from pbspy.model.run import Allocation, Exit, Fault, Phase, Run, Usage
from pbspy.model.values import Resources, amount
from pbspy.server.core import accounting, conditions, lifecycle, quarantine, setbacks
from pbspy.server.core.access import Caller, require
from pbspy.server.core.arrears import Stopping
from pbspy.server.core.lookup import running_jobs
from pbspy.server.core.txn import Event, Txn

DEFAULT_KILL_DELAY = 10
MAX_FAILED_RUNS = 20
PROMPT_RETRIES = 3
STAGEIN_RETRY_SECONDS = 1800
_LOST = (Exit.NODE_LOST, Exit.SISTER_LOST, Exit.RERUN)
_NEVER_BEGAN = (Exit.RETRY, Exit.HOOK_RERUN)
_LIMITS: dict[int, str] = {
    Exit.OVER_WALLTIME: "walltime",
    Exit.OVER_CPUT: "cput",
    Exit.OVER_MEM: "mem",
    Exit.OVER_VMEM: "vmem",
}

# The kernel enforces these two, with SIGXCPU and SIGXFSZ. A shell reports its child's signal plus 128.
_BY_SIGNAL = {base + number: name for number, name in ((24, "pcput"), (25, "file")) for base in (128, 256)}
_OUTLINE = attrgetter("provisioning", "launched", "stopping", "holds_nodes", "suspended_by", "seats")

Due = Literal["start", "stop", "deliver", None]


def launch(txn: Txn, job: Job) -> None:
    assert job.run
    advance(txn, job, job.run, first_time=True)


def on_report(txn: Txn, mom: str, report: Report) -> None:
    job = txn.state.jobs.get(report.run.job_id)
    # MOMs repeat a report until they are told to forget the run, so stale ones are routine.
    if not job or not job.run or job.run_id != report.run or mom not in job.run.phases:
        txn.send(mom, Forget(report.run))
        return
    run, was = job.run, job.run.phases[mom]
    run = replace(run, usage=run.usage | {mom: run.usage.get(mom, Usage()).merged_with(report.usage)})
    if mom == run.first_mom:
        run = replace(
            run, session_id=report.session_id or run.session_id, directory=report.directory or run.directory
        )
    if _over_cput(job, run):
        run = replace(run, stopping="delete", exit_status=Exit.OVER_CPUT)
        advance(txn, job, run)
    if report.phase <= was:
        txn.put(replace(txn.state.jobs[job.id], run=run), lazily=True)
        return
    report = _credible(report, was, first=mom == run.first_mom)
    _learn_from(txn, job, mom, report)
    run = replace(run, phases=run.phases | {mom: report.phase}, note=_note_after(run, mom, report))
    if mom == run.first_mom and report.phase >= Phase.EXITED:
        if run.exit_status is None:
            run = replace(
                run,
                exit_status=report.exit_status,
                stagein_failed=report.stagein_failed,
                fault=report.fault,
                caller_waits=report.caller_waits,
            )
        if report.phase == Phase.DELIVERED:
            begun = job.output_begun or report.output_written
            job = replace(job, output_begun=begun, stageout_status=int(report.copied))
    elif report.phase >= Phase.EXITED and mom in run.moms:
        run = without_sister(job, run, report.exit_status, report.fault)
    advance(txn, job, run)


def _credible(report: Report, was: Phase, *, first: bool) -> Report:
    """A MOM that has lost its record of a run says that it never began, or gives it no status."""
    status = report.exit_status
    if was >= Phase.EXITED or report.phase < Phase.EXITED:
        return report
    if first and (status is None or (status in _NEVER_BEGAN and was == Phase.RUNNING)):
        return replace(report, exit_status=Exit.NODE_LOST)
    # A MOM of version 1 names no fault. Nothing that keeps a sister from joining is the job's own.
    has_failed = status == Exit.RETRY or (status == Exit.FAILED_TO_START and not first)
    if has_failed and report.note and not report.fault and not report.stagein_failed:
        return replace(report, fault="node" if status == Exit.RETRY else "job")
    return report


def _learn_from(txn: Txn, job: Job, mom: str, report: Report) -> None:
    """What a run's progress says about its MOM."""
    assert job.run
    was, is_first = job.run.phases[mom], mom == job.run.first_mom
    # A short run may be over before it is first reported.
    has_begun = report.phase == Phase.RUNNING or report.session_id is not None
    if was < Phase.EXITED <= report.phase and report.fault:
        if report.exit_status in (*_NEVER_BEGAN, Exit.NODE_LOST) or not is_first:
            setbacks.note_failure(txn, mom, job, report.fault, report.note)
    elif is_first and was < Phase.RUNNING and has_begun:
        setbacks.note_start(txn, mom, job.user)


def _note_after(run: Run, mom: str, report: Report) -> str:
    if report.note and report.fault in ("node", "job"):
        return f"{mom}: {report.note}"
    return report.note or run.note


def without_sister(job: Job, run: Run, status: int | None, fault: Fault = "") -> Run:
    """A run cannot go on without one of its nodes."""
    if run.stopping or run.phase >= Phase.EXITED:
        return run
    if status not in (Exit.HOOK_DELETE, *_LIMITS):
        status = Exit.SISTER_LOST if run.launched else Exit.RETRY
    again = status == Exit.RETRY or (status == Exit.SISTER_LOST and job.rerunnable)
    return replace(run, stopping="requeue" if again else "delete", exit_status=status, fault=fault)


def stop(txn: Txn, job: Job, then: Literal["delete", "requeue"], *, force: bool = False) -> None:
    """End the processes, and `then` the job or only this run. `force` does not wait for the nodes."""
    run = job.run
    assert run
    if run.phase >= Phase.EXITED and not _runs_again(job, run):
        # It has ended by itself, and that is how it will be recorded.
        job, then = replace(job, deleted_by=job.deleted_by if run.stopping else ""), "delete"
    if run.stopping != "delete":
        status = Exit.RERUN if then == "requeue" and run.exit_status is None else run.exit_status
        run = replace(run, stopping=then, exit_status=status)
    if force:
        conclude(
            txn, job, replace(run, exit_status=run.exit_status if run.exit_status is not None else 256 + 9)
        )
    else:
        advance(txn, job, run)


def rerun(txn: Txn, caller: Caller, job_id: str, *, force: bool) -> list[Job]:
    """`qrerun`, of a job or of an array's running subjobs. Returns the jobs that are being stopped."""
    require(caller, Role.OPERATOR)
    job, chosen = running_jobs(txn.state, job_id)
    if not job.rerunnable and not force:
        raise PbsError(errors.NOT_RERUNNABLE)
    chosen = [each for each in chosen if each.run and each.state != "E" and each.run.stopping != "delete"]
    if not chosen:
        raise PbsError(errors.BAD_STATE, hint="only a running job can be rerun")
    txn.state.arrears.stopping += [Stopping(each.run_id, "requeue", force) for each in chosen]
    go_on_stopping(txn)
    return chosen


def rerun_for_hook(txn: Txn, job: Job) -> None:
    """Unlike `qrerun`, that could go on for ever, so it counts as a failed run."""
    assert job.run
    stop(txn, replace(job, run=replace(job.run, fault="hook")), "requeue")


def stop_all(txn: Txn, caller: Caller, *, sparing: bool) -> list[Job]:
    """`qterm`: requeue the jobs that allow it, and delete the others unless `sparing`."""
    state, by = txn.state, str(caller)
    running = (state.jobs[job_id] for job_id in dict.fromkeys(chain(*state.jobs_of_mom.values())))
    chosen = [job for job in running if job.rerunnable or not sparing]
    state.arrears.stopping += [
        Stopping(job.run_id, "requeue" if job.rerunnable else "delete", by=by) for job in chosen
    ]
    go_on_stopping(txn)
    return chosen


def go_on_stopping(txn: Txn) -> None:
    """The request is answered only when its runs have ended."""
    waiting = txn.state.arrears.stopping
    for _ in txn.portion(range(len(waiting))):
        run_id, then, force, by = waiting.popleft()
        job = txn.state.jobs.get(run_id.job_id)
        if not job or not job.run or job.run_id != run_id:
            continue
        with quarantine.contained(txn, "job", job.id):
            if then == "delete":
                txn.account("A", job.id, "Job deleted at server shutdown")
                job = replace(job, deleted_by=by)
            stop(txn, job, then, force=force)


def advance(txn: Txn, job: Job, run: Run, *, first_time: bool = False) -> None:
    """Store the run's new state, with whatever follows from it, and send the orders that are newly due."""
    old = None if first_time else txn.state.jobs[job.id].run
    run = _progressed(run)
    if run.phase == Phase.DELIVERED and not run.holds_nodes:
        conclude(txn, job, run)
        return
    job = _showing(replace(job, run=run, modified=txn.now), run)
    # A MOM reports a started run again after any crash, so that news need not be hurried.
    minor = old is not None and _OUTLINE(run) == _OUTLINE(old)
    members = set(run.moms)
    old_members = set(old.moms) if old and old.seats is not run.seats else members
    newly_due = [
        (mom, what)
        for mom in run.phases
        if (what := due(run, mom, mom in members)) and not (old and what == due(old, mom, mom in old_members))
    ]
    txn.put(job, lazily=minor and not newly_due and run.phase < Phase.EXITED and not run.stopping)
    orders = {what: order(txn, job, what) for what in {what for _, what in newly_due}}
    for mom, what in newly_due:
        txn.send(mom, orders[what])
    if old and old.holds_nodes and not run.holds_nodes:
        conditions.note_used(txn, {share.node for shares in run.placement for share in shares})


def due(run: Run, mom: str, member: bool) -> Due:
    """What the server is waiting for this MOM to do. A released sister is no `member`."""
    phase = run.phases[mom]
    if run.provisioning:
        return None
    if mom != run.first_mom:
        if phase < Phase.EXITED and (run.phase >= Phase.EXITED or not member):
            return "stop"
        return "start" if phase == Phase.ORDERED else None
    if phase < Phase.EXITED and run.stopping:
        return "stop"
    if phase == Phase.ORDERED and run.launched:
        return "start"
    return "deliver" if phase == Phase.EXITED and not run.holds_nodes else None


def order(txn: Txn, job: Job, what: Due) -> Order:
    """The script of a `Start` is added on its way out."""
    assert job.run and what
    if what == "start":
        moms, delay = txn.state.moms, txn.state.queues[job.queue].kill_delay
        addresses = {mom: moms[mom].address for mom in job.run.phases if mom in moms}
        return Start(job, b"", addresses, DEFAULT_KILL_DELAY if delay is None else delay)
    return Stop(job.run_id) if what == "stop" else Deliver(job.run_id, final=not _runs_again(job, job.run))


def conclude(txn: Txn, job: Job, run: Run) -> None:
    """The run is over: the job ends, or waits for another."""
    for mom in run.phases:
        txn.send(mom, Forget(job.run_id))
    status = Exit.FAILED_TO_START if run.exit_status is None else run.exit_status
    job = replace(job, run=replace(run, holds_nodes=False))
    if _runs_again(job, run):
        accounting.ended(txn, job, "R", int(status))
        _requeue(txn, job, run)
        return
    if run.original:
        accounting.phase_ended(txn, job, "e", used_since_release(run))
    accounting.ended(txn, job, "E", int(status))
    if job.deleted_by:
        substate, ending = Substate.TERMINATED, f"terminated by {job.deleted_by}"
    elif _BY_SIGNAL.get(status) in job.resources:
        substate, ending = Substate.FAILED, f"exceeded resource {_BY_SIGNAL[status]}"
    elif status in _LIMITS:
        substate, ending = Substate.FAILED, f"exceeded resource {_LIMITS[status]}"
    else:
        substate, ending = (Substate.FAILED, "failed") if status else (Substate.FINISHED, "finished")
    if status == Exit.HOOK_DELETE:
        job = replace(job, comment="Not Running: PBS Error: Execution server rejected request")
        run = replace(run, note="")
    comment = f"{job.comment or 'Job ran'} and {ending}" + (f": {run.note}" if run.note else "")
    lifecycle.finish(txn, job, substate, exit_status=int(status), comment=comment)


def used_since_release(run: Run) -> Resources:
    used = run.resources_used()
    for name in "cput", "walltime":
        used[name] = amount(used[name]) - amount(run.usage_at_release.get(name))
    return used


def _over_cput(job: Job, run: Run) -> bool:
    """Each MOM watches its own part; only the server sees the sum."""
    watched = (
        len(run.usage) > 1 and "cput" in job.resources and not run.stopping and run.phase == Phase.RUNNING
    )
    return watched and sum(usage.cput for usage in run.usage.values()) > amount(job.resources["cput"])


def _progressed(run: Run) -> Run:
    first = run.first_mom
    sisters = [phase for mom, phase in run.phases.items() if mom != first]
    if run.provisioning:
        if not run.stopping:
            return run
        run, sisters = replace(run, phases=dict.fromkeys(run.phases, Phase.EXITED)), []
    if not run.launched and run.stopping:
        run = replace(run, phases=run.phases | {first: Phase.DELIVERED})
    elif not run.launched and all(phase >= Phase.RUNNING for phase in sisters):
        run = replace(run, launched=True)
    if run.holds_nodes and run.phase >= Phase.EXITED and all(phase >= Phase.EXITED for phase in sisters):
        run = replace(run, holds_nodes=False)
    return run


def _showing(job: Job, run: Run) -> Job:
    if run.phase >= Phase.EXITED or run.stopping == "delete":
        return replace(job, state="E", substate=Substate.EXITING if run.holds_nodes else Substate.STAGING_OUT)
    if run.provisioning:
        return replace(job, state="R", substate=Substate.PROVISIONING)
    if run.suspended_by:
        substate = Substate.PREEMPTED if run.suspended_by == "scheduler" else Substate.SUSPENDED
        return replace(job, state="S", substate=substate)
    return replace(
        job, state="R", substate=Substate.RUNNING if run.phase == Phase.RUNNING else Substate.STARTING
    )


def _runs_again(job: Job, run: Run) -> bool:
    if run.stopping:
        return run.stopping == "requeue"
    if job.interactive is not None:
        return run.exit_status in _NEVER_BEGAN and (run.caller_waits or not run.launched)
    return (
        run.stagein_failed or run.exit_status in _NEVER_BEGAN or (run.exit_status in _LOST and job.rerunnable)
    )


def _requeue(txn: Txn, job: Job, run: Run) -> None:
    if run.original:
        job = _with_released_nodes(job, run.original)
    if "min_walltime" in job.resources and "walltime" in job.derived:
        job = replace(job, resources={name: v for name, v in job.resources.items() if name != "walltime"})
    job = replace(
        job, run=None, stageout_status=None, comment=(run.note and f"Not Running: {run.note}") or None
    )
    if run.fault or run.exit_status in (*_NEVER_BEGAN, Exit.NODE_LOST, Exit.SISTER_LOST):
        job = _after_failure(txn, job, run)
    txn.events.append(Event("requeued", lifecycle.save(txn, job)))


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
    is_refused = run.fault == "hook" and run.exit_status in _NEVER_BEGAN
    if max(job.failed_runs, (job.run_count or 0) if is_refused else 0) > MAX_FAILED_RUNS:
        cause = f": {run.note}" if run.note and run.fault != "hook" else ""
        comment = f"job held, too many failed attempts to run{cause}"
        return replace(job, holds="s" + job.holds.lstrip("s"), comment=comment)
    if run.stagein_failed:
        return replace(job, not_before=txn.now + STAGEIN_RETRY_SECONDS, substate=Substate.STAGEIN_FAILED)
    if run.fault in ("node", "job") and job.failed_runs > PROMPT_RETRIES:
        # If every node has the fault, the job must not use up its runs within seconds.
        pause = min(2 ** (job.failed_runs - PROMPT_RETRIES), setbacks.LONGEST_PAUSE)
        return replace(job, not_before=txn.now + pause)
    return job
