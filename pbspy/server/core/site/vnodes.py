"""What a MOM says of its nodes: the machine's resources, and the vnodes of its definition files.

A value that was set in any other way, as with qmgr, wins over both.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import SET, UNSET, Change, Role
from pbspy.model.node import Enforcement, Node
from pbspy.model.orders import MomSetup
from pbspy.model.record import replace
from pbspy.model.resources import by_name
from pbspy.model.values import Resources, Size, amount
from pbspy.server.core import quarantine
from pbspy.server.core.access import the_server
from pbspy.server.core.site import ceilings, conditions, indirect, nodes, reboots
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

MAX_VNODES = 20_000  # of one MOM's files
MAX_SETTINGS = 200  # of one vnode
MAX_PROBLEMS = 20
MAX_PROBLEM = 400


class VnodeUpdate(NamedTuple):
    """What is left to do about a MOM's word."""

    mom: str
    setup: MomSetup
    machine: Resources
    own_node: str  # the one that stands for the whole machine
    names: deque[str]
    problems: list[str]


def plan(state: State, mom: str, setup: MomSetup, machine: Resources) -> VnodeUpdate:
    problems = list(setup.problems[:MAX_PROBLEMS])
    if len(setup.vnodes) > MAX_VNODES:
        problems.append(f"its files define {len(setup.vnodes)} vnodes, and only {MAX_VNODES} are used")
        setup = replace(setup, vnodes=dict(islice(setup.vnodes.items(), MAX_VNODES)))
    served = state.nodes_of_mom.get(mom, {})
    defined = [name for name in served if state.nodes[name].defined is not None]
    # A MOM's only node may have any name, such as its address.
    own_node = next(iter(served)) if len(served) == 1 and not defined and not setup.vnodes else mom
    # Its own node comes first, for it usually gives up its cpus to the others.
    names = dict.fromkeys([own_node, *setup.vnodes, *defined])
    if setup.enforcement:
        setup = replace(setup, enforcement=_vetted(setup.enforcement))
    earlier = state.moms[mom].enforcement if mom in state.moms else None
    if any(each and each.ceilings for each in (earlier, setup.enforcement)):
        names |= dict.fromkeys(served)
    return VnodeUpdate(mom, setup, machine, own_node, deque(names), problems)


def carry_out(txn: Txn, update: VnodeUpdate) -> bool:
    """Call it until it returns True."""
    state = txn.state
    if update.mom not in state.moms:
        return True
    for _ in txn.portion(range(len(update.names))):
        name = update.names.popleft()
        if not state.quarantine_of("node", name):
            with quarantine.contained(txn, "node", name):
                _lift_ceilings(txn, update, name)
                _update(txn, update, name)
                _impose_ceilings(txn, update, name)
    if update.names:
        return False
    problems = tuple([_one_line(problem) for problem in update.problems[:MAX_PROBLEMS]])
    old = state.moms[update.mom]
    mom = replace(old, problems=problems, enforcement=update.setup.enforcement)
    if mom.enforcement:
        mom = replace(mom, limits="cgroup" if "mem" in mom.enforcement.enforces else "polling")
    if mom != old:
        txn.put(mom)
    if conditions.unfitness(mom) != conditions.unfitness(old):
        conditions.pass_on(txn, mom.name)
    reboots.on_setup(txn, mom.name, update.setup)
    return True


def set_busy(txn: Txn, name: str, busy: bool) -> None:
    mom = txn.state.moms.get(name)
    if mom and mom.busy != busy:
        txn.put(replace(mom, busy=busy))
        conditions.pass_on(txn, name)


def problems(state: State) -> Iterator[str]:
    """For the health report. Most MOMs of a site have the same files."""
    sharing: defaultdict[str, list[str]] = defaultdict(list)
    for mom in state.moms.values():
        for problem in mom.problems:
            sharing[problem].append(mom.name)
    for problem, moms in islice(sharing.items(), MAX_PROBLEMS):
        others = f" and {len(moms) - 1} more" if len(moms) > 1 else ""
        yield f"on {moms[0]}{others}: {problem}"
    if len(sharing) > MAX_PROBLEMS:
        yield f"the MOMs' files have {len(sharing) - MAX_PROBLEMS} more problems"


def _vetted(said: Enforcement) -> Enforcement:
    kinds = {"ncpus": int, "ngpus": int, "mem": Size}
    return Enforcement(
        tuple([_one_line(word) for word in said.enforces[:MAX_PROBLEMS]]),
        {
            name: most
            for name, most in said.ceilings.items()
            if type(most) is kinds.get(name) and amount(most) >= 0
        },
        _one_line(said.gpu_fault),
        _one_line(said.unfit),
    )


def _lift_ceilings(txn: Txn, update: VnodeUpdate, name: str) -> None:
    node = txn.state.nodes.get(name)
    if node and node.mom == update.mom and node.lowered:
        txn.put(ceilings.lifted(node))


