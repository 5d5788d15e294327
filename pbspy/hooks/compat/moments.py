"""A job's attributes as PBS has them at the moment of each event."""

from collections.abc import Iterator

from pbspy.hooks.messages.calls import Call
from pbspy.model.attributes import SET, Change, Role
from pbspy.model.chunks import Placement, Share, format_placement
from pbspy.model.hook_events import MOM_EVENTS
from pbspy.model.job import Job, Substate
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.record import replace
from pbspy.model.run import format_seats

_VIEW = JOB_ATTRIBUTES.view(Role.SERVER)
_MOM_PORT = 15002  # what scripts that cut `exec_host2` apart expect to find
_EXITED, _RERUN = 53, 63  # substates


def job_as_shown(job: Job, call: Call) -> Iterator[Change]:
    event = call.event
    if event == "runjob":
        yield from _VIEW.show(_before_start(job))
        yield "exec_vnode", "", format_placement(_as_proposed(job)), SET
        return
    yield from _VIEW.show(call.last_run or job)
    if event == "jobobit":
        yield "job_state", "", "E", SET
        yield "substate", "", str(_RERUN if call.last_run else _EXITED), SET
    elif event in MOM_EVENTS and job.run:
        seats = tuple(replace(seat, host=f"{seat.host}:{_MOM_PORT}", alias="") for seat in job.run.seats)
        yield "exec_host2", "", format_seats(seats), SET


def _as_proposed(job: Job) -> Placement:
    """That is how a hook tells that the start would provision nodes: their shares name the image."""
    if not (job.run and job.run.provisioning):
        return job.run.placement if job.run else ()
    images = (
        {"aoe": chunk.resources["aoe"]} if "aoe" in chunk.resources else {}
        for chunk in job.chunks
        for _ in range(chunk.count)
    )
    return tuple(
        tuple(Share(share.node, image | share.resources) for share in shares)
        for image, shares in zip(images, job.run.placement, strict=True)
    )


def _before_start(job: Job) -> Job:
    earlier_runs = job.run_count - 1 if job.run_count else 0
    return replace(
        job,
        run=None,
        state="Q",
        substate=Substate.QUEUED,
        attempts=job.attempts - 1,
        run_count=earlier_runs or None,
        comment=None,
    )
