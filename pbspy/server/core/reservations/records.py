"""Storing a reservation together with its queue, and its accounting records."""

from datetime import datetime
from typing import Any

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.reservation import Reservation
from pbspy.model.reservation_attributes import reserved_nodes, resource_list
from pbspy.model.resources import by_name
from pbspy.model.site import Queue
from pbspy.model.stages.reservation import ReservationStage, reservation_stage
from pbspy.model.values import plus
from pbspy.server.core.access import Caller, is_owner, require
from pbspy.server.core.jobs.accounting import field, resource_fields
from pbspy.server.core.reservations import shares
from pbspy.server.core.site import manage
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

DEFAULT_RETRY_TIME = 600
# Long enough for a MOM or the server to restart, which should move nothing.
FIRST_RETRY_TIME = 60


def find(state: State, text: str) -> Reservation:
    """The id may lack the server's name, or have a longer form of it."""
    name, _, server = text.partition("@")[0].partition(".")
    ours = not server or state.goes_by(server)
    if ours and (reservation := state.reservations.get(f"{name}.{state.server.name}")):
        return reservation
    raise PbsError(errors.UNKNOWN_RESERVATION)


def controlled(state: State, caller: Caller, text: str) -> Reservation:
    reservation = find(state, text)
    if reservation.maintenance:
        require(caller, Role.OPERATOR)  # Its owner may have ceased to be one.
    if caller.role == Role.USER and not is_owner(caller, reservation):
        raise PbsError(errors.UNAUTHORIZED, hint=f"{reservation.id} belongs to {reservation.owner}")
    return reservation


def changeable(state: State, caller: Caller, text: str) -> Reservation:
    reservation = controlled(state, caller, text)
    if aside := state.quarantine_of("reservation", reservation.id):
        raise PbsError(errors.BAD_STATE, hint=f"{reservation.id} was set aside: {aside.cause}")
    return reservation


def has_room_for(txn: Txn, reservation: Reservation) -> bool:
    """Whether the transaction takes on a change to it. If not, the timed rules come round again at once."""
    if txn.is_full:
        txn.unfinished = True
        return False
    txn.count_work(weight(reservation))
    return True


def weight(reservation: Reservation) -> int:
    """About how many ordinary jobs cost as much to store or to show."""
    schedule = reservation.schedule
    chunks = sum(map(len, schedule.placements)) + len(reservation.extent.chunks)
    return 2 + len(schedule.spans) // 500 + chunks // 10


def save(txn: Txn, reservation: Reservation, /, **changes: Any) -> Reservation:
    """Whether it is degraded, and all about its queue, follow from the rest."""
    state = txn.state
    reservation = replace(reservation, version=reservation.version + 1, **changes)
    if not lacks_nodes(state, reservation):
        reservation = replace(reservation, retry_at=None)
    elif reservation.retry_at is None:
        delay = state.server.reserve_retry_init or min(FIRST_RETRY_TIME, retry_time(state))
        reservation = replace(reservation, retry_at=retry_after(txn, reservation, delay))
    txn.put(reservation)
    if (queue := queue_of(state, reservation)) != state.queues.get(queue.name):
        txn.put(queue)
    return reservation


def lacks_nodes(state: State, reservation: Reservation) -> bool:
    if not reservation.booked or reservation.maintenance:
        return False
    nodes = state.nodes
    footprints = state.reserved.footprints(reservation)
    if any(name not in nodes or not nodes[name].in_service for footprint in footprints for name in footprint):
        return True
    # A chunk that maintenance has taken is empty.
    return not all(map(all, reservation.schedule.placements))


def retry_time(state: State) -> int:
    return state.server.reserve_retry_time or DEFAULT_RETRY_TIME


def retry_after(txn: Txn, reservation: Reservation, delay: int) -> int:
    """One attempt is always made as the occurrence starts."""
    start = reservation.schedule.first.start
    return min(txn.now + delay, start) if start > txn.now else txn.now + delay


def jobs_of(state: State, reservation: Reservation) -> list[Job]:
    queue = reservation.queue
    return [job for job in state.jobs.values() if job.queue == queue] if state.census[queue].total() else []


def queue_of(state: State, reservation: Reservation) -> Queue:
    name = reservation.queue
    terms = reservation.terms
    queue = state.queues.get(name) or Queue(
        name=name, position=manage.next_queue_position(state), kind="Execution", reservation=reservation.id
    )
    size = {n: plus(None, value, 0) for n, value in shares.limited_on_server(state).items()} | {
        n: value
        for n, value in reservation.extent.resources.items()
        if (state.catalog[n].counted_on_server or state.catalog[n].counted_on_nodes) and n != "nodect"
    }
    return replace(
        queue,
        enabled=reservation.booked,
        started=reservation_stage(reservation) is ReservationStage.RUNNING
        and any(reservation.schedule.first.placement),
        resources_available=by_name(size),
        resources_max=by_name(size),
        acl_user_enable=True if terms.users else None,
        acl_users=terms.users,
        acl_group_enable=True if terms.groups else None,
        acl_groups=terms.groups,
        acl_host_enable=True if terms.hosts else None,
        acl_hosts=terms.hosts,
    )


def logged_time(moment: int) -> str:
    return datetime.fromtimestamp(moment).strftime("%a %b %d %H:%M:%S %Y")


def account_request(txn: Txn, caller: Caller, reservation: Reservation, patience: int | None) -> None:
    terms = reservation.terms
    fields = [f"requestor={caller}"]
    if patience:
        fields.append(f"Interactive={patience}")
    if terms.rule:
        # PBS leaves the semicolons in, and the rule has been checked to hold nothing worse.
        fields.append(f"recurrence_rrule={''.join(terms.rule.split())}")
        if terms.zone:
            fields.append(field("timezone", terms.zone))
    txn.account("U", reservation.id, " ".join(fields))


def account_confirmation(txn: Txn, caller: Caller, reservation: Reservation) -> None:
    start, end, _ = reservation.schedule.first
    text = f"requestor={caller} start={start} end={end} {field('nodes', reserved_nodes(reservation))}"
    if reservation.count > 1:
        text += f" count={reservation.count}"
    txn.account("Y", reservation.id, text)


def account_period(txn: Txn, kind: str, reservation: Reservation) -> None:
    """`B` as an occurrence begins, and `F` as it finishes."""
    terms = reservation.terms
    start, end, _ = reservation.schedule.first
    fields = [field("owner", f"{reservation.owner}@{reservation.owner_host}"), field("name", terms.name)]
    if terms.account:
        fields.append(field("account", terms.account))
    fields.append(f"queue={reservation.queue} ctime={reservation.created} start={start} end={end}")
    fields += [f"duration={end - start}", field("nodes", reserved_nodes(reservation))]
    lists = {"Users": terms.users, "Groups": terms.groups, "Hosts": terms.hosts}
    fields += [field(f"Authorized_{name}", ",".join(entries)) for name, entries in lists.items() if entries]
    fields += resource_fields("Resource_List", resource_list(reservation))
    if reservation.count > 1:
        fields.append(f"index={reservation.index}")
    txn.account(kind, reservation.id, " ".join(fields))
