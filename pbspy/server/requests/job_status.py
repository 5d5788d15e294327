"""StatusJob, SelectJobs and SelectStatus. Long replies go out in parts, and wait for the reader."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import chain
from typing import TypeVar

from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import SET, Change, View
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job, JobName
from pbspy.server.archive import PAGE
from pbspy.server.core.admit import queue_meant
from pbspy.server.session import Session
from pbspy.server.status import listing
from pbspy.server.status.job_view import job_view, remaining
from pbspy.server.status.selection import selector

# In the short form an array and its started subjobs must share one part.
MAX_SHORT_FORM = 5000
MAX_SELECTED_IDS = 2_000_000

T = TypeVar("T")
Pages = AsyncIterator[list[Job]]
Shown = tuple[int, str, Sequence[Change]]


async def status(session: Session, request: protocol.Request) -> None:
    target, wanted = request.body
    letters, view = request.extension, job_view(session.state, session.caller, wanted)
    _check_history(session, letters)
    if target[:1].isdigit():
        pages = await _named(session, target, finished="x" in letters)
    else:
        queue = queue_meant(session.state, target)
        pages = _visible(session, "x" in letters, (lambda job: job.queue == queue) if queue else None)
    if "t" in letters and not {"C", "R"} & set(letters):
        await _send(session, _in_short_form(session, pages, view), protocol.reply_status)
    else:
        await _send_jobs(session, _with_subjobs(session, pages) if "t" in letters else pages, view, letters)


async def select_status(session: Session, request: protocol.Request) -> None:
    view = job_view(session.state, session.caller, request.body[1])
    await _send_jobs(session, _selected(session, request), view, request.extension)


async def select_ids(session: Session, request: protocol.Request) -> bytes:
    ids: list[str] = []
    async for page in _selected(session, request):
        ids += [job.id for job in page]
        if len(ids) > MAX_SELECTED_IDS:
            raise PbsError(errors.INVALID_REQUEST, hint=f"more than {MAX_SELECTED_IDS} jobs match")
        await asyncio.sleep(0)
    return protocol.reply_select(ids)


def _check_history(session: Session, letters: str) -> None:
    if "x" in letters and not session.state.server.job_history_enable:
        raise PbsError(
            errors.NO_HISTORY, hint='a manager turns it on: qmgr -c "set server job_history_enable = true"'
        )


async def _visible(session: Session, finished: bool, keep: Callable[[Job], bool] | None) -> Pages:
    site, caller = session.site, session.caller
    async for page in listing.all_jobs(site, finished=finished):
        if not site.state.server.query_other_jobs:
            page = [job for job in page if listing.may_see(site, caller, job)]
        yield list(filter(keep, page)) if keep else page


async def _named(session: Session, target: str, *, finished: bool) -> Pages:
    """Of several ids those that can be shown are; the request fails only if none can."""
    ids = listing.split_ids(target)
    found, chosen = await listing.whole_jobs(session.site, ids), []
    refusal = PbsError(errors.UNKNOWN_JOB)
    for name, job in (found[text] for text in ids if text in found):
        indices = _indices(name, job)
        if not listing.may_see(session.site, session.caller, job):
            refusal = PbsError(errors.UNAUTHORIZED, hint="this server shows users only their own jobs")
        elif job.finished and not finished:
            refusal = PbsError(errors.JOB_FINISHED)
        elif indices is None or indices:
            chosen.append((job, indices))
    if not chosen:
        raise refusal

    async def pages() -> Pages:
        page: list[Job] = []
        for job, indices in chosen:
            if indices is None:
                page.append(job)
            else:
                async for subjobs in listing.subjobs(session.site, job, indices):
                    page += subjobs
                    if len(page) >= PAGE:
                        yield page
                        page = []
            if len(page) >= PAGE:
                yield page
                page = []
        yield page

    return pages()


def _indices(name: JobName, job: Job) -> IndexSet | None:
    return IndexSet.parse(name.inside) & job.array.indices if name.inside and job.array else None


async def _selected(session: Session, request: protocol.Request) -> Pages:
    letters = request.extension
    _check_history(session, letters)
    matches = selector(session.state, session.caller, request.body[0])
    pages = _visible(session, "x" in letters, None)
    if {"T", "t", "S"} & set(letters):
        in_rows = "t" in letters and bool({"C", "R"} & set(letters))
        pages = _with_subjobs(session, pages, parents=in_rows or "S" in letters, pending="S" not in letters)
    async for page in pages:
        yield list(filter(matches, page))


async def _with_subjobs(
    session: Session, pages: Pages, *, parents: bool = True, pending: bool = True
) -> Pages:
    async for page in pages:
        jobs: list[Job] = []
        for job in page:
            jobs += [job] if parents or not job.array else []
            if job.array:
                indices = job.array.indices if pending else job.array.indices - job.array.pending
                async for subjobs in listing.subjobs(session.site, job, indices):
                    jobs += subjobs
                    if len(jobs) >= PAGE:
                        yield jobs
                        jobs = []
        yield jobs


async def _in_short_form(session: Session, pages: Pages, view: View[Job]) -> AsyncIterator[list[Shown]]:
    """The client makes up the subjobs that have yet to start, from their array."""
    async for page in pages:
        part: list[Shown] = []
        for job in page:
            if not job.array:
                part.append((protocol.OBJECT_JOB, job.id, view.show(job)))
                continue
            left = remaining(session.state, job)
            begun, shown = job.array.indices - left, view.show(job)
            short = len(begun) <= MAX_SHORT_FORM
            asked = any(change[0] == "array_indices_remaining" for change in shown)
            added = [("array_indices_remaining", "", str(left), SET)] if short and not asked else []
            shown += added
            part.append((protocol.OBJECT_ARRAY if short else protocol.OBJECT_JOB, job.id, shown))
            async for subjobs in listing.subjobs(session.site, job, begun if short else job.array.indices):
                kind = protocol.OBJECT_SUBJOB if short else protocol.OBJECT_JOB
                # PBS adds the range to a subjob that never had a record, too.
                part += [(kind, s.id, view.show(s) + ([] if s.attempts else added)) for s in subjobs]
                if not short:
                    yield part
                    part = []
            if len(part) >= PAGE:
                yield part
                part = []
        yield part


async def _send_jobs(session: Session, pages: Pages, view: View[Job], letters: str) -> None:
    def columns(jobs: list[Job], more: bool) -> bytes:
        rows = zip([job.id for job in jobs], *view.columns(jobs), strict=True)
        return protocol.reply_text("\0".join(chain.from_iterable(rows)), more=more)

    def rows(jobs: list[Job], more: bool) -> bytes:
        return protocol.reply_text("\0\0".join([view.row(job.id, job) for job in jobs]), more=more)

    def objects(jobs: list[Job], more: bool) -> bytes:
        return protocol.reply_status([(protocol.OBJECT_JOB, job.id, view.show(job)) for job in jobs], more)

    await _send(session, pages, columns if "C" in letters else rows if "R" in letters else objects)


async def _send(
    session: Session, parts: AsyncIterator[list[T]], encode: Callable[[list[T], bool], bytes]
) -> None:
    held: list[T] = []
    async for part in parts:
        if part and held:
            await session.connection.send(encode(held, True))
        held = part or held
        await asyncio.sleep(0)
    await session.connection.send(encode(held, False))
