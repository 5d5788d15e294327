"""pbspy's own requests, which travel as a name and a payload."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import PbsError
from pbspy.model.decisions import Question
from pbspy.model.indices import IndexSet
from pbspy.server.core.lookup import find_job
from pbspy.server.endings import Outcome
from pbspy.server.requests import health, insight, members, quarantine, reservations
from pbspy.server.requests.payload import parsed
from pbspy.server.requests.web import CALLS as WEB_CALLS
from pbspy.server.session import Session
from pbspy.server.status import listing

ADVICE_SECONDS = 2


async def call(session: Session, request: protocol.Request) -> bytes:
    name, payload = request.body
    if name not in CALLS:
        raise PbsError(errors.UNSUPPORTED, f"This server has no call {name[:40]!r}")
    return protocol.reply_text(await CALLS[name](session, payload))


async def hints(session: Session, _: str) -> str:
    job = session.state.jobs.get(session.submitted or "")
    for hint in session.advise() if session.advise and session.submitted else ():
        session.hint(hint)
    if job and not job.run and not job.in_routing_queue:
        scheduler = session.services.scheduler
        with suppress(PbsError, TimeoutError):
            async with (
                asyncio.timeout(ADVICE_SECONDS),
                scheduler.quick_inquiries.turn_of(session.caller.user),
            ):
                answer = await scheduler.ask(Question(0, "never", job.id, job))
            reason = answer.text.removeprefix("Can Never Run: ")
            session.hint(reason and f"no nodes of this cluster can ever meet the request: {reason}")
    lines, session.hints, session.advise, session.submitted = session.hints, [], None, None
    return "\n".join(line.replace("\n", " ") for line in lines)


async def ticket(session: Session, payload: str) -> str:
    return await session.services.tickets.redeem(session.caller.user, *parsed(payload, tuple[int, float]))


async def wait(session: Session, job_id: str) -> str:
    outcome = await session.connection.unless_abandoned(outcome_of(session, job_id))
    return f"{outcome.exit_status}\n{outcome.message}"


async def outcome_of(session: Session, job_id: str) -> Outcome:
    """Waits for a job, an array or one subjob to finish."""
    site, endings = session.site, session.services.endings
    while True:
        found = await listing.whole_jobs(site, [job_id])
        if not found:
            if outcome := endings.recent.find(session.caller.user, job_id):
                return outcome
            raise PbsError(errors.UNKNOWN_JOB)
        name, whole = found[job_id]
        job = whole
        if not listing.may_see(site, session.caller, whole):
            raise PbsError(errors.UNAUTHORIZED)
        if name.inside and whole.array:
            if name.index is None or name.index not in whole.array.indices:
                raise PbsError(errors.UNKNOWN_JOB)
            [job] = await anext(listing.subjobs(site, whole, IndexSet.of(name.index)))
        if job.finished:
            return Outcome.of(job)
        # The reads above took time, in which it may have finished.
        try:
            live = find_job(site.state, job.id)
        except PbsError:
            continue
        stopped = await endings.next_stop(live.id, whole.id)
        if stopped.id == job.id and stopped.finished:
            return Outcome.of(stopped)


async def hook_report(session: Session, _: str) -> str:
    return json.dumps(session.hooks.report(session.caller))


CALLS: dict[str, Callable[[Session, str], Awaitable[str]]] = {
    "hints": hints,
    "ticket": ticket,
    "wait": wait,
    "health": health.health,
    "invite": members.invite,
    "revoke": members.revoke,
    "members": members.report,
    "try_reservation": reservations.dry_run,
    "hooks": hook_report,
    **insight.CALLS,
    **quarantine.CALLS,
    **WEB_CALLS,
}
