"""Opening a store that has damaged rows, or lacks a row that others need.

A row that cannot be read stays in the store as it is, and is left out of the state. Where the rest cannot do
without the record, a stand-in takes its place, closed so that it lets nothing through.
"""

from typing import NamedTuple

import msgspec

from pbspy.model.indices import IndexSet
from pbspy.model.job import JobName
from pbspy.model.node import Mom, Node
from pbspy.model.record import Record, replace
from pbspy.model.resources import Resource
from pbspy.model.site import Queue, Server
from pbspy.model.values import Size, Value
from pbspy.server.core.lookup import by_number
from pbspy.server.core.quarantine import blame, contained, set_aside
from pbspy.server.core.site import manage
from pbspy.server.core.state import Numbers, Quarantine, State
from pbspy.server.core.stored.bounds import why_out_of_bounds
from pbspy.server.core.txn import Fault, Txn

_TEN_YEARS = 3650 * 86400
_WITH_STAND_INS = ("server", "resource", "queue", "node")
_TYPES = {int: "long", float: "float", Size: "size", bool: "boolean", str: "string", tuple: "string_array"}


class MissingRow(Exception):
    """Other records need one that the store does not have."""


def closed_server(name: str) -> Server:
    """Only root gets in, no job starts or is given up, and the history is kept."""
    return replace(
        manage.new_server(name),
        acl_user_enable=True,
        scheduling=False,
        node_fail_requeue=0,
        job_history_duration=_TEN_YEARS,
    )


def closed_queue(state: State, name: str, *, routes: bool = False) -> Queue:
    owner = state.reservations.get(f"{name}.{state.server.name}")
    return Queue(
        name=name,
        position=manage.next_queue_position(state),
        kind="Route" if routes else "Execution",
        enabled=False,
        started=False,
        reservation=owner.id if owner else None,
    )


def closed_node(state: State, name: str, mom: str) -> Node:
    position = next(reversed(state.nodes.values())).position + 1 if state.nodes else 0
    available = {"host": mom.partition(".")[0], "vnode": name}
    return Node(name=name, position=position, mom=mom, offline=True, available=dict(available))


def closed_resource(name: str, value: Value, *, in_chunk: bool) -> Resource:
    """Guessed from one of its values. It is counted if it can be, and users cannot ask for it."""
    resource = Resource(name, _TYPES[type(value)])
    if in_chunk:
        return replace(resource, flags="hnr" if resource.numeric else "hr")
    return replace(resource, flags="qr" if resource.numeric else "r")


def stand_in(state: State, kind: str, key: str, record: Record, needed_by: str) -> None:
    state.set(kind, key, record)
    state.damage.setdefault((kind, key), MissingRow(f"{needed_by} needs it"))


def check_numbers(state: State, last_finished: int | None) -> None:
    """The count must lie beyond every number that the store has."""
    numbers = [job.number for job in state.jobs.values()]
    names = [key for kind, key in state.damage if kind == "job"] + [key[1:] for key in state.reservations]
    numbers += [name.number for name in map(JobName.parse, names) if name]
    if last_finished is not None:
        numbers.append(last_finished)
    last = max(numbers, default=-1)
    place = ("numbers", Numbers().name)
    if state.numbers.reserved <= last:
        state.set(*place, None)
        state.damage.setdefault(place, MissingRow(f"it must lie beyond the number {last}"))
    state.next_number = max(state.numbers.reserved, last + 1)


def set_damage_aside(txn: Txn) -> None:
    """At the start. A row that was repaired or deleted meanwhile is no longer set aside."""
    state = txn.state
    for aside in list(state.quarantined.values()):
        if aside.unreadable and aside.kind != "numbers" and (aside.kind, aside.key) not in state.damage:
            txn.remove(aside)
    for (kind, key), error in state.damage.items():
        _note(txn, kind, key, error)
    for queue in list(state.queues.values()):
        if queue.reservation and queue.reservation not in state.reservations:
            txn.put(replace(queue, reservation=None, enabled=False, started=False))
            set_aside(txn, "queue", queue.name, f"its reservation {queue.reservation} is damaged or missing")
    txn.set_field(state, "damage", {})


def hold_unfit_jobs(txn: Txn) -> None:
    """At the start: the waiting jobs that this release would not accept, or that have lost what they need."""
    state = txn.state
    for job in list(state.jobs.values()):
        if job.run or state.quarantine_of("job", job.id):
            continue
        try:
            why = why_out_of_bounds(job, state.catalog)
        except Exception as error:
            blame(txn, "job", job.id, error)
            continue
        if why:
            set_aside(txn, "job", job.id, why)
        elif job.index is not None and not by_number(state, job.number):
            set_aside(txn, "job", job.id, "its array is damaged or missing")


def _note(txn: Txn, kind: str, key: str, error: Exception) -> None:
    state = txn.state
    if (known := state.quarantine_of(kind, key)) and known.unreadable:
        return
    txn.faults.append(Fault(kind, key, error))
    cause = f"its row in the store is {'missing' if isinstance(error, MissingRow) else 'damaged'}: {error}"
    if kind == "mom":
        # With another spool id, the MOM's word that it never had a run no longer counts. It sends the rest.
        txn.put(Mom(key, spool_id="unknown"))
    elif kind == "quarantine":
        txn.drop(kind, key)
        of_kind, _, of_key = key.partition(" ")
        if of_key in state.tables.get(of_kind, ()):
            set_aside(txn, of_kind, of_key, "the cause was lost with a damaged row")
    elif kind in _WITH_STAND_INS and key in state.tables[kind]:
        txn.put(state.tables[kind][key])
        set_aside(txn, kind, key, cause)
        txn.put(replace(state.quarantined[f"{kind} {key}"], was_stopped=False, is_stand_in=True))
    else:
        txn.put(Quarantine(kind, key, "", txn.now, unreadable=True))
        set_aside(txn, kind, key, cause)
        if kind == "job":
            _count_as_failed(txn, key)


def _count_as_failed(txn: Txn, job_id: str) -> None:
    """An array takes a subjob that has no record for one that succeeded."""
    name = JobName.parse(job_id)
    parent = name and by_number(txn.state, name.number)
    if name and name.index is not None and parent and parent.array:
        failed = parent.array.failed | IndexSet.of(name.index)
        txn.put(replace(parent, array=replace(parent.array, failed=failed)))


class Misfit(NamedTuple):
    """A record with a value that cannot be stored. `body` is the nearest that can."""

    kind: str
    key: str
    record: Record
    body: bytes
    error: Exception


def set_misfit_aside(txn: Txn, misfit: Misfit) -> None:
    """It goes on as it was stored, so that it can be listed and sent to the other daemons."""
    kind, key, record, body, error = misfit
    live = txn.state.tables[kind].get(key)
    if live is None:
        txn.faults.append(Fault(kind, key, error))
        return
    if live is record:
        with contained(txn, kind, key):
            txn.put(msgspec.msgpack.decode(body, type=type(record)))
    blame(txn, kind, key, error, "one of its values could not be stored as it was")
