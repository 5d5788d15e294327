"""An array follows its subjobs: it begins with the first and ends with the last."""

from datetime import datetime

from pbspy.model.indices import IndexSet
from pbspy.model.job import Job, Substate
from pbspy.model.record import replace
from pbspy.server.core import accounting, lifecycle
from pbspy.server.core.lookup import by_number
from pbspy.server.core.txn import Event, Txn


def moment(seconds: int) -> str:
    """As PBS writes a time in a comment."""
    return f"{datetime.fromtimestamp(seconds):%a %b %d at %H:%M}"


def begin(txn: Txn, subjob: Job) -> None:
    parent = by_number(txn.state, subjob.number)
    if parent and parent.array and not parent.array.started:
        state, substate = ("B", Substate.BEGUN) if parent.state == "Q" else (parent.state, parent.substate)
        parent = replace(
            parent,
            array=replace(parent.array, started=txn.now),
            state=state,
            substate=substate,
            modified=txn.now,
            comment=f"Job Array Began at {moment(txn.now)}",
        )
        txn.put(parent)
        accounting.started(txn, parent)
        txn.events.append(Event("started", parent))


def skip(txn: Txn, parent: Job, indices: IndexSet) -> None:
    """Give up pending subjobs. They get no records, however many they are."""
    assert parent.array
    if indices:
        array = parent.array
        array = replace(
            array,
            pending=array.pending - indices,
            blocked=array.blocked - indices,
            deleted=array.deleted | indices,
        )
        parent = replace(parent, array=array, modified=txn.now)
        txn.put(parent)
        txn.events.append(Event("skipped", parent))


def follow(txn: Txn, event: Event) -> None:
    if event.what == "skipped" or (event.what == "ended" and event.job.index is not None):
        parent = by_number(txn.state, event.job.number)
        if parent:
            finish_if_done(txn, parent)


def finish_if_done(txn: Txn, parent: Job, substate: Substate | None = None) -> None:
    """The array has failed if any subjob that ran has."""
    array = parent.array
    if not array or array.pending or parent.number in txn.state.subjobs:
        return
    if not array.started:
        lifecycle.finish(txn, parent, substate or Substate.TERMINATED)
        return
    exit_status = 1 if array.failed else 0
    substate, ending = (Substate.FAILED, "failed") if exit_status else (Substate.FINISHED, "finished")
    if parent.deleted_by:
        substate, ending = Substate.TERMINATED, f"terminated by {parent.deleted_by}"
    comment = f"Job Array Began at {moment(array.started)} and {ending}"
    accounting.ended(txn, parent, "E", exit_status)
    lifecycle.finish(txn, parent, substate, exit_status=exit_status, comment=comment)
