"""Finding jobs, live and finished, a page at a time."""

import re
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice
from operator import attrgetter

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job, JobName, Substate
from pbspy.model.record import replace
from pbspy.model.stages.job import as_finished_subjob, as_queued_subjob
from pbspy.server.commits.archive import PAGE
from pbspy.server.core.access import Caller
from pbspy.server.core.jobs import arrays
from pbspy.server.core.lookup import by_number, parse_id, pending_subjob
from pbspy.server.core.state import State
from pbspy.server.pace import Pace
from pbspy.server.site import Site
from pbspy.server.status.job_view import comment
from pbspy.server.store import NO_INDEX

# Commas inside the brackets belong to the id.
_ID = re.compile(r",*([^,\[]*(?:\[[^\]]*\]?)?[^,]*)")
_MANY_BYTES = 256 << 10
_MANY_ITEMS = 5000
_PAGE_IF_BULKY = 4
_SLICE = 50_000
_number = attrgetter("number")


def is_bulky(state: State, job: Job) -> bool:
    """Showing all of it takes a millisecond or more, and can take hundreds."""
    if len(job.variables) + len(job.arguments) + len(job.submit_arguments) > _MANY_BYTES:
        return True
    items = max(len(job.depend), state.waits.counts.get(job.id, 0))
    items += len(job.user_list) + len(job.group_list) + len(job.chunks)
    return items + (len(job.run.seats) if job.run else 0) > _MANY_ITEMS


def may_see(site: Site, caller: Caller, job: Job) -> bool:
    return site.state.server.query_other_jobs or caller.role > Role.USER or caller.user == job.owner


async def all_jobs(site: Site, *, finished: bool) -> AsyncIterator[list[Job]]:
    """Jobs and arrays, without subjobs: in the order of the queue or, with the history, of their numbers."""
    everything = list(site.state.jobs.values())
    live = list[Job]()
    pace = Pace()
    await site.durable()
    for at in range(0, len(everything), _SLICE):
        await pace.keep()
        live += [job for job in everything[at : at + _SLICE] if job.index is None]
    await pace.keep()
    live.sort(key=_number if finished else attrgetter("rank"))
    await pace.keep()
    listed = 0
    if finished:
        async for stored in site.archive.pages():
            end = bisect_right(live, stored[-1].number, listed, key=_number)
            # A job that finishes meanwhile is listed as it was.
            both = {job.number: job for job in stored} | {job.number: job for job in live[listed:end]}
            merged = sorted(both.values(), key=_number)
            listed = end
            for at in range(0, len(merged), PAGE):
                yield merged[at : at + PAGE]
    for at in range(listed, len(live), PAGE):
        yield live[at : at + PAGE]


def split_ids(text: str) -> Iterator[str]:
    return (match[1].strip() for match in _ID.finditer(text) if match[1])


async def whole_jobs(site: Site, ids: Iterable[str]) -> dict[str, tuple[JobName, Job]]:
    """By the text given: the live or finished job, or the array that a subjob or range is part of.

    With many ids, a job that is given as live may have finished by the time this returns.
    """
    state = site.state
    pace = Pace()
    found: dict[str, tuple[JobName, Job]] = {}
    missing: dict[str, JobName] = {}

    def note(text: str, name: JobName, job: Job | None) -> None:
        if job and (name.inside is None or job.array):
            found[text] = name, job

    for text in ids:
        if pace.is_due():
            await pace.keep()
        try:
            name = parse_id(state, text)
        except PbsError:
            continue
        if job := by_number(state, name.number):
            note(text, name, job)
        else:
            missing[text] = name
    await site.durable()
    if missing and state.server.job_history_enable:
        finished = await site.archive.finished({(name.number, NO_INDEX) for name in missing.values()})
        for text, name in missing.items():
            note(text, name, finished.get((name.number, NO_INDEX)))
    return found


async def refusal_for(site: Site, job_id: str, error: PbsError) -> PbsError:
    """A job that is not live may be in the history, and then PBS has another refusal."""
    if error.code == errors.UNKNOWN_JOB and await whole_jobs(site, [job_id]):
        return PbsError(errors.JOB_FINISHED)
    return error


async def subjobs(site: Site, parent: Job, indices: IndexSet) -> AsyncIterator[list[Job]]:
    """The subjobs with those indices, in order, whether or not they have a record."""
    state = site.state
    ahead = iter(indices)
    pace = Pace()
    length = _PAGE_IF_BULKY if is_bulky(state, parent) else PAGE
    while True:
        await pace.keep()
        parent = state.jobs.get(parent.id, parent)
        assert parent.array
        pending = parent.array.pending if parent.id in state.jobs else IndexSet()
        live: dict[int, Job | None] = {}
        for index in islice(ahead, length):
            live[index] = (
                pending_subjob(parent, index) if index in pending else state.jobs.get(parent.subjob_id(index))
            )
            if pace.is_due():
                break
        if not live:
            return
        await site.durable()
        stored = await site.archive.finished([(parent.number, i) for i, job in live.items() if not job])
        yield [job or _finished_subjob(parent, i, stored.get((parent.number, i))) for i, job in live.items()]


async def shown_subjobs(site: Site, parent: Job, indices: IndexSet) -> AsyncIterator[list[Job]]:
    """As PBS lists them. One that only its array holds back is queued, and has the array's comment."""
    state = site.state
    async for page in subjobs(site, parent, indices):
        parent = state.jobs.get(parent.id, parent)
        assert parent.array
        text = comment(state, parent)
        yield [as_queued_subjob(job, text) if _is_ready(parent, job) else job for job in page]


def _is_ready(parent: Job, subjob: Job) -> bool:
    assert parent.array
    index = subjob.key[1]
    if index in parent.array.pending:
        return not subjob.finished and index not in parent.array.blocked
    # A system hold is the subjob's own, even if its array has one too.
    if subjob.state not in ("H", "W") or subjob.dependent or "s" in subjob.holds:
        return False
    return subjob.state == parent.state and (subjob.holds, subjob.not_before) == (
        parent.holds,
        parent.not_before,
    )


def _finished_subjob(parent: Job, index: int, stored: Job | None) -> Job:
    assert parent.array
    if stored:
        return as_finished_subjob(stored, stored.substate, parent)
    deleted = index in parent.array.deleted
    if deleted or index in parent.array.interrupted:
        substate = Substate.TERMINATED
        exit_status = None
    elif index in parent.array.failed:
        substate = Substate.FAILED
        exit_status = None
    else:
        substate = Substate.FINISHED
        exit_status = 0
    if deleted:
        text = arrays.why_skipped(parent, index)
    else:
        text = "Subjob failed" if substate == Substate.FAILED else "Subjob finished"
    subjob = replace(pending_subjob(parent, index), dependent=False, comment=text)
    return as_finished_subjob(replace(subjob, exit_status=exit_status), substate, parent)
