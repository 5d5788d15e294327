"""A job as status shows it: its record, and what the server knows besides."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pbspy.model.attributes import Change, Role, View
from pbspy.model.chunks import format_placement
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.reservation import Reservation
from pbspy.model.run import Phase, Run
from pbspy.model.stages.run import RunStage, run_stage
from pbspy.model.values import Resources, Size
from pbspy.model.wait_reason import WaitReason
from pbspy.server.core.access import Caller, is_owner
from pbspy.server.core.indexes.placements import freed_by_suspension
from pbspy.server.core.jobs.accrual import accrue_type
from pbspy.server.core.jobs.dependencies import conditions
from pbspy.server.core.lookup import recorded_subjobs
from pbspy.server.core.state import State


def hidden_resources(state: State, caller: Caller) -> frozenset[str]:
    if caller.role > Role.USER:
        return frozenset()
    return frozenset(name for name, resource in state.resources.items() if "i" in resource.flags)


def sees_secrets(caller: Caller) -> Callable[[Job | Reservation], bool] | None:
    """Whose secret attributes the caller is shown. None means everybody's."""
    if caller.role > Role.USER:
        return None
    return partial(is_owner, caller)


def job_view(state: State, caller: Caller, wanted: Sequence[Change], only: Job | None = None) -> View[Job]:
    """A view that is `only` of one job has already read the state, and so may be used in a thread."""
    live = _live_getters(state)
    if only:
        live = {name: _constant(get(only)) for name, get in live.items()}
    return JOB_ATTRIBUTES.view(
        caller.role, wanted, hidden_resources(state, caller), live, sees_secrets(caller)
    )


def _live_getters(state: State) -> dict[str, Callable[[Job], Any]]:
    now = int(time.time())
    timed = state.server.eligible_time_enable
    estimates = state.explanations.estimates
    outdated = state.explanations.former_top_jobs
    return {
        "comment": lambda job: comment(state, job),
        "estimated": lambda job: estimates.get(job.id) or outdated.get(job.id) or job.estimated,
        "topjob": lambda job: state.explanations.is_top_job(job.id),
        "resources_released": lambda job: _released_on_nodes(state, job) if job.state == "S" else None,
        "resource_released_list": lambda job: _released_in_all(state, job) if job.state == "S" else None,
        "depend": lambda job: conditions.shown(state, job),
        "eligible_time": lambda job: job.eligible_time(now) if timed else None,
        "accrue_type": lambda job: accrue_type(job).value if timed else None,
        "array_state_count": lambda job: job.array and _subjob_counts(state, job),
        "array_indices_remaining": lambda job: job.array and str(remaining(state, job)),
        "reserve_ID": lambda job: (queue := state.queues.get(job.queue)) and queue.reservation,
    }


def _constant(value: Any) -> Callable[[Job], Any]:
    return lambda _: value


def comment(state: State, job: Job) -> str | None:
    if state.quarantined and (aside := state.quarantine_of("job", job.id)):
        return aside.comment
    if job.state == "E" and job.run:
        return f"{job.comment}; {_awaited(job.run)}"
    if reason := wait_reason(state, job):
        return reason.comment
    group = state.explanations.group_of.get(job.id)
    if group and group.comment and job.state in ("Q", "S"):
        return group.comment  # A scheduler of release 0.1.0 sends no reason with it.
    return job.comment


def wait_reason(state: State, job: Job) -> WaitReason | None:
    """As it stands now. What a past event has left is only in the job's stored comment."""
    if job.dependent and job.state == "H":
        return conditions.wait_reason(state, job)
    group = state.explanations.group_of.get(job.id)
    if group and group.comment and job.state in ("Q", "S"):
        return group.reason
    if job.array and job.state == "Q":
        if job.array.blocked:
            return conditions.wait_reason(state, job)
        # The scheduler speaks of an array only for the subjobs that have no record.
        if not job.array.pending and not job.comment:
            return WaitReason("Each subjob has a comment of its own")
    return None


def _awaited(run: Run) -> str:
    """What a job that is ending still waits for."""
    if run_stage(run) is RunStage.DELIVERING:
        return f"{run.first_mom} is copying its files"
    busy = [mom for mom, phase in run.phases.items() if phase < Phase.EXITED]
    more = f" and {len(busy) - 3} more" if len(busy) > 3 else ""
    return f"waiting for its processes to end on {', '.join(busy[:3])}{more}"


def remaining(state: State, parent: Job) -> IndexSet:
    """The subjobs that have yet to start."""
    assert parent.array
    waiting = [subjob.key[1] for subjob in recorded_subjobs(state, parent) if not subjob.run]
    return parent.array.pending | IndexSet.of(*waiting) if waiting else parent.array.pending


def _subjob_counts(state: State, parent: Job) -> str:
    assert parent.array
    recorded = [subjob.state for subjob in recorded_subjobs(state, parent)]
    running = recorded.count("R") + recorded.count("S")
    exiting = recorded.count("E")
    queued = len(parent.array.pending) + len(recorded) - running - exiting
    # PBS stops counting once an array has finished, unless somebody deleted it before it began.
    is_counted = not parent.finished or (parent.deleted_by and parent.array.started is None)
    expired = len(parent.array.indices) - queued - running - exiting if is_counted else 0
    return f"Queued:{queued} Running:{running} Exiting:{exiting} Expired:{expired}"


def _released_on_nodes(state: State, job: Job) -> str | None:
    """As in PBS, a suspended job shows what it has freed only at a site that restricts that."""
    if not (job.run and state.server.restriction_for(job.run)):
        return None
    return format_placement(freed_by_suspension(job.run, state.server))


def _released_in_all(state: State, job: Job) -> Resources | None:
    server = state.server
    if not server.restriction_for(job.run):
        return None
    used_up = {name: value for name, value in job.resources.items() if state.catalog[name].counted_on_server}
    return {
        name: Size(value.bytes, "kb") if isinstance(value, Size) else value
        for name, value in used_up.items()
        if server.frees_on_suspend(name, job.run)
    }
