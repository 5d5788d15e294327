"""Live jobs in brief and with typed values, a page at a time."""

import asyncio
from collections.abc import Callable
from operator import attrgetter
from typing import Annotated

from msgspec import Meta

from pbspy.ifl.calls.web import JobPageAnswer, JobPlace, LiveJobRow
from pbspy.model.job import Job
from pbspy.model.record import Record
from pbspy.model.values import LARGEST, MAX_TEXT, amount
from pbspy.server.core.state import State
from pbspy.server.pace import Pace
from pbspy.server.requests.insight.finding import sees_all_jobs, visible_job
from pbspy.server.requests.vnodes import vnodes_of
from pbspy.server.session import Session
from pbspy.server.status.job_view import comment, wait_reason

JOBS_PER_TURN = 5000

Bound = Annotated[int, Meta(ge=-1, le=LARGEST - 1)]
Short = Annotated[str, Meta(max_length=MAX_TEXT)]
Sieve = Callable[[list[Job]], list[Job]]


class JobPagePayload(Record, frozen=True):
    after: tuple[Bound, Bound] = (-1, -1)  # a job's key
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    state: Short = ""  # any of these letters
    owner: str = ""
    queue: str = ""
    text: Short = ""
    subjobs: bool = False


async def page(session: Session, search: JobPagePayload) -> JobPageAnswer:
    jobs, following, total = await _live(session, search, _sieve(session, search))
    items = await Pace().gather(summary(session.state, job) for job in jobs)
    return JobPageAnswer(items=items, next=following, total=total)


async def one(session: Session, job_id: str) -> LiveJobRow:
    return summary(session.state, await visible_job(session, job_id))


def summary(state: State, job: Job) -> LiveJobRow:
    run = job.run
    array = job.array
    resources = job.resources
    estimate = state.explanations.estimates.get(job.id) or job.estimated
    estimated_start = None
    started: int | None
    if run:
        started = run.started
    else:
        started = array.started if array else None
        estimated_start = int(amount(estimate["start_time"])) if "start_time" in estimate else None
    return {
        "id": job.id,
        "name": job.name,
        "owner": job.owner,
        "state": job.state,
        "queue": job.queue,
        "project": job.project,
        "chunks": sum(chunk.count for chunk in job.chunks),
        "ncpus": int(amount(resources.get("ncpus"))),
        "ngpus": int(amount(resources.get("ngpus"))),
        "mem": int(amount(resources["mem"])) if "mem" in resources else None,
        "walltime": job.walltime,
        "submitted": job.created,
        "estimated_start": estimated_start,
        "started": started,
        "ended": job.ended if job.finished else None,
        "exit_status": job.exit_status,
        "subjobs": len(array.indices) if array else None,
        "comment": comment(state, job),
        "wait_reason": _why_it_waits(state, job),
        "vnodes": vnodes_of(job),
    }


def _why_it_waits(state: State, job: Job) -> str | None:
    if aside := state.quarantine_of("job", job.id):
        return aside.comment
    if reason := wait_reason(state, job):
        return reason.comment if reason.never else reason.text
    return state.explanations.refusals.get(job.id)


def _sieve(session: Session, search: JobPagePayload) -> Sieve:
    """One pass for each condition that is given: several times faster than a predicate for each job."""
    caller = session.caller
    text = search.text.lower()
    states = set(search.state)
    sees_all = sees_all_jobs(session.state, caller)

    def sieve(jobs: list[Job]) -> list[Job]:
        for owner in filter(None, (search.owner, "" if sees_all else caller.user)):
            jobs = [job for job in jobs if job.owner == owner]
        if search.state:
            jobs = [job for job in jobs if job.state in states]
        if search.queue:
            jobs = [job for job in jobs if job.queue == search.queue]
        if text:
            jobs = [j for j in jobs if j.id.startswith(text) or text in j.name.lower() or text in j.owner]
        return jobs if search.subjobs else [job for job in jobs if job.index is None]

    return sieve


async def _live(
    session: Session, search: JobPagePayload, sieve: Sieve
) -> tuple[list[Job], JobPlace | None, int]:
    everything = list(session.state.jobs.values())
    total = 0
    first: list[Job] = []  # one more than the page, to know whether another follows
    least = search.after[0]
    most = LARGEST
    for at in range(0, len(everything), JOBS_PER_TURN):
        matching = sieve(everything[at : at + JOBS_PER_TURN])
        total += len(matching)
        first += [job for job in matching if least <= job.number <= most and job.key > search.after]
        first = sorted(first, key=attrgetter("key"))[: search.limit + 1]
        if len(first) > search.limit:
            most = first[-1].number
        await asyncio.sleep(0)
    return first[: search.limit], first[-2].key if len(first) > search.limit else None, total
