"""Totals for monitoring. Any client may read them, so they name no user, job or hook."""

from collections import Counter, defaultdict
from functools import partial

from pbspy.model.attributes import Role
from pbspy.model.node import Node
from pbspy.server.core.access import Caller
from pbspy.server.core.state import State
from pbspy.server.requests.insight.overview import jobs_in, survey
from pbspy.server.requests.payload import as_json
from pbspy.server.session import Session


async def snapshot(session: Session, _: str) -> str:
    state, timings = session.state, session.site.timings
    usage, conditions = await survey(state, list(state.nodes.values()), partial(condition, state))
    return as_json(
        {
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
    )


def condition(state: State, node: Node) -> str:
    if not node.usable:
        return "down" if node.down else "offline"
    return "busy" if state.ledger.active_on_node[node.name] else "idle"


def _hook_totals(session: Session) -> dict[str, dict[str, float]]:
    state = session.state
    totals: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for hook in session.hooks.report(Caller(state.owner, state.server.name, Role.MANAGER))["hooks"]:
        for event, tally in hook["events"].items():
            for name in "calls", "seconds", "rejections", "failures":
                totals[event][name] = totals[event].get(name, 0) + tally[name]
    return totals
