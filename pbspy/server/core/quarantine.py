"""An error stays with its record: that one is set aside, and everything else goes on."""

from collections.abc import Iterator
from contextlib import contextmanager

from pbspy.model.job import Job, Substate
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.server.core.state import Quarantine
from pbspy.server.core.txn import Fault, Txn

MAX_CAUSE = 200


@contextmanager
def contained(txn: Txn, kind: str, key: str) -> Iterator[None]:
    """For work on one record that nobody is waiting to hear refused, so any exception is unexpected.

    After one, the block's changes are undone, the record is set aside, and the rule goes on.
    A rule that comes round again and again must pass over records that `state.quarantine_of` knows.
    """
    savepoint = txn.savepoint()
    try:
        yield
    except Exception as error:
        txn.roll_back_to(savepoint)
        blame(txn, kind, key, error)


def blame(txn: Txn, kind: str, key: str, error: Exception) -> None:
    """Only a record's first error is logged."""
    if not txn.state.quarantine_of(kind, key):
        txn.faults.append(Fault(kind, key, error))
        set_aside(txn, kind, key, f"internal error: {type(error).__name__}: {error}")


def set_aside(txn: Txn, kind: str, key: str, cause: str) -> None:
    """A job is held and a node goes offline. No event follows, for that is where the error may lie."""
    cause = ascii(cause[:MAX_CAUSE])[1:-1]
    txn.put(Quarantine(kind, key, cause, txn.now))
    record = txn.state.tables[kind].get(key)
    comment = f"Set aside: {cause}"
    if isinstance(record, Job):
        txn.put(_held(record, comment))
    elif isinstance(record, Node):
        txn.put(replace(record, offline=True, comment=comment, state_changed=txn.now))


def _held(job: Job, comment: str) -> Job:
    """A running job keeps its state and its nodes."""
    job = replace(job, holds="s" + job.holds.lstrip("s"), comment=comment, version=job.version + 1)
    return job if job.run else replace(job, state="H", substate=Substate.HELD)
