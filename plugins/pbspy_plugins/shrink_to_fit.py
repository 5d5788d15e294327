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
    limits = (amount(rules.resources_max.get("walltime")) for rules in (shape.queue, cluster.server))
    longest = shape.requests("max_walltime") or next(filter(None, limits), LONGEST)
    return int(shape.requests("min_walltime")), int(longest)
