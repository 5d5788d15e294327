"""The first rule of a server that has loaded its state."""

from pbspy.server.core.jobs import admit, depend
from pbspy.server.core.runs import reconcile
from pbspy.server.core.site import manage
from pbspy.server.core.stored import damage
from pbspy.server.core.txn import Txn


def on_start(txn: Txn) -> None:
    state = txn.state
    if not state.tables["server"]:
        txn.put(manage.new_server(state.server.name))
    damage.set_damage_aside(txn)
    damage.hold_unfit_jobs(txn)
    for mom in list(state.nodes_of_mom):
        reconcile.expect(txn, mom)
    depend.on_start(txn)
    if any(map(admit.has_limits, [state.server, *state.queues.values()])):
        state.tally.catch_up()
