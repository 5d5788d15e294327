"""The server's `resv_max` settings and a user's share of the calendar. They bind users, not operators."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import Placement, sum_of
from pbspy.model.reservation import Reservation
from pbspy.model.resources import format_resource
from pbspy.model.stages.reservation import ReservationStage, reservation_stage
from pbspy.model.values import Resources, amount, format_duration
from pbspy.server.core.indexes.placements import by_node
from pbspy.server.core.indexes.reservations import hold_of
from pbspy.server.core.state import State

# What one user's reservations may have in all. Each start is checked against the occurrences in its way.
MAX_RESERVATIONS = 1_000
MAX_CHUNKS = 200_000
MAX_OCCURRENCES = 20_000
# The last is less once everybody's together are so many.
CROWDED_OCCURRENCES = 50_000
MAX_OCCURRENCES_IF_CROWDED = 500


def check_share(state: State, wish: Reservation) -> None:
    """For a new reservation."""
    if not wish.capped:
        return
    everybodys = [
        wish,
        *(
            each
            for each in state.reservations.values()
            if reservation_stage(each) is not ReservationStage.OVER
        ),
    ]
    own = [each for each in everybodys if each.owner == wish.owner]
    is_crowded = sum([len(each.schedule.spans) for each in everybodys]) > CROWDED_OCCURRENCES
    occurrences = sum([len(each.schedule.spans) for each in own])
    chunks = sum([int(amount((each.usual or each.extent).resources.get("nodect"))) for each in own])
    if len(own) > MAX_RESERVATIONS:
        limit = f"{MAX_RESERVATIONS} reservations"
    elif chunks > MAX_CHUNKS:
        limit = f"{MAX_CHUNKS} reserved chunks"
    elif occurrences > MAX_OCCURRENCES:
        limit = f"{MAX_OCCURRENCES} occurrences to come"
    elif is_crowded and occurrences > MAX_OCCURRENCES_IF_CROWDED:
        limit = (
            f"{MAX_OCCURRENCES_IF_CROWDED} occurrences to come, if the server has over {CROWDED_OCCURRENCES}"
        )
    else:
        return
    hint = "delete another reservation, or ask an operator"
    raise PbsError(errors.EXCEEDS_LIMITS, f"A user may have at most {limit}", hint=hint)


def check_request(state: State, wish: Reservation) -> None:
    """By what it asks for, and by its nodes if it has them already."""
    if not wish.capped:
        return
    server = state.server
    start, end, _ = wish.schedule.first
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
        was = old.schedule.first
        first = new.schedule.first
        longer = first.end - first.start > was.end - was.start
        _check_nodes(state, new, first.placement, {} if longer else _taken(state, old, was.placement))


def _check_nodes(state: State, reservation: Reservation, placement: Placement, had: Resources) -> None:
    if not state.server.resv_max_resources:
        return
    taken = _taken(state, reservation, placement)
    for name, most in state.server.resv_max_resources.items():
        if amount(taken.get(name)) > max(amount(most), amount(had.get(name))):
            hint = f"its nodes cannot be shared, and so it takes {name}={format_resource(name, taken[name])}"
            raise _over(f"resv_max_resources.{name}", format_resource(name, most), hint)


def _taken(state: State, reservation: Reservation, placement: Placement) -> Resources:
    """What nobody else can use."""
    hold = hold_of(by_node(placement), reservation.place.sharing, {}, state.nodes, state.catalog)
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
