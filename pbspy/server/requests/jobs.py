"""Requests that act on jobs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pbspy.hooks.calls import Call
from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import Change, Role
from pbspy.model.decisions import Question, StartJob
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.server.core import alter, delete, recovery, release, route, runs, start, suspend
from pbspy.server.core.access import Caller, require, require_control
from pbspy.server.core.lookup import find_job
from pbspy.server.core.txn import Txn
from pbspy.server.requests.submission import finished_targets
from pbspy.server.session import Session
from pbspy.server.starting import start_job
from pbspy.server.status import listing

DEFAULT_REQUEUE_TIMEOUT = 45
DELETED_AT_ONCE = 256


@asynccontextmanager
async def _about(session: Session, *job_ids: str) -> AsyncIterator[None]:
    """Tells a finished job from an unknown one."""
    try:
        yield
    except PbsError as error:
        for job_id in job_ids:
            if job_id not in session.state.jobs:
                error = await listing.refusal_for(session.site, job_id, error)
        raise error from None


async def delete_one(session: Session, request: protocol.Request) -> bytes:
    for _, code in await _delete(session, [request.body[2]], request.extension):
        raise PbsError(code)
    return protocol.reply_none()


async def delete_list(session: Session, request: protocol.Request) -> bytes:
    ids, refused = list(dict.fromkeys(request.body[0])), []
    for at in range(0, len(ids), DELETED_AT_ONCE):
        refused += await _delete(session, ids[at : at + DELETED_AT_ONCE], request.extension)
        await session.site.committer.keep_pace()
    last = refused[-1][1] if refused and refused[-1][0] == ids[-1] else 0
    return protocol.reply_delete(refused, 0 if last == errors.HISTORY_DELETED else last)


async def _delete(session: Session, ids: list[str], options: str) -> list[tuple[str, int]]:
    def delete_each(txn: Txn, caller: Caller) -> dict[str, int]:
        codes = {}
        for job_id in ids:
            try:
                if "force" in options and (aside := recovery.find(txn.state, "job", job_id)):
                    recovery.remove(txn, caller, aside)
                    continue
                delete.delete(
                    txn, caller, job_id, force="force" in options, mail="nomail" not in options, forget=forget
                )
            except PbsError as error:
                codes[job_id] = error.code
                txn.hints.append(error.hint)
        return codes

    forget = "deletehist" in options
    codes = session.apply(delete_each)
    unknown = [job_id for job_id, code in codes.items() if code == errors.UNKNOWN_JOB]
    for job_id, (name, job) in (await listing.whole_jobs(session.site, unknown)).items() if unknown else ():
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
        session.apply(
            recovery.release_holds if request.type == protocol.RELEASE_JOB else alter.hold, job_id, letters
        )
    return protocol.reply_none()


async def modify(session: Session, request: protocol.Request) -> bytes:
    _, _, job_id, changes = request.body
    caller, from_hooks = session.caller, list[Change]()
    async with _about(session, job_id):
        job = _controlled(session, job_id)
        altered = JOB_ATTRIBUTES.apply(job, changes, caller.role, session.state.catalog)
        for event in filter(session.hooks.wants, ("modifyjob", "job_modify")):
            verdict = await session.hooks.run(
                Call(event, caller.user, caller.host, job, [*changes, *from_hooks])
            )
            if verdict.rejection is not None:
                raise PbsError(errors.HOOK_ERROR, verdict.rejection)
            from_hooks += verdict.changes
        history = await finished_targets(session, altered)
        session.apply(alter.alter, job_id, changes, from_hooks, history)
    return protocol.reply_none()


async def move(session: Session, request: protocol.Request) -> bytes:
    job_id, destination = request.body
    async with _about(session, job_id):
        job, caller = _controlled(session, job_id), session.caller
        if session.hooks.wants("movejob"):
            verdict = await session.hooks.run(Call("movejob", caller.user, caller.host, job, (), destination))
            if verdict.rejection is not None:
                raise PbsError(errors.HOOK_ERROR, verdict.rejection)
            destination = verdict.destination or destination
        session.apply(route.move, job_id, destination)
    return protocol.reply_none()


async def order(session: Session, request: protocol.Request) -> bytes:
    async with _about(session, *request.body):
        session.apply(route.swap, *request.body)
    return protocol.reply_none()


async def locate(session: Session, request: protocol.Request) -> bytes:
    async with _about(session, request.body[0]):
        find_job(session.state, request.body[0])
    return protocol.reply_locate(session.state.server.name)


async def run(session: Session, request: protocol.Request) -> bytes:
    from pbspy.model.grammar import parse_placement

    job_id, where, _ = request.body
    require(session.caller, Role.OPERATOR)
    async with _about(session, job_id):
        job = start.startable(session.state, job_id)
        if where and where != "-":
            placement = start.as_asked(session.state, job, parse_placement(where, session.state.catalog))
            decision = StartJob(job.id, job.version, placement)
            await start_job(session.site, session.hooks, session.caller, decision, by_hand=True)
            return protocol.reply_none()
        async with session.services.scheduler.acting_on(Question(0, "run", job.id)) as answer:
            if not answer.start:
                reason = answer.text.removeprefix("Not Running: ").removeprefix("Can Never Run: ")
                raise PbsError(errors.RESOURCES_UNAVAILABLE, reason)
            await start_job(session.site, session.hooks, session.caller, answer.start, by_hand=True)
    return protocol.reply_none()


async def rerun(session: Session, request: protocol.Request) -> bytes:
    async with _about(session, request.body[0]):
        stopping = session.apply(runs.rerun, request.body[0], force="force" in request.extension)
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
    names, keep = [name for name in nodes.split("+") if name], request.extension.removeprefix("select=")
    async with _about(session, job_id):
        session.apply(release.release, job_id, names, keep)
    return protocol.reply_text(request.extension) if keep else protocol.reply_none()


async def preempt(session: Session, request: protocol.Request) -> bytes:
    """For a manager's own scheduler. The answer comes once the jobs' resources are free."""
    require(session.caller, Role.MANAGER)
    jobs = [session.state.jobs.get(job_id) for job_id in request.body[0]]
    letters = [session.apply(suspend.preempt_in_order, job) if job else "D" for job in jobs]
    await until_stopped(session, [job for job, how in zip(jobs, letters, strict=True) if job and how in "QD"])
    return protocol.reply_preempt(list(zip(request.body[0], letters, strict=True)), int("000" in letters))


def _controlled(session: Session, job_id: str) -> Job:
    job = find_job(session.state, job_id)
    require_control(session.caller, job)
    return job


async def until_stopped(session: Session, jobs: list[Job]) -> bool:
    state = session.state
    with suppress(TimeoutError):
        async with asyncio.timeout(state.server.job_requeue_timeout or DEFAULT_REQUEUE_TIMEOUT):
            for job in jobs:
                while (now := state.jobs.get(job.id)) and now.run and now.attempts == job.attempts:
                    await session.services.endings.next_stop(job.id)
            return True
    return False
