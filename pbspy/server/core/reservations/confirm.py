"""Acting on a verdict: the scheduler's, or that of a program that schedules through IFL."""

from collections.abc import Iterable

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import Role
from pbspy.model.chunks import Placement, Share, counted, sum_of
from pbspy.model.record import replace
from pbspy.model.reservation import Confirm, Extent, Occurrence, Reservation, Schedule
from pbspy.model.reservation_attributes import TERMS
from pbspy.model.stages.reservation import ReservationStage, in_stage, reservation_stage
from pbspy.model.values import amount
from pbspy.server.core.access import Caller, require, the_server
from pbspy.server.core.indexes.placements import by_node, compact, matched
from pbspy.server.core.indexes.reservations import Notice, on_server
from pbspy.server.core.quarantine import contained
from pbspy.server.core.reservations import caps, clashes, conversion, periods, records, shares
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

# A proposal may be refused because the scheduler had not yet seen a change. Then the next one is good.
MAX_REFUSALS = 3


def on_decision(txn: Txn, decision: Confirm) -> None:
    old = txn.state.reservations.get(decision.reservation_id)
    if old and old.version == decision.version and _is_open(txn.state, old):
        with contained(txn, "reservation", old.id):
            _act_on(txn, old, decision)


def _act_on(txn: Txn, old: Reservation, decision: Confirm) -> None:
    state = txn.state
    if decision.schedule is None:
        _deny(txn, old, decision.reason)
        return
    try:
        _check_job(state, old)
    except PbsError as error:
        _deny(txn, old, error.hint or error.text)
        return
    try:
        new = _checked(txn, old, decision.schedule)
    except PbsError as error:
        if error.code == errors.EXCEEDS_LIMITS:
            _deny(txn, old, f"{error.text}: {error.hint}")
        elif old.refusals + 1 < MAX_REFUSALS:
            records.save(txn, old, refusals=old.refusals + 1)
        else:
            _deny(txn, old, error.hint)
        return
    grant(txn, the_server(state, "Scheduler"), old, new)


def by_hand(txn: Txn, caller: Caller, reservation_id: str, where: Placement | None, start: int) -> None:
    """ConfirmResv. `where` is None for a denial. It is for all occurrences, except in an alteration."""
    require(caller, Role.OPERATOR)
    old = records.find(txn.state, reservation_id)
    # The stock pbs_rsub confirms maintenance itself, which here has already happened.
    if old.maintenance and old.booked and where:
        return
    if not _is_open(txn.state, old):
        raise PbsError(errors.BAD_STATE, hint=f"{old.id} is not waiting for a decision")
    if where is None:
        _deny(txn, old, f"{caller} denied it")
        return
    _check_job(txn.state, old)
    first, *later = old.schedule.occurrences()
    if change := old.alteration:
        first = Occurrence(change.start, change.end, _as_asked(txn.state, change.extent, where))
    else:
        where = _as_asked(txn.state, old.extent, where)
        is_start_open = old.terms.queued_job and not old.booked
        # ConfirmResv has 0 for no start.
        shift = start - first.start if is_start_open and start != 0 else 0
        first = Occurrence(first.start + shift, first.end + shift, where)
        if old.usual is None:
            later = [Occurrence(each.start, each.end, where) for each in later]
    grant(txn, caller, old, _checked(txn, old, Schedule.of([first, *later])))


def altered(state: State, old: Reservation, schedule: Schedule) -> Reservation:
    """The reservation with its alteration made, if its jobs allow that."""
    change = old.alteration
    assert change
    if change.start != old.schedule.first.start:
        require_movable(state, old)
    usual = old.usual
    if usual is None and change.extent != old.extent and len(schedule.spans) > 1:
        usual = old.extent
    terms = TERMS.apply(old.terms, change.changes, Role.MANAGER, state.catalog)
    return replace(old, schedule=schedule, extent=change.extent, usual=usual, terms=terms)


def require_movable(state: State, reservation: Reservation) -> None:
    if reservation_stage(reservation) is ReservationStage.RUNNING and state.census[reservation.queue].total():
        hint = "the start of a running reservation can be moved only while it has no jobs"
        raise PbsError(errors.RESERVATION_NOT_EMPTY, hint=hint)


