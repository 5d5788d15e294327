"""The stages of a run, from the server's decision to start it until it is over.

The stage is worked out, by `run_stage`, and is not a field. A `Run` is also a row of the store and a
message, and daemons of the previous release read and write both, knowing only `phases`, `provisioning`,
`launched`, `suspended_by`, `stopping` and `holds_nodes`. A stored stage would be a second copy of those,
which an older server would drop and a policy's `replace` would leave stale. So rules ask for the stage,
and change those fields only through the functions below and `Run.suspended` and `Run.resumed`.
"""

from enum import StrEnum, auto
from typing import Literal

from pbspy.model.job import Job, JobState, Substate
from pbspy.model.record import replace
from pbspy.model.run import Exit, Phase, Run


class RunStage(StrEnum):
    PROVISIONING = auto()  # its nodes are being given the `aoe` that it asks for
    JOINING = auto()  # the sisters get their orders, and the first MOM waits for them
    STARTING = auto()  # the first MOM has its order: it stages files in and runs the prologue
    RUNNING = auto()  # the script runs
    SUSPENDED = auto()  # by an operator or the scheduler
    REQUEUING = auto()  # the server is stopping it, and the job will wait for another run
    TERMINATING = auto()  # the server is stopping it, and the job will end
    EXITING = auto()  # no process is left on the first node, but a sister or an epilogue hook is at work
    DELIVERING = auto()  # the first MOM copies its files; its nodes are free, unless it `keeps_nodes`
    OVER = auto()  # never stored: the job ends or is queued again in the same transaction


# A MOM may skip reports and a node may be lost at any time, so a run can leap ahead. It can be given up
# in any stage: by force, or with its first node.
NEXT: dict[RunStage, set[RunStage]] = {
    RunStage.PROVISIONING: {RunStage.JOINING, RunStage.STARTING, RunStage.SUSPENDED, RunStage.OVER},
    RunStage.JOINING: {RunStage.STARTING, RunStage.SUSPENDED, RunStage.EXITING, RunStage.OVER},
    RunStage.STARTING: {
        RunStage.RUNNING,
        RunStage.SUSPENDED,
        RunStage.REQUEUING,
        RunStage.TERMINATING,
        RunStage.EXITING,
        RunStage.DELIVERING,
        RunStage.OVER,
    },
    RunStage.RUNNING: {
        RunStage.SUSPENDED,
        RunStage.REQUEUING,
        RunStage.TERMINATING,
        RunStage.EXITING,
        RunStage.DELIVERING,
        RunStage.OVER,
    },
    RunStage.SUSPENDED: {
        RunStage.STARTING,
        RunStage.RUNNING,
        RunStage.REQUEUING,
        RunStage.TERMINATING,
        RunStage.EXITING,
        RunStage.DELIVERING,
        RunStage.OVER,
    },
    RunStage.REQUEUING: {RunStage.TERMINATING, RunStage.EXITING, RunStage.DELIVERING, RunStage.OVER},
    RunStage.TERMINATING: {RunStage.EXITING, RunStage.DELIVERING, RunStage.OVER},
    RunStage.EXITING: {RunStage.DELIVERING, RunStage.OVER},
    RunStage.DELIVERING: {RunStage.OVER},
    RunStage.OVER: set(),
}
FIRST = frozenset({RunStage.PROVISIONING, RunStage.JOINING})

# Each stage is in one of these three groups.
UNDER_WAY = FIRST | {RunStage.STARTING, RunStage.RUNNING, RunStage.SUSPENDED}
BEING_STOPPED = frozenset({RunStage.REQUEUING, RunStage.TERMINATING})
ENDED = frozenset({RunStage.EXITING, RunStage.DELIVERING, RunStage.OVER})

WITH_PROCESSES = (UNDER_WAY - FIRST) | BEING_STOPPED

# The statuses of a run whose script was never executed, and of one that was cut short by no fault of its own.
NEVER_BEGAN = (Exit.RETRY, Exit.HOOK_RERUN)
_LOST = (Exit.NODE_LOST, Exit.SISTER_LOST, Exit.RERUN)


def run_stage(run: Run) -> RunStage:
    """Of a live job's run. A finished job keeps its last run only for its nodes and usage."""
    phase = run.phase
    if phase >= Phase.EXITED:
        if run.holds_nodes and not (run.keeps_nodes and _is_quiet(run)):
            return RunStage.EXITING
        return RunStage.OVER if phase == Phase.DELIVERED else RunStage.DELIVERING
    if run.stopping:
        return RunStage.REQUEUING if run.stopping == "requeue" else RunStage.TERMINATING
    if not run.launched:
        return RunStage.PROVISIONING if run.provisioning else RunStage.JOINING
    if run.suspended_by:
        return RunStage.SUSPENDED
    return RunStage.RUNNING if phase == Phase.RUNNING else RunStage.STARTING


