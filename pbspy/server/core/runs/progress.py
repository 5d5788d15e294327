"""A run on its way through its stages. The orders to its MOMs follow from the stage.

Every change to a run is stored by `advance`. `model.stages.run` has the stages, and `conclusion` the end.
"""

from itertools import chain
from typing import Literal

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.model.orders import Amend, Deliver, Epilogue, Forget, Order, Report, Start, Stop
from pbspy.model.record import replace
from pbspy.model.run import Exit, Fault, Phase, Run, Usage
from pbspy.model.software import Capability
from pbspy.model.stages.job import with_run
from pbspy.model.stages.run import (
    BEING_STOPPED,
    ENDED,
    FIRST,
    NEVER_BEGAN,
    UNDER_WAY,
    RunStage,
    begun_on_first_mom,
    epilogue_may_run,
    led_by_first_mom,
    run_stage,
    runs_again,
    settled,
    stopped,
    with_phase,
)
from pbspy.model.values import amount
from pbspy.server.core import quarantine
from pbspy.server.core.access import Caller, require
from pbspy.server.core.indexes.arrears import Stopping
from pbspy.server.core.lookup import running_jobs
from pbspy.server.core.runs import setbacks, shrinking
from pbspy.server.core.runs.conclusion import LIMITS, conclude
from pbspy.server.core.runs.whole_nodes import whole_cpus
from pbspy.server.core.site import conditions
from pbspy.server.core.txn import Txn

DEFAULT_KILL_DELAY = 10
_KILLED = 256 + 9
_HOOK_STATUSES = (Exit.HOOK_REFUSED_RERUN, Exit.HOOK_REFUSED_DELETE, Exit.HOOK_FAILED)
_CAN_BE_RERUN = UNDER_WAY | {RunStage.REQUEUING}

Due = Literal["begin", "start", "stop", "epilogue", "deliver"]


def launch(txn: Txn, job: Job) -> None:
    assert job.run
    run = replace(job.run, keeps_nodes=True) if txn.state.has_end_scripts or job.stageout else job.run
    if txn.state.has_execjob_hooks and len(run.phases) > 1:
        first = txn.state.moms.get(run.first_mom)
        if first and first.software.can(Capability.EARLY_STARTS):
            run = led_by_first_mom(run)
    advance(txn, job, run, first_time=True)


def on_report(txn: Txn, mom: str, report: Report) -> None:
    job = txn.state.jobs.get(report.run.job_id)
    # MOMs repeat a report until they are told to forget the run, so stale ones are routine.
    if not job or not job.run or job.run_id != report.run or mom not in job.run.phases:
        txn.send(mom, Forget(report.run))
        return
    was = job.run.phases[mom]
    is_first = mom == job.run.first_mom
    run = _with_usage(job.run, mom, report)
    if _over_cput(job, run):
        run = stopped(run, "delete", Exit.OVER_CPUT)
        advance(txn, job, run)
    if is_first and run.lead == "beginning" and (report.begun or Phase.ORDERED < report.phase < Phase.EXITED):
        run = begun_on_first_mom(run)
        advance(txn, job, run)
    if is_first and run.epilogue_due and report.phase == was == Phase.EXITED and not report.epilogue_due:
        advance(txn, job, replace(run, epilogue_due=False))
        return
    if run.original and report.phase >= Phase.EXITED and mom not in run.moms:
        # A released sister clears up, and runs execjob_end, without waiting for the end of the job.
        txn.send(mom, Forget(report.run))
    if report.phase <= was:
        txn.put(replace(txn.state.jobs[job.id], run=run), lazily=True)
        return
    report = _credible(report, was, first=is_first)
    _learn_from(txn, job, mom, report)
    run = with_phase(run, mom, report.phase)
    if report.note:
        run = replace(run, note=f"{mom}: {report.note}" if report.fault in ("node", "job") else report.note)
    if report.phase >= Phase.EXITED:
        if report.hook_status in _HOOK_STATUSES and run.exit_status is None and not run.stopping:
            run = replace(run, hook_status=report.hook_status)
        if is_first:
            run = replace(_with_outcome(run, report), epilogue_due=report.epilogue_due)
        elif mom in run.moms:
            run = without_sister(job, run, report.exit_status, report.fault)
    if is_first and report.phase == Phase.DELIVERED:
        begun = job.output_begun or report.output_written
        job = replace(job, output_begun=begun, stageout_status=1 if report.copied else 0)
    advance(txn, job, run)


