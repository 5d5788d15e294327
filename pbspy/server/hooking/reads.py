"""What hooks read of the server's state."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count, islice
from typing import Any

from pbspy.hooks.messages.answers import answer
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Change
from pbspy.model.hook import Found, Read
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.record import replace
from pbspy.model.reservation import Reservation
from pbspy.model.reservation_attributes import without_secrets
from pbspy.server.core.access import the_server
from pbspy.server.core.lookup import find_job
from pbspy.server.core.state import State
from pbspy.server.status.job_view import job_view
from pbspy.server.status.reservation_view import reservation_view
from pbspy.server.status.site_view import node_view, queue_view, server_view

PAGE = 500
TEXT_PAGE = 100  # of records that are shown attribute by attribute
_OPEN_LISTINGS = 64


def _as_seen_by(mom: str, record: Any) -> Any:
    """Only a job's own nodes get its secret attributes, and none gets a reservation's."""
    if isinstance(record, Job) and not (record.run and mom in record.run.phases):
        return JOB_ATTRIBUTES.without_secrets(record)
    if isinstance(record, Reservation):
        return without_secrets(record)
    return record


class Reads:
    """A long listing is a snapshot, given a page at a time so that it never holds up the server."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._listings: dict[str, Iterator[tuple[str, Any]]] = {}
        self._tokens = count()

    def answer(self, question: Read, mom: str = "") -> Found:
        rest = (
            self._listings.pop(question.after, None)
            if question.after
            else iter(self._records(question).items())
        )
        if rest is None:
            return Found(problem="too many listings are under way at once", ticket=question.ticket)
        size = TEXT_PAGE if question.as_text or question.kind == "reservation" else PAGE
        page = dict(islice(rest, size))
        more = None
        if len(page) == size:
            self._listings[more := str(next(self._tokens))] = rest
            if len(self._listings) > _OPEN_LISTINGS:
                del self._listings[next(iter(self._listings))]
        if question.kind == "job" and question.within:
            page = {name: job for name, job in page.items() if job.queue == question.within}
        if mom:
            page = {name: _as_seen_by(mom, record) for name, record in page.items()}
        return replace(answer(question, page, self._show(question.kind)), more=more, ticket=question.ticket)

    def _records(self, question: Read) -> Mapping[str, Any]:
        state = self._state
        name = question.name
        if question.kind == "server":
            return {state.server.name: state.server}
        table = state.tables.get(question.kind, {})
        if name is None:
            if question.kind == "node" and question.within:
                return {name: table[name] for name in state.nodes_of_mom.get(question.within, ())}
            return table.copy()
        if question.kind == "job":
            with suppress(PbsError):
                job = find_job(state, name)
                return {job.id: job}
        return {each: table[each] for each in (name, f"{name}.{state.server.name}") if each in table}

    def _show(self, kind: str) -> Callable[[Any], Iterable[Change]]:
        state = self._state
        caller = the_server(self._state)
        match kind:
            case "server":
                return server_view(state, caller, (), {}, in_cycle=False).show
            case "queue":
                return queue_view(state, caller, ()).show
            case "node":
                return node_view(state, caller, ()).show
            case "reservation":
                return reservation_view(state, caller).show
        return job_view(state, caller, ()).show
