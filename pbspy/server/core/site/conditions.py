"""A node shows the condition of its MOM: down while that is away, busy under load, and offline while it
cannot start jobs or is being rebooted.

One MOM may have thousands of nodes, so they follow in portions.
"""

from collections.abc import Collection

from pbspy.model.node import Mom, Node
from pbspy.model.record import replace
from pbspy.server.core import quarantine
from pbspy.server.core.access import the_server
from pbspy.server.core.jobs import accounting
from pbspy.server.core.txn import Txn

# How many users' jobs must fail in a row, so that no one user can take a node offline.
PROVEN_WITNESSES = 2
SUSPECTED_WITNESSES = 5


def unfitness(mom: Mom) -> str | None:
    """Why its nodes should be offline, if they should."""
    if mom.enforcement and mom.enforcement.unfit:
        return mom.enforcement.unfit
    if "" in mom.setbacks:
        return mom.setbacks[""].cause
    witnesses = [setback for setback in mom.setbacks.values() if setback.barring and setback.evidence]
    proven = [setback for setback in witnesses if setback.evidence == "proven"]
    if len(proven) >= PROVEN_WITNESSES or len(witnesses) >= SUSPECTED_WITNESSES:
        return witnesses[0].cause
    return None


def offline_reason(mom: Mom) -> str | None:
    """What the server adds to the comments of its nodes, if they should be offline."""
    reboot = mom.reboot
    if reboot and reboot.stage == "failed":
        return f"reboot failed: {reboot.problem}"
    if reboot and reboot.stage in ("draining", "rebooting"):
        return f"reboot asked for by {reboot.by}"
    cause = unfitness(mom)
    return None if cause is None else f"cannot start jobs: {cause}"


def pass_on(txn: Txn, mom: str) -> None:
    """After a change in the MOM's condition."""
    names = txn.state.nodes_of_mom.get(mom, {})
    txn.set_items(txn.state.arrears.nodes, names)
    for name in txn.portion(names):
        align(txn, name)


def note_used(txn: Txn, names: Collection[str]) -> None:
    txn.set_items(txn.state.arrears.used, dict.fromkeys(names, txn.now))
    for name in txn.portion(names):
        _date(txn, name)


def catch_up(txn: Txn) -> None:
    arrears = txn.state.arrears
    for name in list(txn.portion(arrears.nodes)):
        align(txn, name)
    for name in list(txn.portion(arrears.used)):
        _date(txn, name)


def align(txn: Txn, name: str) -> None:
    state = txn.state
    txn.pop_item(state.arrears.nodes, name)
    if (old := state.nodes.get(name)) is None:
        return
    with quarantine.contained(txn, "node", name):
        mom = state.moms.get(old.mom)
        down = old.mom in state.absent_since
        node = replace(old, down=down, busy=mom is not None and mom.busy and not down)
        if old.down and not down:
            node = replace(node, asleep=False)
        if not state.quarantine_of("node", name):
            node = _with_fault(txn, node, offline_reason(mom) if mom else None)
        if (node.down, node.offline, node.busy) != (old.down, old.offline, old.busy):
            txn.put(replace(node, state_changed=txn.now))
        elif node.fault != old.fault:
            txn.put(node)


def without_fault(node: Node) -> Node:
    """Whatever else its comment says stays."""
    if node.fault is None:
        return node
    comment = node.comment
    if comment and comment.endswith(node.fault):
        comment = comment.removesuffix(node.fault).removesuffix("; ") or None
    return replace(node, fault=None, comment=comment)


def with_offline_recorded(txn: Txn, node: Node, by: str) -> Node:
    """For a node that has just gone offline, or come back."""
    if not node.offline:
        txn.account("N", node.name, f"state=online requestor={by}")
        return replace(node, offline_by=None, offline_since=None)
    reason = ""
    if node.comment:
        reason = " " + accounting.field("reason", node.comment, always_quoted=not node.comment.isprintable())
    txn.account("N", node.name, f"state=offline requestor={by}{reason}")
    return replace(node, offline_by=by, offline_since=txn.now)


def _with_fault(txn: Txn, node: Node, fault: str | None) -> Node:
    """A node that somebody else took offline is left alone."""
    if fault == node.fault or (node.offline and node.fault is None):
        return node
    node = replace(without_fault(node), offline=fault is not None)
    if fault is not None:
        node = replace(node, fault=fault, comment=f"{node.comment}; {fault}" if node.comment else fault)
    return with_offline_recorded(txn, node, str(the_server(txn.state)))


def _date(txn: Txn, name: str) -> None:
    moment = txn.pop_item(txn.state.arrears.used, name)
    node = txn.state.nodes.get(name)
    if node and moment is not None and node.last_used != moment:
        txn.put(replace(node, last_used=moment), lazily=True)
