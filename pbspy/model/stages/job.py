"""The stages of a job, which are PBS's states: Queued, Held, Waiting, Begun, Running, Suspended, Exiting
and Finished.

`Job.state` and `Job.substate` are stored, for every daemon and every listing reads them. They follow from
the rest of the record, and the server sets them only through the functions below.
"""

from pbspy.model.job import Job, JobState, Substate
from pbspy.model.record import replace
from pbspy.model.run import Run
from pbspy.model.stages.run import UNDER_WAY, run_stage, run_state

FIRST: frozenset[JobState] = frozenset({"Q", "H", "W"})
# X is not here, for it is never stored: see `as_finished_subjob`.
NEXT: dict[JobState, set[JobState]] = {
    "Q": {"H", "W", "B", "R", "F"},
    "H": {"Q", "W", "B", "F"},
    "W": {"Q", "H", "B", "F"},
    "B": {"Q", "H", "W", "F"},
    "R": {"S", "E", "Q", "H", "W", "F"},
    "S": {"R", "E", "Q", "H", "W", "F"},
    "E": {"Q", "H", "W", "F"},
    "F": set(),
}

# Nothing holds back the job, or the array's subjobs.
READY: frozenset[JobState] = frozenset({"Q", "B"})
# The scheduler says why it does not run.
AWAITING_SCHEDULER: frozenset[JobState] = READY | {"S"}
WITH_A_RUN: frozenset[JobState] = frozenset({"R", "S", "E"})


def job_state(job: Job, now: int) -> tuple[JobState, Substate]:
    """What PBS shows of a live job."""
    if job.run:
        return run_state(job.run)
    if job.dependent:
        return "H", Substate.DEPENDENT
    if job.holds:
        return "H", Substate.HELD
    if job.not_before is not None and job.not_before > now:
        return "W", Substate.STAGEIN_FAILED if job.substate == Substate.STAGEIN_FAILED else Substate.WAITING
    if job.array and job.array.started is not None and job.state != "Q":  # see `queued_again`
        return "B", Substate.BEGUN
    return "Q", Substate.QUEUED


def is_running(job: Job) -> bool:
    """In state R, and not on its way back to the queue."""
    return job.state == "R" and job.run is not None and run_stage(job.run) in UNDER_WAY


def is_suspended(job: Job) -> bool:
    """In state S, and not on its way back to the queue."""
    return job.state == "S" and job.run is not None and run_stage(job.run) in UNDER_WAY


# The changes.


def with_state(job: Job, now: int) -> Job:
    """After a change to what holds it back, or the loss of its run."""
    state, substate = job_state(job, now)
    return replace(job, state=state, substate=substate)


def with_run(job: Job, run: Run, now: int) -> Job:
    state, substate = run_state(run)
    return replace(job, run=run, state=state, substate=substate, modified=now)


def begun(parent: Job, now: int) -> Job:
    """An array of which a subjob starts. One that is held or waiting shows that it has begun only later."""
    assert parent.array
    if parent.array.started is None:
        parent = replace(parent, array=replace(parent.array, started=now))
    if parent.state == "Q":
        parent = replace(parent, state="B", substate=Substate.BEGUN)
    return replace(parent, modified=now)


def queued_again(parent: Job) -> Job:
    """An array that had begun. `job_state` keeps this until a subjob starts, unless it is held back."""
    return replace(parent, state="Q", substate=Substate.QUEUED)


def held_by_force(job: Job) -> Job:
    """For one that is set aside: nothing else in its record is looked at. A run goes on as it is."""
    return job if job.run else replace(job, state="H", substate=Substate.HELD)


def waiting_for_stagein(job: Job, until: int) -> Job:
    """Its files could not be staged in. `job_state` keeps this substate for as long as it waits."""
    return replace(job, not_before=until, substate=Substate.STAGEIN_FAILED)


def finished(job: Job, substate: Substate, now: int) -> Job:
    return replace(job, state="F", substate=substate, ended=now)


def as_pending_subjob(parent: Job, *, is_blocked: bool) -> Job:
    """The array in the state of a subjob that has no record. A blocked one waits for its partner."""
    if parent.state not in READY:
        return parent
    if is_blocked:
        return replace(parent, state="H", substate=Substate.DEPENDENT)
    return parent if parent.state == "Q" else replace(parent, state="Q", substate=Substate.QUEUED)


def as_queued_subjob(subjob: Job, comment: str | None) -> Job:
    """For showing."""
    return replace(subjob, state="Q", substate=Substate.QUEUED, comment=comment)


def as_finished_subjob(subjob: Job, substate: Substate, parent: Job) -> Job:
    """For showing. It is eXpired until its whole array has finished."""
    return replace(subjob, state=parent.state if parent.finished else "X", substate=substate)
