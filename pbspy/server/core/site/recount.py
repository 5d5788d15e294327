"""What jobs and reservations hold depends on some settings, and is counted again when those change."""

from functools import partial

from pbspy.model.node import Node
from pbspy.model.site import Server
from pbspy.server.core.indexes.ledger import claim_of
from pbspy.server.core.quarantine import contained
from pbspy.server.core.txn import Txn


def follow(txn: Txn) -> None:
    """After any rule. Otherwise the count would change only at the next restart, unlike the scheduler's."""
    state = txn.state
    job_ids: dict[str, None] = {}
    ids: dict[str, None] = {}
    for (kind, key), old in txn.before.items():
        if kind == "node" and _terms(old) != _terms(state.nodes.get(key)):
            job_ids |= state.ledger.jobs_on_node.get(key, {})
            ids |= state.reserved.booked_on.get(key, {})
        elif kind == "server" and old and _freed(old) != _freed(state.server):
            job_ids |= state.ledger.suspended
    for job_id in job_ids:
        with contained(txn, "job", job_id):
            txn.on_roll_back(partial(state.ledger.enter, job_id, state.ledger.claims.get(job_id)))
            state.ledger.enter(job_id, claim_of(state.jobs[job_id], state.nodes, state.catalog, state.server))
    for each in map(state.reservations.__getitem__, ids):
        with contained(txn, "reservation", each.id):
            hold = state.reserved.holds.get(each.queue)
            txn.on_roll_back(partial(state.reserved.enter_hold, each.queue, hold))
            state.reserved.renew_hold(each.queue, each, state.nodes, state.catalog)


def _freed(server: Server) -> tuple[str, ...]:
    return server.restrict_res_to_release_on_suspend


def _terms(node: Node | None) -> tuple[str, str] | None:
    return (node.host, node.sharing) if node else None
