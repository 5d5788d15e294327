"""Queues with a higher priority go first: one after another (`by_queue`), or in turns (`round_robin`)."""

from itertools import count
from operator import attrgetter

from pbspy.model.job import Job
from pbspy.model.values import parse_boolean
from pbspy.sched.api import Cluster, JobShape, Setting, SortKey, Stage, hookimpl

BY_QUEUE = Setting("by_queue", parse_boolean, True)
ROUND_ROBIN = Setting("round_robin", parse_boolean, False)
_QUEUE = attrgetter("job.queue")


class QueueOrder:
    def __init__(self) -> None:
        self._turns = count(1)
        # Kept between cycles, most of which start a single job.
        self._last_turn: dict[str, int] = {}

    @hookimpl
    def settings(self) -> list[Setting[bool]]:
        return [BY_QUEUE, ROUND_ROBIN]

    @hookimpl
    def sort_keys(self, cluster: Cluster) -> list[SortKey] | None:
        if len(cluster.queues) < 2:
            return None
        if cluster.setting(ROUND_ROBIN):
            return [SortKey(Stage.QUEUE, self._in_turns, _QUEUE)]
        return [SortKey(Stage.QUEUE, _one_after_another, _QUEUE)] if cluster.setting(BY_QUEUE) else None

    @hookimpl
    def job_started(self, job: Job) -> None:
        self._last_turn[job.queue] = next(self._turns)

    def _in_turns(self, shape: JobShape) -> tuple[int, int, int]:
        queue = shape.queue
        return -(queue.priority or 0), self._last_turn.get(queue.name, 0), queue.position


def _one_after_another(shape: JobShape) -> tuple[int, int]:
    return -(shape.queue.priority or 0), shape.queue.position
