"""Run a rule, and then everything that follows from it."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from pbspy.server.core import arrays, depend, route, suspend
from pbspy.server.core.reservations import periods
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

P = ParamSpec("P")
T = TypeVar("T")

# Each may add events of its own. A loop, not recursion: a chain of dependent jobs can be long.
_FOLLOWERS = (arrays.follow, depend.follow, route.follow, suspend.follow)


def transact(
    state: State, clock: float, rule: Callable[Concatenate[Txn, P], T], /, *args: P.args, **kwargs: P.kwargs
) -> tuple[Txn, T]:
    """Whole or not at all: after an exception, `state` is as it was."""
    txn = Txn(state, clock)
    try:
        result = rule(txn, *args, **kwargs)
        for event in txn.events:
            for follow in _FOLLOWERS:
                follow(txn, event)
        periods.follow(txn)
    except BaseException:
        txn.roll_back()
        raise
    return txn, result
