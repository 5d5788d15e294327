"""First in, first out, among jobs that no other policy tells apart."""

from operator import attrgetter

from pbspy.sched.api import SortKey, Stage, hookimpl


@hookimpl
def sort_keys() -> list[SortKey]:
    # The id puts a subjob that was requeued before its array, which stands for those yet to start.
    return [SortKey(Stage.ARRIVAL, attrgetter("job.rank", "job.number", "job.id"))]
