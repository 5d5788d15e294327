"""Reservations as status and hooks show them."""

from collections.abc import Sequence

from pbspy.model.attributes import Change, View
from pbspy.model.reservation import Reservation
from pbspy.model.reservation_attributes import RESERVATION_ATTRIBUTES
from pbspy.server.core.access import Caller
from pbspy.server.core.state import State
from pbspy.server.status.job_view import hidden_resources, sees_secrets


def reservation_view(state: State, caller: Caller, wanted: Sequence[Change] = ()) -> View[Reservation]:
    hidden = hidden_resources(state, caller)
    live = {"comment": lambda each: (aside := state.quarantine_of("reservation", each.id)) and aside.comment}
    return RESERVATION_ATTRIBUTES.view(caller.role, wanted, hidden, live, sees_secrets=sees_secrets(caller))
