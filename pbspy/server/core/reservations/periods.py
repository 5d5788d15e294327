"""A reservation through time: its occurrences begin and end, and at last it goes.

Everything follows from the record and the clock, so what fell due during an outage happens afterwards,
and so does whatever one transaction had no room for.
"""

from bisect import bisect_right
from operator import itemgetter

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.record import replace
from pbspy.model.reservation import Reservation, Schedule
from pbspy.model.stages.reservation import ReservationStage, in_stage, reservation_stage
from pbspy.server.core.access import Caller, the_server
from pbspy.server.core.indexes.reservations import Notice
from pbspy.server.core.quarantine import contained
from pbspy.server.core.reservations import inside, maintenance, records, shares
from pbspy.server.core.txn import Txn


def keep_time(txn: Txn) -> None:
    state = txn.state
    due = [state.reservations[key] for key, moment in state.reserved.due.items() if moment <= txn.now]
    # Nobody's start waits until another's many jobs have been deleted.
    for key in [each.id for each in sorted(due, key=lambda each: each.has_chores)]:
        if txn.unfinished:
            return
        if key in state.reservations and not state.quarantine_of("reservation", key):
            with contained(txn, "reservation", key):
                advance(txn, state.reservations[key])
    _review(txn)


def advance(txn: Txn, reservation: Reservation) -> None:
    """Do what is due, as far as the transaction has room."""
    stage = reservation_stage(reservation)
    if stage is ReservationStage.OVER:
        inside.delete_jobs(txn, reservation)
        _remove_if_empty(txn, reservation)
    elif stage is ReservationStage.UNCONFIRMED:
        _give_up_if_late(txn, reservation)
    else:
        reservation = _do_chores(txn, reservation)
        if not reservation.ended_by:
            _follow_clock(txn, reservation)


def follow(txn: Txn) -> None:
    """After any rule: nodes may have been lost or have come back, and a last job may have gone."""
    state = txn.state
    touched: dict[str, None] = {}
    for (kind, name), old in txn.before.items():
        if kind == "node" and name in state.reserved.booked_on:
            new = state.nodes.get(name)
            if not (old and new) or old.in_service != new.in_service:
                touched |= state.reserved.booked_on[name]
    if touched:
        txn.set_items(state.reserved.unreviewed, touched)
        _review(txn)
    for queue in {job.queue: None for job in txn.finished}:
        owner = shares.reservation_of(state, queue)
        if owner and not state.quarantine_of("reservation", owner.id):
            with contained(txn, "reservation", owner.id):
                _note_job_gone(txn, owner)


def cancel(txn: Txn, caller: Caller, reservation_id: str) -> None:
    """`pbs_rdel`. One that is over has had its last record."""
    reservation = records.controlled(txn.state, caller, reservation_id)
    if reservation_stage(reservation) is not ReservationStage.OVER:
        kind = "k" if caller.user == reservation.owner else "K"
        txn.account(kind, reservation.id, f"requestor={caller}")
        txn.notices.append(Notice("deleted", reservation, str(caller)))
        _close(txn, reservation, caller)


def skip(txn: Txn, caller: Caller, reservation_id: str) -> None:
    """Do without the next occurrence, or the rest of it if it is running."""
    reservation = records.changeable(txn.state, caller, reservation_id)
    if not reservation.booked or reservation.count == 1:
        hint = "only a confirmed standing reservation has occurrences to skip"
        raise PbsError(errors.INVALID_REQUEST, hint=hint)
    if len(reservation.schedule.spans) == 1:
        cancel(txn, caller, reservation.id)
        return
    if reservation_stage(reservation) is ReservationStage.RUNNING:
        _note_end(txn, reservation)
    reservation = _move_on(txn, reservation, 1, caller)
    records.account_confirmation(txn, caller, reservation)
    advance(txn, reservation)


def discard(txn: Txn, notice: Notice) -> None:
    """The server's own decision that a reservation goes."""
    server = the_server(txn.state)
    txn.account("K", notice.reservation.id, f"requestor={server}")
    txn.notices.append(notice)
    _close(txn, notice.reservation, server)


def drop_alteration(txn: Txn, reservation: Reservation, notice: Notice) -> Reservation:
    if reservation.alteration is None:
        return reservation
    txn.notices.append(notice)
    return records.save(txn, reservation, alteration=None, give_up_at=None, refusals=0)


def _do_chores(txn: Txn, reservation: Reservation) -> Reservation:
    """Each ends only in a transaction that had room for all that was left of it."""
    if reservation.displacing:
        maintenance.displace(txn, reservation)
    if reservation.stretching:
        inside.stretch_jobs(txn, reservation)
    if reservation.ended_by:
        inside.delete_jobs(txn, reservation)
    if txn.unfinished or not reservation.has_chores:
        return reservation
    reservation = replace(reservation, displacing=False, stretching=False, ended_by="")
    txn.put(reservation)
    return reservation


def _follow_clock(txn: Txn, reservation: Reservation) -> None:
    start, end, _ = reservation.schedule.spans[0]
    if end <= txn.now:
        _finish(txn, reservation)
        return
    if _is_late(txn, reservation) and records.has_room_for(txn, reservation):
        reservation = drop_alteration(txn, reservation, Notice("expired", reservation))
    is_due = reservation_stage(reservation) is ReservationStage.CONFIRMED and start <= txn.now
    if is_due and records.has_room_for(txn, reservation):
        reservation = _begin(txn, reservation)
    if reservation_stage(reservation) is ReservationStage.RUNNING and reservation.terms.idle_time is not None:
        _end_if_idle(txn, reservation, reservation.terms.idle_time)


