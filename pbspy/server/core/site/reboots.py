"""`pbspy reboot`. Each MOM's record says how far its host has come, so a restart changes nothing.

    waiting -> draining -> rebooting -> done
                                     -> failed

Its nodes are offline in the stages between, by `conditions.offline_reason`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model import orders
from pbspy.model.attributes import Role
from pbspy.model.node import Mom, Reboot
from pbspy.model.record import replace
from pbspy.server.core import quarantine
from pbspy.server.core.access import Caller, require, the_server
from pbspy.server.core.runs.setbacks import one_line
from pbspy.server.core.site import conditions
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn


def moms_of(state: State, caller: Caller, nodes: Sequence[str]) -> list[str]:
    require(caller, Role.MANAGER)
    for name in nodes:
        if name not in state.nodes:
            raise PbsError(errors.UNKNOWN_NODE, hint=f"there is no node {name[:64]}")
    return list(dict.fromkeys(state.nodes[name].mom for name in nodes))


def check(state: State, names: Sequence[str]) -> None:
    """Before any node is drained in vain."""
    sharing = defaultdict(list)
    for each in state.moms.values():
        sharing[each.boot].append(each.name)
    for name in names:
        mom = state.moms.get(name)
        if mom is None or not mom.can_reboot:
            cure = (
                "add `$reboot_command /usr/bin/systemctl reboot` to its mom_priv/config, and reload its MOM"
            )
            raise PbsError(errors.UNSUPPORTED, f"{name} cannot be rebooted", hint=cure)
        if others := [other for other in sharing[mom.boot] if other != name]:
            reason = f"its host also runs the MOM {others[0]}"
            raise PbsError(errors.UNSUPPORTED, f"{name} cannot be rebooted", hint=reason)


def batch_for(state: State, names: Sequence[str]) -> int:
    """A request that names a host whose reboot is not over carries that batch on."""
    unfinished = [reboot.batch for name in names if (reboot := _unfinished(state, name))]
    if unfinished:
        return max(unfinished)
    return 1 + max((mom.reboot.batch for mom in state.moms.values() if mom.reboot), default=0)


def ask(
    txn: Txn, caller: Caller, names: Sequence[str], batch: int, at_most: int | None, timeout: int
) -> None:
    require(caller, Role.MANAGER)
    for name in names:
        if mom := txn.state.moms.get(name):
            old = mom.reboot
            if old is None or old.stage == "failed" or (old.stage == "done" and old.batch != batch):
                _store(txn, mom, Reboot(batch=batch, by=str(caller), at_most=at_most, timeout=timeout))
            else:
                _store(txn, mom, replace(old, batch=batch, at_most=at_most, timeout=timeout))


def cancel(txn: Txn, caller: Caller, names: Sequence[str]) -> None:
    """A host that has had its order is still checked when it returns."""
    require(caller, Role.MANAGER)
    for name in names:
        mom = txn.state.moms.get(name)
        if mom and mom.reboot and mom.reboot.stage != "rebooting":
            _store(txn, mom, None)


def on_resumed(txn: Txn, node: str) -> None:
    """An admin or a hook has put a node back into service."""
    name = txn.state.nodes[node].mom
    reboot = _unfinished(txn.state, name)
    if reboot and reboot.stage == "failed":
        _store(txn, txn.state.moms[name], None)
    elif reboot and reboot.stage != "waiting":
        txn.hints.append(f"{node} stays offline until it has been rebooted; see `pbspy reboot --cancel`")
        conditions.align(txn, node)


def on_setup(txn: Txn, name: str, setup: orders.MomSetup) -> None:
    """At each `Hello` and `Reconfigured`. The order may have been lost, or the host may be back."""
    mom = txn.state.moms[name]
    if (mom.boot, mom.can_reboot) != (setup.boot, setup.can_reboot):
        txn.put(replace(mom, boot=setup.boot, can_reboot=setup.can_reboot))
    reboot = _unfinished(txn.state, name)
    if reboot and (reboot.stage == "rebooting" or (reboot.stage == "failed" and reboot.boot != setup.boot)):
        txn.send(name, orders.Reboot(reboot.boot, reboot.ordered))


def on_rebooted(txn: Txn, name: str, news: orders.Rebooted) -> None:
    reboot = _unfinished(txn.state, name)
    if reboot is None or (reboot.boot, reboot.ordered) != (news.boot, news.ordered):
        return
    mom = txn.state.moms[name]
    if problem := news.problem or conditions.unfitness(mom) or _found_by_hook(txn.state, name, reboot):
        _store(txn, mom, replace(reboot, stage="failed", problem=one_line(problem)))
    else:
        _store(txn, mom, replace(reboot, stage="done", problem=""))


def review(txn: Txn) -> None:
    state = txn.state
    if state.closing:
        return
    for mom, reboot in list(txn.portion(_next_steps(state, txn.now))):
        with quarantine.contained(txn, "mom", mom.name):
            _store(txn, mom, reboot)
            if reboot.stage == "rebooting":
                txn.send(mom.name, orders.Reboot(reboot.boot, reboot.ordered))


def problems(state: State) -> Iterator[str]:
    """For the health report."""
    failed = [
        (name, reboot.problem)
        for name in state.rebooting_moms
        if (reboot := _unfinished(state, name)) and reboot.stage == "failed"
    ]
    for name, problem in failed[:1]:
        more = f", and so did {len(failed) - 1} more" if len(failed) > 1 else ""
        yield f"the reboot of {name} failed: {problem}{more}; run `pbspy reboot` again, or `pbspy resume`"


def _unfinished(state: State, name: str) -> Reboot | None:
    return state.moms[name].reboot if name in state.rebooting_moms else None


def _next_steps(state: State, now: int) -> Iterator[tuple[Mom, Reboot]]:
    waiting: defaultdict[int, list[tuple[Mom, Reboot]]] = defaultdict(list)
    taken_out: defaultdict[int, int] = defaultdict(int)
    for name in state.rebooting_moms:
        mom = state.moms[name]
        reboot = mom.reboot
        if reboot is None or state.quarantine_of("mom", name):
            continue
        if reboot.stage == "waiting":
            waiting[reboot.batch].append((mom, reboot))
            continue
        # One that has failed counts too, so that a bad kernel does not reach every node.
        taken_out[reboot.batch] += 1
        if reboot.stage == "draining" and _is_drained(state, name):
            yield mom, replace(reboot, stage="rebooting", boot=mom.boot, ordered=now)
        elif reboot.stage == "rebooting" and _is_overdue(state, name, reboot, now):
            what = "come back" if name in state.absent_since or mom.boot != reboot.boot else "go down"
            yield mom, replace(reboot, stage="failed", problem=f"it did not {what} in {reboot.timeout} s")
    for batch, queue in waiting.items():
        at_most = queue[0][1].at_most
        room = len(queue) if at_most is None else at_most - taken_out[batch]
        if room > 0:
            queue.sort(key=lambda each: _delay(state, each[0].name))
            yield from ((mom, replace(reboot, stage="draining")) for mom, reboot in queue[:room])


def _delay(state: State, name: str) -> tuple[bool, int]:
    return name in state.absent_since, len(state.jobs_of_mom.get(name, ()))


def _is_drained(state: State, name: str) -> bool:
    if name in state.absent_since or name in state.jobs_of_mom:
        return False
    return all(state.nodes[node].offline for node in state.nodes_of_mom.get(name, ()))


def _is_overdue(state: State, name: str, reboot: Reboot, now: int) -> bool:
    """A server that starts counts every MOM as absent from then, so its own absence is left out."""
    return now - max(reboot.ordered, state.absent_since.get(name, 0)) >= reboot.timeout


def _found_by_hook(state: State, name: str, reboot: Reboot) -> str:
    """Why a hook has taken one of its nodes offline since the order."""
    for node in (state.nodes[each] for each in state.nodes_of_mom.get(name, ())):
        is_by_hook = node.offline and node.fault is None and node.offline_by == str(the_server(state))
        if is_by_hook and (node.offline_since or 0) >= reboot.ordered:
            return node.comment or f"a hook has taken {node.name} offline"
    return ""


def _store(txn: Txn, mom: Mom, reboot: Reboot | None) -> None:
    if reboot != mom.reboot:
        txn.put(replace(mom, reboot=reboot))
        conditions.pass_on(txn, mom.name)
