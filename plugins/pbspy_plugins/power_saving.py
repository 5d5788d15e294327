"""Stop idle nodes with the site's command, and start them again for jobs that wait.

A node's comment holds its state. It goes offline one period before it is stopped, so that no job
can start on it in between.
"""

import logging
import subprocess
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

from pbspy.hooks.api import Duration, Event, Job, Node, Settings, Size, hookimpl
from pbspy.model.record import replace
from pbspy.model.reservation import nodes_of
from pbspy.model.resources import BUILT_IN, Catalog, Resource
from pbspy.model.stages.job import READY
from pbspy.model.values import Value
from pbspy.sched.api import FirstFit

DRAINING = "power saving: about to stop"
ASLEEP = "power saving: stopped"
WAKING = "power saving: starting"
_JOBS_CONSIDERED = 1000


class Plugin(Settings, frozen=True):
    stop: tuple[str, ...]  # "{node}" stands for the node's name
    start: tuple[str, ...]
    idle: Duration = Duration(1800)
    spare: int = 0  # idle nodes to keep running
    boot: Duration = Duration(900)  # after this, a node that was started is no longer counted on
    timeout: Duration = Duration(10)  # for each command

    @hookimpl
    def periodic(self, event: Event) -> None:
        now = time.time()
        stopped = {queue.name for queue in event.site.queues() if not queue.started}
        jobs = [j for j in event.site.jobs() if j.run or not (j.queue in stopped or j.in_routing_queue)]
        nodes: list[Node] = []  # those that work, or would once started
        lost: list[Node] = []
        for node in event.site.nodes():
            if node.usable or _asleep(node) or self._on_its_way(node, now):
                nodes.append(node)
            else:
                lost.append(node)
        needed = _needed(jobs, nodes, lost)
        busy = {name for job in jobs if job.run for name in nodes_of(job.run.placement)}
        wanted = busy | needed | _reserved(event, now + self.boot)
        ours = [node for node in nodes if node.poweroff_eligible]
        for node in ours:
            draining = node.comment == DRAINING and not node.down
            if (node.comment == WAKING and not node.down) or (draining and node.name in wanted):
                _mark(event, node, "free", None)
        for node in self._run(event, self.start, [n for n in ours if _asleep(n) and n.name in wanted]):
            _mark(event, node, "free", WAKING)
        unwanted = [node for node in ours if node.name not in wanted and not _asleep(node)]
        for node in self._run(event, self.stop, [node for node in unwanted if node.comment == DRAINING]):
            _mark(event, node, "offline", ASLEEP)
        for node in [node for node in unwanted if node.usable][self.spare :]:
            if not node.comment and now - max(node.last_used or 0, node.state_changed or 0) >= self.idle:
                _mark(event, node, "offline", DRAINING)

    def _on_its_way(self, node: Node, now: float) -> bool:
        starting = node.comment == WAKING and not node.offline and now - (node.state_changed or 0) < self.boot
        return starting or node.comment == DRAINING

    def _run(self, event: Event, command: tuple[str, ...], nodes: list[Node]) -> list[Node]:
        """The nodes for which the command worked. The others are tried again next time."""

        def attempt(node: Node) -> bool:
            words = [word.replace("{node}", node.name) for word in command]
            try:
                subprocess.run(words, check=True, timeout=self.timeout)
            except (OSError, subprocess.SubprocessError) as error:
                event.log(f"power saving: {node.name}: {error}", logging.WARNING)
                return False
            return True

        with ThreadPoolExecutor(64) as pool:
            return [node for node, worked in zip(nodes, pool.map(attempt, nodes), strict=True) if worked]


def _asleep(node: Node) -> bool:
    return node.offline and (node.comment == ASLEEP or (node.comment == DRAINING and node.down))


def _mark(event: Event, node: Node, state: str, comment: str | None) -> None:
    event.set_node(node.name, "state", state)
    event.set_node(node.name, "comment", comment)


def _reserved(event: Event, until: float) -> set[str]:
    soon = (each for each in event.site.reservations() if int(each.get("reserve_start", 0)) <= until)
    shares = (share for each in soon for share in each.get("resv_nodes", "").split("+"))
    return {share.strip("()").partition(":")[0] for share in shares}


def _needed(jobs: list[Job], nodes: list[Node], lost: list[Node]) -> set[str]:
    """Those of `nodes` that the waiting jobs would take, with running nodes tried first."""
    all_up = [replace(n, offline=False, down=False, maintenance=False) for n in sorted(nodes, key=_asleep)]
    # A lost node takes no job, but its queue still uses no nodes other than its own.
    first_fit = FirstFit([*all_up, *lost], _catalog(jobs, nodes), running=jobs)
    needed: set[str] = set()
    refused: list[tuple[object, ...]] = []
    for job in islice(_waiting(jobs), _JOBS_CONSIDERED):
        request = job.queue, job.chunks, job.place
        if request in refused:
            continue
        placement = first_fit.place(job)
        if placement is None:
            refused.append(request)
        else:
            needed.update(nodes_of(placement))
    return needed


def _waiting(jobs: list[Job]) -> Iterable[Job]:
    """An array comes once for each subjob that is ready."""
    for job in jobs:
        if job.state not in READY:
            continue
        if job.array:
            yield from repeat(job, min(len(job.array.ready), _JOBS_CONSIDERED))
        else:
            yield job


def _catalog(jobs: list[Job], nodes: list[Node]) -> Catalog:
    """A hook is not shown how the site defines its resources, so each is judged by a value of it."""
    values: dict[str, Value] = {}
    for job in jobs:
        for chunk in job.chunks:
            values |= chunk.resources
    for node in nodes:
        values |= node.available
    return {**{name: _resource_with(name, value) for name, value in values.items()}, **BUILT_IN}


def _resource_with(name: str, value: Value) -> Resource:
    match value:
        case bool():
            return Resource(name, "boolean", "h")
        case Size():
            return Resource(name, "size", "nh")
        case int() | float():
            return Resource(name, "float", "nh")
    return Resource(name, "string_array", "h")
