"""A part of a running job's output from its MOM, and where the file goes afterwards."""

from base64 import b64encode
from typing import Annotated, Literal

from msgspec import Meta

from pbspy.ifl import errors
from pbspy.ifl.calls.insight import OutputAnswer, StreamName
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Job
from pbspy.server.requests.insight.finding import Payload, own_job
from pbspy.server.session import Session


class OutputPayload(Payload, frozen=True):
    job: str
    stream: StreamName = "stdout"
    attempt: int = 0  # that `offset` is about; any other is read from its start
    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0


async def excerpt(session: Session, asked: OutputPayload) -> OutputAnswer:
    job = await own_job(session, asked.job)
    if job.array:
        example = job.subjob_id(next(iter(job.array.indices)))
        raise PbsError(errors.INVALID_REQUEST, f"An array has no output; name a subjob, such as {example}")
    if job.interactive is not None:
        raise PbsError(errors.INVALID_REQUEST, f"{job.id} is interactive, so its output is not kept")
    letter = "o" if asked.stream == "stdout" else "e"
    reply = _whereabouts(job, letter if job.join == "n" else job.join[0])
    if job.run and not job.finished:
        mom = job.run.first_mom
        moms = session.services.moms
        link = moms.links.get(mom)
        offset = asked.offset if asked.attempt == job.attempts else 0
        found = link and await moms.excerpts.fetch(mom, link.send, job.run_id, "oe".index(letter), offset)
        if not found:
            reply["problem"] = f"the MOM of {mom} does not answer"
        else:
            reply["data"] = b64encode(found.data).decode()
            reply["in_place"] = found.in_place
            reply["problem"] = found.problem
    return reply


def _state_of(job: Job) -> Literal["waiting", "running", "finished"]:
    if job.finished:
        return "finished"
    return "running" if job.run else "waiting"


def _whereabouts(job: Job, letter: str) -> OutputAnswer:
    host, _, path = (job.output_path if letter == "o" else job.error_path).partition(":")
    if job.index is not None:
        path = path.replace("^array_index^", str(job.index))
    if path.endswith("/"):
        path += f"{job.id}.{'OU' if letter == 'o' else 'ER'}"
    return {
        "job": job.id,
        "state": _state_of(job),
        "attempt": job.attempts,
        "appends": job.output_begun,  # the file already has the output of earlier attempts
        "host": host,
        "path": path,
        "kept": letter in job.keep and "d" not in job.keep,
        "comment": job.comment,
        "data": "",
        "in_place": False,
        "problem": "",
    }
