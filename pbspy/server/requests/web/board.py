"""What the web page draws: totals, every node, and who has which nodes when."""

import asyncio
import heapq
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import Placement
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.values import amount
from pbspy.server import listing
from pbspy.server.archive import PAGE
from pbspy.server.core.state import State
from pbspy.server.requests.web.metrics import COUNTED, capacity, condition
from pbspy.server.requests.web.payload import as_json
from pbspy.server.session import Session

# More than a screen could tell apart. The jobs with the most cpus are kept.
MAX_RUNNING = 3000
MAX_PLANNED = 500
MAX_OCCURRENCES = 14
HORIZON = 7 * 86400

Bar = dict[str, Any]


async def snapshot(session: Session, _: str) -> str:
    state, now = session.state, int(time.time())
    nodes, rows = list(state.nodes), list[list[Any]]()
    for at in range(0, len(nodes), 2 * PAGE):
        rows += [_node(state, name) for name in nodes[at : at + 2 * PAGE] if name in state.nodes]
        await asyncio.sleep(0)
    lanes = {row[0]: lane for lane, row in enumerate(rows)}
    running = _visible(session, state.ledger.claims)
    bars = [*_reserved(state, lanes, now), *_planned(session, lanes)]
    largest = heapq.nlargest(MAX_RUNNING, running, key=lambda job: amount(job.resources.get("ncpus")))
    for at in range(0, len(largest), PAGE):
        bars += _running(state, largest[at : at + PAGE], lanes)
        await asyncio.sleep(0)
    return as_json(
        {
            "now": now,
            "server": state.server.name,
            "user": session.caller.user,
            "role": session.caller.role.name.lower(),
            "scheduler": session.services.scheduler.connected,
            "scheduling": bool(state.server.scheduling),
            "queues": {name: state.census[name] for name in state.queues},
            **capacity(state),
            "lanes": rows,
            "bars": bars,
            "left_out": len(running) - len(largest),
        }
    )


def _node(state: State, name: str) -> list[Any]:
    """Name, condition, whether a reservation has it now, its jobs, then used and total of each resource."""
    node, ledger = state.nodes[name], state.ledger
    used = ledger.on_node.get(name, {})
    row = [name, condition(state, name), name in state.reserved.on_node, ledger.active_on_node[name]]
    return row + [amount(each.get(resource)) for resource in COUNTED for each in (used, node.available)]


def _visible(session: Session, ids: Mapping[str, object]) -> list[Job]:
    jobs = filter(None, map(session.state.jobs.get, ids))
    return [job for job in jobs if listing.may_see(session.site, session.caller, job)]


def _running(state: State, jobs: list[Job], lanes: dict[str, int]) -> Iterator[Bar]:
    for job in jobs:
        if job.run and not job.run.suspended_by:
            seats = _seats(state.nodes, job.run.placement, job.place.sharing, lanes)
            yield _job_bar("running", job, job.run.started, seats)


def _planned(session: Session, lanes: dict[str, int]) -> Iterator[Bar]:
    from pbspy.model.grammar import parse_placement

    state, estimates = session.state, session.state.explanations.estimates
    starts = {job_id: each["start_time"] for job_id, each in estimates.items() if "start_time" in each}
    for job in heapq.nsmallest(MAX_PLANNED, _visible(session, starts), key=lambda j: amount(starts[j.id])):
        # A resource may have been deleted since the plan was made.
        with suppress(PbsError):
            placement = parse_placement(str(estimates[job.id].get("exec_vnode")), state.catalog)
            seats = _seats(state.nodes, placement, job.place.sharing, lanes)
            yield _job_bar("planned", job, int(amount(starts[job.id])), seats)


def _reserved(state: State, lanes: dict[str, int], now: int) -> Iterator[Bar]:
    for each in state.reservations.values():
        for start, end, at in each.schedule.spans[:MAX_OCCURRENCES] if each.booked else ():
            if start < now + HORIZON:
                name = "" if each.terms.name == "NULL" else each.terms.name
                seats = _seats(state.nodes, each.schedule.placements[at], each.place.sharing, lanes)
                bar = {"kind": "reserved", "id": each.id, "name": name, "owner": each.owner}
                yield bar | {"queue": each.queue, "start": start, "end": end, "seats": seats}


def _job_bar(kind: str, job: Job, start: int, seats: list[tuple[int, int]]) -> Bar:
    bar = {"kind": kind, "id": job.id, "name": job.name, "owner": job.owner, "queue": job.queue}
    return bar | {"start": start, "end": job.walltime and start + job.walltime, "seats": seats}


def _seats(
    nodes: Mapping[str, Node], placement: Placement, sharing: str, lanes: dict[str, int]
) -> list[tuple[int, int]]:
    """The cpus taken in each lane. A node that is held exclusively counts whole."""
    cpus: Counter[int] = Counter()
    for share in (share for chunk in placement for share in chunk):
        if (node := nodes.get(share.node)) and node.name in lanes:
            if node.is_exclusive_for(sharing):
                cpus[lanes[node.name]] = int(amount(node.available.get("ncpus")))
            else:
                cpus[lanes[node.name]] += int(amount(share.resources.get("ncpus")))
    return sorted(cpus.items())
