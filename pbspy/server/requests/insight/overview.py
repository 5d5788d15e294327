"""The cluster on one screen, in typed values."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Annotated, TypeVar

from msgspec import Meta

from pbspy.ifl import errors
from pbspy.ifl.calls.insight import (
    NodeOverview,
    OverviewAnswer,
    QueueOverview,
    ReservationOverview,
    ResourceUse,
    ShareAnswer,
)
from pbspy.ifl.errors import PbsError
from pbspy.model.decisions import Question, QuestionKind
from pbspy.model.job import DEFAULT_PROJECT, Job
from pbspy.model.node import Node
from pbspy.model.reservation import Reservation, nodes_of
from pbspy.model.site import Queue
from pbspy.model.values import amount
from pbspy.server.core.state import State
from pbspy.server.pace import Pace
from pbspy.server.requests.insight.finding import Payload
from pbspy.server.session import Session
from pbspy.server.status.site_view import node_state

_RESOURCES = ("ncpus", "mem", "ngpus")
MAX_RESERVATIONS = 200
_NODES_AT_ONCE = 200
_STATES = {
    "Q": "queued",
    "H": "held",
    "W": "waiting",
    "R": "running",
    "S": "suspended",
    "E": "exiting",
    "B": "begun",
}

T = TypeVar("T")
RowT = TypeVar("RowT")


class OverviewPayload(Payload, frozen=True):
    nodes: Annotated[int, Meta(ge=0, le=2000)] = 0  # how many to list
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0


class SharePayload(Payload, frozen=True):
    project: str = DEFAULT_PROJECT


async def overview(session: Session, asked: OverviewPayload) -> OverviewAnswer:
    state = session.state
    nodes = sorted(state.nodes.values(), key=lambda node: node.position)
    reservations = sorted(state.reservations.values(), key=lambda each: each.schedule.first.start)
    usage, node_states = await survey(state, nodes, lambda node: ",".join(node_state(state, node)))
    pace = Pace()
    queues = [queue for queue in state.queues.values() if not queue.reservation]

    async def each(records: Iterable[T], describe: Callable[[State, T], RowT]) -> list[RowT]:
        rows = []
        for record in records:
            await pace.keep()
            rows.append(describe(state, record))
        return rows

    return {
        "server": state.server.name,
        "time": int(time.time()),
        "scheduling": state.server.scheduling,
        "scheduler": session.services.scheduler.connected,
        "jobs": jobs_by_state(state.census.values()),
        "resources": usage,
        "node_count": len(nodes),
        "node_states": node_states,
        "nodes": await each(nodes[asked.offset : asked.offset + asked.nodes], _node),
        "queues": await each(queues, _queue),
        "reservation_count": len(reservations),
        "reservations": await each(reservations[:MAX_RESERVATIONS], _reservation),
    }


async def share(session: Session, asked: SharePayload) -> ShareAnswer:
    """The standing that a job of the caller's would have; null unless fairshare orders jobs."""
    user = session.caller.user
    queue = session.state.server.default_queue or ""
    account = await session.services.accounts.find(user)
    group = account.group if account else ""
    job = Job(id="", number=0, owner=user, user=user, group=group, queue=queue, project=asked.project)
    async with session.services.scheduler.inquiries.turn_of(user):
        answer = await session.services.scheduler.ask(Question(0, QuestionKind.SHARE, job=job), 10)
    if answer.text:
        raise PbsError(errors.NO_SCHEDULER, answer.text)
    standing = answer.standing
    if standing is None:
        return {"user": user, "fairshare": None}
    return {
        "user": user,
        "fairshare": {"share": standing.share, "usage": standing.usage, "factor": standing.factor},
    }


def jobs_in(state: State, queue: str) -> dict[str, int]:
    census = state.census.get(queue, Counter())
    return {word: census[letter] for letter, word in _STATES.items()}


def jobs_by_state(censuses: Iterable[Counter[str]]) -> dict[str, int]:
    censuses = list(censuses)
    return {word: sum([census[letter] for census in censuses]) for letter, word in _STATES.items()}


async def survey(
    state: State, nodes: Sequence[Node], classify: Callable[[Node], str]
) -> tuple[dict[str, ResourceUse], Counter[str]]:
    """`usage_of` any number of nodes, and how many there are of each class."""
    usage = usage_of(state, ())
    classes = Counter[str]()
    pace = Pace()
    for at in range(0, len(nodes), _NODES_AT_ONCE):
        await pace.keep()
        some = nodes[at : at + _NODES_AT_ONCE]
        classes.update(map(classify, some))
        for name, amounts in usage_of(state, some).items():
            usage[name]["used"] += amounts["used"]
            usage[name]["total"] += amounts["total"]
    return usage, classes


def usage_of(state: State, nodes: Collection[Node]) -> dict[str, ResourceUse]:
    taken = [state.ledger.on_node[node.name] for node in nodes]
    return {
        name: {
            "used": sum([amount(resources.get(name)) for resources in taken]),
            "total": sum([amount(node.available.get(name)) for node in nodes]),
        }
        for name in _RESOURCES
    }


def _node(state: State, node: Node) -> NodeOverview:
    usage = usage_of(state, [node])
    return {
        "name": node.name,
        "state": ",".join(node_state(state, node)),
        "jobs": len(state.ledger.jobs_on_node[node.name]),
        "comment": node.comment,
        "ncpus": usage["ncpus"],
        "mem": usage["mem"],
        "ngpus": usage["ngpus"],
    }


def _queue(state: State, queue: Queue) -> QueueOverview:
    return {
        "name": queue.name,
        "routes": queue.routes,
        "enabled": bool(queue.enabled),
        "started": bool(queue.started),
        "jobs": jobs_in(state, queue.name),
        "ncpus": amount(state.ledger.in_queue.get(queue.name, {}).get("ncpus")),
    }


def _reservation(state: State, reservation: Reservation) -> ReservationOverview:
    start, end, placement = reservation.schedule.first
    return {
        "id": reservation.id,
        "name": None if reservation.terms.name == "NULL" else reservation.terms.name,
        "user": reservation.owner,
        "state": reservation.phase,
        "maintenance": reservation.maintenance,
        "start": start,
        "end": end,
        "nodes": len(set(nodes_of(placement))),
        "ncpus": amount(reservation.extent.resources.get("ncpus")),
        "jobs": jobs_in(state, reservation.queue),
    }
