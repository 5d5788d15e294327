"""Stop idle nodes with the site's command, and start them again for jobs that wait.

A node's comment holds its state. It goes offline one period before it is stopped, so that no job
can start on it in between.
"""

import logging
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

from pbspy.hooks.api import Chunk, Duration, Event, Job, Node, Settings, Size, hookimpl
from pbspy.model.values import Resources, Value, amount

DRAINING, ASLEEP, WAKING = (f"power saving: {word}" for word in ("about to stop", "stopped", "starting"))
_JOBS_CONSIDERED = 1000
_NOT_ON_NODES = ("mpiprocs", "ompthreads", "aoe")


class Plugin(Settings, frozen=True):
    stop: tuple[str, ...]  # "{node}" stands for the node's name
    start: tuple[str, ...]
    idle: Duration = Duration(1800)
    spare: int = 0  # idle nodes to keep running
    boot: Duration = Duration(900)  # after this, a node that was started is no longer counted on
    timeout: Duration = Duration(10)  # for each command

    @hookimpl
    def periodic(self, event: Event) -> None:
        now, jobs = time.time(), list(event.site.jobs())
        every = list(event.site.nodes())
        nodes = [n for n in every if n.usable or _asleep(n) or self._on_its_way(n, now)]
        stopped = {queue.name for queue in event.site.queues() if not queue.started}
        jobs = [job for job in jobs if job.run or not (job.queue in stopped or job.in_routing_queue)]
        needed = _needed(jobs, sorted(nodes, key=_asleep), {node.queue for node in every})
        busy = {share.node for job in jobs if job.run for chunk in job.run.placement for share in chunk}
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


def _needed(jobs: list[Job], nodes: list[Node], with_nodes: set[str | None]) -> set[str]:
    """The nodes that the waiting jobs would take, first fit, with running nodes tried first.

    The queues `with_nodes` of their own use no others.
    """
    free = {node.name: dict(node.available) for node in nodes}
    for job in jobs:
        for share in (share for chunk in job.run.placement for share in chunk) if job.run else ():
            if share.node in free:
                free[share.node] = _less(free[share.node], share.resources, job)
    needed: set[str] = set()
    refused: list[tuple[object, ...]] = []
    for job in islice(_waiting(jobs), _JOBS_CONSIDERED):
        if (shape := (job.queue, job.chunks, job.place)) in refused:
            continue
        queue = job.queue if job.queue in with_nodes else None
        if taken := _place(job, [node for node in nodes if node.queue == queue], free):
            free |= taken
            needed |= taken.keys()
        else:
            refused.append(shape)
    return needed


def _waiting(jobs: list[Job]) -> Iterable[Job]:
    for job in jobs:
        if job.state in "QB":
            yield from repeat(job, min(len(job.array.ready), _JOBS_CONSIDERED) if job.array else 1)


def _place(job: Job, nodes: list[Node], free: dict[str, Resources]) -> dict[str, Resources]:
    nodes = [n for n in nodes if not n.is_exclusive_for(job.place.sharing) or free[n.name] == n.available]
    if job.place.arrangement != "pack":
        return _fit(job, nodes, free)
    hosts = defaultdict(list)
    for node in nodes:
        hosts[node.host].append(node)
    return next(filter(None, (_fit(job, host, free) for host in hosts.values())), {})


def _fit(job: Job, nodes: list[Node], free: dict[str, Resources]) -> dict[str, Resources]:
    """What is left on each node that the job would use; empty if it does not fit."""
    taken: dict[str, Resources] = {}
    scatter = job.place.arrangement in ("scatter", "vscatter")
    for chunk in job.chunks:
        left = chunk.count
        for node in nodes:
            has = taken.get(node.name, free[node.name])
            while left and _offers(has, chunk) and not (scatter and node.name in taken):
                has = taken[node.name] = _less(has, chunk.resources)
                left -= 1
            if not left:
                break
        else:
            return {}
    return {name: {} for name in taken} if job.place.sharing.startswith("excl") else taken


def _offers(has: Resources, chunk: Chunk) -> bool:
    def enough(offered: Value | None, asked: Value) -> bool:
        if _is_amount(asked):
            return amount(offered) >= amount(asked)
        words = set(offered) if isinstance(offered, tuple) else {offered or False}
        return words.issuperset(asked) if isinstance(asked, tuple) else asked in words

    asked = {name: value for name, value in chunk.resources.items() if name not in _NOT_ON_NODES}
    if "vmem" not in has:  # unlimited, to the scheduler
        asked.pop("vmem", None)
    return bool(has) and all(enough(has.get(name), value) for name, value in asked.items())


def _is_amount(value: Value) -> bool:
    return isinstance(value, Size | int | float) and not isinstance(value, bool)


def _less(has: Resources, used: Resources, by: Job | None = None) -> Resources:
    if by and by.place.sharing.startswith("excl"):
        return {}
    return has | {
        name: amount(has[name]) - amount(v) for name, v in used.items() if name in has and _is_amount(v)
    }
