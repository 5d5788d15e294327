"""Reservations as status and hooks show them."""

from collections.abc import Sequence

from pbspy.model.attributes import Change, Role, View
from pbspy.model.reservation import Reservation
from pbspy.model.reservation_attributes import RESERVATION_ATTRIBUTES
from pbspy.server.core.access import Caller
from pbspy.server.core.state import State
from pbspy.server.status.job_view import hidden_resources


def reservation_view(state: State, caller: Caller, wanted: Sequence[Change] = ()) -> View[Reservation]:
    trusted = caller.role > Role.USER
    return RESERVATION_ATTRIBUTES.view(
        caller.role,
        wanted,
        hidden_resources(state, caller),
        {
            "Variable_List": lambda each: (
                each.terms.variables if trusted or each.owner == caller.user else None
            )
        },
    )
