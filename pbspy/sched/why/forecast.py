"""When a job will start: play the queue forward, with each running job lasting as long as expected."""

import time

from pbspy.model.decisions import Changes
from pbspy.model.job import Job
from pbspy.model.record import Record, replace
from pbspy.sched.api import FOREVER
from pbspy.sched.core import Core
from pbspy.sched.policies.loader import PolicyFailed
from pbspy.sched.questions import candidate_of
from pbspy.sched.why.rehearsal import ended, nodes_given

HORIZON = 365 * 86400  # whatever ends later has no walltime
CPU_SECONDS = 1.0
WALL_SECONDS = 8


class Forecast(Record, frozen=True):
    start: int | None = None
    start_after: int | None = None
    last_to_end: tuple[str, ...] = ()  # the jobs whose end let it start


def forecast(core: Core, job: Job, eligible_at: int) -> Forecast:
    """Leaves `core` in the future, so call it in a copy."""
    mirror = core.mirror
    horizon = mirror.now + HORIZON
    deadline = time.process_time() + CPU_SECONDS
    latest = time.monotonic() + WALL_SECONDS
    if eligible_at > mirror.now:
        core.apply(Changes(jobs=(replace(job, state="W"),)), mirror.now)
    while time.process_time() < deadline and time.monotonic() < latest:
        ends = _ends(core)
        timer = min(core.view.wake, core.plans.next_start, mirror.next_change)
        due = eligible_at if eligible_at > mirror.now else FOREVER
        now = max(mirror.now + 1, min(timer if timer < horizon else FOREVER, due, *ends.values()))
        if now >= FOREVER:
            return Forecast()
        over = tuple(
            ended(mirror.known_jobs.by_id[job_id], now) for job_id, end in ends.items() if end <= now
        )
        if nodes_given(core, job, Changes(ended_jobs=over, jobs=(job,) if due <= now else ()), now):
            return Forecast(now if now < horizon else None, None, tuple(each.id for each in over))
    return _from_the_timeline(core, job, horizon)


def _from_the_timeline(core: Core, job: Job, horizon: int) -> Forecast:
    """When time has run out: a top job's planned start, or else the first gap that would hold the job."""
    if plan := core.plans.plans.get(job.id):
        return Forecast(start=plan.slot.start if plan.slot.start < horizon else None)
    try:
        candidate = candidate_of(job, core.view)
        slot = None if candidate.hopeless() else candidate.earliest()
    except PolicyFailed:
        return Forecast()
    return Forecast(start_after=slot.start if slot and slot.start < horizon else None)


def _ends(core: Core) -> dict[str, int]:
    mirror = core.mirror
    mirror.settle()
    return {
        job.id: 0 if job.state == "E" or (job.run and job.run.stopping) else mirror.holdings[job.id].claim.end
        for job in mirror.known_jobs.running.values()
    }
