"""Whether a queue takes a job."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.resources import format_resource
from pbspy.model.site import Limit, Queue, Rules
from pbspy.model.values import Resources, amount
from pbspy.server.core import demand, tally
from pbspy.server.core.access import admits, admits_host
from pbspy.server.core.reservations import shares
from pbspy.server.core.state import State

# A routing queue keeps a job that was refused for one of these, and tries again.
PASSING_REFUSALS = (errors.QUEUE_DISABLED, errors.QUEUE_FULL, errors.JOB_COUNT_LIMIT, errors.RESOURCE_LIMIT)
_ENTITIES = {"u": "user", "g": "group", "p": "project"}


def require_this_server(state: State, destination: str) -> None:
    server = destination.partition("@")[2]
    if server and server.partition(":")[0].partition(".")[0] not in (state.server.name, "localhost"):
        raise PbsError(errors.UNSUPPORTED, f"Jobs cannot be sent to another server: {server}")


def find_queue(state: State, destination: str) -> Queue:
    """Of QUEUE[@SERVER]; the default queue if none is named."""
    require_this_server(state, destination)
    name = (
        destination.partition("@")[0].removesuffix(f".{state.server.name}")
        or state.server.default_queue
        or ""
    )
    if not name:
        raise PbsError(errors.NO_DEFAULT_QUEUE, hint="name a queue with -q")
    if name not in state.queues:
        known = ", ".join(list(state.queues)[:20]) or "none"
        raise PbsError(errors.UNKNOWN_QUEUE, hint=f"there is no queue {name!r}; the queues are: {known}")
    return state.queues[name]


def queue_meant(state: State, destination: str) -> str | None:
    """For a query, where naming no queue means all of them."""
    require_this_server(state, destination)
    return find_queue(state, destination).name if destination.partition("@")[0] else None


def admit(state: State, job: Job, queue: Queue, *, routed: bool = False, forced: bool = False) -> Job:
    """The job as it would be in `queue`. `forced` is a manager's move, which obeys only the access lists."""
    if not queue.enabled and not forced:
        raise PbsError(errors.QUEUE_DISABLED, hint=f"a manager opens it with: qenable {queue.name}")
    if queue.from_route_only and not (routed or forced):
        raise PbsError(errors.QUEUE_ACCESS, hint=f"{queue.name} takes jobs only from a routing queue")
    check_access(job, queue)
    job = replace(demand.settle(state, job, queue), queue=queue.name, in_routing_queue=queue.routes)
    shares.check_sharing(state, job, queue)
    if not forced:
        check_size(state, job, queue)
        check_room(state, job, queue)
    return job


def check_size(state: State, job: Job, queue: Queue) -> None:
    for rules in (state.server, queue) if job.array else ():
        if job.array and rules.max_array_size is not None and len(job.array.indices) > rules.max_array_size:
            raise PbsError(errors.ARRAY_TOO_LARGE, hint=f"max_array_size is {rules.max_array_size}")
    maxima = queue.resources_max if queue.routes else state.server.resources_max | queue.resources_max
    _check_bounds(job, queue, maxima, "at most", 1)
    _check_bounds(job, queue, queue.resources_min, "at least", -1)


def check_room(state: State, job: Job, queue: Queue) -> None:
    """The limits on what may be queued. The job's present record, if it has one, does not count."""
    present = state.jobs.get(job.id)
    if queue.max_queuable is not None:
        others = state.census[queue.name].total() - bool(present and present.queue == queue.name)
        if others >= queue.max_queuable:
            raise PbsError(errors.QUEUE_FULL, hint=f"max_queuable of {queue.name} is {queue.max_queuable}")
    limits = [*_limits(queue, queue.name), *_limits(state.server, tally.WHOLE_SERVER)]
    if not limits:
        return
    if present:
        state.tally.count(present, -1)
    try:
        for scope, resource, waiting_only, limit in limits:
            _check_limit(state, job, scope, resource, waiting_only, limit)
    finally:
        if present:
            state.tally.count(present, 1)


def check_access(job: Job, queue: Queue) -> None:
    host = job.owner_host
    if queue.acl_host_enable and not admits_host(queue.acl_hosts, host):
        raise PbsError(errors.BAD_HOST, hint=f"{host} is not in acl_hosts of {queue.name}")
    if queue.acl_user_enable and not admits(queue.acl_users, [job.owner], host):
        raise PbsError(errors.UNAUTHORIZED, hint=f"{job.owner} is not in acl_users of {queue.name}")
    if queue.acl_group_enable and not admits(queue.acl_groups, (job.group, *job.groups), host):
        raise PbsError(errors.UNAUTHORIZED, hint=f"no group of {job.user} is in acl_groups of {queue.name}")


def _check_bounds(job: Job, queue: Queue, bounds: Resources, words: str, sign: int) -> None:
    for name, bound in bounds.items():
        for asked in (name, "min_walltime", "max_walltime") if name == "walltime" else (name,):
            value = job.resources.get(asked)
            if value is None:
                continue
            exact = isinstance(bound, str | tuple | bool)
            if value != bound if exact else (amount(value) - amount(bound)) * sign > 0:
                hint = (
                    f"{asked} is {format_resource(asked, value)}, and {queue.name} "
                    f"takes {'only' if exact else words} {format_resource(name, bound)}"
                )
                raise PbsError(errors.EXCEEDS_LIMITS, hint=hint)


def _limits(rules: Rules, scope: str) -> list[tuple[str, str, bool, Limit]]:
    if not (
        rules.max_queued
        or rules.queued_jobs_threshold
        or rules.max_queued_res
        or rules.queued_jobs_threshold_res
    ):
        return []
    found = [
        (scope, tally.JOBS, False, rules.max_queued),
        (scope, tally.JOBS, True, rules.queued_jobs_threshold),
    ]
    found += [(scope, name, False, limit) for name, limit in rules.max_queued_res.items()]
    found += [(scope, name, True, limit) for name, limit in rules.queued_jobs_threshold_res.items()]
    return [each for each in found if each[3]]


def _check_limit(state: State, job: Job, scope: str, resource: str, waiting_only: bool, limit: Limit) -> None:
    wanted = tally.weight(job) * (amount(job.resources.get(resource)) if resource else 1)
    for entity in tally.entities(job):
        bound = limit.get(entity, limit.get(f"{entity[0]}:PBS_GENERIC"))
        if bound is None or not wanted:
            continue
        if state.tally.total(scope, entity, resource, waiting_only=waiting_only) + wanted > amount(bound):
            code = errors.RESOURCE_LIMIT if resource else errors.JOB_COUNT_LIMIT
            hint = f"the limit is {format_resource(resource, bound)} {resource or 'jobs'}"
            raise PbsError(code, _refusal(scope, resource, entity, named=entity in limit), hint=hint)


def _refusal(scope: str, resource: str, entity: str, *, named: bool) -> str:
    """In PBS's words, which differ for each kind of limit."""
    where = f"queue {scope}" if scope else "complex"
    kind, name = _ENTITIES.get(entity[0]), entity[2:]
    if resource:
        whose = "" if not kind else f"{kind} {name}'s " if named else f"per-{kind} "
        return f"would exceed {whose}limit on resource {resource} in {where}"
    if kind and not named:
        return f"would exceed {'queue generic' if scope else 'complex'}'s per-{kind} limit"
    return f"Maximum number of jobs {f'for {kind} {name} ' if kind else ''}already in {where}"
