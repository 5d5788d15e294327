"""Totals for monitoring. Any client may read them, so they name no user, job or hook."""

from collections import Counter
from functools import partial

from pbspy.ifl.calls.web import HookTotals, MetricsAnswer
from pbspy.model.attributes import Role
from pbspy.model.node import Node
from pbspy.server.core.access import Caller
from pbspy.server.core.state import State
from pbspy.server.requests.insight.overview import jobs_in, survey
from pbspy.server.session import Session


async def snapshot(session: Session, _: None) -> MetricsAnswer:
    state = session.state
    timings = session.site.timings
    usage, conditions = await survey(state, list(state.nodes.values()), partial(condition, state))
    return {
        "scheduler": session.services.scheduler.connected,
        "scheduler_works": session.services.scheduler.works,
        "stalls": timings.stall_totals(),
        "jobs": {name: jobs_in(state, name) for name in state.queues},
        "nodes": conditions,
        "resources": usage,
        "commits": session.site.committer.times.report(),
        "cycles": timings.cycles.report(),
        "waits": {queue: waits.report() for queue, waits in timings.waits.items()},
        "quarantined": Counter(aside.kind for aside in state.quarantined.values()),
        "faults": session.site.faults.counts,
        "hooks": _hook_totals(session),
    }


def condition(state: State, node: Node) -> str:
    if not node.in_service:
        return "down" if node.down else "offline"
    return "busy" if node.busy or state.ledger.active_on_node[node.name] else "idle"


def _hook_totals(session: Session) -> dict[str, HookTotals]:
    state = session.state
    totals: dict[str, HookTotals] = {}
    for hook in session.hooks.report(Caller(state.owner, state.server.name, Role.MANAGER))["hooks"]:
        for event, tally in hook["events"].items():
            total = totals.setdefault(event, HookTotals(calls=0, seconds=0, rejections=0, failures=0))
            total["calls"] += tally["calls"]
            total["seconds"] += tally["seconds"]
            total["rejections"] += tally["rejections"]
            total["failures"] += tally["failures"]
    return totals
