"""Working fanouts off, a portion at a time."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pbspy.model.record import replace
from pbspy.server.core.indexes import fanouts as steps
from pbspy.server.core.indexes.dependencies import job_of
from pbspy.server.core.indexes.fanouts import Fanout, Line
from pbspy.server.core.jobs import alter, delete, depend, lifecycle, route
from pbspy.server.core.jobs.dependencies import links, pairs, runone
from pbspy.server.core.lookup import subjob_ids
from pbspy.server.core.quarantine import contained
from pbspy.server.core.state import State
from pbspy.server.core.txn import JobNews, Txn

_SORTED_PER_RECORD = 200


class Procedure(NamedTuple):
    """Both get the fanout's subject and its step. The job that `work` is given may have gone meanwhile."""

    members: Callable[[State, str, Any], Iterable[str]]
    work: Callable[[Txn, str, Any, str], None]


def _the_subject(_: State, subject: str, __: steps.Step) -> list[str]:
    return [subject]


def _those_named(_: State, __: str, step: steps.Linking | steps.Joining) -> tuple[str, ...]:
    return step.job_ids


def _all_subjobs(state: State, array_id: str, _: steps.Step) -> Iterable[str]:
    return subjob_ids(state, array_id, None)


def _some_subjobs(state: State, array_id: str, step: steps.Inheriting | steps.Deleting) -> Iterable[str]:
    return subjob_ids(state, array_id, step.indices)


def _all_jobs(state: State, _: str, __: steps.Step) -> Iterable[str]:
    return state.jobs


_PROCEDURES: dict[type[steps.Step], Procedure] = {
    steps.Review: Procedure(depend.waiting_for, depend.review),
    steps.Recheck: Procedure(depend.own_pages, depend.recheck),
    steps.Pairing: Procedure(_the_subject, pairs.pair_window),
    steps.Arbitration: Procedure(runone.members, runone.arbitrate),
    steps.Linking: Procedure(_those_named, links.link),
    steps.Joining: Procedure(_those_named, runone.join),
    steps.Inheriting: Procedure(_some_subjobs, depend.inherit),
    steps.Holding: Procedure(_all_subjobs, alter.hold_subjob),
    steps.Altering: Procedure(_all_subjobs, alter.alter_subjob),
    steps.Moving: Procedure(_all_subjobs, route.move_subjob),
    steps.Skipping: Procedure(_the_subject, delete.skip_window),
    steps.Deleting: Procedure(_some_subjobs, delete.delete_subjob),
    steps.Accruing: Procedure(_all_jobs, lifecycle.follow_accrual_setting),
}


def events(txn: Txn) -> Iterator[JobNews]:
    """A transaction's events. Once those are used up, the fanouts that it added are begun, and add more."""
    untried = txn.state.fanout_index.untried
    given = 0
    while given < len(txn.events) or untried:
        if given < len(txn.events):
            yield txn.events[given]
            given += 1
        elif fanout := txn.state.fanouts.get(str(txn.pop_first(untried))):
            if _next_in(txn.state, fanout.line) is fanout and not txn.is_full:
                _work_on(txn, fanout)
            else:
                txn.unfinished = True
    if txn.state.waits.doubtful:
        depend.forget_ended(txn)


def carry_on(txn: Txn) -> None:
    """The timed rule. The lines take turns, so that a long fanout does not keep a short one waiting."""
    lines = txn.state.fanout_index.lines
    stuck = 0
    while len(lines) > stuck:
        if txn.is_full:
            txn.unfinished = True
            return
        line = next(iter(lines))
        lines.move_to_end(line)
        if fanout := _next_in(txn.state, line):
            stuck = 0
            _work_on(txn, fanout)
        else:
            stuck += 1


def is_under_way(state: State, position: int) -> bool:
    """Whether a fanout that carries out a decision is yet to end, and is going to."""
    fanout = state.fanouts.get(str(position))
    return fanout is not None and fanout.line.decided and _next_in(state, fanout.line) is not None


def _next_in(state: State, line: Line) -> Fanout | None:
    """None while the first is set aside."""
    key = str(state.fanout_index.lines[line][0])
    return None if state.quarantine_of("fanout", key) else state.fanouts[key]


def _work_on(txn: Txn, fanout: Fanout) -> None:
    state = txn.state
    procedure = _PROCEDURES[type(fanout.step)]
    with contained(txn, "fanout", fanout.id):
        members = state.fanout_index.members.get(fanout.position)
        if members is None:
            members = sorted(sorted(procedure.members(state, fanout.subject, fanout.step)), key=len)
            txn.set_item(state.fanout_index.members, fanout.position, members)
            txn.count_work(len(members) // _SORTED_PER_RECORD)
        at = 0 if fanout.done_to is None else bisect_right(members, _order(fanout.done_to), key=_order)
        if at == len(members):
            txn.count_work(1)
        for key in txn.portion(members[each] for each in range(at, len(members))):
            with contained(txn, "job", job_of(key)):
                procedure.work(txn, fanout.subject, fanout.step, key)
            at += 1
        if at == len(members):
            txn.remove(fanout)
            state.waits.doubt(fanout.subject)
        elif at:
            txn.put(replace(fanout, done_to=members[at - 1]))


def _order(key: str) -> tuple[int, str]:
    """Job 9 comes before job 10."""
    return len(key), key
