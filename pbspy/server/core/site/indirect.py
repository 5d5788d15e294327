"""Indirect resources: with `resources_available.NAME=@TARGET`, a vnode shares what another one has."""

from collections.abc import Sequence

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import SET, UNSET, Change, Role
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.resources import Catalog, find_resource
from pbspy.model.site_attributes import NODE_ATTRIBUTES
from pbspy.server.core.state import State

# They say which vnode this is, or are handed out by its own MOM.
_ALWAYS_OWN = frozenset({"host", "vnode", "ncpus", "ngpus"})


def apply(node: Node, changes: Sequence[Change], role: Role, catalog: Catalog) -> Node:
    """As the table of attributes does, which knows only a node's own values."""
    targets = dict(node.indirect)
    own: list[Change] = []
    for change in changes:
        attribute, resource, text, op = change
        points = op != UNSET and text.lstrip().startswith("@")
        if attribute.lower() != "resources_available" or not (points or targets):
            pass
        elif not resource and op == UNSET:
            targets.clear()
        elif points:
            name = find_resource(catalog, resource).name
            if name in _ALWAYS_OWN or op != SET:
                raise BadValue(f"{name} cannot be indirect" if op == SET else "write it with =")
            targets[name] = text.strip()[1:]
            change = attribute, resource, "", UNSET
        elif targets.pop(find_resource(catalog, resource).name, None) and op not in (SET, UNSET):
            raise BadValue(f"{resource} is indirect; change it on its target")
        own.append(change)
    node = NODE_ATTRIBUTES.apply(node, own, role, catalog)
    return node if targets == node.indirect else replace(node, indirect=targets)


def check(state: State, old: Node, new: Node) -> None:
    """A target has a value of its own, and what running jobs are charged to stays as it is."""
    for name in old.indirect.keys() | new.indirect.keys():
        if old.indirect.get(name) == new.indirect.get(name):
            continue
        if name in new.indirect:
            _check_target(state, new, name)
        if state.catalog[name].counted_on_nodes and state.ledger.jobs_on_node[new.name]:
            raise PbsError(errors.BUSY, hint=f"{new.name} has jobs")
    for name in old.available.keys() - new.available.keys():
        if sharer := _sharer(state, new.name, name):
            raise PbsError(errors.BUSY, hint=f"{sharer} takes its {name} from {new.name}")


def require_no_jobs_of_sharers(state: State, target: str) -> None:
    for sharer in state.nodes_of_target.get(target, ()):
        if state.ledger.jobs_on_node[sharer]:
            raise PbsError(errors.BUSY, hint=f"{sharer} has jobs, and takes a resource from {target}")


def _check_target(state: State, node: Node, name: str) -> None:
    target = state.nodes.get(node.indirect[name])
    if target is None:
        raise PbsError(errors.UNKNOWN_NODE, hint=f"there is no node {node.indirect[name][:80]!r}")
    if target.name == node.name or name in target.indirect or _sharer(state, node.name, name):
        raise PbsError(errors.INDIRECT_CHAIN, f"invalid multi-level indirect reference for resource: {name}")
    if name not in target.available:
        raise PbsError(errors.INDIRECT_UNSET, f"indirect target undefined on node for resource: {name}")


def _sharer(state: State, target: str, name: str) -> str | None:
    sharers = state.nodes_of_target.get(target, ())
    return next((each for each in sharers if state.nodes[each].indirect.get(name) == target), None)
