"""Run a rule, and then everything that follows from it."""

from collections.abc import Callable
from itertools import chain
from typing import Concatenate, ParamSpec, TypeVar

from pbspy.server.core import quarantine
from pbspy.server.core.jobs import arrays, depend, route
from pbspy.server.core.jobs.fanouts import working
from pbspy.server.core.reservations import periods
from pbspy.server.core.runs import suspend
from pbspy.server.core.site import recount
from pbspy.server.core.state import State
from pbspy.server.core.txn import Fault, JobNews, Txn

P = ParamSpec("P")
T = TypeVar("T")

# Each may add events of its own. A loop, not recursion: a chain of dependent jobs can be long.
_FOLLOWERS = (arrays.follow, depend.follow, route.follow, suspend.follow)


def transact(
    state: State, clock: float, rule: Callable[Concatenate[Txn, P], T], /, *args: P.args, **kwargs: P.kwargs
) -> tuple[Txn, T]:
    """Whole or not at all: after an exception, `state` is as it was.

    An error in what follows from the rule does not undo the rule, for one user's job follows from another's.
    """
    txn = Txn(state, clock)
    try:
        result = rule(txn, *args, **kwargs)
        for event in working.events(txn):
            _follow(txn, event)
        if state.reservations:
            _finish_with(txn, periods.follow)
        _finish_with(txn, recount.follow)
        if state.quarantined:
            _finish_with(txn, quarantine.follow)
    except BaseException:
        txn.roll_back()
        raise
    state.explanations.follow(txn.before, state.jobs)
    return txn, result


def _follow(txn: Txn, event: JobNews) -> None:
    for follow in _FOLLOWERS:
        # Not `contained`: this is the path of every event, and the blame is not always the event's job's.
        savepoint = txn.savepoint()
        try:
            follow(txn, event)
        except Exception as error:
            txn.roll_back_to(savepoint)
            first, *others = _left_behind(txn.state, follow, event) or [event.job.id]
            quarantine.blame(txn, "job", first, error)
            for job_id in others:
                quarantine.set_aside(txn, "job", job_id, f"internal error in following {event.job.id}")


def _left_behind(state: State, follow: Callable[[Txn, JobNews], None], event: JobNews) -> list[str]:
    """The other jobs that have missed the news, and would wait for it in silence."""
    job = event.job
    if follow is arrays.follow and job.array_id in state.jobs:
        return [job.script_id]
    if follow is depend.follow:
        edges = chain(state.waits.waiting_for(job.id), state.waits.waiting_for(job.script_id))
        return list({each: None for _, job_ids in edges for each in job_ids})
    return []


def _finish_with(txn: Txn, follow: Callable[[Txn], None]) -> None:
    savepoint = txn.savepoint()
    try:
        follow(txn)
    except Exception as error:
        txn.roll_back_to(savepoint)
        txn.faults.append(Fault("task", f"{follow.__module__}.follow", error))
