"""qmgr's changes to the site's own resources."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import UNSET, AttributeTable, Change, Role
from pbspy.model.chunks import Chunk, Placement
from pbspy.model.formula import parse_formula
from pbspy.model.job import Job
from pbspy.model.kinds import ByResource
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.reservation import Reservation
from pbspy.model.resources import BUILT_IN, Resource, find_resource
from pbspy.model.site import Queue, Server
from pbspy.model.site_attributes import QUEUE_ATTRIBUTES, SERVER_ATTRIBUTES
from pbspy.model.values import Resources, format_value
from pbspy.server.core.access import Caller, require
from pbspy.server.core.jobs.demand import targeted_resources
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

USERS = ("job", "reservation")  # the kinds of record that ask for resources
NODES_AT_ONCE = 2000
TYPES = ("long", "float", "size", "boolean", "string", "string_array")
_FLAGS = "hnfqmri"  # in the order in which PBS lists them
# OpenPBS lacks these, so a site's saved settings create them.
_ADDED_BY_PBSPY = ("ngpus", "procs")

# The kinds and keys of the only records that could ask for a resource, if the caller has ruled the rest out.
Suspects = Iterable[tuple[str, str]] | None


def _fields_by_resource(table: AttributeTable[Any]) -> list[str]:
    settable = [each for each in table.attributes if each.write < Role.SERVER and not each.stored_as_text]
    return [each.field or each.name for each in settable if isinstance(each.kind, ByResource)]


_BY_RESOURCE = {Server: _fields_by_resource(SERVER_ATTRIBUTES), Queue: _fields_by_resource(QUEUE_ATTRIBUTES)}


def create_resource(txn: Txn, caller: Caller, name: str, changes: Sequence[Change]) -> None:
    require(caller, Role.MANAGER)
    if name in _ADDED_BY_PBSPY:
        set_resource(txn, caller, name, changes)
        return
    if not re.fullmatch(r"[A-Za-z][-\w]{0,63}", name, re.ASCII):
        raise BadValue("a resource's name starts with a letter, and goes on with letters, digits, - and _")
    if name.lower() in map(str.lower, txn.state.catalog):
        raise PbsError(errors.DUPLICATE)
    txn.put(_changed(Resource(name), changes))


def set_resource(
    txn: Txn, caller: Caller, name: str, changes: Sequence[Change], suspects: Suspects = None
) -> None:
    require(caller, Role.MANAGER)
    state = txn.state
    if name in _ADDED_BY_PBSPY:
        if _changed(BUILT_IN[name], changes).type != BUILT_IN[name].type:
            raise BadValue(f"{name} is built in, and of type {BUILT_IN[name].type}")
        txn.hints.append(f"{name} is built in, with the flags {BUILT_IN[name].flags or 'none'}")
        return
    old = _unused(state, caller, name, suspects)
    new = _changed(old, changes)
    loses_chunks = old.in_chunk and not new.in_chunk
    if new.type != old.type or loses_chunks:
        _require_no_default(state, old.name)
    if new.type != old.type:
        _require_no_formula(state, old.name)
        users = [rules for rules in _rules(state) if _without(rules, old.name)]
        if not users and any(_nodes_with(state, old.name)):
            raise PbsError(errors.RESOURCE_BUSY, "Resource busy on node", hint="unset it first")
    else:
        users = [rules for rules in _rules(state) if loses_chunks and old.name in rules.default_chunk]
    if users:
        raise _busy_on(users[-1], f"unset it on {users[-1].name} first")
    state.ledger.forget_resource(old.name)
    txn.put(new)


def clear_some_nodes(txn: Txn, caller: Caller, name: str, suspects: Suspects = None) -> bool:
    """Before `delete_resource`, at a large site. False once that can do the rest at once."""
    resource = _deletable(txn.state, caller, name, suspects)
    nodes = list(islice(_nodes_with(txn.state, resource.name), NODES_AT_ONCE + 1))
    if len(nodes) <= NODES_AT_ONCE:
        return False
    _clear(txn, nodes, resource.name)
    return True


def delete_resource(txn: Txn, caller: Caller, name: str, suspects: Suspects = None) -> None:
    state = txn.state
    resource = _deletable(state, caller, name, suspects)
    _clear(txn, list(_nodes_with(state, resource.name)), resource.name)
    for rules in _rules(state):
        if fields := _without(rules, resource.name):
            txn.put(replace(rules, **fields))
    state.ledger.forget_resource(resource.name)
    txn.remove(resource)


def own_resource(state: State, caller: Caller, name: str) -> Resource | None:
    """None for one that is built in."""
    require(caller, Role.MANAGER)
    resource = find_resource(state.catalog, name)
    return None if resource.name in BUILT_IN else resource


def require_unused_by(record: Job | Reservation | None, name: str) -> None:
    if isinstance(record, Job) and _job_names(record, name):
        raise PbsError(errors.RESOURCE_BUSY, "Resource busy on job", hint=f"{record.id} asks for it")
    if isinstance(record, Reservation) and _reservation_names(record, name):
        raise PbsError(errors.RESOURCE_BUSY, "Resource busy on reservation", hint=f"{record.id} asks for it")


def _deletable(state: State, caller: Caller, name: str, suspects: Suspects) -> Resource:
    resource = _unused(state, caller, name, suspects)
    _require_no_formula(state, resource.name)
    _require_no_default(state, resource.name)
    return resource


def _clear(txn: Txn, nodes: list[Node], name: str) -> None:
    for node in nodes:
        available = {key: value for key, value in node.available.items() if key != name}
        indirect = {key: target for key, target in node.indirect.items() if key != name}
        txn.put(replace(node, available=available, indirect=indirect))


def _unused(state: State, caller: Caller, name: str, suspects: Suspects) -> Resource:
    resource = own_resource(state, caller, name)
    if resource is None:
        raise PbsError(errors.INVALID_REQUEST, hint=f"{name} is built in")
    if suspects is None:
        suspects = [(kind, key) for kind in USERS for key in state.tables[kind]]
    for kind, key in suspects:
        require_unused_by(state.tables[kind].get(key), resource.name)
    return resource


def _job_names(job: Job, name: str) -> bool:
    if job.place.group == name or _request_names(job.resources, job.chunks, name):
        return True
    if not job.run:
        return False
    # A job that has released nodes gets its first request back if it is requeued.
    first = job.run.original
    if first and (_request_names(first.resources, first.chunks, name) or _holds(first.placement, name)):
        return True
    return _holds(job.run.placement, name)


def _reservation_names(reservation: Reservation, name: str) -> bool:
    extents = [
        reservation.extent,
        reservation.usual,
        reservation.alteration and reservation.alteration.extent,
    ]
    return (
        reservation.place.group == name
        or any(_request_names(extent.resources, extent.chunks, name) for extent in extents if extent)
        or any(_holds(placement, name) for placement in reservation.schedule.placements)
    )


def _request_names(resources: Resources, chunks: tuple[Chunk, ...], name: str) -> bool:
    if name in resources or any(name in chunk.resources for chunk in chunks):
        return True
    return "preempt_targets" in resources and name.lower() in map(str.lower, targeted_resources(resources))


def _holds(placement: Placement, name: str) -> bool:
    """An operator may name amounts that the request does not."""
    return any(name in share.resources for chunk in placement for share in chunk)


def _require_no_formula(state: State, name: str) -> None:
    for formula in state.server.job_sort_formula, state.scheduler.job_sort_formula:
        if formula and name in parse_formula(formula).names:
            raise PbsError(errors.RESOURCE_BUSY, "Resource busy in job_sort_formula")


def _require_no_default(state: State, name: str) -> None:
    """Inside a statement it cannot just be unset, and every job that took the default would be refused."""
    word = re.escape(name)
    patterns = {
        "select": rf"(^|[:+])\s*{word}\s*=",
        "nodes": rf"[:#]\s*{word}\s*([=:+#]|$)",
        "place": rf"=\s*{word}\s*(:|$)",
        "preempt_targets": rf"resource_list\.{word}\s*=",
    }
    for rules in _rules(state):
        for statement in patterns.keys() & rules.resources_default.keys():
            if re.search(
                patterns[statement], format_value(rules.resources_default[statement]), re.IGNORECASE
            ):
                hint = f"resources_default.{statement} of {rules.name} names it"
                raise _busy_on(rules, hint)


def _busy_on(rules: Server | Queue, hint: str) -> PbsError:
    where = "queue" if isinstance(rules, Queue) else "server"
    return PbsError(errors.RESOURCE_BUSY, f"Resource busy on {where}", hint=hint)


def _rules(state: State) -> list[Server | Queue]:
    return [state.server, *state.queues.values()]


def _nodes_with(state: State, name: str) -> Iterator[Node]:
    return (node for node in state.nodes.values() if name in node.available or name in node.indirect)


def _without(rules: Server | Queue, name: str) -> dict[str, Any]:
    """The fields that name the resource, as they would be if they did not."""
    fields: dict[str, Any] = {}
    for field in _BY_RESOURCE[type(rules)]:
        if name in (entries := getattr(rules, field)):
            fields[field] = {key: entry for key, entry in entries.items() if key != name}
    for field in "node_group_key", "restrict_res_to_release_on_suspend":
        words = getattr(rules, field, ())
        if name.lower() in map(str.lower, words):
            fields[field] = tuple(word for word in words if word.lower() != name.lower())
    return fields


def _changed(resource: Resource, changes: Sequence[Change]) -> Resource:
    for name, _, text, op in changes:
        if name.lower() == "type":
            if op == UNSET or text.lower() not in TYPES:
                raise BadValue(f"the type is one of {', '.join(TYPES)}")
            resource = replace(resource, type=text.lower())
        elif name.lower() == "flag":
            if set(text) - set(_FLAGS):
                raise BadValue(f"the flags are letters of {_FLAGS}")
            resource = replace(
                resource, flags="".join(flag for flag in _FLAGS if flag in text and op != UNSET)
            )
        else:
            raise PbsError(errors.UNKNOWN_ATTRIBUTE, hint="a resource has a type and a flag")
    if problem := _contradiction(resource):
        raise PbsError(errors.BAD_VALUE, f"Erroneous to have {problem}.")
    return resource


def _contradiction(resource: Resource) -> str:
    flags = set(resource.flags)
    subject = f'on resource "{resource.name}"'
    if flags >= set("ir"):
        return f"flag 'i' and 'r' {subject}"
    if flags & set("nf") and "h" not in flags:
        return f"flag '{'n' if 'n' in flags else 'f'}' without 'h' {subject}"
    if flags >= set("nf"):
        return f"flag 'n' and 'f' {subject}"
    if flags & set("nfq") and not resource.numeric:
        return f"flag 'n', 'f', or 'q' {subject} which is type string, string_array, or boolean"
    return ""
