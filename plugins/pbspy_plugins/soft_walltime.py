"""Plan with a job's soft_walltime. A job that outlasts it is given as much again."""

from pbspy.model.job import Job
from pbspy.model.values import amount
from pbspy.sched.api import Cluster, hookimpl


@hookimpl
def steady() -> bool:
    return True


@hookimpl
def expected_duration(job: Job, cluster: Cluster) -> int | None:
    if "soft_walltime" not in job.resources:
        return None
    soft = max(1, int(amount(job.resources["soft_walltime"])))
    elapsed = job.run.time_run(cluster.now) if job.run and job.run.holds_nodes else 0
    return (elapsed // soft + 1) * soft
