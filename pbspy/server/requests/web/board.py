"""What the web page draws: totals, every node, and who has which nodes when."""

import heapq
import re
import time
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Literal

from pbspy.ifl.calls.web import BoardAnswer, BoardBar, BoardLane
from pbspy.model.chunks import Placement
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.values import LAST_TIME, amount
from pbspy.server.core.indexes.placements import alike
from pbspy.server.core.state import State
from pbspy.server.pace import Pace
from pbspy.server.requests.web.metrics import condition
from pbspy.server.session import Session
from pbspy.server.status import listing

# More than a screen could tell apart. The jobs with the most cpus are kept.
MAX_RUNNING = 3000
MAX_PLANNED = 500
MAX_OCCURRENCES = 14
HORIZON = 7 * 86400

# A node and its cpus in an exec_vnode. Parsing all of it takes several times as long.
_SHARE = re.compile(r"[(+]([^(:+)]+)(?:[^+)]*?:ncpus=(\d+))?")

Lanes = dict[str, int]
Shares = list[tuple[str, float]]


async def snapshot(session: Session, _: None) -> BoardAnswer:
    state = session.state
    now = int(time.time())
    nodes = list(state.nodes.values())
    pace = Pace()
    rows = await pace.gather(_lane(state, node) for node in nodes)
    lanes = {node.name: lane for lane, node in enumerate(nodes)}
    running = _visible(session, state.ledger.claims)
    largest = heapq.nlargest(MAX_RUNNING, running, key=lambda job: amount(job.resources.get("ncpus")))
    of_running = (bar for job in largest for bar in _running(state, job, lanes))
    bars = await pace.gather(chain(_reserved(state, lanes, now), _planned(session, lanes), of_running))
    return {
        "now": now,
        "server": state.server.name,
        "user": session.caller.user,
        "role": session.caller.role.name.lower(),
        "scheduler": session.services.scheduler.connected,
        "scheduling": bool(state.server.scheduling),
        "queues": {name: state.census[name] for name in state.queues},
        "lanes": rows,
        "bars": bars,
        "left_out": len(running) - len(largest),
    }


def _lane(state: State, node: Node) -> BoardLane:
    available = node.available
    used = state.ledger.on_node.get(node.name, {})
    return (
        node.name,
        condition(state, node),
        node.name in state.reserved.on_node,
        state.ledger.active_on_node[node.name],
        amount(used.get("ncpus")),
        amount(available.get("ncpus")),
        amount(used.get("mem")),
        amount(available.get("mem")),
        amount(used.get("ngpus")),
        amount(available.get("ngpus")),
    )


def _visible(session: Session, ids: Mapping[str, object]) -> list[Job]:
    jobs = filter(None, map(session.state.jobs.get, ids))
    return [job for job in jobs if listing.may_see(session.site, session.caller, job)]


def _running(state: State, job: Job, lanes: Lanes) -> Iterator[BoardBar]:
    if job.run and not job.run.suspended_by:
        seats = _seats(state, _shares(job.run.placement), job.place.sharing, lanes)
        yield _job_bar("running", job, job.run.started, seats)


def _planned(session: Session, lanes: Lanes) -> Iterator[BoardBar]:
    state = session.state
    estimates = session.state.explanations.estimates
    plans = {job_id: each for job_id, each in estimates.items() if "start_time" in each}
    starts = {job_id: int(amount(each["start_time"])) for job_id, each in plans.items()}
    for job in heapq.nsmallest(MAX_PLANNED, _visible(session, plans), key=lambda job: starts[job.id]):
        shares: Shares = [
            (node, int(cpus or 0)) for node, cpus in _SHARE.findall(str(plans[job.id]["exec_vnode"]))
        ]
        yield _job_bar("planned", job, starts[job.id], _seats(state, shares, job.place.sharing, lanes))


def _reserved(state: State, lanes: Lanes, now: int) -> Iterator[BoardBar]:
    for each in list(state.reservations.values()):
        if not each.booked:
            continue
        for start, end, at in each.schedule.spans[:MAX_OCCURRENCES]:
            if start < now + HORIZON:
                name = "" if each.terms.name == "NULL" else each.terms.name
                seats = _seats(state, _shares(each.schedule.placements[at]), each.place.sharing, lanes)
                yield BoardBar(
                    kind="reserved",
                    id=each.id,
                    name=name,
                    owner=each.owner,
                    queue=each.queue,
                    start=start,
                    end=end,
                    seats=seats,
                )


def _job_bar(
    kind: Literal["running", "planned"], job: Job, start: int, seats: list[tuple[int, float]]
) -> BoardBar:
    end = None if job.walltime is None else min(start + job.walltime, LAST_TIME)
    return BoardBar(
        kind=kind,
        id=job.id,
        name=job.name,
        owner=job.owner,
        queue=job.queue,
        start=start,
        end=end,
        seats=seats,
    )


def _shares(placement: Placement) -> Shares:
    return [
        (share.node, count * amount(share.resources.get("ncpus")))
        for chunk, count in alike(placement)
        for share in chunk
    ]


def _seats(state: State, shares: Shares, sharing: str, lanes: Lanes) -> list[tuple[int, float]]:
    """The cpus taken in each lane. A node that is held exclusively counts whole."""
    taken: dict[int, float] = {}
    for name, cpus in shares:
        if (lane := lanes.get(name)) is not None and (node := state.nodes.get(name)):
            whole = node.is_exclusive_for(sharing)
            taken[lane] = amount(node.available.get("ncpus")) if whole else taken.get(lane, 0) + cpus
    return sorted(taken.items())