def _with_usage(run: Run, mom: str, report: Report) -> Run:
    usage = run.usage | {mom: run.usage.get(mom, Usage()).merged_with(report.usage)}
    if mom != run.first_mom:
        return replace(run, usage=usage)
    session_id = run.session_id if report.session_id is None else report.session_id
    directory = run.directory if report.directory is None else report.directory
    return replace(run, usage=usage, session_id=session_id, directory=directory)


def _with_outcome(run: Run, report: Report) -> Run:
    """The first MOM says how the run ended, unless the server has given it a status already."""
    if run.exit_status is not None:
        return run
    return replace(
        run,
        exit_status=report.exit_status,
        stagein_failed=report.stagein_failed,
        fault=report.fault,
        caller_waits=report.caller_waits,
    )


def _credible(report: Report, was: Phase, *, first: bool) -> Report:
    """A MOM that has lost its record of a run says that it never began, or gives it no status."""
    status = report.exit_status
    if was >= Phase.EXITED or report.phase < Phase.EXITED:
        return report
    if first and (status is None or (status in NEVER_BEGAN and was == Phase.RUNNING)):
        return replace(report, exit_status=Exit.NODE_LOST)
    # A MOM of version 1 names no fault. Nothing that keeps a sister from joining is the job's own.
    has_failed = status == Exit.RETRY or (status == Exit.FAILED_TO_START and not first)
    if has_failed and report.note and not report.fault and not report.stagein_failed:
        return replace(report, fault="node" if status == Exit.RETRY else "job")
    return report


def _learn_from(txn: Txn, job: Job, mom: str, report: Report) -> None:
    """What a run's progress says about its MOM."""
    assert job.run
    was = job.run.phases[mom]
    is_first = mom == job.run.first_mom
    # A short run may be over before it is first reported.
    has_begun = report.phase == Phase.RUNNING or report.session_id is not None
    if was < Phase.EXITED <= report.phase and report.fault:
        if report.exit_status in (*NEVER_BEGAN, Exit.NODE_LOST) or not is_first:
            setbacks.note_failure(txn, mom, job, report.fault, report.note)
    elif is_first and was < Phase.RUNNING and has_begun:
        setbacks.note_start(txn, mom, job.user)


def without_sister(job: Job, run: Run, status: int | None, fault: Fault = "") -> Run:
    """A run cannot go on without one of its nodes."""
    stage = run_stage(run)
    if stage not in UNDER_WAY:
        return run
    if status not in (Exit.HOOK_DELETE, *LIMITS):
        status = Exit.RETRY if stage in FIRST else Exit.SISTER_LOST
    again = status == Exit.RETRY or (status == Exit.SISTER_LOST and job.rerunnable)
    return replace(stopped(run, "requeue" if again else "delete", status), fault=fault)


def stop(txn: Txn, job: Job, then: Literal["delete", "requeue"], *, force: bool = False) -> None:
    """End the processes, and `then` the job or only this run. `force` does not wait for the nodes."""
    run = job.run
    assert run
    if run_stage(run) in ENDED and not runs_again(job, run):
        then = "delete"
        if not run.stopping:
            # It has ended by itself, and that is how it will be recorded.
            job = replace(job, deleted_by="")
    if run.stopping != "delete":
        status = Exit.RERUN if then == "requeue" and run.exit_status is None else run.exit_status
        run = stopped(run, then, status)
    if not force:
        advance(txn, job, run)
    elif run.exit_status is None:
        conclude(txn, job, replace(run, exit_status=_KILLED))
    else:
        conclude(txn, job, run)


