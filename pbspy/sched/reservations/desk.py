"""Keeps the timeline's bookings in step with the server's reservations, and decides on those that wait."""

from collections.abc import Iterator

from pbspy.model.decisions import Answer, Changes, Question
from pbspy.model.reservation import Confirm, Reservation, Schedule
from pbspy.sched.plans import Plans
from pbspy.sched.reservations import proposals
from pbspy.sched.reservations.search import NoRoom, Search
from pbspy.sched.view import View


class Desk:
    """A verdict is assumed to hold until the server sends the reservation again, as it always does."""

    def __init__(self, view: View, plans: Plans) -> None:
        self._view, self._mirror, self._plans = view, view.mirror, plans
        self._news: dict[str, Reservation | None] = {}
        self._booked: dict[str, tuple[Schedule, object]] = {}
        self._waiting: dict[str, Reservation] = {}

    def apply(self, changes: Changes) -> bool:
        """Whether there was anything."""
        self._news |= dict.fromkeys(changes.gone_reservations)
        self._news |= {reservation.id: reservation for reservation in changes.reservations}
        return bool(changes.reservations or changes.gone_reservations)

    def update_bookings(self) -> None:
        news, self._news = self._news, {}
        for name, reservation in news.items():
            self._waiting.pop(name, None)
            if reservation and reservation.booked:
                self._book(reservation, reservation.schedule)
            elif self._booked.pop(name, None):
                self._mirror.book(name, None)
            if reservation and (
                reservation.phase == "unconfirmed"
                or (reservation.booked and (reservation.alteration or reservation.retry_at is not None))
            ):
                self._waiting[name] = reservation

    def decide(self) -> Iterator[Confirm]:
        """Those that have been promised nodes go first, and the rest in the order in which they came."""
        for reservation in sorted(self._waiting.values(), key=lambda r: (not r.booked, int(r.queue[1:]))):
            if not reservation.alteration and (reservation.retry_at or 0) > self._view.now:
                self._view.wake_at(reservation.retry_at or 0)
                continue
            del self._waiting[reservation.id]
            self._mirror.settle()
            try:
                schedule = self._propose(reservation)
            except NoRoom as obstacle:
                yield Confirm(reservation.id, reservation.version, reason=str(obstacle))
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


def try_reservation(question: Question, view: View, plans: Plans) -> Answer:
    """As asked if that fits. Otherwise why not, and for a single occurrence the earliest later window."""
    reservation = question.reservation
    assert reservation
    try:
        return Answer(question.number, schedule=proposals.for_request(view, plans, reservation))
    except NoRoom as obstacle:
        reason = str(obstacle)
    if reservation.count > 1:
        return Answer(question.number, reason)
    start, end, _ = reservation.schedule.first
    try:
        later = Search(view, reservation, reservation.extent).earliest(start, end - start)
    except NoRoom as obstacle:
        return Answer(question.number, str(obstacle))
    return Answer(question.number, reason, schedule=Schedule.of([later]))
