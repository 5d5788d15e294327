"""Finding jobs, live and finished, a page at a time."""

import re
from collections.abc import AsyncIterator, Iterable
from itertools import islice
from operator import attrgetter

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job, JobName, Substate
from pbspy.model.record import replace
from pbspy.server.archive import PAGE
from pbspy.server.core import depend
from pbspy.server.core.access import Caller
from pbspy.server.core.lookup import by_number, parse_id, pending_subjob
from pbspy.server.site import Site
from pbspy.server.store import NO_INDEX

_IDS = re.compile(r"(?:[^,\[]|\[[^\]]*\]?)+")


def may_see(site: Site, caller: Caller, job: Job) -> bool:
    return site.state.server.query_other_jobs or caller.role > Role.USER or caller.user == job.owner


async def all_jobs(site: Site, *, finished: bool) -> AsyncIterator[list[Job]]:
    """Jobs and arrays, without subjobs: in the order of the queue or, with the history, of their numbers."""
    live = [job for job in site.state.jobs.values() if job.index is None]
    await site.durable()
    if finished:
        live.sort(key=attrgetter("number"), reverse=True)
        # A job that finishes meanwhile is listed as it was.
        numbers = {job.number for job in live}
        async for page in site.archive.pages():
            last, page = page[-1].number, [job for job in page if job.number not in numbers]
            while live and live[-1].number <= last:
                page.append(live.pop())
            page.sort(key=attrgetter("number"))
            for at in range(0, len(page), PAGE):
                yield page[at : at + PAGE]
        live.reverse()
    else:
        live.sort(key=attrgetter("rank"))
    for at in range(0, len(live), PAGE):
        yield live[at : at + PAGE]


def split_ids(text: str) -> list[str]:
    return [word.strip() for word in _IDS.findall(text)]


async def whole_jobs(site: Site, ids: Iterable[str]) -> dict[str, tuple[JobName, Job]]:
    """By the text given: the live or finished job, or the array that a subjob or range is part of."""
    state, found, missing = site.state, {}, {}
    for text in ids:
        try:
            name = parse_id(state, text)
        except PbsError:
            continue
        if job := by_number(state, name.number):
            found[text] = name, job
        else:
            missing[text] = name
    await site.durable()
    if missing and state.server.job_history_enable:
        finished = await site.archive.finished({(name.number, NO_INDEX) for name in missing.values()})
        found |= {
            text: (n, finished[n.number, NO_INDEX])
            for text, n in missing.items()
            if (n.number, NO_INDEX) in finished
        }
    return {text: (name, job) for text, (name, job) in found.items() if name.inside is None or job.array}


async def refusal_for(site: Site, job_id: str, error: PbsError) -> PbsError:
    """A job that is not live may be in the history, and then PBS has another refusal."""
    if error.code == errors.UNKNOWN_JOB and await whole_jobs(site, [job_id]):
        return PbsError(errors.JOB_FINISHED)
    return error


async def subjobs(site: Site, parent: Job, indices: IndexSet) -> AsyncIterator[list[Job]]:
    """The subjobs with those indices, in order, whether or not they have a record."""
    state, ahead = site.state, iter(indices)
    while page := list(islice(ahead, PAGE)):
        parent = state.jobs.get(parent.id, parent)
        assert parent.array
        pending = parent.array.pending if parent.id in state.jobs else IndexSet()
        live = {
            i: pending_subjob(parent, i) if i in pending else state.jobs.get(parent.subjob_id(i))
            for i in page
        }
        await site.durable()
        stored = await site.archive.finished([(parent.number, i) for i, job in live.items() if not job])
        yield [live[i] or _finished_subjob(parent, i, stored.get((parent.number, i))) for i in page]


def _finished_subjob(parent: Job, index: int, stored: Job | None) -> Job:
    assert parent.array
    state = parent.state if parent.finished else "X"
    if stored:
        return replace(stored, state=state)
    deleted, failed = index in parent.array.deleted, index in parent.array.failed
    substate = Substate.TERMINATED if deleted else Substate.FAILED if failed else Substate.FINISHED
    exit_status = None if deleted or failed else 0
    comment = depend.why_skipped(parent, index) if deleted else None
    subjob = replace(pending_subjob(parent, index), depend=(), dependent=False, comment=comment)
    return replace(subjob, state=state, substate=substate, exit_status=exit_status)