def rerun(txn: Txn, caller: Caller, job_id: str, *, force: bool) -> list[Job]:
    """`qrerun`, of a job or of an array's running subjobs. Returns the jobs that are being stopped."""
    require(caller, Role.OPERATOR)
    job, chosen = running_jobs(txn.state, job_id)
    if not job.rerunnable and not force:
        raise PbsError(errors.NOT_RERUNNABLE)
    chosen = [each for each in chosen if each.run and run_stage(each.run) in _CAN_BE_RERUN]
    if not chosen:
        raise PbsError(errors.BAD_STATE, hint="only a running job can be rerun")
    txn.extend(txn.state.arrears.stopping, [Stopping(each.run_id, "requeue", force) for each in chosen])
    go_on_stopping(txn)
    return chosen


def rerun_for_hook(txn: Txn, job: Job) -> None:
    """Unlike `qrerun`, that could go on for ever, so it counts as a failed run."""
    assert job.run
    run = replace(job.run, fault="hook")
    if run_stage(run) is RunStage.EXITING and not run.stopping and job.interactive is None:
        advance(txn, job, stopped(run, "requeue", run.exit_status))  # for an epilogue
    else:
        stop(txn, replace(job, run=run), "requeue")


def stop_all(txn: Txn, caller: Caller, *, sparing: bool) -> list[Job]:
    """`qterm`: requeue the jobs that allow it, and delete the others unless `sparing`."""
    state = txn.state
    running = (state.jobs[job_id] for job_id in dict.fromkeys(chain(*state.jobs_of_mom.values())))
    chosen = [job for job in running if job.rerunnable or not sparing]
    stopping = [
        Stopping(job.run_id, "requeue" if job.rerunnable else "delete", by=str(caller)) for job in chosen
    ]
    txn.extend(state.arrears.stopping, stopping)
    go_on_stopping(txn)
    return chosen


def close_down(txn: Txn, caller: Caller, *, sparing: bool) -> list[Job]:
    """As `stop_all`, and no job starts from now on."""
    txn.set_field(txn.state, "closing", True)
    return stop_all(txn, caller, sparing=sparing)


def go_on_stopping(txn: Txn) -> None:
    """The request is answered only when its runs have ended."""
    waiting = txn.state.arrears.stopping
    for _ in txn.portion(range(len(waiting))):
        run_id, then, force, by = txn.pop_first(waiting)
        job = txn.state.jobs.get(run_id.job_id)
        if not job or not job.run or job.run_id != run_id:
            continue
        with quarantine.contained(txn, "job", job.id):
            if then == "delete":
                txn.account("A", job.id, "Job deleted at server shutdown")
                job = replace(job, deleted_by=by)
            stop(txn, job, then, force=force)


def advance(txn: Txn, job: Job, run: Run, *, first_time: bool = False) -> None:
    """Store the changed run, with whatever follows from it, and send the orders that are newly due."""
    old = None if first_time else txn.state.jobs[job.id].run
    run = settled(run)
    stage = run_stage(run)
    if stage is RunStage.OVER:
        conclude(txn, job, run)
        return
    if stage is RunStage.DELIVERING and job.release_nodes_on_stageout and _stages_out_with_sisters(job, run):
        job = shrinking.shrink(txn, replace(job, run=run), shrinking.without(run, []))
        assert job.run
        run = settled(job.run)
        txn.send(run.first_mom, Amend(with_run(job, run, txn.now)))
    job = with_run(job, run, txn.now)
    newly_due = due(run)
    if old and newly_due:
        due_before = due(old)
        newly_due = {mom: what for mom, what in newly_due.items() if what != due_before.get(mom)}
    txn.put(job, lazily=old is not None and not newly_due and _is_minor(old, run))
    orders = {what: order(txn, job, what) for what in set(newly_due.values())}
    for mom, what in newly_due.items():
        txn.send(mom, orders[what])
    if stage is RunStage.DELIVERING and old and old.holds_nodes:
        conditions.note_used(txn, {share.node for shares in run.placement for share in shares})


