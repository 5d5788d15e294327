"""The stages of a job, which are PBS's states."""

from pbspy.model.job import Job, JobState
from pbspy.model.record import replace
from pbspy.model.run import Run
from pbspy.model.stages.run import UNDER_WAY, run_stage, run_state

FIRST: frozenset[JobState] = frozenset({"Q", "H", "W"})
NEXT: dict[JobState, set[JobState]] = {
    "Q": {"H", "W", "R", "B", "F"},
    "H": {"Q", "W", "B", "F"},
    "W": {"Q", "H", "B", "F"},
    "B": {"H", "W", "F"},
    "R": {"S", "E", "Q", "H", "W", "F"},
    "S": {"R", "E", "Q", "H", "W", "F"},
    "E": {"Q", "H", "W", "F"},
    "F": set(),
}

WITH_A_RUN: frozenset[JobState] = frozenset({"R", "S", "E"})


def is_running(job: Job) -> bool:
    """In state R, and not on its way back to the queue."""
    return job.state == "R" and job.run is not None and run_stage(job.run) in UNDER_WAY


def is_suspended(job: Job) -> bool:
    """In state S, and not on its way back to the queue."""
    return job.state == "S" and job.run is not None and run_stage(job.run) in UNDER_WAY


def with_run(job: Job, run: Run, now: int) -> Job:
    state, substate = run_state(run)
    return replace(job, run=run, state=state, substate=substate, modified=now)
