"""Charge running jobs to their entities, and order waiting jobs by where their entities stand."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

from pbspy.model.job import Job
from pbspy.model.values import Resources, Size, amount
from pbspy.sched.api import Cluster, ConfigFile, JobShape, Refusal, Setting, SortKey, Stage, hookimpl
from pbspy_plugins.fairshare import ledger, settings
from pbspy_plugins.fairshare.ledger import Charge, UsageLedger
from pbspy_plugins.fairshare.tree import Standings, Vertex

SAVE_INTERVAL = 2
_SAVES_IN_HAND = 10  # after a quiet spell, so that pbsfs at once shows what a job has used
_ASSUMED_WALLTIME = 3600
_FIRST_USAGE = 1  # PBS starts each entity at this, and adds to it
_CHARGES_KEPT = 30 * 86400  # for jobs whose end the scheduler missed


class Fairshare:
    def __init__(self) -> None:
        self._ledger = UsageLedger()
        self._has_read = False
        self._stamp: tuple[int, int] | None = None  # of the file as last read or written
        self._unsaved: dict[str, float] = {}  # added again if pbsfs replaces the file meanwhile
        self._changed = False
        self._save_at = 0
        self._standings = Standings((), 0, {})
        self._usage = settings.default_usage(())[1]
        self._fields = settings.ENTITY.default
        self._active = False
        self._in_cycle = False
        self._enforcing = False  # jobs without shares are refused, and there may be some
        # Until they report usage, the jobs that this cycle starts count as if they had run to their end.
        self._advances: list[tuple[str, float]] = []
        self._with_top_jobs: list[Vertex] = []

    @hookimpl
    def settings(self) -> Iterable[Setting[Any] | ConfigFile[Any]]:
        return settings.DECLARED

    @hookimpl
    def configured(self, cluster: Cluster) -> None:
        tree = cluster.file(settings.TREE)
        self._usage = (cluster.setting(settings.USAGE) or settings.default_usage(tree))[1]
        self._fields = cluster.setting(settings.ENTITY)
        self._active = False
        self._rebuild(cluster)

    @hookimpl
    def job_fields(self, cluster: Cluster) -> Iterable[str] | None:
        return self._fields if _is_wanted(cluster) else None

    @hookimpl
    def begin_cycle(self, cluster: Cluster) -> None:
        # Once on, usage is kept all day, even if it counts in one period only.
        if not self._active:
            self._active = _is_wanted(cluster)
        self._in_cycle = self._active
        self._enforcing = (
            cluster.setting(settings.FAIR_SHARE)
            and cluster.setting(settings.ENFORCE_NO_SHARES)
            and bool(cluster.file(settings.TREE))
        )
        if self._active:
            self._catch_up(cluster)
            unknown = ", ".join(sorted(self._usage.names - cluster.catalog.keys()))
            line = cluster.line_of(settings.USAGE, cluster.setting(settings.USAGE))
            problem = f"sched_config, line {line}: fairshare_usage_res: there is no resource {unknown}"
            cluster.report("fairshare_usage_res", problem if unknown else None)
            # Each newcomer changes the others' part of `unknown`.
            one_of_each = dict(zip(map(self._entity, cluster.shapes), cluster.shapes, strict=True))
            for shape in one_of_each.values():
                self._vertex(shape.job)

    @hookimpl
    def sort_keys(self, cluster: Cluster) -> list[SortKey] | None:
        if not cluster.setting(settings.FAIR_SHARE):
            return None
        return [SortKey(Stage.FAIRSHARE, lambda shape: self._vertex(shape.job).rank, self._entity)]

    @hookimpl
    def job_terms(self, cluster: Cluster) -> Mapping[str, Callable[[Job], float]]:
        terms: dict[str, Callable[[Job], float]] = {
            "fairshare_perc": lambda job: self._vertex(job).fraction,
            "fairshare_tree_usage": lambda job: self._vertex(job).tree_usage,
            "fairshare_factor": lambda job: self._vertex(job).factor,
        }
        if cluster.setting(settings.FAIR_SHARE):
            terms["fairshare_over"] = lambda job: self._vertex(job).over_share
        return terms

    @hookimpl
    def steady(self) -> bool:
        return True

    @hookimpl
    def admit(self, shape: JobShape) -> Refusal | None:
        if not self._enforcing or (vertex := self._vertex(shape.job)).fraction:
            return None
        culprit = f"resource_group and unknown_shares give {vertex.name} no shares"
        return Refusal("Job has zero shares for fairshare", never=True, culprit=culprit)

    @hookimpl
    def job_started(self, job: Job, cluster: Cluster) -> None:
        # PBS keeps a formula's scores for the whole cycle, so a mere guess at the cost must not upset them.
        if self._in_cycle and (job.walltime is not None or cluster.setting(settings.FAIR_SHARE)):
            self._advances.append((self._vertex(job).name, self._expected_cost(job)))
            self._standings.charge(*self._advances[-1])

    @hookimpl
    def job_planned(self, job: Job, cluster: Cluster) -> bool:
        """Or one entity would get every planned start. No job is preempted for what is only planned."""
        if not cluster.setting(settings.FAIR_SHARE):
            return False
        cost = self._expected_cost(job)
        for vertex in self._vertex(job).path:
            vertex.planned += cost
            self._with_top_jobs.append(vertex)
        return True

    @hookimpl
    def usage_changed(self, job: Job, cluster: Cluster) -> None:
        if job.run and (self._active or _is_wanted(cluster)):
            self._catch_up(cluster)
            self._charge(job, cluster.now)
            self._save_soon(cluster)

    @hookimpl
    def end_cycle(self, cluster: Cluster) -> None:
        self._in_cycle = False
        while self._with_top_jobs:
            self._with_top_jobs.pop().planned = 0
        while self._advances:
            name, cost = self._advances.pop()
            self._standings.charge(name, -cost)
        self._save_soon(cluster)

    @hookimpl
    def shutdown(self, cluster: Cluster) -> None:
        self._save_at = 0
        self._save_if_due(cluster)

    def _vertex(self, job: Job) -> Vertex:
        return self._standings.of(":".join([getattr(job, field) or "none" for field in self._fields]))

    @property
    def _entity(self) -> Callable[[JobShape], object]:
        return attrgetter(*[f"job.{field}" for field in self._fields])

    def _expected_cost(self, job: Job) -> float:
        walltime = _ASSUMED_WALLTIME if job.walltime is None else job.walltime
        expected = {"walltime": walltime, "cput": walltime * amount(job.resources.get("ncpus"))}
        return self._cost(expected | job.resources)

    def _cost(self, resources: Resources) -> float:
        values = {name: resources.get(name) for name in self._usage.names}
        in_kb = {
            name: amount(each) / (1024 if isinstance(each, Size) else 1) for name, each in values.items()
        }
        try:
            return max(0, self._usage.evaluate(in_kb))
        except ArithmeticError:
            return 0

    def _charge(self, job: Job, now: int) -> None:
        assert job.run
        cost = self._cost(job.resources | {"cput": 0, "walltime": 0} | job.run.resources_used())
        last = self._ledger.charges.pop(job.id, None)
        paid = last.amount if last and last.attempt == job.run.attempt else 0
        if not job.finished:
            self._ledger.charges[job.id] = Charge(job.run.attempt, max(cost, paid), now)
        if cost > paid:
            name = self._vertex(job).name
            if name not in self._ledger.usage:
                self._ledger.usage[name] = _FIRST_USAGE
                self._standings.charge(name, _FIRST_USAGE)
            for usage in (self._ledger.usage, self._unsaved):
                usage[name] = usage.get(name, 0) + cost - paid
            self._standings.charge(name, cost - paid)
            self._changed = True

    def _catch_up(self, cluster: Cluster) -> None:
        try:
            self._reload(cluster)
        except OSError as error:
            cluster.report("fairshare usage", f"fairshare: {error}")
        self._decay(cluster)

    def _reload(self, cluster: Cluster) -> None:
        if cluster.folder is None:
            return
        stamp = ledger.stamp(cluster.folder)
        if self._has_read and stamp == self._stamp:
            return
        stored = ledger.load(cluster.folder)
        for name, used in self._unsaved.items():
            stored.usage[name] = stored.usage.get(name, _FIRST_USAGE) + used
        if self._has_read:
            stored.charges = self._ledger.charges
        self._has_read = True
        self._ledger = stored
        self._stamp = stamp
        self._rebuild(cluster)
        cluster.report("fairshare usage", None)

    def _decay(self, cluster: Cluster) -> None:
        book = self._ledger
        period = cluster.setting(settings.DECAY_TIME)
        # A time in the future was read from a clock that has since been set back.
        if book.decayed_at is None or book.decayed_at > cluster.now:
            book.decayed_at = cluster.now
        if (periods := (cluster.now - book.decayed_at) // period) > 0:
            book.decay(cluster.setting(settings.DECAY_FACTOR) ** periods)
            book.decayed_at += periods * period
            book.charges = {
                id: each for id, each in book.charges.items() if each.time > cluster.now - _CHARGES_KEPT
            }
            self._changed = True
            self._rebuild(cluster)

    def _rebuild(self, cluster: Cluster) -> None:
        tree = cluster.file(settings.TREE)
        unknown_shares = cluster.setting(settings.UNKNOWN_SHARES)
        self._standings = Standings(tree, unknown_shares, self._ledger.usage)
        self._advances = []

    def _save_soon(self, cluster: Cluster) -> None:
        self._save_if_due(cluster)
        if self._changed and cluster.folder:
            cluster.wake_at(self._save_at)

    def _save_if_due(self, cluster: Cluster) -> None:
        if not self._changed or cluster.folder is None or 0 < self._save_at - cluster.now <= SAVE_INTERVAL:
            return
        earliest = cluster.now - (_SAVES_IN_HAND - 1) * SAVE_INTERVAL
        self._save_at = min(max(self._save_at, earliest), cluster.now) + SAVE_INTERVAL
        try:
            with ledger.locked(cluster.folder, wait=False):
                self._reload(cluster)
                ledger.save(cluster.folder, self._ledger)
                self._stamp = ledger.stamp(cluster.folder)
                self._unsaved = {}
                self._changed = False
            cluster.report("fairshare usage", None)
        except BlockingIOError:
            pass  # pbsfs is at work, and this is tried again
        except OSError as error:
            cluster.report("fairshare usage", f"fairshare: {error}")


def _is_wanted(cluster: Cluster) -> bool:
    formula = cluster.scheduler.job_sort_formula or cluster.server.job_sort_formula or ""
    return (
        cluster.setting(settings.FAIR_SHARE) or "fairshare_" in formula or bool(cluster.file(settings.TREE))
    )
