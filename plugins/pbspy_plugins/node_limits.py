"""A node's max_running, max_user_run, max_group_run and no_multinode_jobs."""

from collections import defaultdict
from collections.abc import Iterator

from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.sched.api import Cluster, Exclusion, JobShape, NodeSet, hookimpl

Who = tuple[str, str]  # the attribute that sets a limit, and the user or group that it counts


def _counted_as(job: Job) -> tuple[Who, ...]:
    return ("max_running", ""), ("max_user_run", job.user), ("max_group_run", job.group)


_REASONS = {
    "max_running": "Node has reached job run limit",
    "max_user_run": "Node has reached user run limit",
    "max_group_run": "Node has reached group run limit",
}


class NodeLimits:
    def __init__(self) -> None:
        self._layout = 0
        self._limited: dict[str, Node] = {}
        self._closed: dict[str, NodeSet] = {}  # by limit, the nodes where it is zero
        self._counts: dict[tuple[Who, str], int] = defaultdict(int)
        self._full: dict[Who, set[str]] = defaultdict(set)

    def _refresh(self, cluster: Cluster) -> None:
        if cluster.layout == self._layout:
            return
        self._layout = cluster.layout
        nodes = cluster.nodes_in(cluster.nodes)
        self._limited = {n.name: n for n in nodes if any(getattr(n, limit) is not None for limit in _REASONS)}
        self._closed = {
            limit: cluster.nodes_named(n.name for n in self._limited.values() if getattr(n, limit) == 0)
            for limit in _REASONS
        }
        self._counts.clear()
        self._full.clear()
        for job in cluster.running.values():
            self._count(job, 1)

    def _count(self, job: Job, change: int) -> None:
        if not self._limited or not job.run:
            return
        for name in {share.node for chunk in job.run.placement for share in chunk} & self._limited.keys():
            for who in _counted_as(job):
                if (limit := getattr(self._limited[name], who[0])) is not None:
                    self._counts[who, name] += change
                    if self._counts[who, name] >= limit:
                        self._full[who].add(name)
                    else:
                        self._full[who].discard(name)

    @hookimpl
    def job_started(self, job: Job) -> None:
        self._count(job, 1)

    @hookimpl
    def job_stopped(self, job: Job) -> None:
        self._count(job, -1)

    @hookimpl
    def steady(self) -> bool:
        return not self._limited

    @hookimpl
    def job_fields(self, cluster: Cluster) -> tuple[str, ...]:
        self._refresh(cluster)
        return ("user", "group") if self._limited else ()

    @hookimpl
    def exclude_nodes(self, shape: JobShape, cluster: Cluster) -> Exclusion | None:
        self._refresh(cluster)
        if not self._limited:
            return None
        reached = list(self._reached(shape.job, cluster))
        if not reached:
            return None
        reason, _ = max(reached, key=lambda each: len(each[1]))
        closed = any(self._closed.values())
        return Exclusion(NodeSet.union_of(nodes for _, nodes in reached), reason, preemption_helps=not closed)

    def _reached(self, job: Job, cluster: Cluster) -> Iterator[tuple[str, NodeSet]]:
        for who in _counted_as(job):
            if nodes := self._closed[who[0]] | cluster.nodes_named(self._full.get(who, ())):
                yield _REASONS[who[0]], nodes


class NoMultinodeJobs:
    def __init__(self) -> None:
        self._layout = 0
        self._nodes = NodeSet()

    @hookimpl
    def exclude_nodes(self, shape: JobShape, cluster: Cluster) -> Exclusion | None:
        if cluster.layout != self._layout:
            self._layout = cluster.layout
            nodes = cluster.nodes_in(cluster.nodes)
            self._nodes = cluster.nodes_named(node.name for node in nodes if node.no_multinode_jobs)
        job = shape.job
        # As in PBS, a job counts as multi-node if it could be: several chunks that are not packed.
        if self._nodes and job.place.arrangement != "pack" and sum(chunk.count for chunk in job.chunks) > 1:
            return Exclusion(self._nodes, "Node can not be used for multi-node jobs")
        return None
