"""Limits on the running jobs and resources of users, groups and projects, at the server and in queues."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pbspy.model.job import Job
from pbspy.model.resources import format_resource
from pbspy.model.site import Limit, Rules
from pbspy.model.values import Value, amount
from pbspy.sched.api import Cluster, JobShape, Refusal, hookimpl

SERVER = ""  # in place of a queue's name
JOBS = ""  # in place of a resource's name
_KINDS = {"o": "", "u": "user", "g": "group", "p": "project"}  # each with its field of a job
_ROUNDING = 1e-9  # sums of float resources drift


@dataclass(frozen=True)
class RunLimit:
    """The entries of one attribute for one kind of entity."""

    attribute: str
    queue: str
    resource: str
    field: str
    by_name: dict[str, Value]
    generic: Value | None

    def entity(self, job: Job) -> str:
        return getattr(job, self.field) if self.field else ""

    def limit(self, job: Job) -> Value | None:
        return self.by_name.get(self.entity(job), self.generic)

    def demand(self, job: Job) -> int | float:
        return amount(job.resources.get(self.resource)) if self.resource else 1


class RunLimits:
    def __init__(self) -> None:
        self._sources: list[Rules] = []
        # By queue, each rule with what each entity uses of it.
        self._hard: dict[str, list[tuple[RunLimit, dict[str, float]]]] = {}
        self._soft: dict[str, list[tuple[RunLimit, dict[str, float]]]] = {}
        self._fields: list[str] = []

    @hookimpl
    def job_fields(self, cluster: Cluster) -> list[str]:
        sources: list[Rules] = [cluster.server, *cluster.queues.values()]
        if sources != self._sources:
            self._sources = sources
            self._read_rules(cluster)
        return self._fields

    @hookimpl
    def job_started(self, job: Job) -> None:
        self._count(job, 1)

    @hookimpl
    def job_stopped(self, job: Job) -> None:
        self._count(job, -1)

    @hookimpl
    def steady(self) -> bool:
        return True

    @hookimpl
    def admit(self, shape: JobShape) -> Refusal | None:
        if not self._hard:
            return None
        job = shape.job
        for queue in (SERVER, job.queue):
            for rule, used in self._hard.get(queue, ()):
                entity = rule.entity(job)
                if (limit := rule.by_name.get(entity, rule.generic)) is None:
                    continue
                if (demand := rule.demand(job)) and used[entity] + demand - amount(limit) > _ROUNDING:
                    return _refusal(rule, entity, limit)
        return None

    @hookimpl
    def over_soft_limits(self, job: Job) -> set[str] | None:
        return self._passed(job, ()) if self._soft else None

    @hookimpl
    def soft_limits_lifted(self, job: Job, gone: Collection[Job]) -> set[str]:
        return self._passed(job, ()) - self._passed(job, gone)

    def _passed(self, job: Job, gone: Collection[Job]) -> set[str]:
        """As in PBS, a limit on a resource concerns only the jobs that ask for it."""
        passed = set()
        for queue in (SERVER, job.queue):
            for rule, used in self._soft.get(queue, ()):
                limit = rule.limit(job)
                if limit is None or (rule.resource and rule.resource not in job.resources):
                    continue
                entity = rule.entity(job)
                excess = used[entity] - amount(limit)
                for other in gone:
                    if queue in (SERVER, other.queue) and rule.entity(other) == entity:
                        excess -= rule.demand(other)
                if excess > _ROUNDING:
                    passed.add("queue" if queue else "server")
        return passed

    def _read_rules(self, cluster: Cluster) -> None:
        self._hard = {}
        self._soft = {}
        places: dict[str, Rules] = {SERVER: cluster.server, **cluster.queues}
        rules = [rule for queue, source in places.items() for rule in _rules(queue, source)]
        for rule in rules:
            table = self._soft if "_soft" in rule.attribute else self._hard
            table.setdefault(rule.queue, []).append((rule, defaultdict(int)))
        self._fields = sorted({rule.field for rule in rules if rule.field})
        for job in cluster.running.values():
            self._count(job, 1)

    def _count(self, job: Job, sign: int) -> None:
        for table in (self._hard, self._soft):
            if not table:
                continue
            for queue in (SERVER, job.queue):
                for rule, used in table.get(queue, ()):
                    used[rule.entity(job)] += sign * rule.demand(job)


def _rules(queue: str, source: Rules) -> Iterator[RunLimit]:
    for attribute, resource, limit in _limits(source):
        for kind, field in _KINDS.items():
            by_name = {entity[2:]: value for entity, value in limit.items() if entity[0] == kind}
            if by_name:
                generic = by_name.pop("PBS_GENERIC" if field else "PBS_ALL", None)
                yield RunLimit(attribute, queue, resource, field, by_name, generic)


def _limits(source: Rules) -> Iterator[tuple[str, str, Limit]]:
    """Each attribute and resource, with the older spellings put into the newer."""
    if source.max_running is not None:
        yield "max_running", JOBS, {"o:PBS_ALL": source.max_running}
    for suffix in ("", "_soft"):
        yield f"max_run{suffix}", JOBS, getattr(source, f"max_run{suffix}")
        for resource, limit in getattr(source, f"max_run_res{suffix}").items():
            yield f"max_run_res{suffix}", resource, limit
        for field in ("user", "group"):
            everyone = f"{field[0]}:PBS_GENERIC"
            if (jobs := getattr(source, f"max_{field}_run{suffix}")) is not None:
                yield f"max_{field}_run{suffix}", JOBS, {everyone: jobs}
            for resource, value in getattr(source, f"max_{field}_res{suffix}").items():
                yield f"max_{field}_res{suffix}", resource, {everyone: value}


def _refusal(rule: RunLimit, entity: str, limit: Value) -> Refusal:
    attribute = f"{rule.attribute}.{rule.resource}" if rule.resource else rule.attribute
    where = f"queue {rule.queue}" if rule.queue else "the server"
    whom = f"{rule.field} {entity}" if rule.field else "all users together"
    culprit = f"{attribute} of {where} is {format_resource(rule.resource, limit)} for {whom}"
    reason = _resource_reason(rule, entity) if rule.resource else _count_reason(rule, entity)
    # Waiting for an overall limit is waiting for others, so it counts as eligible time.
    return Refusal(reason, ineligible=bool(rule.field), culprit=culprit)


def _count_reason(rule: RunLimit, entity: str) -> str:
    """PBS words each case in its own way, and programs match the words."""
    place = f"queue {rule.queue}" if rule.queue else "server"
    subject = place[0].upper() + place[1:]
    if not rule.field:
        return f"{subject} job limit has been reached."
    if entity in rule.by_name:
        return f"{subject} job limit reached for {rule.field} {entity}"
    if rule.field == "user":
        return f"User has reached {place} running job limit."
    possessive = "'s" if rule.queue and rule.field == "project" else ""
    return f"{rule.field.title()} has reached {place}{possessive} running limit."


def _resource_reason(rule: RunLimit, entity: str) -> str:
    if rule.field and entity not in rule.by_name:
        subject = f"Queue {rule.queue}" if rule.queue else "Server"
        return f"{subject} per-{rule.field} limit reached on resource {rule.resource}"
    whose = f"{rule.field} {entity}'s" if rule.field else "overall"
    place = f"queue {rule.queue}" if rule.queue else "complex"
    return f"would exceed {whose} limit on resource {rule.resource} in {place}"
