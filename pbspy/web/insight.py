"""The routes for why a job waits, and for finished jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from pbspy.ifl.calls.insight import HISTORY, HistoryQuery
from pbspy.ifl.calls.why import WHY
from pbspy.web.access import Pbs
from pbspy.web.jobs import JobId, Vnodes

router = APIRouter(tags=["jobs"])

_LAST_MOMENT = 2**35

Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f]*$", max_length=256)]


class Cause(BaseModel):
    kind: str
    text: str
    culprit: str | None = Field(description="The job, limit or reservation behind it")


class Obstacle(BaseModel):
    kind: str
    id: str | None = Field(description="Null if the caller may not see it")
    user: str | None
    start: int | None
    end: int | None


class NodeGroup(BaseModel):
    reason: str
    count: int
    names: list[str] = Field(description="The first few")


class Remedy(BaseModel):
    commands: list[str]
    role: str = Field(description="Who may run them")


class Why(BaseModel):
    verdict: str = Field(description="waiting, never, starts, running or finished")
    causes: list[Cause]
    obstacles: list[Obstacle]
    nodes: list[NodeGroup]
    position: int | None
    waiting: int | None
    start: int | None
    start_after: int | None = Field(description="A lower bound, where there is no estimate")
    remedies: list[Remedy]


class FinishedJob(BaseModel):
    """Times are seconds since 1970, durations seconds, and memory bytes."""

    id: str
    name: str
    owner: str = Field(validation_alias="user")
    state: str
    queue: str
    project: str | None
    outcome: str | None = Field(description="ok, failed or deleted")
    exit_status: int | None
    submitted: int
    started: int | None
    ended: int | None
    ncpus: int | None
    ngpus: int | None
    mem: int | None = Field(validation_alias="mem_requested")
    walltime: int | None = Field(validation_alias="walltime_requested")
    used_mem: int | None = Field(validation_alias="mem")
    used_walltime: int | None = Field(validation_alias="walltime")
    used_cput: int | None = Field(validation_alias="cput")
    comment: str | None
    vnodes: Vnodes | None = None


class HistoryPage(BaseModel):
    items: list[FinishedJob]
    next: str | None = Field(description="The `after` of the next page; null on the last")


class HistorySearch(BaseModel):
    limit: int = Field(100, ge=1, le=500)
    after: str = Field("", pattern=r"^([0-9]{1,18}_[0-9]{1,18}_(-1|[0-9]{1,18}))?$")
    since: int = Field(0, ge=0, le=_LAST_MOMENT, description="Ended at or after this time")
    until: int = Field(_LAST_MOMENT, ge=0, le=_LAST_MOMENT, description="Ended before this time")
    owner: Name = ""
    project: Name = ""
    queue: Name = ""
    failed: bool = False


@router.get("/jobs/{id}/why", response_model=Why)
def why(pbs: Pbs, id: JobId) -> Any:
    """As `pbspy why`. It costs the scheduler a trial run, so do not poll it."""
    return WHY.make(pbs, {"job": id})


@router.get("/history", response_model=HistoryPage)
def list_finished_jobs(pbs: Pbs, search: Annotated[HistorySearch, Query()]) -> Any:
    """The newest first. A page may be short or empty: only a null `next` marks the end."""
    query = HistoryQuery(
        limit=search.limit,
        since=search.since,
        until=search.until,
        user=search.owner,
        project=search.project,
        queue=search.queue,
        failed=search.failed,
    )
    if search.after:
        ended, number, index = map(int, search.after.split("_"))
        query["after"] = ended, number, index
    page = HISTORY.make(pbs, query)
    following = None if page["next"] is None else "_".join(map(str, page["next"]))
    return {"items": page["jobs"], "next": following}
