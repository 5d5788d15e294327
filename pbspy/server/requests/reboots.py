"""The calls behind `pbspy reboot`."""

import json
import logging

from pbspy.ifl.calls import reboots as calls
from pbspy.ifl.errors import BadValue
from pbspy.server.core.site import reboots
from pbspy.server.core.state import State
from pbspy.server.requests.members import portions
from pbspy.server.requests.serving import JsonPayload, served
from pbspy.server.session import Session

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 1_000_000


async def reboot(session: Session, asked: calls.RebootWish) -> list[calls.RebootRow]:
    moms = reboots.moms_of(session.state, session.caller, asked["nodes"])
    if asked["at_most"] is not None and not 1 <= asked["at_most"] <= _MOST_AT_ONCE:
        raise BadValue(f"--at-most takes 1 to {_MOST_AT_ONCE}")
    if not 1 <= asked["timeout"] <= calls.LONGEST_TIMEOUT:
        raise BadValue(f"--timeout takes 1 to {calls.LONGEST_TIMEOUT} seconds")
    reboots.check(session.state, moms)
    batch = reboots.batch_for(session.state, moms)
    async for portion in portions(session, moms):
        session.apply(reboots.ask, portion, batch, asked["at_most"], asked["timeout"])
    log.info("%s asked for a reboot of %s", session.caller, ", ".join(moms))
    return [row_of(session.state, mom) for mom in moms]


async def cancel(session: Session, nodes: list[str]) -> list[calls.RebootRow]:
    moms = reboots.moms_of(session.state, session.caller, nodes)
    async for portion in portions(session, moms):
        session.apply(reboots.cancel, portion)
    log.info("%s cancelled the reboot of %s", session.caller, ", ".join(moms))
    return [row_of(session.state, mom) for mom in moms]


async def report(session: Session, nodes: list[str]) -> list[calls.RebootRow]:
    moms = reboots.moms_of(session.state, session.caller, nodes)
    return [row_of(session.state, mom) async for portion in portions(session, moms) for mom in portion]


def row_of(state: State, name: str) -> calls.RebootRow:
    asked = state.moms[name].reboot if name in state.moms else None
    nodes = (state.nodes[node] for node in state.nodes_of_mom.get(name, ()))
    offline = next((node for node in nodes if node.offline and node.fault is None), None)
    return calls.RebootRow(
        mom=name,
        stage=asked.stage if asked else "",
        jobs=len(state.jobs_of_mom.get(name, ())),
        connected=name not in state.absent_since,
        offline=offline is not None,
        comment=(asked and asked.problem) or (offline and offline.comment) or "",
    )


SERVED = (
    served(calls.REBOOT, JsonPayload(calls.RebootWish), reboot, json.dumps),
    served(calls.CANCEL_REBOOTS, JsonPayload(list[str]), cancel, json.dumps),
    served(calls.REBOOTS, JsonPayload(list[str]), report, json.dumps),
)
