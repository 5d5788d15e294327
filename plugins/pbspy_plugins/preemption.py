"""Jobs at a higher level of preempt_prio go first, and may make running jobs of a lower one give way."""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from operator import attrgetter

from pbspy.model.job import Job
from pbspy.model.preempt_order import preempt_methods
from pbspy.model.values import parse_boolean, parse_duration
from pbspy.sched.api import Cluster, JobShape, Setting, SortKey, Stage, Victim, hookimpl

PREEMPTIVE = Setting("preemptive_sched", parse_boolean, True)
MIN_RUN_TIME = Setting("preempt_min_run_time", parse_duration, 0)

EXPRESS = "express_queue"
NORMAL = "normal_jobs"
FAIRSHARE = "fairshare"
SOFT_LIMITS = frozenset({"server_softlimits", "queue_softlimits"})


class Levels:
    """preempt_prio, parsed. Level 0 is the highest."""

    def __init__(self, text: str) -> None:
        self._levels = [frozenset(level.split("+")) for level in "".join(text.strip('"').split()).split(",")]
        if frozenset({NORMAL}) not in self._levels:
            self._levels.append(frozenset({NORMAL}))
        self.normal = self._levels.index(frozenset({NORMAL}))
        self.lowest = len(self._levels) - 1
        self.traits = frozenset().union(*self._levels)
        self.by_queue = self.traits <= {EXPRESS, NORMAL}  # nothing else decides a job's level

    def of(self, job: Job, cluster: Cluster, gone: Collection[Job] = ()) -> int:
        traits = set()
        queue = cluster.queues.get(job.queue)
        if queue and (queue.priority or 0) >= cluster.scheduler.preempt_queue_prio:
            traits.add(EXPRESS)
        if self.traits & SOFT_LIMITS:
            traits.update(f"{where}_softlimits" for where in cluster.soft_limits_passed(job, gone))
        if FAIRSHARE in self.traits and (over := cluster.term("fairshare_over")) and over(job):
            traits.add(FAIRSHARE)
        if not traits:
            return self.normal
        # The entry that says most about the job, and of those the highest.
        matches = [(-len(level), at) for at, level in enumerate(self._levels) if level <= traits]
        return min(matches)[1] if matches else self.normal


_levels = lru_cache(maxsize=4)(Levels)


class Preemption:
    def __init__(self) -> None:
        self._ranked: list[tuple[int, Job]] | None = None  # running jobs, the first to give way first

    @hookimpl
    def settings(self) -> tuple[Setting[bool], Setting[int]]:
        return PREEMPTIVE, MIN_RUN_TIME

    @hookimpl
    def begin_cycle(self) -> None:
        self._ranked = None

    @hookimpl
    def job_started(self) -> None:
        self._ranked = None

    @hookimpl
    def job_stopped(self) -> None:
        self._ranked = None

    @hookimpl
    def job_fields(self, cluster: Cluster) -> tuple[str, ...]:
        levels = _levels(cluster.scheduler.preempt_prio)
        if not cluster.setting(PREEMPTIVE) or levels.by_queue:
            return ()
        return "user", "group", "project", "attempts"

    @hookimpl
    def sort_keys(self, cluster: Cluster) -> list[SortKey]:
        if not cluster.setting(PREEMPTIVE):
            return [SortKey(Stage.PREEMPTION, lambda shape: shape.job.state != "S")]
        levels = _levels(cluster.scheduler.preempt_prio)

        def key(shape: JobShape) -> tuple[int, bool]:
            return levels.of(shape.job, cluster), shape.job.state != "S"

        return [
            SortKey(Stage.PREEMPTION, key, attrgetter("job.queue", "job.state") if levels.by_queue else None)
        ]

    @hookimpl
    def steady(self, cluster: Cluster) -> bool:
        levels = _levels(cluster.scheduler.preempt_prio)
        return not cluster.setting(PREEMPTIVE) or (levels.by_queue and levels.normal == levels.lowest)

    @hookimpl
    def victims(self, shape: JobShape, cluster: Cluster) -> Iterable[Victim] | None:
        levels = _levels(cluster.scheduler.preempt_prio)
        level = -1 if shape.forced else levels.of(shape.job, cluster)
        if level == levels.lowest or not cluster.setting(PREEMPTIVE):
            return None
        # Or two users at their soft limits would requeue each other's last job for ever.
        if level >= levels.normal and shape.job.attempts:
            return None
        if self._ranked is None or shape.forced:
            ranked = ((levels.of(job, cluster), job) for job in cluster.running.values())
            self._ranked = sorted(
                ranked, key=lambda each: (each[0], _started(each[1]), each[1].key), reverse=True
            )
        if level >= levels.normal:
            # Once these have gone their owner may be within its limits, so take no more until then.
            running = (cluster.running[job.id] for other, job in self._ranked if other > level)
            if leaving := [Victim(job, "requeue") for job in running if job.run and job.run.stopping]:
                return leaving
        offered = _offered(shape.job, level, self._ranked, cluster)
        if shape.forced and (array := shape.job.array_id):
            # As in PBS, qrun of a subjob lifts its whole array above the other jobs.
            return (victim for victim in offered if victim.job.array_id != array)
        return offered

    @hookimpl
    def spares(self, shape: JobShape, job: Job, chosen: Collection[Job], cluster: Cluster) -> bool:
        """Jobs give way only until their owner is within a soft limit, and never to end up ahead."""
        levels = _levels(cluster.scheduler.preempt_prio)
        if shape.forced or not levels.traits & SOFT_LIMITS:
            return False
        level = levels.of(shape.job, cluster)
        if levels.of(job, cluster) <= level:
            return False  # Another policy has offered it, for reasons of its own.
        return levels.of(job, cluster, chosen) <= level or levels.of(job, cluster, [*chosen, job]) < level


def _started(job: Job) -> int:
    return job.run.started if job.run else 0


def _offered(waiting: Job, level: int, ranked: list[tuple[int, Job]], cluster: Cluster) -> Iterator[Victim]:
    grace = cluster.setting(MIN_RUN_TIME)
    targets = waiting.resources.get("preempt_targets")
    for other, job in ranked:
        if other <= level:
            return
        if isinstance(targets, tuple) and not any(_is_target(job, target, cluster) for target in targets):
            continue
        if grace and cluster.now < _started(job) + grace:
            cluster.wake_at(_started(job) + grace)
        elif methods := preempt_methods(cluster.scheduler.preempt_order, job, cluster.now, waiting):
            # The record may be older than this cycle's own decisions.
            yield Victim(cluster.running[job.id], methods[0])


def _is_target(job: Job, target: str, cluster: Cluster) -> bool:
    """`queue=NAME` or `Resource_List.NAME=VALUE`. Anything else, such as `None`, names no job."""
    name, _, value = (part.strip() for part in target.partition("="))
    kind, _, resource = name.partition(".")
    if kind.lower() == "queue":
        return job.queue == value
    if kind.lower() != "resource_list" or resource not in job.resources or resource not in cluster.catalog:
        return False
    has = job.resources[resource]
    try:
        return value in has if isinstance(has, tuple) else has == cluster.catalog[resource].parse(value)
    except Exception:  # The value is the user's text, and one that cannot be read matches no job.
        return False
