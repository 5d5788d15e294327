"""strict_ordering: the first jobs that do not fit get a start time, and others may only fill in around it."""

from pbspy.model.values import parse_boolean
from pbspy.sched.api import FOREVER, Backfill, Cluster, JobShape, Setting, hookimpl

POLICIES = "easy", "shortest", "conservative"
# Planning costs the square of the number of top jobs, so even "all" needs a bound.
CONSERVATIVE_DEPTH = 250


def _policy(text: str) -> str:
    if text.lower() not in POLICIES:
        raise ValueError(f"{text!r} is not one of {', '.join(POLICIES)}")
    return text.lower()


STRICT_ORDERING = Setting("strict_ordering", parse_boolean, False)
BACKFILL = Setting("backfill", parse_boolean, True)
POLICY = Setting("backfill_policy", _policy, "easy")


@hookimpl
def settings() -> tuple[Setting[bool], Setting[bool], Setting[str]]:
    return STRICT_ORDERING, BACKFILL, POLICY


@hookimpl
def backfill(cluster: Cluster) -> Backfill | None:
    if not cluster.setting(STRICT_ORDERING):
        return None
    if not cluster.setting(BACKFILL):
        return Backfill(depth=0)
    policy = cluster.setting(POLICY)
    depth = cluster.server.backfill_depth
    if depth is None:
        depth = CONSERVATIVE_DEPTH if policy == "conservative" else 1
    queue_depths = {q.name: q.backfill_depth for q in cluster.queues.values() if q.backfill_depth is not None}
    return Backfill(depth, queue_depths, policy == "conservative", _length if policy == "shortest" else None)


def _length(shape: JobShape) -> float:
    for name in "soft_walltime", "walltime", "min_walltime":
        if name in shape.job.resources:
            return shape.requests(name)
    return FOREVER
