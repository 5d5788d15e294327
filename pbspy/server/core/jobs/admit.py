"""Whether a queue takes a job."""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.resources import format_resource
from pbspy.model.site import Limit, Queue, Rules
from pbspy.model.torque import count_nodes
from pbspy.model.values import Resources, amount
from pbspy.server.core.access import admits, admits_host
from pbspy.server.core.indexes import queued_counts
from pbspy.server.core.jobs import demand
from pbspy.server.core.reservations import shares
from pbspy.server.core.state import State

# A routing queue keeps a job that was refused for one of these, and tries again.
PASSING_REFUSALS = (errors.QUEUE_DISABLED, errors.QUEUE_FULL, errors.JOB_COUNT_LIMIT, errors.RESOURCE_LIMIT)
_ENTITIES = {"u": "user", "g": "group", "p": "project"}


class _QueuedLimit(NamedTuple):
    scope: str
    resource: str
    waiting_only: bool
    bounds: Limit


def require_this_server(state: State, destination: str) -> None:
    server = destination.partition("@")[2]
    if server and not state.goes_by(server):
        raise PbsError(errors.UNSUPPORTED, f"Jobs cannot be sent to another server: {server}")


def find_queue(state: State, destination: str) -> Queue:
    """Of QUEUE[@SERVER]; the default queue if none is named."""
    require_this_server(state, destination)
    name = destination.partition("@")[0].removesuffix(f".{state.server.name}")
    if not name:
        name = state.server.default_queue or ""
        if name not in state.queues:
            raise PbsError(errors.NO_DEFAULT_QUEUE, hint="name a queue with -q")
    if name not in state.queues:
        known = ", ".join(list(state.queues)[:20]) or "none"
        raise PbsError(errors.UNKNOWN_QUEUE, hint=f"there is no queue {name!r}; the queues are: {known}")
    return state.queues[name]


def queue_meant(state: State, destination: str) -> str | None:
    """For a query, where naming no queue means all of them."""
    require_this_server(state, destination)
    return find_queue(state, destination).name if destination.partition("@")[0] else None


def admit(
    state: State,
    job: Job,
    queue: Queue,
    *,
    routed: bool = False,
    forced: bool = False,
    instead_of: Job | None = None,
) -> Job:
    """The job as it would be in `queue`, which `instead_of` leaves at the same moment.

    `forced` is a manager's move, which obeys only the access lists.
    """
    if not queue.enabled and not forced:
        raise PbsError(errors.QUEUE_DISABLED, hint=f"a manager opens it with: qenable {queue.name}")
    if queue.from_route_only and not (routed or forced):
        raise PbsError(errors.QUEUE_ACCESS, hint=f"{queue.name} takes jobs only from a routing queue")
    job = fitted(state, job, queue)
    if not forced:
        check_size(state, job, queue)
        check_room(state, job, queue, instead_of)
    return job


def fitted(state: State, job: Job, queue: Queue) -> Job:
    """The job as it would be in `queue`, whatever its limits."""
    check_access(job, queue)
    job = replace(demand.settle(state, job, queue), queue=queue.name, in_routing_queue=queue.routes)
    shares.check_sharing(state, job, queue)
    return job


def has_limits(rules: Rules) -> bool:
    """Whether any of them needs the tally."""
    return bool(
        rules.max_queued
        or rules.queued_jobs_threshold
        or rules.max_queued_res
        or rules.queued_jobs_threshold_res
    )


def check_size(state: State, job: Job, queue: Queue) -> None:
    for rules in state.server, queue:
        if job.array and rules.max_array_size is not None and len(job.array.indices) > rules.max_array_size:
            raise PbsError(errors.ARRAY_TOO_LARGE, hint=f"max_array_size is {rules.max_array_size}")
    maxima = queue.resources_max if queue.routes else state.server.resources_max | queue.resources_max
    _check_bounds(job, queue, maxima, "at most", operator.le)
    _check_bounds(job, queue, queue.resources_min, "at least", operator.ge)


def check_room(state: State, job: Job, queue: Queue, instead_of: Job | None = None) -> None:
    """The limits on what may be queued. What the job takes now does not count, nor does `instead_of`."""
    present = state.jobs.get(job.id) or state.jobs.get(job.script_id)
    is_new_here = job.index is None and not (present and present.queue == queue.name)
    if queue.max_queuable is not None and is_new_here:
        others = state.census[queue.name].total()
        if instead_of:
            others -= 1
        if others >= queue.max_queuable:
            raise PbsError(errors.QUEUE_FULL, hint=f"max_queuable of {queue.name} is {queue.max_queuable}")
    limits = [*_limits(queue, queue.name), *_limits(state.server, queued_counts.WHOLE_SERVER)]
    if not limits:
        return
    # A pending subjob has one share of its array's.
    leaving = [(present, queued_counts.weight(present) if present.id == job.id else 1)] if present else []
    for limit in limits:
        copies = queued_counts.weight(job)
        given_up = leaving
        if limit.scope != queued_counts.WHOLE_SERVER and is_new_here:
            copies += _recorded(state, job)
            if instead_of:
                given_up = [(instead_of, queued_counts.weight(instead_of) + _recorded(state, instead_of))]
        _check_limit(state, job, copies, given_up, limit)