def grant(txn: Txn, caller: Caller, old: Reservation, new: Reservation) -> None:
    """`new` has been checked, or needs no check."""
    running = reservation_stage(old) is ReservationStage.RUNNING and new.schedule.first.start <= txn.now
    repair = old.booked and not old.alteration
    new = records.save(
        txn,
        in_stage(new, ReservationStage.RUNNING if running else ReservationStage.CONFIRMED),
        idle_since=old.idle_since if running else None,
        alteration=None,
        give_up_at=None,
        refusals=0,
        retry_at=_next_try(txn, new) if repair else old.retry_at,
        stretching=running and (old.stretching or new.schedule.first.end > old.schedule.first.end),
        displacing=new.maintenance,
        modified=txn.now,
    )
    records.account_confirmation(txn, caller, new)
    if old.booked:
        txn.notices.append(Notice("moved" if repair else "altered", new))
    else:
        txn.notices.append(Notice("confirmed", new))
        conversion.take_in_job(txn, new)
    periods.advance(txn, new)


def require_reservable(state: State, reservation: Reservation, nodes: Iterable[str]) -> None:
    for name in nodes:
        node = state.nodes.get(name)
        if node is None:
            raise PbsError(errors.UNKNOWN_NODE, hint=f"there is no node {name}").about(name)
        if not node.usable or node.resv_enable is False:
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=f"{name} is down, offline or not reservable")
        if node.queue and node.queue != reservation.queue:
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=f"{name} is kept for queue {node.queue}")


def _is_open(state: State, reservation: Reservation) -> bool:
    if state.quarantine_of("reservation", reservation.id):
        return False
    changing = reservation.alteration is not None or reservation.retry_at is not None
    return reservation_stage(reservation) is ReservationStage.UNCONFIRMED or (reservation.booked and changing)


def _check_job(state: State, reservation: Reservation) -> None:
    if reservation.terms.queued_job and not reservation.booked:
        conversion.require_unchanged(state, reservation)


def _deny(txn: Txn, reservation: Reservation, reason: str) -> None:
    if not reservation.booked:
        periods.discard(txn, Notice("denied", reservation, reason))
    elif reservation.alteration:
        periods.drop_alteration(txn, reservation, Notice("denied", reservation, reason))
    else:
        records.save(txn, reservation, retry_at=_next_try(txn, reservation), refusals=0)


def _next_try(txn: Txn, reservation: Reservation) -> int:
    return records.retry_after(txn, reservation, records.retry_time(txn.state))


def _checked(txn: Txn, old: Reservation, schedule: Schedule) -> Reservation:
    """The reservation with this schedule, or the refusal. It changes nothing."""
    state = txn.state
    schedule = replace(schedule, placements=tuple(map(compact, schedule.placements)))
    new = altered(state, old, schedule) if old.alteration else replace(old, schedule=schedule)
    if schedule.first.end <= txn.now:
        raise PbsError(errors.BAD_TIME, hint="the time has passed")
    had, has = (set[str]().union(*state.reserved.footprints(each)) for each in (old, new))
    require_reservable(state, new, sorted(has - had))
    caps.check_proposal(state, old, new)
    _require_room_for_jobs(state, new)
    clashes.check(state, txn.now, old, new)
    return new


def _require_room_for_jobs(state: State, new: Reservation) -> None:
    had = state.reserved.holds.get(new.queue)
    if had is None:
        return
    on_nodes = by_node(new.schedule.first.placement)
    totals = on_server(new.extent.resources, state.catalog)
    places = [("the server", state.ledger.in_queue[new.queue], had.on_server, totals)]
    for node, before in had.on_nodes.items():
        places.append((node, shares.used_on(state, node, new.queue), before, on_nodes.get(node, {})))
    for where, used, before, after in places:
        for name, value in used.items():
            if name != "nodect" and min(amount(value), amount(before.get(name))) > amount(after.get(name)):
                raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=f"its jobs are using {name} of {where}")


def _as_asked(state: State, extent: Extent, where: Placement) -> Placement:
    """A node named without resources gets those of its chunk; any other must have them."""
    count = sum(chunk.count for chunk in extent.chunks)
    if count != len(where):
        raise BadValue(f"the reservation has {count} chunk(s), and {len(where)} were given")
    placement: list[tuple[Share, ...]] = []
    for chunk, given, repeats in matched(extent.chunks, where):
        wanted = counted(chunk.resources, state.catalog)
        if not any(share.resources for share in given):
            given = (Share(given[0].node, wanted),)
        total = sum_of(share.resources for share in given)
        if any(amount(total.get(name)) < amount(value) for name, value in wanted.items()):
            raise BadValue(f"{given[0].node} is given less than its chunk asks for")
        placement += [given] * repeats
    return tuple(placement)
