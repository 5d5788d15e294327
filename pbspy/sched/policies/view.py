"""The cluster as policies see it. `api.Cluster` says what each member means."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.resources import Catalog
from pbspy.model.site import Queue, Scheduler, Server
from pbspy.model.values import Value, amount
from pbspy.sched.api import FOREVER, ConfigFile, JobShape, Setting
from pbspy.sched.capacity.nodes import FLOAT_UNITS
from pbspy.sched.capacity.nodeset import NodeSet, positions
from pbspy.sched.effort import Effort
from pbspy.sched.faults import Culprits
from pbspy.sched.mirror.mirror import Mirror
from pbspy.sched.policies.config import SchedConfig
from pbspy.sched.policies.loader import Policies

T = TypeVar("T")
Background = tuple[Callable[[], Any], Callable[[Any], None]]

log = logging.getLogger(__name__)


class ClusterView:
    def __init__(self, policies: Policies, config: SchedConfig, folder: Path | None, effort: Effort) -> None:
        self.policies = policies
        self.config = config
        self.folder = folder
        self.effort = effort
        self.faults = Culprits()
        self.mirror = Mirror(self._notify, self._expected, self.faults)
        self.prime = True
        self.following_up = False
        self.wake = FOREVER
        self.background: list[Background] = []
        self.reports: dict[str, str] = {}

    def _notify(self, hook: str, job: Job) -> None:
        self.policies.answers(hook, job, self)

    def _expected(self, job: Job) -> int | None:
        expected: int | None = self.policies.first("expected_duration", job, self)
        return expected

    @property
    def now(self) -> int:
        return self.mirror.now

    @property
    def server(self) -> Server:
        return self.mirror.server

    @property
    def scheduler(self) -> Scheduler:
        return self.mirror.scheduler

    @property
    def queues(self) -> Mapping[str, Queue]:
        return self.mirror.queues

    @property
    def catalog(self) -> Catalog:
        return self.mirror.catalog

    @property
    def running(self) -> Mapping[str, Job]:
        return self.mirror.known_jobs.running

    @property
    def shapes(self) -> Collection[JobShape]:
        return self.mirror.known_jobs.backlog.shapes.values()

    @property
    def layout(self) -> int:
        return self.mirror.stamps.layout

    @property
    def nodes(self) -> NodeSet:
        return NodeSet(self.mirror.built_table().all)

    def nodes_in(self, nodes: NodeSet) -> list[Node]:
        table = self.mirror.built_table()
        return [table.nodes[at] for at in positions(nodes.bits)]

    def nodes_named(self, names: Iterable[str]) -> NodeSet:
        table = self.mirror.built_table()
        return NodeSet(table.mask(table.index[name] for name in names if name in table.index))

    def nodes_with(self, resource: str) -> NodeSet:
        values = self.nodes_by_value(resource).items()
        return NodeSet.union_of(nodes for value, nodes in values if isinstance(value, str) or amount(value))

    def nodes_by_value(self, resource: str) -> Mapping[Value, NodeSet]:
        return {value: NodeSet(mask) for value, mask in self.mirror.built_table().by_value(resource).items()}

    def nodes_by_unused(self, resource: str) -> Mapping[int | float, NodeSet]:
        table = self.mirror.built_table()
        if resource not in table.capacity:
            by_value = {amount(value): nodes for value, nodes in self.nodes_by_value(resource).items()}
            return by_value | {0: self.nodes - self.nodes_with(resource)}
        levels = self.mirror.calendar.planned.present[resource]
        fractional = self.catalog[resource].type == "float"
        return {
            level / FLOAT_UNITS if fractional else level: NodeSet(mask)
            for level, mask in levels.items()
            if mask
        }

    def setting(self, setting: Setting[T]) -> T:
        return self.config.value(setting, self.prime) if setting.key in self.config.lines else setting.default

    def settings(self, setting: Setting[T]) -> Sequence[T]:
        return self.config.values(setting, self.prime) if setting.key in self.config.lines else ()

    def line_of(self, setting: Setting[T], value: T) -> int:
        return self.config.line_of(setting, value)

    def file(self, file: ConfigFile[T]) -> T:
        return self.config.file(file)

    def soft_limits_passed(self, job: Job, gone: Collection[Job] = ()) -> frozenset[str]:
        passed = frozenset(self.policies.joined("over_soft_limits", job, self))
        if passed and gone:
            return passed.difference(self.policies.joined("soft_limits_lifted", job, gone, self))
        return passed

    def term(self, name: str) -> Callable[[Job], float] | None:
        return next(
            (terms[name] for terms in self.policies.answers("job_terms", self) if name in terms), None
        )

    def wake_at(self, time: int) -> None:
        self.wake = min(self.wake, max(int(time), self.now + 1))

    def in_background(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        self.background.append((work, done))

    def report(self, subject: str, problem: str | None) -> None:
        if problem is None:
            self.reports.pop(subject, None)
        elif self.reports.get(subject) != problem:
            self.reports[subject] = problem
            log.warning("%s", problem)
