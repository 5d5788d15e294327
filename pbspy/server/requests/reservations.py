"""SubmitResv, ModifyResv, DeleteResv, StatusResv and ConfirmResv, and the dry run."""

import asyncio
import time
from collections.abc import Sequence

from pbspy.hooks.messages.calls import Call
from pbspy.ifl import errors, protocol
from pbspy.ifl.calls.submission import ReservationFit, ReservationMisfit
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import SET, UNSET, Change, Role
from pbspy.model.decisions import Question, QuestionKind
from pbspy.model.record import Record, replace
from pbspy.model.reservation import Reservation, Terms
from pbspy.model.reservation_attributes import reserved_nodes, without_secrets
from pbspy.model.site import Queue
from pbspy.model.values import LAST_TIME
from pbspy.server.core.access import Caller, the_server
from pbspy.server.core.indexes.reservations import Notice
from pbspy.server.core.jobs.admit import require_this_server
from pbspy.server.core.jobs.submit import Account
from pbspy.server.core.reservations import alter, caps, confirm, maintenance, periods, records, submit
from pbspy.server.core.state import State
from pbspy.server.core.stored import recovery
from pbspy.server.core.txn import Txn
from pbspy.server.requests import statements
from pbspy.server.requests.site_status import list_objects
from pbspy.server.session import Services, Session
from pbspy.server.site import Site
from pbspy.server.status.reservation_view import reservation_view

_VERDICTS = {"confirmed": "CONFIRMED", "altered": "CONFIRMED", "denied": "DENIED", "deleted": "DENIED"}


class DryRunPayload(Record, frozen=True):
    attributes: dict[str, str]
    maintenance: bool = False


async def create(session: Session, request: protocol.Request) -> bytes:
    _, destination, attributes = request.body
    require_this_server(session.state, destination)
    terms = await terms_after_hooks(session.services, session.caller, attributes)
    account = await session.services.accounts.find(session.caller.user)
    reservation = await book(session.services, session.caller, terms, account, hosts="m" in request.extension)
    if reservation.phase != "unconfirmed":
        return _answer(reservation, "CONFIRMED")
    verdict = await _verdict(session, reservation, terms.patience, "delete, wait period expired")
    return _answer(reservation, verdict or "UNCONFIRMED")


async def modify(session: Session, request: protocol.Request) -> bytes:
    _, name, attributes = request.body
    state = session.state
    force = request.extension == "force"
    reservation = records.controlled(state, session.caller, name)
    changes = [(a, resource, text, op if text else UNSET) for a, resource, text, op in attributes]
    asked = alter.read_terms(state, session.caller.role, changes)
    added = await _hook_changes(session.services, session.caller, changes, reservation)
    asked = alter.read_terms(state, Role.MANAGER, added, asked)
    changes = [*changes, *added]
    if request.extension == "skip":
        if attributes:
            raise BadValue("an occurrence cannot be skipped and altered at once")
        session.apply(periods.skip, name)
        return _answer(reservation, "SKIPPED")
    account = await session.services.accounts.find(session.caller.user)
    await statements.read_ahead(session.site, asked.resources, Queue(name=""))
    try:
        before = records.find(state, name).alteration
        reservation = session.apply(alter.alter, name, asked, changes, account, force=force)
    except PbsError as error:
        # To a client that waits for a verdict, this is one.
        if error.code != errors.OCCURRENCES_OVERLAP or force or not asked.patience:
            raise
        session.hint(error.hint)
        return _answer(reservation, "DENIED")
    patience = asked.patience
    if reservation.phase == "unconfirmed" and force and not state.server.scheduling:
        session.hint("the change is made, but the scheduler has yet to confirm the reservation itself")
        return _answer(reservation, "CONFIRMED")
    if reservation.phase == "unconfirmed":
        patience = patience and abs(patience)  # The change is made, and cannot be withdrawn.
    elif reservation.alteration is None or reservation.alteration is before:
        # PBS gives a verdict unasked only if there is no scheduler to pass a forced change to.
        has_verdict = patience or (force and not state.server.scheduling)
        return _answer(reservation, "CONFIRMED" if has_verdict else "ALTER REQUESTED")
    verdict = await _verdict(session, reservation, patience, "DENIED")
    return _answer(reservation, verdict or ("UNCONFIRMED" if asked.patience else "ALTER REQUESTED"))


