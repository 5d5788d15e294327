"""The server's `resv_max` settings, which bind users and not operators."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import Placement, sum_of
from pbspy.model.reservation import Reservation
from pbspy.model.resources import format_resource
from pbspy.model.values import Resources, amount, format_duration
from pbspy.server.core.reservations.index import hold_of
from pbspy.server.core.state import State


def check_request(state: State, wish: Reservation) -> None:
    """By what it asks for, and by its nodes if it has them already."""
    if not wish.capped:
        return
    server, (start, end, _) = state.server, wish.schedule.first
    if server.resv_max_duration is not None and end - start > server.resv_max_duration:
        raise _over("resv_max_duration", format_duration(server.resv_max_duration))
    # An alteration adds no occurrences.
    if (
        not wish.booked
        and server.resv_max_occurrences is not None
        and wish.count > server.resv_max_occurrences
    ):
        raise _over("resv_max_occurrences", server.resv_max_occurrences)
    asked = wish.extent.resources | {"walltime": end - start}
    for name, most in server.resv_max_resources.items():
        if amount(asked.get(name)) > amount(most):
            raise _over(f"resv_max_resources.{name}", format_resource(name, most))
    _check_nodes(state, wish, wish.schedule.first.placement, {})


def check_proposal(state: State, old: Reservation, new: Reservation) -> None:
    """How much a node that is held exclusively takes is known only once the node has been chosen.

    An alteration may keep what a manager granted, but not for longer. A repair takes what nodes there are.
    """
    if not (new.capped and state.server.resv_max_resources):
        return
    if not old.booked:
        for placement in new.schedule.placements:
            _check_nodes(state, new, placement, {})
    elif old.alteration:
        was, first = old.schedule.first, new.schedule.first
        longer = first.end - first.start > was.end - was.start
        _check_nodes(state, new, first.placement, {} if longer else _taken(state, old, was.placement))


def _check_nodes(state: State, reservation: Reservation, placement: Placement, had: Resources) -> None:
    taken = _taken(state, reservation, placement)
    for name, most in state.server.resv_max_resources.items():
        if amount(taken.get(name)) > max(amount(most), amount(had.get(name))):
            hint = f"its nodes cannot be shared, and so it takes {name}={format_resource(name, taken[name])}"
            raise _over(f"resv_max_resources.{name}", format_resource(name, most), hint)


def _taken(state: State, reservation: Reservation, placement: Placement) -> Resources:
    """What nobody else can use."""
    hold = hold_of(placement, reservation.place.sharing, {}, state.nodes, state.catalog)
    whole = hold.whole_nodes.union(*(state.nodes_of_host[host] for host in hold.whole_hosts))
    everything = {
        node: {n: v for n, v in state.nodes[node].available.items() if state.catalog[n].counted_on_nodes}
        for node in whole
    }
    return sum_of((hold.on_nodes | everything).values())


def _over(setting: str, limit: object, hint: str = "") -> PbsError:
    return PbsError(
        errors.EXCEEDS_LIMITS, f"Reservation exceeds the server's {setting} of {limit}", hint=hint
    )
