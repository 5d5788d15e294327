"""The share of a running reservation, as jobs meet it.

The ledger counts jobs alone, inside reservations or not. What a reservation holds and its jobs do not use
is worked out here and added, so that each share counts once.
"""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import sum_of
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.reservation import Reservation
from pbspy.model.site import Queue
from pbspy.model.values import Resources, amount, plus
from pbspy.server.core.indexes.ledger import Allotment
from pbspy.server.core.indexes.room import first_lacking
from pbspy.server.core.state import State

_SHARING = {"excl": 1, "exclhost": 2}


def reservation_of(state: State, queue: str) -> Reservation | None:
    owner = state.queues[queue].reservation if queue in state.queues else None
    return state.reservations.get(owner) if owner else None


def used_on(state: State, node: str, queue: str) -> Resources:
    claims = (state.ledger.claims[job_id] for job_id in state.ledger.jobs_on_node.get(node, ()))
    return sum_of(claim.on_nodes[node] for claim in claims if claim.queue == queue)


def assigned_on(state: State, node: str) -> Resources:
    ledger = state.ledger
    holds = state.reserved.holds
    if node not in state.reserved.on_node:
        return ledger.on_node[node]
    used: dict[str, list[Resources]] = {queue: [] for queue in state.reserved.on_node[node]}
    for claim in map(ledger.claims.__getitem__, ledger.jobs_on_node.get(node, ())):
        if claim.queue in used:
            used[claim.queue].append(claim.on_nodes[node])
    idle = [_unused(holds[queue].on_nodes[node], sum_of(parts)) for queue, parts in used.items()]
    return sum_of([ledger.on_node[node], *idle])


def assigned_on_server(state: State) -> Resources:
    idle = [_unused(hold.on_server, state.ledger.in_queue[q]) for q, hold in state.reserved.holds.items()]
    return sum_of([state.ledger.on_server, *idle])


def exclusive_holder(state: State, node: Node) -> str:
    """The queue of a running reservation that has the node to itself, if any."""
    for queue in state.reserved.on_host.get(node.host, ()):
        hold = state.reserved.holds[queue]
        if node.name in hold.whole_nodes or node.host in hold.whole_hosts:
            return queue
    return ""


def check_sharing(state: State, job: Job, queue: Queue) -> None:
    """A job cannot be given more of a node than its reservation has."""
    reservation = reservation_of(state, queue.name)
    if reservation and _SHARING.get(job.place.sharing, 0) > _SHARING.get(reservation.place.sharing, 0):
        hint = f"the job asks for place={job.place.sharing}, and {reservation.id} did not"
        raise PbsError(errors.RESERVATION_MISMATCH, hint=hint).about("Resource_List.place")


def check_start(state: State, job: Job, claim: Allotment) -> None:
    """Jobs inside a reservation keep to its share of what it names, and all others off it."""
    kept = state.ledger.claims.get(job.id)  # by a suspended job
    if state.queues[job.queue].reservation:
        _check_inside(state, claim, kept)
    elif state.reserved.holds:
        _check_outside(state, claim, kept)


def time_left(state: State, job: Job, now: int) -> int | None:
    """The walltime for a job that starts in a reservation and has none."""
    reservation = reservation_of(state, job.queue)
    if reservation is None or not takes_time_left(state, job):
        return None
    left = reservation.schedule.first.end - now - (state.server.resv_post_processing_time or 0)
    # It gets no more than it could have asked for.
    return max(1, min(left, int(amount(state.server.resources_max.get("walltime", left)))))


def takes_time_left(state: State, job: Job) -> bool:
    """Also once it has been given that, which a later run must not inherit."""
    defaults = state.server.resources_default | state.queues[job.queue].resources_default
    given = job.attempts > 0 and "walltime" in job.derived and "walltime" not in defaults
    return "min_walltime" not in job.resources and ("walltime" not in job.resources or given)


def _check_inside(state: State, claim: Allotment, kept: Allotment | None) -> None:
    queue = claim.queue
    hold = state.reserved.holds.get(claim.queue)
    if hold is None:
        raise _unavailable(f"reservation {queue} is not running")
    for name, wanted in claim.on_nodes.items():
        if name not in hold.on_nodes:
            raise _unavailable(f"{name} is not in reservation {queue}")
        share = {
            each: hold.on_nodes[name].get(each, 0) for each in state.nodes[name].available.keys() & hold.named
        }
        if lacking := first_lacking(wanted, share, used_on(state, name, queue), kept and kept.on_nodes[name]):
            raise _unavailable(f"reservation {queue} has too little {lacking} free on {name}")
    for name, wanted in hold.borrowed(claim.on_nodes).items():
        own = kept and kept.on_nodes[name]
        if lacking := first_lacking(wanted, state.nodes[name].available, assigned_on(state, name), own):
            raise _unavailable(f"the {lacking} of {name} is in use or reserved")
    share = {each: hold.on_server.get(each, 0) for each in limited_on_server(state)}
    if lacking := first_lacking(
        claim.on_server, share, state.ledger.in_queue[queue], kept and kept.on_server
    ):
        raise _unavailable(f"reservation {queue} has too little {lacking} free")


def _check_outside(state: State, claim: Allotment, kept: Allotment | None) -> None:
    index = state.reserved
    whole_nodes = set(claim.whole_nodes)
    whole_hosts = set(claim.whole_hosts)
    for name, wanted in claim.on_nodes.items():
        node = state.nodes[name]
        if node.host not in index.on_host:
            continue
        own = kept and kept.on_nodes[name]
        if (
            exclusive_holder(state, node)
            or node.host in whole_hosts
            or (name in index.on_node and name in whole_nodes)
            or first_lacking(wanted, node.available, assigned_on(state, name), own)
        ):
            raise _unavailable(f"{name} is reserved by {', '.join(index.on_host[node.host])}")
    available = state.server.resources_available
    own = kept and kept.on_server
    if available and (lacking := first_lacking(claim.on_server, available, assigned_on_server(state), own)):
        raise _unavailable(f"the server's {lacking} is in use or reserved")


def limited_on_server(state: State) -> Resources:
    """What the server has only so much of. A reservation's jobs may have more chunks than it has."""
    available = state.server.resources_available.items()
    return {n: v for n, v in available if state.catalog[n].counted_on_server and n != "nodect"}


def _unused(share: Resources, used: Resources) -> Resources:
    left = {name: plus(value, used[name], -1) if name in used else value for name, value in share.items()}
    return {name: value for name, value in left.items() if amount(value) > 0}


def _unavailable(hint: str) -> PbsError:
    return PbsError(errors.RESOURCES_UNAVAILABLE, hint=hint)