async def delete(session: Session, request: protocol.Request) -> bytes:
    if aside := recovery.find(session.state, "reservation", request.body[2]):
        session.apply(recovery.remove, aside)
    else:
        session.apply(periods.cancel, request.body[2])
    return protocol.reply_none()


async def status(session: Session, request: protocol.Request) -> bytes:
    state = session.state
    name, wanted = request.body
    chosen = [records.find(state, name)] if name.partition("@")[0] else list(state.reservations.values())
    chosen.sort(key=lambda each: int(each.queue[1:]))
    view = reservation_view(state, session.caller, wanted)
    return await list_objects(session, protocol.OBJECT_RESERVATION, view, chosen)


async def decide(session: Session, request: protocol.Request) -> bytes:
    from pbspy.model.grammar import parse_placement

    name, where, start = request.body
    decision = request.extension.partition(":")[0]
    if decision not in ("PBS_RESV_CONFIRM_SUCCESS", "PBS_RESV_CONFIRM_FAIL"):
        raise PbsError(errors.INVALID_REQUEST, hint="say PBS_RESV_CONFIRM_SUCCESS or PBS_RESV_CONFIRM_FAIL")
    if start > LAST_TIME:
        raise PbsError(errors.BAD_TIME, hint="the start is after the year 3000")
    placement = parse_placement(where, session.state.catalog) if decision.endswith("SUCCESS") else None
    session.apply(confirm.by_hand, name, placement, start)
    return protocol.reply_none()


async def dry_run(session: Session, wish: DryRunPayload) -> ReservationFit | ReservationMisfit:
    """The call `try_reservation`. It books nothing."""
    state = session.state
    attributes = _as_changes(wish.attributes)
    hosts = wish.maintenance
    terms = await terms_after_hooks(session.services, session.caller, attributes)
    if (terms.start, terms.end) == (None, None) and not (terms.queued_job or terms.running_job):
        terms = replace(terms, start=int(time.time()))
    account = await session.services.accounts.find(session.caller.user)
    draft = await _prepare(session.site, session.caller, terms, account, hosts)
    reason = ""
    if not draft.schedule.first.placement:
        scheduler = session.services.scheduler
        async with scheduler.quick_inquiries.turn_of(session.caller.user):
            answer = await scheduler.ask(
                Question(0, QuestionKind.RESERVE, reservation=without_secrets(draft))
            )
        if answer.schedule is None:
            return ReservationMisfit(reason=answer.text)
        placed = replace(draft, schedule=answer.schedule)
        reason = answer.text
        caps.check_proposal(state, draft, placed)
        draft = placed
    start, end, _ = draft.schedule.first
    return ReservationFit(
        start=start,
        end=end,
        reason=reason,
        nodes=reserved_nodes(draft),
        occurrences=draft.count,
        jobs=maintenance.jobs_in_the_way(state, int(time.time()), draft) if hosts else [],
        reservations=await _displaced(state, draft) if hosts else [],
    )


async def terms_after_hooks(services: Services, caller: Caller, attributes: Sequence[Change]) -> Terms:
    state = services.site.state
    terms = submit.read_terms(state, caller.role, attributes)
    added = await _hook_changes(services, caller, attributes)
    return submit.read_terms(state, Role.MANAGER, added, terms) if added else terms


