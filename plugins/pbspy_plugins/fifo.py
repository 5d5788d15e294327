"""First in, first out, among jobs that no other policy tells apart."""

from pbspy.sched.api import SortKey, Stage, hookimpl


@hookimpl
def sort_keys() -> list[SortKey]:
    return [SortKey(Stage.ARRIVAL, lambda shape: (shape.job.rank, shape.job.number))]
