"""The criteria of qselect, as tests of a job."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import Change
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES, parse_holds
from pbspy.model.kinds import ByResource
from pbspy.model.resources import find_resource
from pbspy.model.values import Size, parse_boolean, parse_words
from pbspy.server.core.access import Caller, admits
from pbspy.server.core.jobs.admit import queue_meant
from pbspy.server.core.state import State
from pbspy.server.status.job_view import hidden_resources, job_view

MAX_CRITERIA = 100
MAX_CRITERIA_TEXT = 128 << 10  # as much as Linux lets one argument of a command have

Test = Callable[[Job], bool]

_COMPARISONS: dict[int, Callable[[Any, Any], Any]] = {
    protocol.OP_SET: operator.eq,
    protocol.OP_EQ: operator.eq,
    protocol.OP_NE: operator.ne,
    protocol.OP_GE: operator.ge,
    protocol.OP_GT: operator.gt,
    protocol.OP_LE: operator.le,
    protocol.OP_LT: operator.lt,
}


def tests_of(state: State, caller: Caller, criteria: Sequence[Change]) -> list[Test]:
    if len(criteria) > MAX_CRITERIA or sum(len(text) for _, _, text, _ in criteria) > MAX_CRITERIA_TEXT:
        hint = f"a selection may have {MAX_CRITERIA} criteria, of {MAX_CRITERIA_TEXT} characters in all"
        raise PbsError(errors.INVALID_REQUEST, hint=hint)
    return [_test(state, caller, *criterion) for criterion in criteria]


def _test(state: State, caller: Caller, name: str, resource: str, text: str, op: int) -> Test:
    if op not in _COMPARISONS:
        raise BadValue(f"{op} is not a comparison")
    wanted = op != protocol.OP_NE
    if name == "destination":
        try:
            queue = queue_meant(state, text)
        except PbsError as error:
            raise error.about(name) from None
        return lambda job: (queue in (None, job.queue)) == wanted
    if name == "job_state":
        states = set(text)
        return lambda job: (job.state in states) == wanted
    if name == "User_List":
        users = parse_words(text)
        is_listed = cache(lambda owner, host: admits(users, [owner], host))
        return lambda job: is_listed(job.owner, job.owner_host) == wanted
    if name == "array":
        # A subjob counts as part of its array.
        arrays = parse_boolean(text) == wanted
        return lambda job: (job.array is not None or job.index is not None) == arrays
    attribute = JOB_ATTRIBUTES.find(name)
    if attribute.read > caller.role or resource.lower() in map(str.lower, hidden_resources(state, caller)):
        raise PbsError(errors.UNAUTHORIZED, hint=f"you may not read {name}")
    if isinstance(attribute.kind, ByResource):
        return _resource_test(state, name, resource, text, op)
    if not text and attribute.name == "Account_Name":
        raise BadValue("it is empty").about(attribute.name)
    value = attribute.kind.parse(text)
    if attribute.name == "Hold_Types":
        value = parse_holds(text) or "n"
    # The view hides what the caller may not see, which a selection must not give away either.
    get = job_view(state, caller, [(name, "", "", 0)]).getter(0)
    # An unset flag is false. Nothing else that is unset is less than a value, for the ids often go to qdel.
    unset = False if isinstance(value, bool) else None
    return lambda job: _compare(op, unset if (actual := get(job)) is None else actual, value)


def _resource_test(state: State, name: str, resource: str, text: str, op: int) -> Test:
    try:
        definition = find_resource(state.catalog, resource)
        value = definition.read(text)
    except PbsError as error:
        raise error.about(f"{name}.{resource[:100]}") from None
    get = JOB_ATTRIBUTES.getter(JOB_ATTRIBUTES.find(name))
    return lambda job: _compare(op, (get(job) or {}).get(definition.name), value)


def _compare(op: int, actual: Any, value: Any) -> bool:
    if actual is None:
        return op == protocol.OP_NE
    ordered = any(isinstance(actual, kind) and isinstance(value, kind) for kind in (int | float, str, Size))
    return bool(_COMPARISONS[op](actual, value)) if ordered or op <= protocol.OP_NE else False
