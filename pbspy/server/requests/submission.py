"""Taking a job: in PBS's three requests, QueueJob, JobScript and Commit, or in pbspy's one.

Each refusal comes as early as it can: the stock library takes a refused Commit for a success.
"""

import io
from collections.abc import Sequence
from functools import partial

from pbspy.hooks.messages.calls import Call
from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Change
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.values import amount
from pbspy.server.core.jobs import submit
from pbspy.server.core.jobs.admit import find_queue
from pbspy.server.core.jobs.dependencies.targets import Targets
from pbspy.server.core.jobs.paths import with_paths
from pbspy.server.requests import statements
from pbspy.server.requests.dependencies import looked_up
from pbspy.server.session import Draft, Session

DEFAULT_MAX_SCRIPT = 100 << 20
MAX_SCRIPT = 500 << 20  # PostgreSQL gives back 1 GB at most, at two characters for each byte
_SCRIPT_CHUNK = 65536  # the first that is shorter is the last
_LONG_REQUEST = 128 << 10  # characters


async def submit_job(session: Session, request: protocol.Request) -> bytes:
    ticket, destination, attributes, script = request.body
    with session.services.tickets.in_hand(session.caller.user, ticket, session.connection):
        draft = await _open_draft(session, destination, attributes)
        draft.job = replace(draft.job, ticket=ticket)
        _add_to_script(session, draft, script)
        return await _commit(session, draft)


async def queue_job(session: Session, request: protocol.Request) -> bytes | None:
    _, destination, attributes = request.body
    site = session.site
    state = session.state
    session.draft = None
    if session.caches_settings and session.qsub_arguments != state.server.default_qsub_arguments:
        session.qsub_arguments = state.server.default_qsub_arguments
        raise PbsError(errors.QSUB_OUTDATED)
    draft = await _open_draft(session, destination, attributes)
    site.disk.require_room()
    if ":C:" in request.extension and draft.job.block is None:
        return await _commit(session, draft)
    session.draft = draft
    # The number must be stored before it is told; the rest of this reply reveals nothing.
    if draft.job.number >= site.numbers_stored:
        reserved = state.numbers.reserved
        await site.durable()
        site.numbers_stored = reserved
    await session.connection.send(protocol.reply_queued(draft.job.id))
    return None


async def job_script(session: Session, request: protocol.Request) -> None:
    draft = _draft(session)
    data = request.body[4]
    session.draft = None  # a refusal ends the submission
    is_last = len(data) < _SCRIPT_CHUNK and draft.script.tell() % _SCRIPT_CHUNK == 0
    _add_to_script(session, draft, data)
    if is_last:
        await _filter(session, draft)
    session.draft = draft
    await session.connection.send(protocol.reply_none())


async def ready_to_commit(session: Session, _: protocol.Request) -> bytes:
    _draft(session)
    return protocol.reply_none()


async def commit(session: Session, request: protocol.Request) -> bytes:
    draft = _draft(session)
    if request.body[0] != draft.job.id:
        raise PbsError(errors.INVALID_REQUEST, hint="that is not the job that this connection is submitting")
    session.draft = None
    return await _commit(session, draft)


def is_long(attributes: Sequence[Change]) -> bool:
    """Too long to be parsed in the loop."""
    return sum([len(change[2]) for change in attributes]) > _LONG_REQUEST


async def _open_draft(session: Session, destination: str, attributes: Sequence[Change]) -> Draft:
    state = session.state
    aside = is_long(attributes)
    if aside:
        job = await session.site.sideline.run(partial(submit.draft, state, session.caller, attributes))
    else:
        job = submit.draft(state, session.caller, attributes)
    job, destination = await _through_hooks(session, "queuejob", job, destination, attributes)
    account = await session.services.accounts.find(job.owner)
    if statements.is_long(job.resources):
        await statements.read_ahead(session.site, job.resources, find_queue(state, destination))
    job = submit.prepare(state, job, destination, account)
    settings_version = state.settings_version
    number = session.site.apply(submit.take_number)
    if aside:
        job = await session.site.sideline.run(partial(submit.numbered, state, job, number))
    else:
        job = submit.numbered(state, job, number)
    session.advise = partial(submit.advice, job, attributes)
    return Draft(job, settings_version, io.BytesIO())


def _add_to_script(session: Session, draft: Draft, data: bytes) -> None:
    setting = session.state.server.jobscript_max_size
    longest = DEFAULT_MAX_SCRIPT if setting is None else min(amount(setting), MAX_SCRIPT)
    length = draft.script.tell() + len(data)
    if length > longest:
        raise PbsError(errors.SCRIPT_TOO_LARGE, hint=f"a script may have {longest} bytes")
    session.site.disk.require_room(length)
    draft.script.write(data)
    draft.filtered = None


async def _commit(session: Session, draft: Draft) -> bytes:
    job = draft.filtered or await _filter(session, draft)
    if not job.depend:
        return await _enqueue(session, draft, job, None)
    async with looked_up(session, job, job.depend) as targets:
        return await _enqueue(session, draft, job, targets)


async def _enqueue(session: Session, draft: Draft, job: Job, targets: Targets | None) -> bytes:
    site = session.site
    state = session.state
    if draft.settings_version != state.settings_version:
        account = await session.services.accounts.find(job.owner)
        job = submit.prepare(state, job, job.queue, account)
    # The client has given up, and may already have been told that there is no such job.
    if session.connection.ended:
        raise ConnectionResetError
    script = draft.script.getvalue()
    job = await session.apply_fully(submit.enqueue, job, script, targets)
    session.submitted = job.id
    if script:
        site.archive.remember_script(job.number, script)
    await session.hooks.before_acknowledging(job)
    return protocol.reply_committed(job.id)


async def _filter(session: Session, draft: Draft) -> Job:
    job = draft.job
    if session.hooks.wants("job_submit"):
        changed, destination = await _through_hooks(
            session, "job_submit", job, job.queue, (), draft.script.getvalue()
        )
        if changed is not job or destination != job.queue:
            account = await session.services.accounts.find(job.owner)
            job = with_paths(submit.prepare(session.state, changed, destination, account))
    draft.filtered = job
    return job


async def _through_hooks(
    session: Session, event: str, job: Job, destination: str, requested: Sequence[Change], script: bytes = b""
) -> tuple[Job, str]:
    if not session.hooks.wants(event):
        return job, destination
    caller = session.caller
    verdict = await session.hooks.run(
        Call(event, caller.user, caller.host, job, requested, destination, script)
    )
    if verdict.rejection is not None:
        raise PbsError(errors.HOOK_ERROR, verdict.rejection)
    if verdict.changes:
        job = submit.with_hook_changes(session.state, job, verdict.changes)
    return job, destination if verdict.destination is None else verdict.destination


def _draft(session: Session) -> Draft:
    if not session.draft:
        raise PbsError(errors.INVALID_REQUEST, "No job is being submitted on this connection")
    return session.draft
