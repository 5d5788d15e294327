"""StatusJob, SelectJobs and SelectStatus: which jobs a request is about."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from itertools import groupby, islice

from pbspy.ifl import dis, errors, protocol
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Change
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job, JobName
from pbspy.server.commits.archive import PAGE
from pbspy.server.core.jobs.admit import queue_meant
from pbspy.server.pace import Pace
from pbspy.server.session import Session
from pbspy.server.status import listing, unshowable
from pbspy.server.status.job_reply import JobReply
from pbspy.server.status.selection import tests_of

MAX_SELECTED_IDS = 2_000_000
# Of one array. A search may send nothing for long, and so goes on when its client has left.
MAX_SEARCHED_SUBJOBS = 10_000_000

Pages = AsyncIterator[list[Job]]


async def status(session: Session, request: protocol.Request) -> None:
    target, wanted = request.body
    letters = _letters(session, request)
    reply = _reply(session, wanted, letters)
    if target[:1].isdigit():
        pages = _named(session, target, finished="x" in letters)
    else:
        pages = _visible(session, "x" in letters, queue_meant(session.state, target))
    if "t" not in letters or "C" in letters or "R" in letters:
        async for page in _with_subjobs(session, pages) if "t" in letters else pages:
            await reply.add(page)
    else:
        async for page in pages:
            for are_arrays, jobs in groupby(page, _is_array):
                if are_arrays:
                    for parent in jobs:
                        await reply.add_with_subjobs(parent)
                else:
                    await reply.add(list(jobs))
    await reply.finish()


async def select_status(session: Session, request: protocol.Request) -> None:
    letters = _letters(session, request)
    reply = _reply(session, request.body[1], letters)
    async for page in _selected(session, request.body[0], letters):
        await reply.add(page)
    await reply.finish()


async def select_ids(session: Session, request: protocol.Request) -> bytes:
    encoded = []
    count = 0
    async for page in _selected(session, request.body[0], _letters(session, request)):
        encoded.append(b"".join([dis.string(job.id) for job in page]))
        count += len(page)
        if count > MAX_SELECTED_IDS:
            raise PbsError(errors.INVALID_REQUEST, hint=f"more than {MAX_SELECTED_IDS} jobs match")
    return protocol.reply_select_encoded(count, encoded)


def _letters(session: Session, request: protocol.Request) -> str:
    letters = "".join([letter for letter in "xtTSCR" if letter in request.extension])
    if "x" in letters and not session.state.server.job_history_enable:
        raise PbsError(
            errors.NO_HISTORY, hint='a manager turns it on: qmgr -c "set server job_history_enable = true"'
        )
    return letters


def _reply(session: Session, wanted: Sequence[Change], letters: str) -> JobReply:
    on_error = partial(unshowable.report, session.site)
    return JobReply(session.site, session.caller, wanted, letters, session.connection.send, on_error)


def _is_array(job: Job) -> bool:
    return job.array is not None


async def _visible(session: Session, finished: bool, queue: str | None = None) -> Pages:
    site = session.site
    caller = session.caller
    pace = Pace()
    async for page in listing.all_jobs(site, finished=finished):
        if not site.state.server.query_other_jobs:
            page = [job for job in page if listing.may_see(site, caller, job)]
        yield [job for job in page if job.queue == queue] if queue else page
        await pace.keep()


async def _named(session: Session, target: str, *, finished: bool) -> Pages:
    """Of several ids those that can be shown are; the request fails only if none can."""
    site = session.site
    ahead = listing.split_ids(target)
    pace = Pace()
    refusal = PbsError(errors.UNKNOWN_JOB)
    any_chosen = False
    while ids := list(islice(ahead, PAGE)):
        found = await listing.whole_jobs(site, ids)
        page = list[Job]()
        for name, job in (found[text] for text in ids if text in found):
            await pace.keep()
            try:
                indices = _chosen(session, name, job, finished=finished)
            except PbsError as error:
                refusal = error
                continue
            if indices is None:
                any_chosen = True
                page.append(job)
            elif indices:
                any_chosen = True
                yield page
                page = []
                async for subjobs in listing.shown_subjobs(site, job, indices):
                    yield subjobs
        yield page
        await pace.keep()
    if not any_chosen:
        raise refusal


def _chosen(session: Session, name: JobName, job: Job, *, finished: bool) -> IndexSet | None:
    """The subjobs that an id names, or None for the whole job."""
    if not listing.may_see(session.site, session.caller, job):
        raise PbsError(errors.UNAUTHORIZED, hint="this server shows users only their own jobs")
    if job.finished and not finished:
        raise PbsError(errors.JOB_FINISHED)
    return IndexSet.parse(name.inside) & job.array.indices if name.inside and job.array else None


async def _selected(session: Session, criteria: Sequence[Change], letters: str) -> Pages:
    tests = tests_of(session.state, session.caller, criteria)
    pace = Pace()
    pages = _visible(session, "x" in letters)
    if "T" in letters or "t" in letters or "S" in letters:
        in_rows = "t" in letters and ("C" in letters or "R" in letters)
        pending = "S" not in letters
        if tests and pending:
            pages = _searchable(pages)
        pages = _with_subjobs(session, pages, parents=in_rows or not pending, pending=pending)
    is_due = pace.is_due
    async for page in pages:
        for test in tests:
            passed = []
            for job in page:
                if is_due():
                    await pace.keep()
                if test(job):
                    passed.append(job)
            page = passed
        yield page
        await pace.keep()


async def _searchable(pages: Pages) -> Pages:
    async for page in pages:
        for job in page:
            if job.array and len(job.array.indices) > MAX_SEARCHED_SUBJOBS:
                raise PbsError(
                    errors.INVALID_REQUEST,
                    f"{job.id} has more than {MAX_SEARCHED_SUBJOBS} subjobs, which are too many to search",
                    hint="select whole arrays, or name the subjobs",
                )
        yield page


async def _with_subjobs(
    session: Session, pages: Pages, *, parents: bool = True, pending: bool = True
) -> Pages:
    pace = Pace()
    async for page in pages:
        jobs: list[Job] = []
        for job in page:
            if parents or not job.array:
                jobs.append(job)
            if job.array:
                yield jobs
                jobs = []
                await pace.keep()
                indices = job.array.indices if pending else job.array.indices - job.array.pending
                async for subjobs in listing.shown_subjobs(session.site, job, indices):
                    yield subjobs
        yield jobs
