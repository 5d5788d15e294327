"""pbspy's own requests, which travel as a name and a payload. `pbspy.ifl.calls` has their types."""

import asyncio
import json
from contextlib import suppress

from pbspy.ifl import errors, protocol
from pbspy.ifl.calls import admin, submission
from pbspy.ifl.errors import PbsError
from pbspy.model.decisions import Question, QuestionKind
from pbspy.model.indices import IndexSet
from pbspy.server.core.lookup import find_job
from pbspy.server.notify.endings import Outcome
from pbspy.server.requests import health, insight, members, quarantine, reboots, reservations, upgrade, web
from pbspy.server.requests.serving import JsonPayload, no_payload, served, verbatim
from pbspy.server.session import Session
from pbspy.server.status import listing

ADVICE_SECONDS = 2


async def call(session: Session, request: protocol.Request) -> bytes:
    name, payload = request.body
    if name not in CALLS:
        raise PbsError(errors.UNSUPPORTED, f"This server has no call {name[:40]!r}")
    return protocol.reply_text(await CALLS[name](session, payload))


async def hints(session: Session, _: None) -> list[str]:
    job = session.state.jobs.get(session.submitted or "")
    if session.advise and session.submitted:
        for hint in session.advise():
            session.hint(hint)
    if job and not job.run and not job.in_routing_queue:
        scheduler = session.services.scheduler
        with suppress(PbsError, TimeoutError):
            async with (
                asyncio.timeout(ADVICE_SECONDS),
                scheduler.quick_inquiries.turn_of(session.caller.user),
            ):
                answer = await scheduler.ask(Question(0, QuestionKind.NEVER, job.id, job))
            if answer.text:
                session.hint(f"no nodes of this cluster can ever meet the request: {answer.text}")
    lines = session.hints
    session.hints = []
    session.advise = session.submitted = None
    return lines


def _as_lines(lines: list[str]) -> str:
    return "\n".join(line.replace("\n", " ") for line in lines)


async def ticket(session: Session, asked: tuple[int, float]) -> str:
    number, age = asked
    return await session.services.tickets.redeem(session.caller.user, number, age)


async def wait(session: Session, job_id: str) -> tuple[int, str]:
    return await session.connection.unless_abandoned(outcome_of(session, job_id))


def _as_status_and_message(outcome: tuple[int, str]) -> str:
    exit_status, message = outcome
    return f"{exit_status}\n{message}"


async def outcome_of(session: Session, job_id: str) -> Outcome:
    """Waits for a job, an array or one subjob to finish."""
    site = session.site
    endings = session.services.endings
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


async def hook_report(session: Session, _: None) -> admin.HooksAnswer:
    return session.hooks.report(session.caller)


SERVED = (
    served(submission.HINTS, no_payload, hints, _as_lines),
    served(submission.TICKET, JsonPayload(tuple[int, float]), ticket, verbatim),
    served(submission.WAIT, verbatim, wait, _as_status_and_message),
    served(
        submission.TRY_RESERVATION, JsonPayload(reservations.DryRunPayload), reservations.dry_run, json.dumps
    ),
    served(admin.HOOKS, no_payload, hook_report, json.dumps),
    served(admin.HEALTH, no_payload, health.health, json.dumps),
    *insight.SERVED,
    *members.SERVED,
    *quarantine.SERVED,
    *reboots.SERVED,
    *upgrade.SERVED,
    *web.SERVED,
)
CALLS = {each.call.name: each.answer for each in SERVED}