async def book(
    services: Services, caller: Caller, terms: Terms, account: Account | None, *, hosts: bool = False
) -> Reservation:
    site = services.site
    name = None
    draft = await _prepare(site, caller, terms, account, hosts)
    job_id = draft.terms.queued_job or draft.terms.running_job
    if job_id and services.hooks.wants("movejob"):
        name = site.apply(submit.take_name, draft)
        job = site.state.jobs[job_id]
        verdict = await services.hooks.run(Call("movejob", caller.user, caller.host, job, (), name))
        if verdict.rejection is not None:
            raise PbsError(errors.HOOK_ERROR, verdict.rejection)
        if verdict.destination not in (None, name):
            raise PbsError(
                errors.HOOK_ERROR, f"A movejob hook sends the job to {verdict.destination} instead"
            )
        draft = await _prepare(site, caller, terms, account, hosts)
    return site.apply(submit.create, caller, draft, terms.patience, name)


async def _prepare(
    site: Site, caller: Caller, terms: Terms, account: Account | None, hosts: bool
) -> Reservation:
    state = site.state
    now = int(time.time())
    occurrences = None
    if terms.rule and not (terms.queued_job or terms.running_job):
        if not hosts:
            submit.check_access(state, caller, account)
        occurrences = await asyncio.to_thread(submit.occurrences_of, now, terms)
    await statements.read_ahead(site, terms.resources, Queue(name=""))
    return submit.prepare(state, now, caller, terms, account, hosts=hosts, occurrences=occurrences)


async def _displaced(state: State, draft: Reservation) -> list[str]:
    ids = []
    for other in maintenance.neighbours(state, draft):
        if maintenance.is_in_the_way(state, other, draft):
            ids.append(other.id)
        await asyncio.sleep(0)
    return ids


async def _hook_changes(
    services: Services, caller: Caller, requested: Sequence[Change], old: Reservation | None = None
) -> Sequence[Change]:
    state = services.site.state
    event = "modifyresv" if old else "resvsub"
    if not services.hooks.wants(event):
        return ()
    call = Call(event, caller.user, caller.host, requested=requested)
    if old:
        shown = reservation_view(state, the_server(state)).show(old)
        call = replace(call, reservation=shown, reservation_id=old.id)
    verdict = await services.hooks.run(call)
    if verdict.rejection is not None:
        raise PbsError(errors.HOOK_ERROR, verdict.rejection)
    return verdict.changes


async def _verdict(session: Session, reservation: Reservation, patience: int | None, expired: str) -> str:
    """Empty if there is none in time. The rules themselves end a negative wait."""
    if not patience:
        return ""
    decided = asyncio.Future[Notice]()

    def listen(txn: Txn) -> None:
        for notice in txn.notices:
            final = notice.what in _VERDICTS or notice.what == "expired"
            if final and notice.reservation.id == reservation.id and not decided.done():
                decided.set_result(notice)

    session.site.on_change.append(listen)
    try:
        wait = asyncio.wait_for(decided, patience if patience > 0 else None)
        notice = await session.connection.unless_abandoned(wait)
    except TimeoutError:
        session.hint(_why_undecided(session))
        return ""
    finally:
        session.site.on_change.remove(listen)
    if notice.what == "expired":
        session.hint(_why_undecided(session))
    else:
        session.hint(f"it was deleted by {notice.text}" if notice.what == "deleted" else notice.text)
    return _VERDICTS.get(notice.what, expired)


def _why_undecided(session: Session) -> str:
    if not session.services.scheduler.connected:
        return "the scheduler is not running"
    return "the scheduler is busy" if session.state.server.scheduling else "scheduling is switched off"


def _answer(reservation: Reservation, verdict: str) -> bytes:
    return protocol.reply_text(f"{reservation.id} {verdict}")


def _as_changes(attributes: dict[str, str]) -> list[Change]:
    if len(attributes) > protocol.MAX_ATTRIBUTES:
        most = protocol.MAX_ATTRIBUTES
        raise PbsError(errors.INVALID_REQUEST, f"A request may have at most {most} attributes")
    names = ((key.partition("."), text) for key, text in attributes.items())
    return [(name, resource, text, SET) for (name, _, resource), text in names]
