"""Finished jobs as typed rows, newest first."""

import asyncio
import time
from itertools import islice
from typing import Annotated, Literal

from msgspec import Meta

from pbspy.ifl import errors
from pbspy.ifl.calls.insight import HistoryAnswer, HistoryRow, SubjobCounts
from pbspy.ifl.errors import PbsError
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job
from pbspy.model.values import amount
from pbspy.server.commits.archive import PAGE
from pbspy.server.core.lookup import recorded_subjobs
from pbspy.server.requests.insight.finding import Payload, sees_all_jobs, visible_job
from pbspy.server.requests.vnodes import vnodes_of
from pbspy.server.session import Session
from pbspy.server.store.interface import Cursor, HistorySearch

ROWS_PER_TURN = 10  # of the event loop: see `benchmarks/history.py`
SPANS_PER_TURN = 1000
PAGE_SECONDS = 0.3
FAILURES_SHOWN = 100
_LAST = 2**62

Number = Annotated[int, Meta(ge=-1, le=_LAST)]
Name = Annotated[str, Meta(max_length=1024, pattern=r"^[^\x00-\x1f]*\Z")]


class HistoryPayload(Payload, frozen=True):
    since: Number = 0
    until: Number = _LAST  # the first second that is left out
    user: Name = ""
    project: Name = ""
    queue: Name = ""
    failed: bool = False
    arrays: Literal["whole", "subjobs"] = "whole"
    limit: Annotated[int, Meta(ge=1, le=PAGE)] = 100
    after: tuple[Number, Number, Number] | None = None  # `next` of the page before


class SummaryPayload(Payload, frozen=True):
    job: str


async def page(session: Session, asked: HistoryPayload) -> HistoryAnswer:
    """A page may be short or empty, if few jobs match; only a `next` of null ends the history."""
    server = session.state.server
    caller = session.caller
    archive = session.site.archive
    if not server.job_history_enable:
        raise PbsError(errors.NO_HISTORY)
    restricted = not sees_all_jobs(session.state, caller)
    if restricted and asked.user not in ("", caller.user):
        raise PbsError(errors.UNAUTHORIZED, "This server shows users only their own jobs")
    cursor: Cursor | None = asked.after or (asked.until, -1, -1)
    owner = caller.user if restricted else asked.user
    kinds: Literal["jobs", "all"] = "jobs" if asked.arrays == "whole" else "all"
    rows: list[HistoryRow] = []
    await session.site.durable()
    deadline = time.monotonic() + PAGE_SECONDS
    while cursor and len(rows) < asked.limit and time.monotonic() < deadline:
        wanted = HistorySearch(asked.since, cursor, owner, asked.project, asked.queue, asked.failed, kinds)
        found = await archive.search(wanted)
        cursor = found[-1][0] if found else None
        for place, job in found:
            if job and not (job.array and kinds == "all"):
                rows.append(await _row_in_good_time(job))
                if len(rows) == asked.limit:
                    cursor = place
                    break
                if len(rows) % ROWS_PER_TURN == 0:
                    await asyncio.sleep(0)
    return {"jobs": rows, "next": cursor}


async def summary(session: Session, asked: SummaryPayload) -> HistoryRow:
    """One job's row, live or finished. An array's also lists its first failures."""
    job = await visible_job(session, asked.job)
    row = await _row_in_good_time(job)
    counts = row["array"]
    if job.array and counts:
        for subjob in recorded_subjobs(session.state, job):
            counts["ok"] -= 1
            counts["running" if subjob.run else "waiting"] += 1
        keys = [(job.number, index) for index in islice(job.array.failed, FAILURES_SHOWN)]
        stored = await session.site.archive.finished(keys)
        row["failures"] = [row_of(stored[key]) for key in keys if key in stored]
    return row


async def _row_in_good_time(job: Job) -> HistoryRow:
    """An array's failures may be scattered over a million indices."""
    if job.array and len(job.array.failed.spans) + len(job.array.deleted.spans) > SPANS_PER_TURN:
        return await asyncio.to_thread(row_of, job)
    return row_of(job)


def outcome_of(job: Job) -> Literal["ok", "failed", "deleted"] | None:
    if not job.finished:
        return None
    if job.deleted_by or job.exit_status is None:
        return "deleted"
    return "ok" if job.exit_status == 0 else "failed"


def row_of(job: Job) -> HistoryRow:
    """Times are seconds, since the epoch or in all; memory is bytes."""
    run = job.run
    array = job.array
    asked = job.resources
    used = run.resources_used() if run else {}
    started = array.started if array else None
    if run:
        started = run.started
    return {
        "id": job.id,
        "name": job.name,
        "user": job.owner,
        "project": job.project,
        "account": job.account,
        "queue": job.queue,
        "state": job.state,
        "outcome": outcome_of(job),
        "exit_status": job.exit_status,
        "submitted": job.created,
        "started": started,
        "ended": job.ended,
        "wait": None if started is None else max(0, started - job.created),
        "nodes": len({seat.host for seat in run.seats}) if run else None,
        "vnodes": vnodes_of(job),
        "ncpus": amount(asked.get("ncpus")),
        "ngpus": amount(asked.get("ngpus")),
        "walltime": amount(used["walltime"]) if "walltime" in used else None,
        "walltime_requested": job.walltime,
        "cput": amount(used["cput"]) if "cput" in used else None,
        "mem": amount(used["mem"]) if run else None,
        "mem_requested": amount(asked["mem"]) if "mem" in asked else None,
        "comment": job.comment,
        "array": _counts(array.indices, array.pending, array.failed, array.deleted) if array else None,
    }


def _counts(indices: IndexSet, pending: IndexSet, failed: IndexSet, deleted: IndexSet) -> SubjobCounts:
    return {
        "total": len(indices),
        "ok": len(indices) - len(pending) - len(failed) - len(deleted),
        "failed": len(failed),
        "deleted": len(deleted),
        "running": 0,
        "waiting": len(pending),
        "failed_indices": str(failed) if failed else "",
    }