def _impose_ceilings(txn: Txn, update: VnodeUpdate, name: str) -> None:
    node = txn.state.nodes.get(name)
    enforcement = update.setup.enforcement
    if not (node and node.mom == update.mom and enforcement):
        return
    node = ceilings.imposed(node, enforcement.ceilings)
    if node.lowered:
        txn.put(node)
    # A MOM that has never found a GPU cannot know that it should have.
    if "ngpus" in node.lowered and enforcement.gpu_fault and enforcement.gpu_fault not in update.problems:
        update.problems.insert(0, enforcement.gpu_fault)


def _update(txn: Txn, update: VnodeUpdate, name: str) -> None:
    node = txn.state.nodes.get(name)
    wanted = update.setup.vnodes.get(name)
    if node and node.mom != update.mom:
        if wanted is not None:
            update.problems.append(f"the vnode {name} is not defined, because it belongs to {node.mom}")
    elif wanted is not None:
        try:
            if len(wanted) > MAX_SETTINGS:
                raise PbsError(errors.BAD_VALUE, hint=f"a vnode may have {MAX_SETTINGS} settings")
            if node is None:
                nodes.create_node(txn, the_server(txn.state), name, [("Mom", "", update.mom, SET)])
        except PbsError as error:
            update.problems.append(f"the vnode {name[:80]} is not defined: {error.hint or error.text}")
        else:
            _define(txn, update, name, wanted)
    elif node and name == update.own_node:
        _define(txn, update, name, None)
    elif node and node.defined is not None and not node.stale:
        txn.put(replace(node, stale=True, state_changed=txn.now))


def _define(txn: Txn, update: VnodeUpdate, name: str, wanted: dict[str, str] | None) -> None:
    state = txn.state
    machine = {resource: value for resource, value in update.machine.items() if resource in state.catalog}
    if name != update.own_node:
        machine = {"arch": machine["arch"]} if "arch" in machine else {}
    defined = _apply_settings(txn, update, name, wanted or {}, machine)
    old = state.nodes[name]
    own = {resource: value for resource, value in machine.items() if resource not in old.indirect}
    node = replace(old, available=by_name(own | old.available), defined=None if wanted is None else defined)
    if name == update.own_node:
        cpus = machine.get("ncpus")
        node = replace(node, physical_cpus=cpus if isinstance(cpus, int) else None)
    if node.stale:
        node = replace(node, stale=False, state_changed=txn.now)
    if node != old:
        txn.put(node)


def _apply_settings(
    txn: Txn, update: VnodeUpdate, name: str, wanted: dict[str, str], machine: Resources
) -> dict[str, str]:
    """Returns the settings that the node now has from the files."""
    state = txn.state
    before = state.nodes[name].defined or {}
    defined = {key: text for key, text in before.items() if key in wanted}
    txn.count_work(len(wanted) + len(before))
    for key in before.keys() - wanted.keys():
        if _holds(state, state.nodes[name], _change(key, before[key])):
            with suppress(PbsError):  # a node with jobs keeps its host
                nodes.set_nodes(txn, the_server(state), name, [_change(key, None)])
    for key, text in wanted.items():
        node = state.nodes[name]
        try:
            if key in ("state", "mom"):
                raise PbsError(errors.READ_ONLY, hint="a file cannot set it")
            if _holds(state, node, _change(key, text)):
                pass
            elif _is_the_moms_to_set(state, node, key, machine):
                nodes.set_nodes(txn, the_server(state), name, [_change(key, text)])
            elif name == update.own_node and key.partition(".")[2] in machine:
                # Otherwise the machine's cpus would be offered twice, with nobody the wiser.
                raise PbsError(errors.BUSY, hint="qmgr has set it; unset it there, and send the MOM SIGHUP")
            defined[key] = text
        except PbsError as error:
            if len(update.problems) < MAX_PROBLEMS:
                why = error.text if error.code == errors.UNSUPPORTED else error.hint or error.text
                update.problems.append(f"`{name}: {key[:80]} = {text[:80]}` is ignored: {why}")
    return defined


def _is_the_moms_to_set(state: State, node: Node, key: str, machine: Resources) -> bool:
    """It is unset, or as the MOM last gave it."""
    attribute, _, resource = key.partition(".")
    found = machine | {"host": node.mom.partition(".")[0]}
    if (
        attribute == "resources_available"
        and resource in found
        and node.available.get(resource) == found[resource]
    ):
        return True
    try:
        is_unset = _changed(state, node, _change(key, None)) == node
    except PbsError:
        return True  # setting it gives the reason
    earlier = (node.defined or {}).get(key)
    return is_unset or (earlier is not None and _holds(state, node, _change(key, earlier)))


def _holds(state: State, node: Node, change: Change) -> bool:
    try:
        return _changed(state, node, change) == node
    except PbsError:
        return False


def _changed(state: State, node: Node, change: Change) -> Node:
    return indirect.apply(node, [change], Role.MANAGER, state.catalog)


def _change(key: str, text: str | None) -> Change:
    attribute, _, resource = key.partition(".")
    return (attribute, resource, "", UNSET) if text is None else (attribute, resource, text, SET)


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, text[:MAX_PROBLEM]))