def _stages_out_with_sisters(job: Job, run: Run) -> bool:
    has_sisters = any(seat.host != run.seats[0].host for seat in run.seats)
    return bool(job.stageout) and has_sisters and run.holds_nodes and not runs_again(job, run)


def _is_minor(old: Run, run: Run) -> bool:
    """A MOM reports a started run again after any crash, so that news need not be hurried."""
    before = run_stage(old)
    stage = run_stage(run)
    if stage not in UNDER_WAY or run.suspended_by != old.suspended_by:
        return False
    if run.seats != old.seats or run.leaving != old.leaving:
        return False
    return stage is before or (before is RunStage.STARTING and stage is RunStage.RUNNING)


def due(run: Run) -> dict[str, Due]:
    """What the server is waiting for the run's MOMs to do. One that owes nothing is left out."""
    stage = run_stage(run)
    if stage is RunStage.PROVISIONING:
        return {}
    owed: dict[str, Due] = {}
    if what := _due_of_first(run, stage):
        owed[run.first_mom] = what
    if len(run.phases) > 1:
        first = run.first_mom
        members = set(run.moms)
        for mom, phase in run.phases.items():
            if mom != first and (what := _due_of_sister(run, stage, phase, is_released=mom not in members)):
                owed[mom] = what
    return owed


def due_of(run: Run, mom: str) -> Due | None:
    """As `due`, for one MOM."""
    stage = run_stage(run)
    if stage is RunStage.PROVISIONING:
        return None
    if mom == run.first_mom:
        return _due_of_first(run, stage)
    return _due_of_sister(run, stage, run.phases[mom], is_released=mom not in run.moms)


def _due_of_first(run: Run, stage: RunStage) -> Due | None:
    if stage in BEING_STOPPED:
        return "stop"
    if stage is RunStage.DELIVERING:
        return "deliver"
    if epilogue_may_run(run):
        return "epilogue"
    if stage in FIRST:
        return "begin" if run.lead == "beginning" else None
    return "start" if run.phase == Phase.ORDERED else None


def _due_of_sister(run: Run, stage: RunStage, phase: Phase, *, is_released: bool) -> Due | None:
    if phase < Phase.EXITED and (stage in ENDED or is_released):
        return "stop"
    return "start" if phase == Phase.ORDERED and run.lead != "beginning" else None


def order(txn: Txn, job: Job, what: Due) -> Order:
    """The script of a `Start` is added on its way out."""
    assert job.run
    if what == "stop":
        return Stop(job.run_id, aborted=_ended_before_script(job.run))
    if what == "epilogue":
        return Epilogue(job.run_id)
    if what == "deliver":
        return Deliver(job.run_id, final=not runs_again(job, job.run))
    moms = txn.state.moms
    addresses = {mom: moms[mom].address for mom in job.run.phases if mom in moms}
    delay = txn.state.queues[job.queue].kill_delay
    return Start(
        job, b"", addresses, DEFAULT_KILL_DELAY if delay is None else delay, whole_cpus(txn.state, job)
    )


def _ended_before_script(run: Run) -> bool:
    has_own_status = run.exit_status is not None and run.exit_status >= 0
    return run.phase >= Phase.EXITED and run.session_id is None and not has_own_status


def _over_cput(job: Job, run: Run) -> bool:
    """Each MOM watches its own part; only the server sees the sum."""
    if len(run.usage) < 2 or "cput" not in job.resources:
        return False
    if run_stage(run) not in UNDER_WAY or run.phase != Phase.RUNNING:
        return False
    return sum(usage.cput for usage in run.usage.values()) > amount(job.resources["cput"])
