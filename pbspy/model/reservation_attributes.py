"""A reservation's attributes: those that a client sets, and those that status shows."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from pbspy.model.attributes import Attribute, AttributeTable, Role
from pbspy.model.chunks import format_placement, format_select
from pbspy.model.job_attributes import ADDRESSES
from pbspy.model.kinds import (
    DURATION,
    INTEGER,
    RESOURCES,
    TEXT,
    TIME,
    VARIABLES,
    WORDS,
    ByResource,
    Kind,
    integer,
    matching,
    text_of,
)
from pbspy.model.record import replace
from pbspy.model.reservation import Reservation, Schedule, Terms
from pbspy.model.stages.reservation import ReservationStage, reservation_stage, reservation_state
from pbspy.model.stages.reservation import Status as Status
from pbspy.model.values import Resources

MAX_PATIENCE = 86400


def _alterable(name: str, kind: Kind | ByResource, field: str) -> Attribute:
    return Attribute(name, kind, Role.USER, field)


def _fixed(name: str, kind: Kind, field: str) -> Attribute:
    return Attribute(name, kind, field=field, at_creation=True)


TERMS = AttributeTable(
    Terms,
    _alterable("Reserve_Name", matching(r"\S{1,236}", "a name of up to 236 characters and no blank"), "name"),
    _alterable("reserve_start", TIME, "start"),
    _alterable("reserve_end", TIME, "end"),
    _alterable("reserve_duration", DURATION, "duration"),
    _alterable("Resource_List", RESOURCES, "resources"),
    _alterable("interactive", integer(-MAX_PATIENCE, MAX_PATIENCE), "patience"),
    _alterable("Authorized_Users", WORDS, "users"),
    _alterable("Authorized_Groups", WORDS, "groups"),
    _alterable("Authorized_Hosts", WORDS, "hosts"),
    _alterable("Account_Name", TEXT, "account"),
    _alterable("Mail_Points", matching(r"n|[abce]{1,4}", "n, or letters of a, b, c and e"), "mail_points"),
    _alterable("Mail_Users", ADDRESSES, "mail_users"),
    _alterable("delete_idle_time", DURATION, "idle_time"),
    _fixed("User_List", WORDS, "user_list"),
    _fixed("group_list", WORDS, "group_list"),
    Attribute("Variable_List", VARIABLES, field="variables", at_creation=True, secret=True),
    _fixed("reserve_rrule", text_of(2000), "rule"),
    _fixed("reserve_timezone", text_of(100), "zone"),
    _fixed("qmove", TEXT, "queued_job"),
    _fixed("reserve_job", TEXT, "running_job"),
)


def without_secrets(reservation: Reservation) -> Reservation:
    return replace(reservation, terms=TERMS.without_secrets(reservation.terms))


def state_of(reservation: Reservation) -> Status:
    state, _ = reservation_state(reservation)
    return state


def substate_of(reservation: Reservation) -> Status:
    _, substate = reservation_state(reservation)
    return substate


def resource_list(reservation: Reservation) -> Resources:
    """In PBS's order, which ends with select, place and walltime."""
    resources = dict(reservation.extent.resources)
    last = {name: resources.pop(name) for name in ("select", "place")}
    return resources | last | {"walltime": _duration(reservation)}


def reserved_nodes(reservation: Reservation) -> str:
    placement = tuple(filter(None, reservation.schedule.first.placement))
    if reservation.maintenance:
        # PBS lists each vnode on its own, and only those that have processors.
        shares = (share for host in placement for share in host)
        placement = tuple([(share,) for share in shares if share.resources.get("ncpus")]) or placement
    return format_placement(placement)


def _duration(reservation: Reservation) -> int:
    return reservation.schedule.first.end - reservation.schedule.first.start


def _as_altered(get: Callable[[Reservation], Any]) -> Callable[[Reservation], Any]:
    """PBS shows the new times and size while they are being decided."""

    def get_altered(reservation: Reservation) -> Any:
        if change := reservation.alteration:
            schedule = Schedule(((change.start, change.end, 0),), ((),))
            reservation = replace(reservation, schedule=schedule, extent=change.extent)
        return get(reservation)

    return get_altered


def _start(reservation: Reservation) -> int | None:
    undecided = (
        reservation.terms.queued_job and reservation_stage(reservation) is ReservationStage.UNCONFIRMED
    )
    return None if undecided else reservation.schedule.first.start


def _partition(reservation: Reservation) -> str | None:
    return None if reservation_stage(reservation) is ReservationStage.UNCONFIRMED else "pbs-default"


def _shown(
    name: str, kind: Kind | ByResource, get: str | Callable[[Reservation], Any], read: Role = Role.USER
) -> Attribute:
    return Attribute(name, kind, read=read, compute=attrgetter(get) if isinstance(get, str) else get)


def _term(name: str) -> Attribute:
    attribute = TERMS.find(name)
    return Attribute(
        name, attribute.kind, compute=attrgetter(f"terms.{attribute.field}"), secret=attribute.secret
    )


RESERVATION_ATTRIBUTES = AttributeTable(
    Reservation,
    _term("Reserve_Name"),
    _shown("Reserve_Owner", TEXT, lambda r: f"{r.owner}@{r.owner_host}"),
    _shown("reserve_state", INTEGER, lambda r: int(state_of(r))),
    _shown("reserve_substate", INTEGER, lambda r: int(substate_of(r))),
    _shown("reserve_start", TIME, _as_altered(_start)),
    _shown("reserve_end", TIME, _as_altered(lambda r: _start(r) and r.schedule.first.end)),
    _shown("reserve_duration", INTEGER, _as_altered(_duration)),
    _shown("queue", TEXT, "queue"),
    _shown("Resource_List", RESOURCES, _as_altered(resource_list)),
    _shown("schedselect", TEXT, _as_altered(lambda r: format_select(r.extent.chunks)), Role.MANAGER),
    _shown("resv_nodes", TEXT, reserved_nodes),
    *map(_term, ("User_List", "group_list", "Authorized_Users", "Authorized_Groups", "Authorized_Hosts")),
    _shown("server", TEXT, lambda r: r.id.partition(".")[2]),
    _term("Account_Name"),
    _shown("ctime", TIME, "created"),
    *map(_term, ("Mail_Points", "Mail_Users")),
    _shown("mtime", TIME, "modified"),
    _term("interactive"),
    _term("Variable_List"),
    _shown("euser", TEXT, "owner", Role.MANAGER),
    _shown("egroup", TEXT, "group", Role.MANAGER),
    *map(_term, ("qmove", "reserve_rrule")),
    _shown("reserve_index", INTEGER, lambda r: r.index if r.count > 1 else None),
    _shown("reserve_count", INTEGER, "count"),
    _term("reserve_timezone"),
    _shown("reserve_retry", TIME, "retry_at"),
    *map(_term, ("delete_idle_time", "reserve_job")),
    _shown("Submit_Host", TEXT, "owner_host"),
    _shown("comment", TEXT, lambda _: None),  # the server gives one to a reservation that it has set aside
    _shown("partition", TEXT, _partition),
)
