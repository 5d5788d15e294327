"""Asking the hooks before a job is altered or moved."""

from collections.abc import Sequence

from pbspy.hooks.messages.calls import Call, HookVerdict
from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Change
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.server.core.jobs.alter import request_of
from pbspy.server.core.jobs.dependencies import conditions
from pbspy.server.core.lookup import job_if_live, subjob_ids
from pbspy.server.pace import Pace
from pbspy.server.session import Session

# A job that changes while its hooks run is shown to them again, up to so many times.
MAX_ROUNDS = 20


def modify_events(session: Session) -> list[str]:
    return [event for event in ("modifyjob", "job_modify") if session.hooks.wants(event)]


async def on_modify(session: Session, job: Job, changes: Sequence[Change]) -> list[Change]:
    """What the hooks change besides."""
    added: list[Change] = []
    for event in modify_events(session):
        added += (await _run(session, event, job, [*changes, *added], "")).changes
    return added


async def on_move(session: Session, job: Job, destination: str) -> str:
    """Where the hooks let it go. They see each request that a subjob was given, too."""
    chosen = (await _run(session, "movejob", job, (), destination)).destination or destination
    for subjob, *_ in await altered_subjobs(session, job):
        elsewhere = (await _run(session, "movejob", subjob, (), destination)).destination or destination
        if elsewhere != chosen:
            raise PbsError(errors.HOOK_ERROR, f"A hook sends {subjob.id} to {elsewhere}, away from its array")
    return chosen


async def altered_subjobs(session: Session, job: Job) -> list[list[Job]]:
    """An array's waiting subjobs that ask for something else than it does; those that are alike, together."""
    if not job.array:
        return []
    alike: dict[object, list[Job]] = {}
    pace = Pace()
    usual = request_of(job)
    for subjob_id in list(subjob_ids(session.state, job.id, None)):
        await pace.keep()
        subjob = session.state.jobs.get(subjob_id)
        if subjob and not subjob.run and request_of(subjob) != usual:
            alike.setdefault(request_of(subjob), []).append(subjob)
    return list(alike.values())


def has_changed(session: Session, seen: Job) -> bool:
    job = job_if_live(session.state, seen.id)
    if job and job.id not in session.state.jobs:
        # A pending subjob has its array's version, which also rises when a sibling is altered.
        return replace(job, version=seen.version, modified=seen.modified) != seen
    return job is None or (job.version, job.attempts) != (seen.version, seen.attempts)


def keeps_changing() -> PbsError:
    return PbsError(errors.BAD_STATE, hint="the job kept changing while the hooks looked at it; try again")


async def _run(
    session: Session, event: str, job: Job, changes: Sequence[Change], destination: str
) -> HookVerdict:
    caller = session.caller
    job = conditions.in_full(session.state, job)
    verdict = await session.hooks.run(Call(event, caller.user, caller.host, job, changes, destination))
    if verdict.rejection is not None:
        raise PbsError(errors.HOOK_ERROR, verdict.rejection)
    return verdict
