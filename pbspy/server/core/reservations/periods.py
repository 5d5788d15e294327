"""A reservation through time: its occurrences begin and end, and at last it goes.

Everything follows from the record and the clock, so what fell due during an outage happens afterwards.
"""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.record import replace
from pbspy.model.reservation import Reservation, Schedule
from pbspy.server.core import delete
from pbspy.server.core.access import Caller, the_server
from pbspy.server.core.reservations import records, shares
from pbspy.server.core.reservations.index import Notice
from pbspy.server.core.txn import Txn


def keep_time(txn: Txn) -> None:
    for reservation_id in list(txn.state.reservations):
        advance(txn, txn.state.reservations[reservation_id])


def advance(txn: Txn, reservation: Reservation) -> None:
    if reservation.phase == "over":
        _clear_out(txn, reservation)
    elif reservation.phase == "unconfirmed":
        _give_up_if_late(txn, reservation)
    elif reservation.schedule.spans[0][1] <= txn.now:
        _finish(txn, reservation, sum(end <= txn.now for _, end, _ in reservation.schedule.spans))
    else:
        if reservation.give_up_at is not None and txn.now >= reservation.give_up_at:
            reservation = drop_alteration(txn, reservation, Notice("expired", reservation))
        if reservation.phase == "confirmed" and reservation.schedule.spans[0][0] <= txn.now:
            reservation = records.save(txn, reservation, phase="running", modified=txn.now)
            records.account_period(txn, "B", reservation)
            txn.notices.append(Notice("begun", reservation))
        if reservation.phase == "running" and reservation.terms.idle_time is not None:
            _end_if_idle(txn, reservation, reservation.terms.idle_time)


def follow(txn: Txn) -> None:
    """After any rule: nodes may have been lost or have come back, and a last job may have gone."""
    state = txn.state
    if not state.reservations:
        return
    touched: dict[str, None] = {}
    for (kind, name), old in txn.before.items():
        if kind == "node" and name in state.reserved.booked_on:
            new = state.nodes.get(name)
            if not (old and new) or old.usable != new.usable:
                touched |= state.reserved.booked_on[name]
    for reservation in map(state.reservations.__getitem__, touched):
        if records.lacks_nodes(state, reservation) != (reservation.retry_at is not None):
            records.save(txn, reservation)
    for queue in {job.queue for job in txn.finished}:
        owner = shares.reservation_of(state, queue)
        if owner and owner.phase == "over":
            _remove_if_empty(txn, owner)
        elif owner and owner.idle_since is not None:
            # It was too short for `keep_time` to see.
            txn.put(replace(owner, idle_since=None))


def cancel(txn: Txn, caller: Caller, reservation_id: str) -> None:
    """`pbs_rdel`. One that is over has had its last record."""
    reservation = records.controlled(txn.state, caller, reservation_id)
    if reservation.phase != "over":
        kind = "k" if caller.user == reservation.owner else "K"
        txn.account(kind, reservation.id, f"requestor={caller}")
        txn.notices.append(Notice("deleted", reservation, str(caller)))
        _close(txn, reservation, caller)


def skip(txn: Txn, caller: Caller, reservation_id: str) -> None:
    """Do without the next occurrence, or the rest of it if it is running."""
    reservation = records.controlled(txn.state, caller, reservation_id)
    if not reservation.booked or reservation.count == 1:
        hint = "only a confirmed standing reservation has occurrences to skip"
        raise PbsError(errors.INVALID_REQUEST, hint=hint)
    if len(reservation.schedule.spans) == 1:
        cancel(txn, caller, reservation.id)
        return
    if reservation.phase == "running":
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


def _give_up_if_late(txn: Txn, reservation: Reservation) -> None:
    if reservation.give_up_at is not None and txn.now >= reservation.give_up_at:
        discard(txn, Notice("expired", reservation, "it was not decided within the wait period"))
    elif txn.now >= reservation.schedule.first.end and not reservation.terms.queued_job:
        discard(txn, Notice("denied", reservation, "its time passed before a scheduler saw it"))


def _end_if_idle(txn: Txn, reservation: Reservation, limit: int) -> None:
    if txn.state.census[reservation.queue].total():
        if reservation.idle_since is not None:
            txn.put(replace(reservation, idle_since=None))
    elif reservation.idle_since is None:
        txn.put(replace(reservation, idle_since=txn.now))
    elif txn.now < reservation.idle_since + limit:
        return
    elif reservation.count > 1:
        _finish(txn, reservation, 1)
    else:
        discard(txn, Notice("deleted", reservation, f"the server, after {limit} s without a job"))


def _finish(txn: Txn, reservation: Reservation, passed: int) -> None:
    """More than one occurrence has `passed` only after an outage. Those that never began have no B."""
    server = the_server(txn.state)
    _note_end(txn, reservation)
    for at, missed in enumerate(reservation.schedule.occurrences()[1:passed], 1):
        fields = {"schedule": Schedule.of([missed]), "extent": reservation.extent_of(at)}
        records.account_period(txn, "F", replace(reservation, index=reservation.index + at, **fields))
    if passed == len(reservation.schedule.spans):
        late = Notice("denied", reservation, "the reservation ended first")
        _close(txn, drop_alteration(txn, reservation, late), server)
    else:
        advance(txn, _move_on(txn, reservation, passed, server))


def _note_end(txn: Txn, reservation: Reservation) -> None:
    records.account_period(txn, "F", reservation)
    txn.notices.append(Notice("ended", reservation))


def _move_on(txn: Txn, reservation: Reservation, steps: int, caller: Caller) -> Reservation:
    """Running jobs end with their occurrence, and the others wait for the next."""
    for job in records.jobs_of(txn.state, reservation):
        if job.run and job.state != "E":
            delete.delete(txn, caller, job.id)
    return records.save(
        txn,
        drop_alteration(txn, reservation, Notice("denied", reservation, "the occurrence ended first")),
        phase="confirmed",
        schedule=Schedule.of(reservation.schedule.occurrences()[steps:]),
        index=reservation.index + steps,
        extent=reservation.extent_of(steps),
        usual=None,
        idle_since=None,
        modified=txn.now,
    )


def _close(txn: Txn, reservation: Reservation, caller: Caller) -> None:
    reservation = records.save(txn, reservation, phase="over", alteration=None, modified=txn.now)
    _clear_out(txn, reservation, caller)
    if reservation.maintenance:
        for other in list(txn.state.reservations.values()):
            if other.in_conflict:
                records.save(txn, other, retry_at=txn.now)


def _clear_out(txn: Txn, reservation: Reservation, caller: Caller | None = None) -> None:
    for job in records.jobs_of(txn.state, reservation):
        # An array takes its subjobs with it.
        if job.id in txn.state.jobs and job.index is None and job.state != "E" and not job.deleted_by:
            delete.delete(txn, caller or the_server(txn.state), job.id)
    _remove_if_empty(txn, reservation)


def _remove_if_empty(txn: Txn, reservation: Reservation) -> None:
    state, queue = txn.state, reservation.queue
    if state.census[queue].total():
        return
    txn.remove(reservation)
    txn.remove(state.queues[queue])
    if state.server.default_queue == queue:
        txn.put(replace(state.server, default_queue=None))
    for node in [node for node in state.nodes.values() if node.queue == queue]:
        txn.put(replace(node, queue=None))
