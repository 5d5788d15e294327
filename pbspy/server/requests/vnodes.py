"""Where a job runs or ran, in brief."""

from itertools import islice

from pbspy.ifl.calls.insight import VnodesInBrief
from pbspy.model.job import Job
from pbspy.model.reservation import nodes_of

NAMES_SHOWN = 2


def vnodes_of(job: Job) -> VnodesInBrief | None:
    if job.run is None:
        return None
    names = dict.fromkeys(nodes_of(job.run.placement))
    return {"count": len(names), "first": list(islice(names, NAMES_SHOWN))}