def _begin(txn: Txn, reservation: Reservation) -> Reservation:
    reservation = records.save(txn, in_stage(reservation, ReservationStage.RUNNING), modified=txn.now)
    records.account_period(txn, "B", reservation)
    txn.notices.append(Notice("begun", reservation))
    inside.requeue_suspended(txn, reservation)
    return reservation


def _review(txn: Txn) -> None:
    """Bring up to date whether each is degraded."""
    state = txn.state
    unreviewed = txn.state.reserved.unreviewed
    for key in [key for key in unreviewed if not state.quarantine_of("reservation", key)]:
        if reservation := state.reservations.get(key):
            if not records.has_room_for(txn, reservation):
                return
            with contained(txn, "reservation", key):
                if records.lacks_nodes(state, reservation) != (reservation.retry_at is not None):
                    records.save(txn, reservation)
        txn.pop_item(unreviewed, key)


def _note_job_gone(txn: Txn, reservation: Reservation) -> None:
    if reservation_stage(reservation) is ReservationStage.OVER:
        _remove_if_empty(txn, reservation)
    elif reservation.idle_since is not None:
        # It was too short for `keep_time` to see.
        txn.put(replace(reservation, idle_since=None))


def _is_late(txn: Txn, reservation: Reservation) -> bool:
    return reservation.give_up_at is not None and txn.now >= reservation.give_up_at


def _give_up_if_late(txn: Txn, reservation: Reservation) -> None:
    if _is_late(txn, reservation):
        notice = Notice("expired", reservation, "it was not decided within the wait period")
    elif txn.now >= reservation.schedule.first.end and not reservation.terms.queued_job:
        notice = Notice("denied", reservation, "its time passed before a scheduler saw it")
    else:
        return
    if records.has_room_for(txn, reservation):
        discard(txn, notice)


def _end_if_idle(txn: Txn, reservation: Reservation, limit: int) -> None:
    is_idle = not txn.state.census[reservation.queue].total()
    was_idle = reservation.idle_since is not None
    if is_idle != was_idle:
        if records.has_room_for(txn, reservation):
            txn.put(replace(reservation, idle_since=txn.now if is_idle else None))
    elif reservation.idle_since is None or txn.now < reservation.idle_since + limit:
        return
    elif reservation.count > 1:
        _finish(txn, reservation)
    elif records.has_room_for(txn, reservation):
        discard(txn, Notice("deleted", reservation, f"the server, after {limit} s without a job"))


def _finish(txn: Txn, reservation: Reservation) -> None:
    """After an outage, later occurrences may have passed too. Those that never began have no B."""
    if not records.has_room_for(txn, reservation):
        return
    server = the_server(txn.state)
    schedule = reservation.schedule
    _note_end(txn, reservation)
    passed = bisect_right(schedule.spans, txn.now, key=itemgetter(1))
    finished = 1
    while finished < passed and records.has_room_for(txn, reservation):
        start, end, at = schedule.spans[finished]
        missed = Schedule(((start, end, 0),), (schedule.placements[at],))
        index = reservation.index + finished
        extent = reservation.extent_of(finished)
        records.account_period(txn, "F", replace(reservation, index=index, schedule=missed, extent=extent))
        finished += 1
    if finished == len(schedule.spans):
        late = Notice("denied", reservation, "the reservation ended first")
        _close(txn, drop_alteration(txn, reservation, late), server)
    else:
        advance(txn, _move_on(txn, reservation, finished, server))


def _note_end(txn: Txn, reservation: Reservation) -> None:
    records.account_period(txn, "F", reservation)
    txn.notices.append(Notice("ended", reservation))


def _move_on(txn: Txn, reservation: Reservation, steps: int, caller: Caller) -> Reservation:
    """Running jobs end with their occurrence, and the others wait for the next."""
    late = Notice("denied", reservation, "the occurrence ended first")
    reservation = records.save(
        txn,
        in_stage(drop_alteration(txn, reservation, late), ReservationStage.CONFIRMED),
        schedule=reservation.schedule.after(steps),
        index=reservation.index + steps,
        extent=reservation.extent_of(steps),
        usual=None,
        idle_since=None,
        stretching=False,
        ended_by=str(caller) if reservation.queue in txn.state.reserved.running_jobs else "",
        modified=txn.now,
    )
    inside.delete_set_aside(txn, reservation)
    return reservation


def _close(txn: Txn, reservation: Reservation, caller: Caller) -> None:
    reservation = records.save(
        txn,
        in_stage(reservation, ReservationStage.OVER),
        alteration=None,
        ended_by=str(caller),
        modified=txn.now,
    )
    inside.delete_set_aside(txn, reservation)
    advance(txn, reservation)
    if reservation.maintenance:
        maintenance.hurry_repairs(txn)


def _remove_if_empty(txn: Txn, reservation: Reservation) -> None:
    state = txn.state
    queue = reservation.queue
    if state.census[queue].total():
        return
    txn.remove(reservation)
    txn.remove(state.queues[queue])
    if state.server.default_queue == queue:
        txn.put(replace(state.server, default_queue=None))
    for name in list(state.nodes_of_queue.get(queue, ())):
        txn.put(replace(state.nodes[name], queue=None))
