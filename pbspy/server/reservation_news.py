"""What follows once a change to a reservation is stored: hooks, mail and the log.

Here too a job with `create_resv_from_job` gets its reservation, which the resvsub hooks must see first.
"""

import logging

from pbspy.hooks.messages.calls import Call
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import SET
from pbspy.model.job import Job
from pbspy.server.core.access import identify, the_server
from pbspy.server.core.indexes.placements import abridged
from pbspy.server.core.indexes.reservations import Notice
from pbspy.server.core.jobs.submit import Account
from pbspy.server.core.reservations import conversion
from pbspy.server.core.txn import Txn
from pbspy.server.notify.mail import Letter
from pbspy.server.requests.reservations import book, terms_after_hooks
from pbspy.server.session import Services
from pbspy.server.status.reservation_view import reservation_view

DEFAULT_MAIL_POINTS = "ac"
# The hook event, the mail point and the words of each notice.
_NEWS = {
    "requested": ("", "", "New reservation submitted {text}"),
    "altering": ("", "", "Attempting to modify reservation {text}"),
    "confirmed": ("resv_confirm", "c", "Reservation confirmed on {nodes}"),
    "altered": ("resv_confirm", "c", "Reservation alter confirmed, on {nodes}"),
    "moved": ("resv_confirm", "c", "Reservation confirmed again, on {nodes}"),
    "denied": ("", "a", "Reservation {alter}denied: {text}"),
    "expired": ("", "a", "Request withdrawn: the wait period expired"),
    "begun": ("resv_begin", "b", "Reservation period starting"),
    "ended": ("resv_end", "e", "Reservation period ended"),
    "deleted": ("resv_end", "a", "Reservation deleted by {text}"),
}

log = logging.getLogger(__name__)


class ReservationNews:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._site = services.site
        self._state = services.site.state

    def start(self) -> None:
        self._site.on_durable.append(self._on_stored)
        for job_id in self._state.ledger.claims:
            self._consider(self._state.jobs[job_id])

    def _on_stored(self, txn: Txn) -> None:
        for notice in txn.notices:
            self._tell(notice)
        for what, job in txn.events:
            if what == "started":
                self._consider(job)

    def _tell(self, notice: Notice) -> None:
        reservation = notice.reservation
        hooks = self._services.hooks
        event, point, words = _NEWS[notice.what]
        nodes = abridged(tuple(filter(None, reservation.schedule.first.placement)))
        line = words.format(nodes=nodes, text=notice.text, alter="alter " if reservation.booked else "")
        log.info("%s", line[:1000].rstrip(), extra={"reservation": reservation.id})
        if event and hooks.wants(event) and reservation.booked:
            server = the_server(self._state)
            shown = reservation_view(self._state, server).show(reservation)
            hooks.notify(
                Call(event, server.user, server.host, reservation=shown, reservation_id=reservation.id)
            )
        owner = f"{reservation.owner}@{reservation.owner_host}"
        terms = reservation.terms
        if point and point in (terms.mail_points or DEFAULT_MAIL_POINTS) and notice.text != owner:
            address = owner.removesuffix(f"@{self._state.server.name}")
            lines = [f"PBS Reservation Id: {reservation.id}", f"Reservation Name:   {terms.name}", line]
            letter = Letter(
                reservation.owner,
                terms.mail_users or (address,),
                f"PBS RESERVATION {reservation.id}",
                tuple(lines),
            )
            self._services.mail.send(letter)

    def _consider(self, job: Job) -> None:
        queue = self._state.queues.get(job.queue)
        if job.create_resv_from_job and queue and not queue.reservation:
            self._site.spawn(self._reserve_for(job))

    async def _reserve_for(self, job: Job) -> None:
        state = self._state
        try:
            caller = identify(state, job.owner, job.owner_host)
            terms = await terms_after_hooks(self._services, caller, [("reserve_job", "", job.id, SET)])
            await book(self._services, caller, terms, Account(-1, job.group, job.groups))
        except PbsError as error:
            cause = error.hint or error.text
            log.info("no reservation was made for it: %s", cause, extra={"job": job.id})
            self._site.apply(conversion.note_failure, job.id, cause)
