"""Checking what policies return, so that nonsense counts as the policy's failure and never as a job's."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from pbspy.model.job import Job
from pbspy.sched import api


class WrongResult(Exception):
    """Its text is the value."""


def _of(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise WrongResult(repr(value))
    return value


def _list_of(check: Callable[[Any], Any], values: Iterable[Any]) -> list[Any]:
    return [check(value) for value in values]


def _refusal(refusal: Any) -> Any:
    _of(str, _of(api.Refusal, refusal).reason)
    return refusal


def _closure(closure: Any) -> Any:
    _of(api.Closure, closure)
    if type(closure.start) is type(closure.end) is type(closure.spill) is int:
        return closure
    start, end, spill = (int(_of(int | float, each)) for each in (closure.start, closure.end, closure.spill))
    return replace(closure, start=start, end=end, spill=spill)


def _exclusion(exclusion: Any) -> Any:
    _of(api.NodeSet, _of(api.Exclusion, exclusion).nodes)
    _of(str, exclusion.reason)
    return exclusion


def _backfill(backfill: Any) -> Any:
    _of(int | float, _of(api.Backfill, backfill).depth)
    for depth in _of(Mapping, backfill.queue_depths).values():
        _of(int | float, depth)
    return backfill


def _sort_key(key: Any) -> Any:
    _of(int | float, _of(api.SortKey, key).stage)
    return key


def _walltime_range(bounds: Any) -> tuple[int, int]:
    if len(_of(tuple, bounds)) != 2:
        raise WrongResult(repr(bounds))
    return int(_of(int | float, bounds[0])), int(_of(int | float, bounds[1]))


def _victim(victim: Any) -> Any:
    _of(Job, _of(api.Victim, victim).job)
    if victim.how not in ("suspend", "requeue", "delete"):
        raise WrongResult(repr(victim.how))
    return victim


def checked_set(pair: Any) -> tuple[str, api.NodeSet]:
    name, nodes = pair
    return name, _of(api.NodeSet, nodes)


# Each gives the result as the scheduler uses it, or raises.
CHECKS: dict[str, Callable[[Any], Any]] = {
    "settings": partial(_list_of, partial(_of, api.Setting | api.ConfigFile)),
    "is_prime": partial(_of, bool),
    "job_planned": partial(_of, bool),
    "spares": partial(_of, bool),
    "job_fields": partial(_list_of, partial(_of, str)),
    "job_terms": partial(_of, Mapping),
    "sort_keys": partial(_list_of, _sort_key),
    "admit": _refusal,
    "next_closure": _closure,
    "exclude_nodes": _exclusion,
    "order_nodes": partial(_list_of, partial(_of, api.NodeSet)),
    "group_nodes": partial(_of, api.Grouping),
    "backfill": _backfill,
    "expected_duration": partial(_of, int),
    "walltime_range": _walltime_range,
    "victims": partial(_list_of, _victim),
    "over_soft_limits": partial(_list_of, partial(_of, str)),
    "soft_limits_lifted": partial(_list_of, partial(_of, str)),
}
