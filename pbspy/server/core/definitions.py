"""qmgr's changes to the site's own resources."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import asdict

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import UNSET, Change, Role
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.resources import BUILT_IN, Resource, find_resource
from pbspy.model.site import Queue, Server
from pbspy.server.core.access import Caller, require
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

TYPES = ("long", "float", "size", "boolean", "string", "string_array")
_FLAGS = "hnfqmri"  # in the order in which PBS lists them
# OpenPBS lacks these, so a site's saved settings create them.
_ADDED_BY_PBSPY = ("ngpus", "procs")

R = TypeVar("R", Server, Queue, Node)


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


def set_resource(txn: Txn, caller: Caller, name: str, changes: Sequence[Change]) -> None:
    require(caller, Role.MANAGER)
    state = txn.state
    if name in _ADDED_BY_PBSPY:
        if _changed(BUILT_IN[name], changes).type != BUILT_IN[name].type:
            raise BadValue(f"{name} is built in, and of type {BUILT_IN[name].type}")
        txn.hints.append(f"{name} is built in, with the flags {BUILT_IN[name].flags or 'none'}")
        return
    old = _unused(state, name)
    new = _changed(old, changes)
    if new.type != old.type and any(_without(record, old.name) != record for record in _settings(state)):
        raise PbsError(errors.RESOURCE_BUSY, "Resource busy on server, queue or node", hint="unset it first")
    state.ledger.forget_resource(old.name)
    txn.put(new)


def delete_resource(txn: Txn, caller: Caller, name: str) -> None:
    require(caller, Role.MANAGER)
    state = txn.state
    resource = _unused(state, name)
    if re.search(
        rf"\b{resource.name}\b", f"{state.server.job_sort_formula} {state.scheduler.job_sort_formula}"
    ):
        raise PbsError(errors.RESOURCE_BUSY, "Resource busy in job_sort_formula")
    for record in _settings(state):
        if (cleaned := _without(record, resource.name)) != record:
            txn.put(cleaned)
    state.ledger.forget_resource(resource.name)
    txn.remove(resource)


def _unused(state: State, name: str) -> Resource:
    resource = find_resource(state.catalog, name)
    if resource.name in BUILT_IN:
        raise PbsError(errors.INVALID_REQUEST, hint=f"{resource.name} is built in")
    for job in state.jobs.values():
        in_chunks = any(resource.name in chunk.resources for chunk in job.chunks)
        if in_chunks or resource.name in job.resources or job.place.group == resource.name:
            raise PbsError(errors.RESOURCE_BUSY, "Resource busy on job", hint=f"{job.id} asks for it")
    for each in state.reservations.values():
        extents = filter(None, (each.extent, each.usual))
        asked = [part for e in extents for part in (e.resources, *(chunk.resources for chunk in e.chunks))]
        if each.place.group == resource.name or any(resource.name in part for part in asked):
            raise PbsError(
                errors.RESOURCE_BUSY, "Resource busy on reservation", hint=f"{each.id} asks for it"
            )
    return resource


def _settings(state: State) -> list[Any]:
    return [state.server, *state.queues.values(), *state.nodes.values()]


def _without(record: R, name: str) -> R:
    fields: dict[str, Any] = {
        field: {key: entry for key, entry in value.items() if key != name}
        if isinstance(value, dict)
        else tuple(word for word in value if word != name)
        for field, value in asdict(record).items()
        if (isinstance(value, dict) and field != "inert")
        or field in ("node_group_key", "restrict_res_to_release_on_suspend")
    }
    return replace(record, **fields)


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
    flags, subject = set(resource.flags), f'on resource "{resource.name}"'
    if flags & set("nfq") and not resource.numeric:
        return f"flag 'n', 'f', or 'q' {subject} which is type string, string_array, or boolean"
    if flags >= set("ir"):
        return f"flag 'i' and 'r' {subject}"
    if flags >= set("nf"):
        return f"flag 'n' and 'f' {subject}"
    if flags & set("nf") and "h" not in flags:
        return f"flag 'n' or 'f' without 'h' {subject}"
    return ""
