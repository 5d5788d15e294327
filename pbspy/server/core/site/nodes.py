"""qmgr's and pbsnodes' changes to nodes."""

import re
from collections.abc import Sequence

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import ADD, REMOVE, SET, Change, Role
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.resources import by_name
from pbspy.model.site_attributes import NODE_ATTRIBUTES
from pbspy.model.values import parse_words
from pbspy.server.core.access import Caller, require
from pbspy.server.core.jobs import admit
from pbspy.server.core.runs import setbacks
from pbspy.server.core.site import conditions, indirect, reboots, statements
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

# The server works these out, so that `print node` can be replayed they are passed over.
_DERIVED_STATES = (
    "free",
    "down",
    "job-busy",
    "job-exclusive",
    "state-unknown",
    "resv-exclusive",
    "stale",
    "provisioning",
    "busy",
)


def find_nodes(state: State, name: str, *, by_host: bool = False) -> list[Node]:
    """An empty name means every node."""
    name = name.partition("@")[0]
    if not name:
        return list(state.nodes.values())
    name = name.partition(":")[0]
    found = [state.nodes[each] for each in state.nodes_of_host.get(name, ())] if by_host else []
    if not found and name not in state.nodes:
        raise PbsError(errors.UNKNOWN_NODE)
    return found or [state.nodes[name]]


def create_node(txn: Txn, caller: Caller, name: str, changes: Sequence[Change]) -> None:
    require(caller, Role.MANAGER)
    state = txn.state
    if not re.fullmatch(r"\w[-\w.\[\]]{0,63}", name, re.ASCII):
        raise BadValue("a node's name has up to 64 letters, digits, dots, dashes and square brackets")
    if name in state.nodes:
        raise PbsError(errors.NODE_EXISTS)
    last = next(reversed(state.nodes.values()), None)
    position = 0 if last is None else last.position + 1
    node = Node(name=name, position=position, mom=name, state_changed=txn.now, inert={"Port": "15002"})
    node = _changed(txn, caller, node, changes)
    if node.mom not in state.nodes_of_mom:
        txn.set_item(state.absent_since, node.mom, txn.now)
    txn.put(replace(node, down=node.mom in state.absent_since))
    conditions.align(txn, name)


def set_nodes(
    txn: Txn, caller: Caller, name: str, changes: Sequence[Change], *, by_host: bool = False
) -> None:
    require(caller, Role.OPERATOR)
    for old in find_nodes(txn.state, name, by_host=by_host):
        node = _changed(txn, caller, old, changes)
        if node.mom != old.mom:
            raise PbsError(errors.READ_ONLY, hint="delete the node and create it again").about("Mom")
        if node.host != old.host and txn.state.ledger.jobs_on_node[old.name]:
            raise PbsError(errors.BUSY, hint="a node that has jobs cannot change its host")
        txn.put(node)
        if old.offline and not node.offline:
            setbacks.forgive(txn, node.mom)
            reboots.on_resumed(txn, node.name)
            _keep_offline_if_unfit(txn, node)


def _keep_offline_if_unfit(txn: Txn, node: Node) -> None:
    mom = txn.state.moms.get(node.mom)
    if mom and (cause := conditions.unfitness(mom)):
        conditions.align(txn, node.name)
        txn.hints.append(f"{node.name} stays offline: {cause}")


def delete_nodes(txn: Txn, caller: Caller, name: str) -> None:
    require(caller, Role.MANAGER)
    state = txn.state
    for node in find_nodes(state, name):
        last_of_its_mom = len(state.nodes_of_mom[node.mom]) == 1
        if state.ledger.jobs_on_node[node.name] or (last_of_its_mom and node.mom in state.jobs_of_mom):
            raise PbsError(errors.BUSY, hint=f"{node.name} has jobs")
        indirect.require_no_jobs_of_sharers(state, node.name)
        txn.remove(node)
        if last_of_its_mom and node.mom in state.moms:
            txn.remove(state.moms[node.mom])


def change_each(txn: Txn, caller: Caller, names: list[str], changes: Sequence[Change] | None) -> None:
    """Without `changes`, they are deleted. Those that have gone meanwhile are passed over."""
    for name in names:
        if name not in txn.state.nodes:
            continue
        if changes is None:
            delete_nodes(txn, caller, name)
        else:
            set_nodes(txn, caller, name, changes)


def _changed(txn: Txn, caller: Caller, node: Node, changes: Sequence[Change]) -> Node:
    was_offline = node.offline
    had_fault = node.fault is not None
    plain = [change for change in changes if change[0].lower() != "state"]
    old = node
    node = indirect.apply(old, plain, caller.role, txn.state.catalog)
    indirect.check(txn.state, old, node)
    statements.check(NODE_ATTRIBUTES, node, plain, txn.state.catalog)
    adjusts_name = any(resource.lower() == "vnode" and op in (ADD, REMOVE) for _, resource, _, op in plain)
    if adjusts_name or node.available.get("vnode", node.name) != node.name:
        raise PbsError(errors.READ_ONLY, hint="it is the node's name").about("resources_available.vnode")
    txn.hints += NODE_ATTRIBUTES.warnings(plain)
    for name, _, text, op in changes:
        if name.lower() == "state":
            node = replace(_with_state(node, text, op), state_changed=txn.now)
    # Setting offline a node that the server took offline makes it stay so.
    is_taken_over = had_fault and node.fault is None
    if node.offline != was_offline or is_taken_over:
        node = conditions.with_offline_recorded(txn, node, str(caller))
    if node.queue and admit.find_queue(txn.state, node.queue).kind != "Execution":
        hint = f"{node.queue} is not an execution queue"
        raise PbsError(errors.WRONG_QUEUE_TYPE, "Incompatible type", hint=hint)
    available = {"host": node.mom.partition(".")[0]} | node.available | {"vnode": node.name}
    return replace(node, available=by_name(available))


def _with_state(node: Node, text: str, op: int) -> Node:
    words = [word.lower() for word in parse_words(text)]
    for word in words:
        is_known = word in ("offline", "sleep", "maintenance", *_DERIVED_STATES)
        if not is_known or (word == "down" and op in (SET, ADD)):
            raise PbsError(
                errors.BAD_NODE_VALUE, hint=f"a node can be set offline, sleep or free, not {word}"
            )
    if "sleep" in words or op not in (ADD, REMOVE):
        node = replace(node, asleep="sleep" in words and op != REMOVE)
    if "offline" in words or op not in (ADD, REMOVE):
        node = conditions.without_fault(node)
    if op == ADD:
        return replace(node, offline=node.offline or "offline" in words)
    if op == REMOVE:
        maintenance = node.maintenance and "maintenance" not in words
        return replace(node, offline=node.offline and "offline" not in words, maintenance=maintenance)
    return replace(node, offline="offline" in words)
