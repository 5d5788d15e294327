"""What to submit to run a job's failures again. The client submits it, so every check and hook applies."""

import json

from pbspy.ifl import errors
from pbspy.ifl.calls.insight import ResubmissionHead
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.environment import parse_variables
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.record import replace
from pbspy.server.core.jobs.demand import own_resources
from pbspy.server.core.jobs.paths import with_paths
from pbspy.server.core.state import State
from pbspy.server.requests.insight.finding import Payload, own_job
from pbspy.server.requests.insight.history import outcome_of
from pbspy.server.requests.insight.scripts import send_ahead
from pbspy.server.session import Session

# These are about the first submission only.
_NOT_REPEATED = ("depend", "Execution_Time", "Hold_Types", "run_count", "create_resv_from_job")


class RetryPayload(Payload, frozen=True):
    job: str
    deleted: bool = False  # also the subjobs that were deleted before they ran


async def resubmission(session: Session, asked: RetryPayload) -> str:
    """A `Resubmission` as JSON. A long script goes ahead in parts, and only the rest is returned."""
    job = await own_job(session, asked.job)
    indices = _to_repeat(job, asked.deleted)
    if job.interactive is not None:
        raise PbsError(errors.NOT_RERUNNABLE, f"{job.id} was interactive")
    script = await session.site.archive.script(job)
    attributes = _attributes(session.state, job)
    if indices:
        attributes["array_indices_submitted"] = str(indices)
    head: ResubmissionHead = {
        "job": job.id,
        "indices": str(indices) if indices else None,
        "queue": _queue(session.state, job),
        "attributes": attributes,
    }
    text = json.dumps(head).removesuffix("}") + ', "script": "'
    return await send_ahead(session, text, script) + '"}'


def _to_repeat(job: Job, deleted: bool) -> IndexSet | None:
    if job.array:
        if indices := job.array.failed | job.array.deleted if deleted else job.array.failed:
            return indices
        more = f"; {len(job.array.deleted)} were deleted before they ran" if job.array.deleted else ""
        raise PbsError(errors.BAD_STATE, f"No subjob of {job.id} has failed{more}")
    if outcome_of(job) in (None, "ok"):
        raise PbsError(errors.BAD_STATE, f"{job.id} {'succeeded' if job.finished else 'has not finished'}")
    return None if job.index is None else IndexSet.of(job.index)


def _attributes(state: State, job: Job) -> dict[str, str]:
    """What a user may give. Whatever the server or a manager added is left to be worked out again."""
    own = own_resources(job)
    own = {n: v for n, v in own.items() if n in state.catalog and not set(state.catalog[n].flags) & set("ri")}
    if "min_walltime" in own:
        own.pop("walltime", None)
    output_path, error_path = _paths(job)
    job = replace(job, resources=own, output_path=output_path, error_path=error_path)
    return {
        f"{name}.{resource}" if resource else name: value
        for name, resource, value, _ in JOB_ATTRIBUTES.view(Role.USER).show(job)
        if JOB_ATTRIBUTES.find(name).write == Role.USER and name not in _NOT_REPEATED
    }


def _paths(job: Job) -> list[str]:
    """A path that was made from the job's number is to be made from the new one."""
    default = with_paths(replace(job, output_path="", error_path=""))
    suffix = ""
    number = job.id
    if job.array or job.index is not None:
        suffix = "" if job.array else ".^array_index^"
        number = job.script_id.replace("[]", "[^array_index^]")
    return [
        "" if path == usual + suffix else path.replace(number, "${PBS_JOBID}")
        for path, usual in ((job.output_path, default.output_path), (job.error_path, default.error_path))
    ]


def _queue(state: State, job: Job) -> str:
    queue = state.queues.get(job.queue)
    if queue and not queue.from_route_only:
        return queue.name
    first = parse_variables(job.variables).get(b"PBS_O_QUEUE", b"").decode(errors="replace")
    return first if first in state.queues else ""