_SHOWN_AS: dict[RunStage, tuple[JobState, Substate]] = {
    RunStage.PROVISIONING: ("R", Substate.PROVISIONING),
    RunStage.STARTING: ("R", Substate.STARTING),
    RunStage.RUNNING: ("R", Substate.RUNNING),
    RunStage.TERMINATING: ("E", Substate.EXITING),
    RunStage.EXITING: ("E", Substate.EXITING),
    RunStage.DELIVERING: ("E", Substate.STAGING_OUT),
}


def run_state(run: Run) -> tuple[JobState, Substate]:
    """What PBS shows of the job that has this run."""
    if shown := _SHOWN_AS.get(run_stage(run)):
        return shown
    # JOINING, SUSPENDED or REQUEUING. The last has no state of its own, and shows as it did before.
    if run.suspended_by == "scheduler":
        return "S", Substate.PREEMPTED
    if run.suspended_by:
        return "S", Substate.SUSPENDED
    return "R", Substate.RUNNING if run.phase == Phase.RUNNING else Substate.STARTING


def runs_again(job: Job, run: Run) -> bool:
    """Whether the job waits for another run when this one is over."""
    if run.stopping:
        return run.stopping == "requeue"
    if job.interactive is not None:
        # Once `qsub -I` has been called, no other run can have its terminal.
        return run.exit_status in NEVER_BEGAN and (run.caller_waits or not run.launched)
    if run.stagein_failed or run.exit_status in NEVER_BEGAN:
        return True
    return run.exit_status in _LOST and job.rerunnable


# The changes. Whoever stores the result passes it through `settled` first, as `progress.advance` does.


def awaiting_provisioning(run: Run) -> Run:
    return replace(run, provisioning=True)


def provisioned(run: Run) -> Run:
    return replace(run, provisioning=False)


def led_by_first_mom(run: Run) -> Run:
    return replace(run, lead="beginning")


def begun_on_first_mom(run: Run) -> Run:
    return replace(run, lead="begun")


def with_phase(run: Run, mom: str, phase: Phase) -> Run:
    """One of its MOMs has come further."""
    return replace(run, phases=run.phases | {mom: phase})


def stopped(run: Run, then: Literal["delete", "requeue"], status: int | None) -> Run:
    """Its processes are to end. With no `status`, the run gets the one that its first MOM reports."""
    return replace(run, stopping=then, exit_status=status)


def without_first_mom(run: Run) -> Run:
    """Nothing more will be heard from that MOM, so there is nothing to deliver."""
    status = run.exit_status
    if status is None:
        status = Exit.NODE_LOST if run.launched else Exit.RETRY
    return replace(with_phase(run, run.first_mom, Phase.DELIVERED), exit_status=status, launched=True)


def without_nodes(run: Run) -> Run:
    return replace(run, holds_nodes=False)


def settled(run: Run) -> Run:
    """After the steps that follow by themselves from a change."""
    if not run.launched:
        if run.stopping:
            run = _called_off(run)
        elif not run.provisioning and _sisters_have_reached(run, Phase.RUNNING):
            run = replace(run, launched=True)
    if run.leaving:
        run = _without_those_left(run)
    frees_at = Phase.DELIVERED if run.keeps_nodes else Phase.EXITED
    if run.holds_nodes and run.phase >= frees_at and _is_quiet(run):
        run = without_nodes(run)
    return run


def _without_those_left(run: Run) -> Run:
    """Released hosts become free together, since each change costs as much as the run is large."""
    members = set(run.moms)
    released = [mom for mom in run.leaving if mom not in members]
    if not released or any(run.phases[mom] < Phase.EXITED for mom in released):
        return run
    return replace(run, leaving={mom: shares for mom, shares in run.leaving.items() if mom in members})


def _called_off(run: Run) -> Run:
    """Its first MOM has at most begun, and clears up at Forget. During provisioning no MOM knows it."""
    if run.provisioning:
        run = replace(run, phases=dict.fromkeys(run.phases, Phase.EXITED))
    return with_phase(run, run.first_mom, Phase.DELIVERED)


def epilogue_may_run(run: Run) -> bool:
    """The first MOM waits for that word."""
    return _awaits_epilogue(run) and _sisters_have_reached(run, Phase.EXITED)


def _awaits_epilogue(run: Run) -> bool:
    return run.epilogue_due and run.phase == Phase.EXITED


def _is_quiet(run: Run) -> bool:
    """Of a run whose first MOM has exited."""
    return not _awaits_epilogue(run) and _sisters_have_reached(run, Phase.EXITED)


def _sisters_have_reached(run: Run, phase: Phase) -> bool:
    if len(run.phases) == 1:
        return True
    first = run.first_mom
    return all(reached >= phase for mom, reached in run.phases.items() if mom != first)
