"""The stages of a reservation.

The stage is stored as `Reservation.phase`, a word that the previous release reads too. Being altered or
degraded is no stage: either can happen to one that is confirmed or running, and its time goes on meanwhile.
"""

from enum import IntEnum, StrEnum

from pbspy.model.record import replace
from pbspy.model.reservation import Reservation


class ReservationStage(StrEnum):
    UNCONFIRMED = "unconfirmed"  # the scheduler has not found it nodes yet
    CONFIRMED = "confirmed"  # it waits for its next occurrence
    RUNNING = "running"  # its jobs may run
    OVER = "over"  # it has ended, or was deleted or denied, and goes with its last job


NEXT: dict[ReservationStage, set[ReservationStage]] = {
    ReservationStage.UNCONFIRMED: {ReservationStage.CONFIRMED, ReservationStage.OVER},
    ReservationStage.CONFIRMED: {ReservationStage.RUNNING, ReservationStage.OVER},
    ReservationStage.RUNNING: {ReservationStage.CONFIRMED, ReservationStage.OVER},
    ReservationStage.OVER: set(),
}

_BY_PHASE = {stage.value: stage for stage in ReservationStage}


class Status(IntEnum):
    """PBS's numbers for `reserve_state` and `reserve_substate`."""

    UNCONFIRMED = 1
    CONFIRMED = 2
    RUNNING = 5
    BEING_DELETED = 7
    DEGRADED = 10
    BEING_ALTERED = 11
    IN_CONFLICT = 12


def reservation_stage(reservation: Reservation) -> ReservationStage:
    return _BY_PHASE[reservation.phase]


def reservation_state(reservation: Reservation) -> tuple[Status, Status]:
    """The state and substate that PBS shows."""
    stage = reservation_stage(reservation)
    if stage is ReservationStage.UNCONFIRMED:
        return Status.BEING_ALTERED if reservation.revised else Status.UNCONFIRMED, Status.UNCONFIRMED
    if stage is ReservationStage.OVER:
        return Status.BEING_DELETED, Status.BEING_DELETED
    if reservation.alteration:
        return Status.BEING_ALTERED, Status.BEING_ALTERED
    is_running = stage is ReservationStage.RUNNING
    if reservation.retry_at is None:
        state = Status.RUNNING if is_running else Status.CONFIRMED
        return state, state
    substate = Status.IN_CONFLICT if reservation.in_conflict else Status.DEGRADED
    return Status.RUNNING if is_running else Status.DEGRADED, substate


def in_stage(reservation: Reservation, stage: ReservationStage) -> Reservation:
    return replace(reservation, phase=stage.value)
