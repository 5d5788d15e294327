"""Which nodes a transaction has put in another state, for `modifyvnode`."""

from collections.abc import Iterable, Iterator

from pbspy.hooks.messages.calls import Call
from pbspy.hooks.messages.calls import node_state as state_words
from pbspy.model.node import Node
from pbspy.model.reservation import nodes_of
from pbspy.model.stages.reservation import ReservationStage, reservation_stage
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn
from pbspy.server.status.site_view import node_state

_USES = ("job-busy", "job-exclusive", "resv-exclusive")


class NodeStates:
    """How busy a node was is in no record, so it is remembered here from when this was made."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._uses = {name: self._use(node) for name, node in state.nodes.items()}

    def changes(self, txn: Txn) -> Iterator[Call]:
        state = self._state
        for name in sorted(self._touched(txn)):
            used = self._uses.pop(name, ())
            if new := state.nodes.get(name):
                old = txn.before.get(("node", name), new)
                use = self._uses.setdefault(name, self._use(new))
                if old and state_words(old, used) != state_words(new, use):
                    yield Call(
                        "modifyvnode",
                        "PBS_Server",
                        state.server.name,
                        node=new,
                        node_before=old,
                        node_use=use,
                        node_use_before=used,
                    )

    def _use(self, node: Node) -> tuple[str, ...]:
        return tuple(word for word in node_state(self._state, node) if word in _USES)

    def _with_their_hosts(self, names: Iterable[str]) -> Iterator[str]:
        state = self._state
        for host in {state.nodes[name].host for name in names if name in state.nodes}:
            yield from state.nodes_of_host[host]

    def _touched(self, txn: Txn) -> set[str]:
        state = self._state
        names = set()
        for kind, key in txn.urgent:
            if kind == "node":
                names.add(key)
            elif kind == "reservation":
                for reservation in txn.before[kind, key], state.reservations.get(key):
                    if reservation and reservation_stage(reservation) is ReservationStage.RUNNING:
                        names.update(self._with_their_hosts(nodes_of(reservation.schedule.first.placement)))
            elif kind == "job":
                for job in txn.before[kind, key], state.jobs.get(key):
                    if job and job.run:
                        names.update(share.node for shares in job.run.placement for share in shares)
                        # `exclhost` takes the host's other vnodes too.
                        names.update(n for mom in job.run.moms for n in state.nodes_of_mom.get(mom, ()))
        return names
