"""Requests that act on jobs."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import Change, Role
from pbspy.model.chunks import Placement
from pbspy.model.decisions import Question, QuestionKind, StartJob
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.server.core.access import require, require_control, the_server
from pbspy.server.core.delete_list import delete_each
from pbspy.server.core.jobs import admit, alter, delete, demand, route
from pbspy.server.core.lookup import find_job
from pbspy.server.core.runs import progress, release, start, suspend
from pbspy.server.core.stored import recovery
from pbspy.server.core.txn import PORTION
from pbspy.server.pace import Pace
from pbspy.server.peers.starting import start_job
from pbspy.server.requests import job_hooks, statements
from pbspy.server.requests.dependencies import looked_up
from pbspy.server.requests.submission import is_long
from pbspy.server.session import Session
from pbspy.server.status import listing

DEFAULT_REQUEUE_TIMEOUT = 45
_LONG_REPLY = 5000  # entries, which take a few milliseconds to encode

T = TypeVar("T")


@asynccontextmanager
async def _about(session: Session, *job_ids: str) -> AsyncIterator[None]:
    """Tells a finished job from an unknown one."""
    try:
        yield
    except PbsError as error:
        for job_id in job_ids:
            if job_id not in session.state.jobs:
                raise await listing.refusal_for(session.site, job_id, error) from None
        raise


async def delete_one(session: Session, request: protocol.Request) -> bytes:
    for _, code in await _delete(session, deque([request.body[2]]), request.extension):
        raise PbsError(code)
    return protocol.reply_none()


async def delete_list(session: Session, request: protocol.Request) -> bytes:
    ids = list(dict.fromkeys(request.body[0]))
    refused = []
    ahead = deque(ids)
    while ahead:
        refused += await _delete(session, ahead, request.extension)
        await session.site.committer.keep_pace()
    last = refused[-1][1] if refused and refused[-1][0] == ids[-1] else 0
    code = 0 if last == errors.HISTORY_DELETED else last
    return await _encoded(session, len(refused), partial(protocol.reply_delete, refused, code))


async def _encoded(session: Session, entries: int, encode: Callable[[], bytes]) -> bytes:
    return await session.site.sideline.run(encode) if entries > _LONG_REPLY else encode()


async def _delete(session: Session, ahead: deque[str], options: str) -> list[tuple[str, int]]:
    """As many as one transaction has room for. Returns those that were refused."""
    forget = "deletehist" in options
    codes = await session.apply_fully(
        delete_each, ahead, force="force" in options, mail="nomail" not in options, forget=forget
    )
    unknown = [job_id for job_id, code in codes.items() if code == errors.UNKNOWN_JOB]
    finished = await listing.whole_jobs(session.site, unknown) if unknown else {}
    for job_id, (name, job) in finished.items():
        codes[job_id] = errors.JOB_FINISHED
        if forget and not name.inside:
            try:
                session.apply(delete.erase, job)
                codes[job_id] = errors.HISTORY_DELETED
            except PbsError as error:
                codes[job_id] = error.code
    return list(codes.items())


async def hold_or_release(session: Session, request: protocol.Request) -> bytes:
    _, _, job_id, attributes = request.body
    if any(name != "Hold_Types" for name, _, _, _ in attributes):
        raise BadValue("a hold or release takes only Hold_Types")
    letters = attributes[-1][2] if attributes else "u"
    async with _about(session, job_id):
        await session.apply_fully(
            recovery.release_holds if request.type == protocol.RELEASE_JOB else alter.hold, job_id, letters
        )
    return protocol.reply_none()


async def modify(session: Session, request: protocol.Request) -> bytes:
    _, _, job_id, changes = request.body
    async with _about(session, job_id):
        for _ in range(job_hooks.MAX_ROUNDS):
            if await _try_to_modify(session, _controlled(session, job_id), changes):
                return protocol.reply_none()
    raise job_hooks.keeps_changing()


async def _try_to_modify(session: Session, job: Job, changes: Sequence[Change]) -> bool:
    """False if the job is no longer the one that the hooks saw."""
    state = session.state
    hooked = bool(job_hooks.modify_events(session))
    from_hooks = list[Change]()
    for_subjobs = dict[str, list[Change]]()
    if hooked:
        # Hooks see only changes that are well-formed.
        altered = await _parsed(
            session, changes, partial(JOB_ATTRIBUTES.apply, job, changes, session.caller.role, state.catalog)
        )
        from_hooks = await job_hooks.on_modify(session, job, changes)
        if alter.request_of(altered) != alter.request_of(job):
            for alike in await job_hooks.altered_subjobs(session, job):
                if added := await job_hooks.on_modify(session, alike[0], changes):
                    for_subjobs |= {subjob.id: added for subjob in alike}
    everything = [*changes, *from_hooks]
    given = await _parsed(session, everything, partial(alter.dependencies_in, state, job, everything))
    async with looked_up(session, job, given) as targets:
        await statements.read_change_ahead(session.site, job, everything)
        if hooked and job_hooks.has_changed(session, job):
            return False
        await session.apply_fully(alter.alter, job.id, changes, from_hooks, targets)
    for position, (subjob_id, added) in enumerate(for_subjobs.items(), 1):
        if subjob_id in state.jobs and not state.jobs[subjob_id].run:
            session.apply(alter.alter, subjob_id, (), added)
        if position % PORTION == 0:
            await session.site.committer.keep_pace()
    return True


async def _parsed(session: Session, changes: Sequence[Change], parse: Callable[[], T]) -> T:
    return await session.site.sideline.run(parse) if is_long(changes) else parse()


async def move(session: Session, request: protocol.Request) -> bytes:
    job_id, destination = request.body
    async with _about(session, job_id):
        for _ in range(job_hooks.MAX_ROUNDS):
            job = _controlled(session, job_id)
            chosen = destination
            if session.hooks.wants("movejob"):
                chosen = await job_hooks.on_move(session, job, destination)
            if statements.is_long(job.resources):
                queue = admit.find_queue(session.state, chosen)
                await statements.read_ahead(session.site, demand.own_resources(job), queue)
            if not job_hooks.has_changed(session, job):
                await session.apply_fully(route.move, job_id, chosen)
                return protocol.reply_none()
    raise job_hooks.keeps_changing()


async def order(session: Session, request: protocol.Request) -> bytes:
    async with _about(session, *request.body):
        for _ in range(job_hooks.MAX_ROUNDS):
            one, other = (_controlled(session, job_id) for job_id in request.body)
            if one.queue != other.queue and session.hooks.wants("movejob"):
                await _require_move_allowed(session, one, other.queue)
                await _require_move_allowed(session, other, one.queue)
            if not job_hooks.has_changed(session, one) and not job_hooks.has_changed(session, other):
                await session.apply_fully(route.swap, one.id, other.id)
                return protocol.reply_none()
    raise job_hooks.keeps_changing()


async def _require_move_allowed(session: Session, job: Job, queue: str) -> None:
    chosen = admit.find_queue(session.state, await job_hooks.on_move(session, job, queue)).name
    if chosen != queue:
        raise PbsError(errors.HOOK_ERROR, f"A hook sends {job.id} to {chosen}, and not to {queue}")


async def locate(session: Session, request: protocol.Request) -> bytes:
    async with _about(session, request.body[0]):
        find_job(session.state, request.body[0])
    return protocol.reply_locate(session.state.server.name)


async def run(session: Session, request: protocol.Request) -> bytes:
    job_id, where, _ = request.body
    require(session.caller, Role.OPERATOR)
    async with _about(session, job_id):
        job = start.startable(session.state, job_id)
        if where and where != "-":
            placement = start.as_asked(session.state, job, _placement(session, where))
            decision = StartJob(job.id, job.version, placement)
            await start_job(session.site, session.hooks, session.caller, decision, by_hand=True)
            return protocol.reply_none()
        async with session.services.scheduler.acting_on(Question(0, QuestionKind.RUN, job.id)) as answer:
            if not answer.start:
                reason = answer.text if answer.reason is None else answer.reason.text
                raise PbsError(errors.RESOURCES_UNAVAILABLE, reason)
            scheduler = the_server(session.state, "Scheduler")
            await start_job(session.site, session.hooks, scheduler, answer.start, by_hand=True)
    return protocol.reply_none()


def _placement(session: Session, where: str) -> Placement:
    from pbspy.model.grammar import Malformed, parse_placement

    try:
        return parse_placement(where, session.state.catalog)
    except Malformed as error:
        # PBS takes whatever it cannot read for the name of a node.
        raise PbsError(errors.UNKNOWN_NODE, hint=error.hint) from None


async def rerun(session: Session, request: protocol.Request) -> bytes:
    async with _about(session, request.body[0]):
        stopping = session.apply(progress.rerun, request.body[0], force="force" in request.extension)
    if not await until_stopped(session, stopping):
        session.hint("the job's node has not answered yet; the job will be requeued when it does")
    return protocol.reply_none()


async def signal(session: Session, request: protocol.Request) -> bytes:
    async with _about(session, request.body[0]):
        await _complete(session, session.apply(suspend.send_signal, *request.body))
    return protocol.reply_none()


async def message(session: Session, request: protocol.Request) -> bytes:
    async with _about(session, request.body[0]):
        await _complete(session, session.apply(suspend.send_message, *request.body))
    return protocol.reply_none()


async def _complete(session: Session, errand: suspend.Errand | None) -> None:
    while errand:
        await session.site.committer.keep_pace()
        errand = session.site.apply(suspend.go_on, errand)


async def release_nodes(session: Session, request: protocol.Request) -> bytes:
    job_id, nodes = request.body
    if nodes.count("+") >= protocol.MAX_STRINGS:
        raise PbsError(errors.INVALID_REQUEST, f"A request may have at most {protocol.MAX_STRINGS} names")
    names = [name for name in nodes.split("+") if name]
    keep = request.extension.removeprefix("select=")
    async with _about(session, job_id):
        session.apply(release.release, job_id, names, keep)
    return protocol.reply_text(request.extension) if keep else protocol.reply_none()


async def preempt(session: Session, request: protocol.Request) -> bytes:
    """For a manager's own scheduler. The answer comes once the jobs' resources are free."""
    require(session.caller, Role.MANAGER)
    pace = Pace()
    outcomes = []
    stopping = []
    code = 0
    for job_id in request.body[0]:
        if pace.is_due():
            await pace.keep()
        job = session.state.jobs.get(job_id)
        how = session.apply(suspend.preempt_in_order, job) if job else "D"
        outcomes.append((job_id, how))
        if how == "000":
            code = 1
        elif job and how in "QD":
            stopping.append(job)
    await until_stopped(session, stopping)
    return await _encoded(session, len(outcomes), partial(protocol.reply_preempt, outcomes, code))


def _controlled(session: Session, job_id: str) -> Job:
    job = find_job(session.state, job_id)
    require_control(session.caller, job)
    return job


async def until_stopped(session: Session, jobs: list[Job]) -> bool:
    state = session.state
    patience = state.server.job_requeue_timeout
    with suppress(TimeoutError):
        async with asyncio.timeout(DEFAULT_REQUEUE_TIMEOUT if patience is None else patience):
            for job in jobs:
                while (now := state.jobs.get(job.id)) and now.run and now.attempts == job.attempts:
                    await session.services.endings.next_stop(job.id)
            return True
    return False
