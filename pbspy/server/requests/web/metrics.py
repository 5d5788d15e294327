"""Totals for monitoring. Any client may read them, so they name no user, job or hook."""

from collections import Counter, defaultdict

from pbspy.model.attributes import Role
from pbspy.model.node import Node
from pbspy.model.values import amount
from pbspy.server.core.access import Caller
from pbspy.server.core.state import State
from pbspy.server.requests.web.payload import as_json
from pbspy.server.session import Session

COUNTED = ("ncpus", "mem", "ngpus")


async def snapshot(session: Session, _: str) -> str:
    state, timings = session.state, session.site.timings
    return as_json(
        {
            "scheduler": session.services.scheduler.connected,
            "jobs": {name: state.census[name] for name in state.queues},
            **_capacity(state),
            "commits": session.site.committer.times.report(),
            "cycles": timings.cycles.report(),
            "waits": {queue: waits.report() for queue, waits in timings.waits.items()},
            "hooks": _hook_totals(session),
        }
    )


def condition(state: State, node: Node) -> str:
    if not node.usable:
        return "down" if node.down else "offline"
    return "busy" if state.ledger.active_on_node[node.name] else "idle"


def _capacity(state: State) -> dict[str, object]:
    nodes, taken = state.nodes.values(), state.ledger.on_node.values()
    return {
        "nodes": Counter(condition(state, node) for node in nodes),
        "total": {name: sum([amount(node.available.get(name)) for node in nodes]) for name in COUNTED},
        "used": {name: sum([amount(resources.get(name)) for resources in taken]) for name in COUNTED},
    }


def _hook_totals(session: Session) -> dict[str, dict[str, float]]:
    state = session.state
    totals: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for hook in session.hooks.report(Caller(state.owner, state.server.name, Role.MANAGER))["hooks"]:
        for event, tally in hook["events"].items():
            for name in "calls", "seconds", "rejections", "failures":
                totals[event][name] = totals[event].get(name, 0) + tally[name]
    return totals
