"""Keeps the timeline's bookings in step with the server's reservations, and decides on those that wait."""

from collections.abc import Iterator
from operator import itemgetter

from pbspy.model.decisions import Answer, Changes, Question
from pbspy.model.reservation import Confirm, Reservation, Schedule
from pbspy.sched.cycle.backfill_plans import BackfillPlans
from pbspy.sched.cycle.cycle import LONGEST_COMMENT
from pbspy.sched.effort import LONGEST, Overtime, Stint
from pbspy.sched.faults import one_line
from pbspy.sched.policies.loader import PolicyFailed
from pbspy.sched.policies.view import ClusterView
from pbspy.sched.reservations import proposals
from pbspy.sched.reservations.search import NoRoom, ReservationSearch


class Confirmer:
    """A verdict is assumed to hold until the server sends the reservation again, as it always does."""

    def __init__(self, view: ClusterView, plans: BackfillPlans) -> None:
        self._view = view
        self._mirror = view.mirror
        self._plans = plans
        self._news: dict[str, Reservation | None] = {}
        self._booked: dict[str, tuple[Schedule, object]] = {}
        self._waiting: dict[str, tuple[tuple[bool, int], Reservation]] = {}  # each with its place in line

    def apply(self, changes: Changes) -> bool:
        """Whether there was anything."""
        self._news |= dict.fromkeys(changes.gone_reservations)
        self._news |= {reservation.id: reservation for reservation in changes.reservations}
        return bool(changes.reservations or changes.gone_reservations)

    def update_bookings(self) -> None:
        news = self._news
        self._news = {}
        for name, reservation in news.items():
            self._waiting.pop(name, None)
            try:
                self._update(name, reservation)
            except Exception as error:
                self._view.faults.blame("reservation", name, error)

    def _update(self, name: str, reservation: Reservation | None) -> None:
        if reservation and reservation.booked:
            self._book(reservation, reservation.schedule)
        elif self._booked.pop(name, None):
            self._mirror.book(name, None)
        if reservation and (
            reservation.phase == "unconfirmed"
            or (reservation.booked and (reservation.alteration or reservation.retry_at is not None))
        ):
            self._waiting[name] = (not reservation.booked, int(reservation.queue[1:])), reservation

    def decide(self) -> Iterator[Confirm]:
        """Those that have been promised nodes go first, and the rest in the order in which they came."""
        for _, reservation in sorted(self._waiting.values(), key=itemgetter(0)):
            if (later := self._not_before(reservation)) is not None:
                self._view.wake_at(later)
                continue
            del self._waiting[reservation.id]
            self._mirror.settle()
            try:
                with Stint(self._view.effort, reservation.owner, self._view.now):
                    yield from self._decide_on(reservation)
            except Exception as error:
                self._view.faults.blame("reservation", reservation.id, error)

    def _not_before(self, reservation: Reservation) -> int | None:
        now = self._view.now
        retry_at = reservation.retry_at
        if not reservation.alteration and retry_at is not None and retry_at > now:
            return retry_at
        return self._view.effort.paused_until(reservation.owner, now)

    def _decide_on(self, reservation: Reservation) -> Iterator[Confirm]:
        try:
            schedule = self._propose(reservation)
        except (NoRoom, PolicyFailed, Overtime) as obstacle:
            yield Confirm(reservation.id, reservation.version, reason=_reason(obstacle))
        else:
            yield Confirm(reservation.id, reservation.version, schedule)
            self._book(reservation, schedule)

    def _propose(self, reservation: Reservation) -> Schedule:
        if not reservation.booked:
            return proposals.for_request(self._view, self._plans, reservation)
        if reservation.alteration:
            return proposals.for_alteration(self._view, reservation)
        return proposals.for_repair(self._view, reservation)

    def _book(self, reservation: Reservation, schedule: Schedule) -> None:
        what = schedule, (reservation.extent, reservation.usual)
        if self._booked.get(reservation.id) != what:
            self._booked[reservation.id] = what
            self._mirror.book(reservation.id, proposals.booking_of(reservation, schedule.occurrences()))


def try_reservation(question: Question, view: ClusterView, plans: BackfillPlans) -> Answer:
    reservation = question.reservation
    assert reservation
    if (until := view.effort.paused_until(reservation.owner, view.now)) is not None:
        reason = "your large requests have had their share of the scheduler's time"
        return Answer(question.number, f"{reason}; ask again in {until - view.now} s")
    try:
        with Stint(view.effort, reservation.owner, view.now):
            reason, schedule = _as_asked_or_later(reservation, view, plans)
    except (NoRoom, PolicyFailed, Overtime) as obstacle:
        return Answer(question.number, _reason(obstacle))
    return Answer(question.number, reason, schedule=schedule)


def _as_asked_or_later(
    reservation: Reservation, view: ClusterView, plans: BackfillPlans
) -> tuple[str, Schedule]:
    """A single occurrence that does not fit gets the reason, and the earliest later window."""
    try:
        return "", proposals.for_request(view, plans, reservation)
    except NoRoom as obstacle:
        if reservation.count > 1:
            raise
        reason = _reason(obstacle)
    start, end, _ = reservation.schedule.first
    return reason, Schedule.of(
        [ReservationSearch(view, reservation, reservation.extent).earliest(start, end - start)]
    )


def _reason(obstacle: Exception) -> str:
    if isinstance(obstacle, Overtime):
        return f"no place for it was found in {LONGEST} s; ask for fewer occurrences or kinds of chunk"
    return one_line(str(obstacle), LONGEST_COMMENT)
