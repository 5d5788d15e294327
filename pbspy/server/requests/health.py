"""What `pbspy status`, `pbspy doctor` and /readyz are told."""

from collections import Counter
from collections.abc import Callable, Iterable

from pbspy.ifl.calls.admin import HealthAnswer
from pbspy.model.software import RELEASE
from pbspy.server.core.runs import setbacks
from pbspy.server.core.site import reboots, vnodes
from pbspy.server.pace import Pace
from pbspy.server.peers import silent_moms
from pbspy.server.requests import quarantine, upgrade
from pbspy.server.session import Session
from pbspy.server.status.site_view import node_state

MOST_STALLED = 5

# Each gives one line for each problem: what is wrong, and what to do about it. Any user may ask.
SERVER_PROBLEMS: tuple[Callable[[Session], Iterable[str]], ...] = (
    lambda session: session.site.mismatches.problems(),
    lambda session: session.hooks.problems,
    lambda session: session.site.disk.problems(),
    lambda session: session.site.faults.problems(),
    quarantine.problems,
)


async def health(session: Session, _: None) -> HealthAnswer:
    state = session.state
    pace = Pace()
    silent = await silent_moms.problems(state, session.services.moms)
    nodes = {}
    node_releases = {}
    for node in list(state.nodes.values()):
        await pace.keep()
        nodes[node.name] = ",".join(node_state(state, node))
        if mom := state.moms.get(node.mom):
            node_releases[node.name] = mom.software.release
    enforced: dict[str, list[str]] = {}
    for mom in state.moms.values():
        if mom.enforcement:
            enforced.setdefault(", ".join(mom.enforcement.enforces), []).append(mom.name)
    links = session.services.moms.links
    scheduler_problems = list(session.services.scheduler.problems)
    server_problems = [line for source in SERVER_PROBLEMS for line in source(session)]
    node_problems = [*setbacks.problems(state), *silent, *vnodes.problems(state), *reboots.problems(state)]
    return {
        "scheduler": session.services.scheduler.connected,
        "scheduler_works": session.services.scheduler.works,
        "stalls": session.site.timings.worst_stalls(MOST_STALLED),
        "problems": scheduler_problems + server_problems + node_problems,
        "scheduler_problems": scheduler_problems,
        "node_problems": node_problems,
        "store": session.services.store_kind,
        "nodes": nodes,
        "release": RELEASE,
        "scheduler_release": session.services.scheduler.release,
        "standby_release": session.services.standby_release(),
        "upgrade": upgrade.pending(session.services),
        "node_releases": node_releases,
        "enforced": enforced,
        "earlier_supervisors": {
            name: link.earlier_supervisors for name, link in links.items() if link.earlier_supervisors
        },
        "jobs": sum(state.census.values(), Counter()),
    }
