"""A record that cannot be shown is set aside, and the listing goes on."""

from typing import Any

from pbspy.ifl import protocol
from pbspy.model.attributes import View
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.reservation import Reservation
from pbspy.model.site import Queue
from pbspy.server.core import quarantine
from pbspy.server.core.access import the_server
from pbspy.server.core.state import KINDS, State, key_of
from pbspy.server.site import Site
from pbspy.server.status.job_view import job_view
from pbspy.server.status.reservation_view import reservation_view
from pbspy.server.status.site_view import node_view, queue_view

COMMENT = "The rest cannot be shown, because of an internal error"

Listed = Job | Node | Queue | Reservation


def report(site: Site, record: Listed, error: Exception) -> None:
    """The record is to blame only if a plain request fails too, or an odd one could hold anybody's job."""
    kind = KINDS[type(record)]
    key = key_of(record)
    if isinstance(record, Job) and record.finished:
        kind = quarantine.HISTORY
        key = quarantine.history_name(record.key)
    if site.state.quarantine_of(kind, key):
        return
    try:
        protocol.status_object(protocol.OBJECT_JOB, key, _plain_view(site.state, record).show(record))
    except Exception as own_error:
        site.apply(quarantine.blame, kind, key, own_error, "it cannot be shown")
    else:
        site.faults.about_task("a listing", error)


def _plain_view(state: State, record: Listed) -> View[Any]:
    caller = the_server(state)
    match record:
        case Job():
            return job_view(state, caller, ())
        case Node():
            return node_view(state, caller, ())
        case Queue():
            return queue_view(state, caller, ())
    return reservation_view(state, caller)
