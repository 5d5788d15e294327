"""`pbs_ralter`. A change of time or size is kept beside the reservation until it has been decided."""

from collections.abc import Sequence

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Change, Role
from pbspy.model.record import replace
from pbspy.model.reservation import (
    Alteration,
    Extent,
    Occurrence,
    Reservation,
    Schedule,
    Terms,
    fewer_chunks,
    is_subset,
)
from pbspy.model.reservation_attributes import TERMS
from pbspy.model.stages.reservation import ReservationStage, reservation_stage
from pbspy.server.core.access import Caller, require, the_server
from pbspy.server.core.indexes.reservations import Notice
from pbspy.server.core.jobs.submit import Account
from pbspy.server.core.reservations import caps, confirm, maintenance, periods, records, shares, submit
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

_OF_THE_REQUEST = ("start", "end", "duration", "resources")


def read_terms(state: State, role: Role, changes: Sequence[Change], base: Terms | None = None) -> Terms:
    return TERMS.apply(base or Terms(), changes, role, state.catalog)


def alter(
    txn: Txn,
    caller: Caller,
    reservation_id: str,
    asked: Terms,
    changes: Sequence[Change],
    account: Account | None,
    *,
    force: bool,
) -> Reservation:
    """`asked` is what `read_terms` made of `changes`. `force` overbooks, and needs no scheduler."""
    state = txn.state
    old = records.changeable(state, caller, reservation_id)
    if force:
        require(caller, Role.OPERATOR)
    lasting = tuple(change for change in changes if TERMS.find(change[0]).field not in _OF_THE_REQUEST)
    rebooks = asked.resources or (asked.start, asked.end, asked.duration) != (None, None, None)
    if reservation_stage(old) is ReservationStage.OVER or (
        rebooks and not old.booked and not _is_revisable(old, asked)
    ):
        raise PbsError(errors.BAD_STATE, hint=f"{old.id} is {old.phase}")
    if not rebooks:
        terms = TERMS.apply(old.terms, lasting, Role.MANAGER, state.catalog)
        return records.save(txn, old, terms=terms, modified=txn.now)
    if force and "select" in asked.resources:
        raise PbsError(errors.UNSUPPORTED, hint="force applies to times only")
    change = Alteration(*_window(txn, old, asked), _extent(state, old, asked), lasting)
    txn.notices.append(
        Notice("altering", old, _differences(old, change) + (f" forced by {caller}" if force else ""))
    )
    old = replace(old, capped=caller.role == Role.USER)
    was = old.schedule.first
    if old.capped and (change.start < was.start or change.end > was.end):
        submit.check_access(state, caller, account)
    if change.end - change.start > was.end - was.start:
        # One that gives chunks back has no nodes to go by until it is decided.
        longer = Occurrence(change.start, change.end, was.placement if change.extent == old.extent else ())
        caps.check_request(state, replace(old, extent=change.extent, schedule=Schedule.of([longer])))
    if not old.booked:
        return _revise(txn, old, change, force=force)
    old = periods.drop_alteration(txn, old, Notice("denied", old, "a later alteration took its place"))
    if not (force or old.maintenance or change.end <= txn.now):
        return records.save(txn, old, alteration=change, give_up_at=submit.deadline(txn, asked.patience))
    # In PBS the scheduler confirms even a forced change, if it is on. The log says who asked.
    by_scheduler = state.server.scheduling and not old.maintenance
    _impose(
        txn,
        the_server(state, "Scheduler") if by_scheduler else caller,
        replace(old, alteration=change),
        change,
    )
    return state.reservations.get(old.id, old)


def _is_revisable(request: Reservation, asked: Terms) -> bool:
    """One for a job has no times of its own."""
    resizes_an_occurrence = request.count > 1 and "select" in asked.resources
    return not (request.terms.queued_job or resizes_an_occurrence)


def _revise(txn: Txn, request: Reservation, change: Alteration, *, force: bool) -> Reservation:
    """An undecided request has no old values to fall back on, so it is changed at once."""
    return records.save(
        txn,
        request,
        schedule=request.schedule.with_first(Occurrence(change.start, change.end)),
        extent=change.extent,
        terms=TERMS.apply(request.terms, change.changes, Role.MANAGER, txn.state.catalog),
        revised=not force,
        refusals=0,
        modified=txn.now,
    )


def _differences(old: Reservation, change: Alteration) -> str:
    was, words = old.schedule.first, []
    if change.start != was.start:
        words.append(f"start={records.logged_time(change.start)}")
    if change.end != was.end:
        words.append(f"end={records.logged_time(change.end)}")
    if change.extent != old.extent:
        words.append(f"select={change.extent.resources['select']}")
    return " ".join(words)


def _impose(txn: Txn, caller: Caller, old: Reservation, change: Alteration) -> None:
    state = txn.state
    placement = old.schedule.first.placement
    nodes = state.reserved.first_footprint(old)
    in_use = {node: used for node in nodes if (used := shares.used_on(state, node, old.queue))}
    kept = fewer_chunks(old.extent, placement, change.extent, in_use)
    if kept is None:
        raise PbsError(errors.RESOURCES_UNAVAILABLE, hint="its jobs are using the chunks that would go")
    schedule = old.schedule.with_first(Occurrence(change.start, change.end, kept))
    confirm.grant(txn, caller, old, confirm.altered(state, old, schedule))
    # Not even force takes a node that is under maintenance.
    new = state.reservations.get(old.id)
    if new is None or new.maintenance:
        return
    for window in maintenance.neighbours(state, new):
        if maintenance.is_in_the_way(state, state.reservations[old.id], window):
            maintenance.give_way(txn, state.reservations[old.id], window)


def _window(txn: Txn, old: Reservation, asked: Terms) -> tuple[int, int]:
    """A start or an end alone keeps the other, and a duration alone keeps the start."""
    was = old.schedule.first
    start = asked.start
    end = asked.end
    duration = submit.duration_of(asked)
    if start is not None:  # PBS refuses even the start that it has, before it looks at the times.
        confirm.require_movable(txn.state, old)
    if start is None and (end is None or duration is None):
        start = was.start
    if end is None and duration is None:
        end = was.end
    # As in PBS, a duration that is already up ends the occurrence. But a slip must not cost any jobs.
    is_idle = reservation_stage(old) is ReservationStage.RUNNING and not txn.state.census[old.queue].total()
    may_be_up = is_idle and start == was.start and end is None
    start, end = submit.window(was.start if may_be_up else txn.now, start, end, duration)
    if start != was.start:
        submit.require_upcoming(txn.now, start)
        confirm.require_movable(txn.state, old)
    if len(old.schedule.spans) > 1 and end > old.schedule.spans[1][0]:
        raise PbsError(errors.OCCURRENCES_OVERLAP, hint="the occurrence would reach into the one after it")
    return start, end


def _extent(state: State, old: Reservation, asked: Terms) -> Extent:
    if others := asked.resources.keys() - {"select", "walltime"}:
        raise PbsError(errors.UNSUPPORTED, hint=f"{min(others)} cannot be altered; only select can")
    if "select" not in asked.resources:
        return old.extent
    kept = {
        name: value
        for name, value in old.extent.resources.items()
        if not state.catalog[name].in_chunk and name not in ("nodect", "nodes", "procs")
    }
    extent, _ = submit.settle(state, kept | {"select": asked.resources["select"]})
    if not is_subset(extent, old.extent):
        raise PbsError(errors.SELECT_NOT_SUBSET)
    return extent
