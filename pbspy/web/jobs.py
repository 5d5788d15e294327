"""The routes for jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, Field

from pbspy.ifl import protocol
from pbspy.ifl.calls.web import JOB_PAGE, JOB_SUMMARY, JobPageQuery
from pbspy.model.job import JobState
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.web.access import Pbs
from pbspy.web.attributes import Shown, catalog_of, typed
from pbspy.web.refusals import advice, explained
from pbspy.web.submission import Alteration, NewJob, drafted

router = APIRouter(prefix="/jobs", tags=["jobs"])

JobId = Annotated[
    str, Path(pattern=r"^[0-9]{1,18}(\[[0-9]{0,10}\])?(\.[-A-Za-z0-9_.]{1,255})?$", examples=["0"])
]
HoldTypes = Annotated[str, Query(pattern="^[uos]{1,3}$", description="As after qhold -h")]


class Vnodes(BaseModel):
    """Where a job runs or ran."""

    count: int
    first: list[str] = Field(description="The names of up to two")


class JobSummary(BaseModel):
    """Times are seconds since 1970. The resources are totals, for one subjob if this is an array."""

    id: str
    name: str
    owner: str
    state: JobState
    queue: str
    project: str
    chunks: int
    ncpus: int
    ngpus: int
    mem: int | None = Field(description="Bytes")
    walltime: int | None = Field(description="Seconds")
    submitted: int
    estimated_start: int | None
    started: int | None
    ended: int | None
    exit_status: int | None
    subjobs: int | None = Field(description="How many an array has")
    comment: str | None
    wait_reason: str | None = Field(None, description="What keeps it waiting now, if that is known")
    vnodes: Vnodes | None = None


class Job(JobSummary):
    attributes: Shown


class JobPage(BaseModel):
    items: list[JobSummary]
    next: str | None = Field(description="The `after` of the next page; null on the last")
    total: int = Field(description="How many match")


class Search(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    after: str = Field(
        "", pattern=r"^([0-9]{1,18}(_[0-9]{1,10})?)?$", description="`next` of the page before"
    )
    state: str = Field("", pattern="^[QHWRSEBFX]{0,9}$", description="Any of these letters")
    owner: str = Field("", max_length=256)
    queue: str = Field("", max_length=256)
    text: str = Field("", max_length=256, description="A part of the name or owner, or the start of the id")
    subjobs: bool = Field(False, description="Also the subjobs that have started")


class Accepted(BaseModel):
    id: str
    warnings: list[str]


@router.get("", response_model=JobPage)
def list_jobs(pbs: Pbs, search: Annotated[Search, Query()]) -> Any:
    """The live jobs, by number."""
    number, _, index = search.after.partition("_")
    query = JobPageQuery(
        after=(int(number or -1), int(index or -1)),
        limit=search.limit,
        state=search.state,
        owner=search.owner,
        queue=search.queue,
        text=search.text,
        subjobs=search.subjobs,
    )
    page = JOB_PAGE.make(pbs, query)
    following = None if page["next"] is None else "{}_{}".format(*page["next"]).removesuffix("_-1")
    return {**page, "next": following}


@router.post("", status_code=201)
def submit_job(pbs: Pbs, wish: NewJob, response: Response) -> Accepted:
    """As qsub. The job is stored before the answer is sent."""
    job, changes = drafted(pbs, wish)
    with explained(pbs, changes.fields):
        job_id = pbs.submit(changes.on_the_wire(), job.script, job.queue)
    response.headers["Location"] = f"jobs/{job_id}".replace("[]", "%5B%5D")
    return Accepted(id=job_id, warnings=job.hints + advice(pbs))


@router.get("/{id}", response_model=Job)
def show_job(pbs: Pbs, id: JobId) -> Any:
    """A live job, or one in the history."""
    job = JOB_SUMMARY.make(pbs, id)
    history = pbs.status_server(["job_history_enable"]).as_dict().get("job_history_enable") == "True"
    [status] = pbs.status(protocol.STATUS_JOB, job["id"], extension="x" if history else "")
    return {**job, "attributes": typed(status, JOB_ATTRIBUTES, catalog_of(pbs))}


@router.patch("/{id}")
def alter_job(pbs: Pbs, id: JobId, alteration: Alteration) -> Accepted:
    """As qalter: all of the changes are made, or none."""
    job_id = JOB_SUMMARY.make(pbs, id)["id"]
    changes = alteration.changes()
    with explained(pbs, changes.fields):
        pbs.alter_job(job_id, changes.on_the_wire())
    return Accepted(id=job_id, warnings=advice(pbs))


@router.delete("/{id}", status_code=204)
def delete_job(pbs: Pbs, id: JobId, force: bool = False) -> None:
    """As qdel. The job stays in the history."""
    pbs.delete_job(id, "force" if force else "")


@router.post("/{id}/hold", status_code=204)
def hold_job(pbs: Pbs, id: JobId, types: HoldTypes = "u") -> None:
    pbs.hold_job(id, types)


@router.post("/{id}/release", status_code=204)
def release_job(pbs: Pbs, id: JobId, types: HoldTypes = "u") -> None:
    pbs.release_job(id, types)


@router.post("/{id}/requeue", status_code=204)
def requeue_job(pbs: Pbs, id: JobId, force: bool = False) -> None:
    """As qrerun."""
    pbs.rerun_job(id, force=force)
