"""An error stays with its record: that one is set aside, and everything else goes on.

`core.stored.recovery` has the ways back.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Job, JobName
from pbspy.model.node import Node
from pbspy.model.record import Record, replace
from pbspy.model.site import Queue
from pbspy.model.stages.job import held_by_force
from pbspy.server.core.indexes.fanouts import Recheck
from pbspy.server.core.jobs.fanouts.adding import add_fanout
from pbspy.server.core.lookup import by_number
from pbspy.server.core.state import Numbers, Quarantine, State
from pbspy.server.core.txn import Fault, Txn

MAX_CAUSE = 200
# The kind of a finished job's row, which is not in the state. Its key is the job's id without the server.
HISTORY = "history"
_FENCED = "it runs a job whose row in the store is damaged, and returns when that is removed"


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


def blame(txn: Txn, kind: str, key: str, error: Exception, what: str = "internal error") -> None:
    """Only a record's first error is logged."""
    key = with_a_record(txn.state, kind, key)
    if not txn.state.quarantine_of(kind, key):
        txn.faults.append(Fault(kind, key, error))
        set_aside(txn, kind, key, f"{what}: {type(error).__name__}: {error}")


def set_aside(txn: Txn, kind: str, key: str, cause: str) -> None:
    """A job is held and a node goes offline. No event follows, for that is where the error may lie."""
    key = with_a_record(txn.state, kind, key)
    aside = txn.state.quarantine_of(kind, key) or Quarantine(kind, key, "", txn.now)
    record = record_of(txn.state, aside)
    if not aside.cause and isinstance(record, Job | Node | Queue):
        aside = replace(aside, was_stopped=_is_stopped(record), comment_before=record.comment)
    aside = replace(aside, cause=ascii(cause[:MAX_CAUSE])[1:-1])
    txn.put(aside)
    # The quarantine must stand even for a record that the state no longer takes.
    with suppress(Exception):
        if isinstance(record, Job):
            txn.put(_held(record, aside.comment))
        elif isinstance(record, Node):
            txn.put(replace(record, offline=True, comment=aside.comment, state_changed=txn.now))
        elif isinstance(record, Queue):
            txn.put(replace(record, comment=aside.comment))


def lift(txn: Txn, aside: Quarantine) -> None:
    """End a quarantine and take its comment away. The hold or the offline state stays."""
    txn.remove(aside)
    record = record_of(txn.state, aside)
    if isinstance(record, Job | Node | Queue) and record.comment == aside.comment:
        txn.put(replace(record, comment=aside.comment_before))
    if isinstance(record, Job):
        # It has missed any news of the jobs that it waits for.
        add_fanout(txn, record.id, Recheck())
        txn.unfinished = True


def follow(txn: Txn) -> None:
    """After any rule: a quarantine goes with its record, and when an admin has put that back to work."""
    state = txn.state
    for kind, key in list(txn.urgent):
        if aside := state.quarantine_of(kind, key):
            _review(txn, aside)
        elif kind == "quarantine" and key not in state.quarantined and (old := txn.before[kind, key]):
            _take_down_fence(txn, old)


def catch_up(txn: Txn, aside: Quarantine) -> None:
    """As `follow`, for a record that may have changed while no server was there to follow it."""
    record = record_of(txn.state, aside)
    if record is None:
        txn.remove(aside)
    elif isinstance(record, Job | Node) and not _is_stopped(record):
        lift(txn, aside)


def put_back(txn: Txn, aside: Quarantine) -> None:
    """End the quarantine of a node, which is offline afterwards only if it was before."""
    lift(txn, aside)
    txn.put(replace(txn.state.nodes[aside.key], offline=aside.was_stopped, state_changed=txn.now))


def fence(txn: Txn, mom: str, job: Quarantine) -> None:
    """A MOM runs a job that cannot be read. Nobody knows what it takes, so no other may start there."""
    for name in txn.state.nodes_of_mom.get(mom, ()):
        if not txn.state.quarantine_of("node", name):
            set_aside(txn, "node", name, _FENCED)
            txn.put(replace(txn.state.quarantined[f"node {name}"], until_end_of=job.id))


def record_of(state: State, aside: Quarantine) -> Record | None:
    return state.tables.get(aside.kind, {}).get(aside.key)


def history_name(key: tuple[int, int]) -> str:
    number, index = key
    return str(number) if index == -1 else f"{number}[{index}]"


def history_key(aside: Quarantine) -> tuple[int, int] | None:
    name = JobName.parse(aside.key)
    if name is None:
        return None
    return name.number, -1 if name.index is None else name.index


def require_numbers(state: State) -> None:
    """Without its count of the job numbers, the server could give an id out again."""
    if state.quarantine_of("numbers", Numbers().name):
        text = "The server has lost count of its job numbers, and takes no job until a manager gives the next"
        raise PbsError(errors.SYSTEM, text, hint="`pbspy status` says how")


def _review(txn: Txn, aside: Quarantine) -> None:
    record = record_of(txn.state, aside)
    old = txn.before[aside.kind, aside.key]
    if record is None:
        txn.remove(aside)
    elif aside.unreadable and aside.kind == "hook":
        # Made anew, it guards nothing until it has its script and events, so an admin says when it is ready.
        txn.put(replace(aside, unreadable=False))
    elif aside.unreadable:
        txn.remove(aside)
    elif isinstance(record, Job | Node) and old and _is_stopped(old) and not _is_stopped(record):
        lift(txn, aside)


def _take_down_fence(txn: Txn, ended: Quarantine) -> None:
    if ended.kind == "job" and ended.unreadable:
        for aside in [each for each in txn.state.quarantined.values() if each.until_end_of == ended.id]:
            put_back(txn, aside)


def _is_stopped(record: Job | Node | Queue) -> bool:
    if isinstance(record, Job):
        return "s" in record.holds
    return isinstance(record, Node) and record.offline


def with_a_record(state: State, kind: str, key: str) -> str:
    """A pending subjob is made from its array, and so is each of the others: the fault is the array's."""
    name = JobName.parse(key) if kind == "job" and key not in state.jobs else None
    if name is None or name.index is None:
        return key
    parent = by_number(state, name.number)
    return parent.id if parent and parent.array and name.index in parent.array.pending else key


def _held(job: Job, comment: str) -> Job:
    """A running job keeps its state and its nodes."""
    job = replace(job, holds="s" + job.holds.lstrip("s"), comment=comment, version=job.version + 1)
    return held_by_force(job)
