"""A job with min_walltime gets the longest walltime, up to max_walltime, that lets it start now."""

from pbspy.model.values import amount
from pbspy.sched.api import Cluster, JobShape, hookimpl

# What PBS gives a job that sets no maximum: five years.
LONGEST = 5 * 365 * 86400


@hookimpl
def steady() -> bool:
    return True


@hookimpl
def walltime_range(shape: JobShape, cluster: Cluster) -> tuple[int, int] | None:
    if "min_walltime" not in shape.job.resources:
        return None
    limits = (
        shape.job.resources.get("max_walltime"),
        shape.queue.resources_max.get("walltime"),
        cluster.server.resources_max.get("walltime"),
    )
    longest = next((limit for limit in limits if limit is not None), LONGEST)
    return int(shape.requests("min_walltime")), int(amount(longest))