def check_access(job: Job, queue: Queue) -> None:
    host = job.owner_host
    if queue.acl_host_enable and not admits_host(queue.acl_hosts, host):
        raise PbsError(errors.BAD_HOST, hint=f"{host} is not in acl_hosts of {queue.name}")
    if queue.acl_user_enable and not admits(queue.acl_users, [job.owner], host):
        raise PbsError(errors.UNAUTHORIZED, hint=f"{job.owner} is not in acl_users of {queue.name}")
    if queue.acl_group_enable and not admits(queue.acl_groups, (job.group, *job.groups), host):
        raise PbsError(errors.UNAUTHORIZED, hint=f"no group of {job.user} is in acl_groups of {queue.name}")


def _check_bounds(
    job: Job, queue: Queue, bounds: Resources, words: str, is_within: Callable[[float, float], bool]
) -> None:
    for name, bound in bounds.items():
        limited = (name, "min_walltime", "max_walltime") if name == "walltime" else (name,)
        for asked in limited:
            value = job.resources.get(asked)
            if value is None:
                continue
            exact = isinstance(bound, str | tuple | bool)
            if name == "nodes":
                exact = False
                allowed = name in job.derived or is_within(count_nodes(str(value)), count_nodes(str(bound)))
            else:
                allowed = value == bound if exact else is_within(amount(value), amount(bound))
            if not allowed:
                hint = (
                    f"{asked} is {format_resource(asked, value)}, and {queue.name} "
                    f"takes {'only' if exact else words} {format_resource(name, bound)}"
                )
                raise PbsError(errors.EXCEEDS_LIMITS, hint=hint)


def _recorded(state: State, job: Job) -> int:
    """How many subjobs move with an array, besides its pending ones."""
    return len(state.subjobs.get(job.number, ())) if job.array else 0


def _limits(rules: Rules, scope: str) -> list[_QueuedLimit]:
    if not has_limits(rules):
        return []
    found = [
        _QueuedLimit(scope, queued_counts.JOBS, False, rules.max_queued),
        _QueuedLimit(scope, queued_counts.JOBS, True, rules.queued_jobs_threshold),
    ]
    found += [_QueuedLimit(scope, name, False, limit) for name, limit in rules.max_queued_res.items()]
    found += [
        _QueuedLimit(scope, name, True, limit) for name, limit in rules.queued_jobs_threshold_res.items()
    ]
    return [each for each in found if each.bounds]


def _check_limit(
    state: State, job: Job, copies: int, given_up: Sequence[tuple[Job, int]], limit: _QueuedLimit
) -> None:
    """`given_up` has jobs that are in the tally but do not count, each with how many times it is."""
    scope, resource, waiting_only, bounds = limit
    wanted = copies * (amount(job.resources.get(resource)) if resource else 1)
    for entity in queued_counts.entities(job):
        bound = bounds.get(entity, bounds.get(f"{entity[0]}:PBS_GENERIC"))
        if bound is None or not wanted:
            continue
        taken: float = state.tally.total(scope, entity, resource, waiting_only=waiting_only)
        for other, count in given_up:
            taken -= count * queued_counts.share_of(other, scope, entity, resource, waiting_only=waiting_only)
        if taken + wanted > amount(bound):
            code = errors.RESOURCE_LIMIT if resource else errors.JOB_COUNT_LIMIT
            hint = f"the limit is {format_resource(resource, bound)} {resource or 'jobs'}"
            raise PbsError(code, _refusal(limit, entity), hint=hint)


def _refusal(limit: _QueuedLimit, entity: str) -> str:
    """In PBS's words, which differ for each kind of limit."""
    scope, resource, waiting_only, bounds = limit
    where = f"queue {scope}" if scope else "complex"
    jobs = "jobs in 'Q' state" if waiting_only else "jobs"
    kind = _ENTITIES.get(entity[0])
    name = entity[2:]
    is_named = entity in bounds
    if resource:
        whose = ""
        if kind:
            whose = f"{kind} {name}'s " if is_named else f"per-{kind} "
        text = f"would exceed {whose}limit on resource {resource} in {where}"
        return f"{text} for {jobs}" if waiting_only else text
    if kind and not is_named:
        if scope and kind == "user":
            where = "queue generic"
        text = f"would exceed {where}'s per-{kind} limit"
        return f"{text} of {jobs}" if waiting_only else text
    return f"Maximum number of {jobs} {f'for {kind} {name} ' if kind else ''}already in {where}"
