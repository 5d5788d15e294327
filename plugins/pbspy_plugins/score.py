"""Order jobs by a Python function with the variables of Cobalt's utility functions. In `sched_priv/plugins`:

@job_score
def wfp(queued_time, wall_time, size):
    return (queued_time / wall_time) ** 3 * size
"""

import inspect
import math
from collections.abc import Callable

from pbspy.sched.api import Cluster, JobShape, SortKey, Stage, hookimpl

__all__ = ["job_score"]

# Each with the field that jobs must have in common to share its value, and how it is found.
_VARIABLES: dict[str, tuple[str, Callable[[JobShape, Cluster], object]]] = {
    "queued_time": ("queued", lambda shape, cluster: max(0, cluster.now - shape.job.queued)),
    "wall_time": ("", lambda shape, cluster: shape.requests("walltime")),
    "size": ("", lambda shape, cluster: shape.requests("nodect")),
    "ncpus": ("", lambda shape, cluster: shape.requests("ncpus")),
    "machine_size": ("", lambda shape, cluster: len(cluster.nodes)),
    "user_name": ("user", lambda shape, cluster: shape.job.user),
    "project": ("project", lambda shape, cluster: shape.job.project),
    "queue": ("", lambda shape, cluster: shape.queue.name),
    "queue_priority": ("", lambda shape, cluster: shape.queue.priority or 0),
    "jobid": ("id", lambda shape, cluster: shape.job.number),
    "job": ("id", lambda shape, cluster: shape.job),
}


def job_score(function: Callable[..., float]) -> type:
    """Make a policy of `function`, which takes any of the variables by name. The highest score goes first."""
    names = list(inspect.signature(function).parameters)
    if unknown := [name for name in names if name not in _VARIABLES]:
        raise TypeError(f"{function.__name__} takes {unknown[0]}; a score may take {', '.join(_VARIABLES)}")

    def rank(shape: JobShape, cluster: Cluster) -> float:
        try:
            score = float(function(**{name: _VARIABLES[name][1](shape, cluster) for name in names}))
        except ArithmeticError:  # one job without a walltime must not undo the order of the rest
            return 0
        return 0 if math.isnan(score) else -score

    class Score:
        @hookimpl
        def job_fields(self) -> list[str]:
            return [field for name in names if (field := _VARIABLES[name][0])]

        @hookimpl
        def sort_keys(self, cluster: Cluster) -> list[SortKey]:
            return [SortKey(Stage.SCORE, lambda shape: rank(shape, cluster))]

    # The scheduler takes up the classes that a plugin's own module defines.
    return type(function.__name__, (Score,), {"__module__": function.__module__})
