"""Releasing and removing what was set aside. Removal works even if the ordinary rule raises again."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import Role
from pbspy.model.indices import MAX_INDEX, IndexSet
from pbspy.model.job import Array, Job, JobName, Substate
from pbspy.model.job_attributes import parse_holds
from pbspy.model.node import Node
from pbspy.model.orders import Forget
from pbspy.model.record import replace
from pbspy.model.stages.job import finished
from pbspy.model.stages.reservation import ReservationStage, reservation_stage
from pbspy.server.core.access import Caller, require, require_control
from pbspy.server.core.jobs import accounting, alter, arrays, delete, lifecycle
from pbspy.server.core.lookup import by_number, parse_id
from pbspy.server.core.quarantine import HISTORY, contained, history_key, lift, put_back, record_of
from pbspy.server.core.reservations import periods, records
from pbspy.server.core.site import definitions, manage, nodes
from pbspy.server.core.site.members import require_root
from pbspy.server.core.state import Numbers, Quarantine, State
from pbspy.server.core.txn import JobNews, Txn

MAX_NUMBER = 10**17  # an id has at most 18 digits
_EVERY_INDEX = IndexSet(((0, MAX_INDEX, 1),))


def find(state: State, kind: str, text: str) -> Quarantine | None:
    """A job's or a reservation's id may be given as to any other command."""
    if not state.quarantined:
        return None
    keys = [text, f"{text}.{state.server.name}"]
    if kind == "job":
        with suppress(PbsError):
            name = parse_id(state, text)
            inside = "" if name.inside is None else f"[{name.inside}]"
            keys += [f"{name.number}{each}.{state.server.name}" for each in (inside, inside or "[]")]
    return next(filter(None, (state.quarantine_of(kind, key) for key in keys)), None)


def release(txn: Txn, caller: Caller, aside: Quarantine) -> None:
    """Put the record back as it was. If the error is still there, it will be set aside again."""
    _require_rights(txn.state, caller, aside)
    if aside.kind == "numbers":
        raise BadValue("give a number above all that have been used, with --next")
    if aside.unreadable:
        raise PbsError(errors.BAD_STATE, f"{aside.id} cannot be read, so it can only be removed or made anew")
    record = record_of(txn.state, aside)
    if isinstance(record, Job):
        _release_job(txn, aside, record.holds if aside.was_stopped else record.holds.lstrip("s"))
    elif isinstance(record, Node):
        put_back(txn, aside)
    else:
        lift(txn, aside)
        if record:  # so that the scheduler hears of it again
            txn.put(txn.state.tables[aside.kind][aside.key])


def go_on_from(txn: Txn, caller: Caller, aside: Quarantine, number: int) -> None:
    """Release the job numbers."""
    require(caller, Role.MANAGER)
    if aside.kind != "numbers":
        raise BadValue("only the job numbers take --next")
    if not txn.state.next_number <= number <= MAX_NUMBER:
        raise BadValue(f"the next number must be from {txn.state.next_number} to {MAX_NUMBER}")
    txn.remove(aside)
    txn.put(Numbers(reserved=number))
    txn.set_field(txn.state, "next_number", number)


def release_holds(txn: Txn, caller: Caller, job_id: str, letters: str) -> None:
    """`qrls`. Lifting the hold of a quarantine does not overrule the job's dependencies."""
    aside = find(txn.state, "job", job_id)
    if aside and "s" in parse_holds(letters) and (job := txn.state.jobs.get(aside.key)):
        require(caller, Role.MANAGER)
        _release_job(txn, aside, "".join(letter for letter in job.holds if letter not in letters))
    else:
        alter.hold(txn, caller, job_id, letters, release=True)


def remove(txn: Txn, caller: Caller, aside: Quarantine) -> None:
    """The owner of a job or a reservation may do it too."""
    state = txn.state
    kind = aside.kind
    key = aside.key
    if kind == "job" and key in state.jobs:
        require_control(caller, state.jobs[key])
    elif kind == "reservation" and key in state.reservations:
        records.controlled(state, caller, key)
    else:
        _require_rights(state, caller, aside)
    if kind in ("server", "numbers"):
        raise PbsError(errors.BAD_STATE, f"The server needs {aside.id}, so it can only be released")
    txn.remove(aside)
    if kind == "job" and (aside.unreadable or key in state.jobs):
        _remove_job(txn, caller, key)
    elif kind == "reservation" and key in state.reservations:
        _remove_reservation(txn, caller, key)
    elif kind == HISTORY and (row := history_key(aside)):
        txn.erased.append(row)
    elif record_of(state, aside) and kind in _DELETIONS:
        if not _goes_well(txn, partial(_DELETIONS[kind], txn, caller, key)):
            txn.drop(kind, key)
    elif kind in state.tables:
        txn.drop(kind, key)


_DELETIONS: dict[str, Callable[[Txn, Caller, str], None]] = {
    "node": nodes.delete_nodes,
    "queue": manage.delete_queue,
    "resource": definitions.delete_resource,
}


def _require_rights(state: State, caller: Caller, aside: Quarantine) -> None:
    require(caller, Role.MANAGER)
    if aside.kind in ("hook", "member"):
        require_root(state, caller)


def _goes_well(txn: Txn, rule: Callable[[], None]) -> bool:
    """A refusal, as of a node that has jobs, stands."""
    savepoint = txn.savepoint()
    try:
        rule()
    except PbsError:
        raise
    except Exception:
        txn.roll_back_to(savepoint)
        return False
    return True


def _release_job(txn: Txn, aside: Quarantine, holds: str) -> None:
    def save_again() -> None:
        lift(txn, aside)
        job = lifecycle.save(txn, txn.state.jobs[aside.key], holds=holds)
        if job.array:
            arrays.finish_if_done(txn, job)

    if not _goes_well(txn, save_again):
        text = f"{aside.key} still cannot be handled; `qdel -W force` removes it"
        raise PbsError(errors.BAD_STATE, text, hint=aside.cause)


def _remove_job(txn: Txn, caller: Caller, job_id: str) -> None:
    state = txn.state
    name = JobName.parse(job_id)
    with suppress(PbsError):
        if job_id in state.jobs and _goes_well(txn, partial(delete.delete, txn, caller, job_id, force=True)):
            return
    if name is None:
        txn.drop("job", job_id)
        return
    if name.index is None:
        for subjob_id in list(state.subjobs.get(name.number, ())):
            _remove_job(txn, caller, subjob_id)
    _end_by_force(txn, caller, state.jobs.get(job_id) or _known_of(job_id, name))


def _known_of(job_id: str, name: JobName) -> Job:
    """Of a job that cannot be read. Neither it nor any of its subjobs counts as having run."""
    array = Array("", _EVERY_INDEX, IndexSet(), deleted=_EVERY_INDEX) if name.inside == "" else None
    return Job(id=job_id, number=name.number, index=name.index, array=array, unrecorded=True)


def _end_by_force(txn: Txn, caller: Caller, job: Job) -> None:
    """Only plain fields go into the history, for the error may lie in any of the others."""
    exit_status = 256 + 9 if job.run else None
    if not job.deleted_by:
        txn.account("D", job.id, f"requestor={caller}")
    if job.run:
        for mom in job.run.phases:
            txn.send(mom, Forget(job.run_id))
        if not _goes_well(txn, partial(accounting.ended, txn, job, "E", 256 + 9)):
            who = f"{accounting.field('user', job.user)} queue={job.queue}"
            txn.account("E", job.id, f"{who} start={job.run.started} end={txn.now} Exit_status={exit_status}")
    array = job.array
    if array:
        array = replace(array, pending=IndexSet(), blocked=IndexSet(), deleted=array.deleted | array.pending)
    ended = replace(
        finished(plain(job), Substate.TERMINATED, txn.now),
        array=array,
        exit_status=exit_status,
        deleted_by=str(caller),
        comment=f"Removed by {caller} after it was set aside",
    )
    txn.remove(job)
    txn.finished.append(ended)
    txn.events.append(JobNews("ended", ended))
    parent = by_number(txn.state, job.number)
    if parent and parent.array and job.index is not None:
        with contained(txn, "job", parent.id):
            failed = parent.array.failed | IndexSet.of(job.index)
            txn.put(replace(parent, array=replace(parent.array, failed=failed)))


def plain(job: Job) -> Job:
    """Who the job is, and none of what it asks for or has."""
    names = ["id", "number", "index", "state", "substate", "queue", "owner", "owner_host", "user", "group"]
    names += ["name", "project", "holds", "ticket", "block", "attempts", "runone", "unrecorded", "comment"]
    return Job(**{name: getattr(job, name) for name in names})


def _remove_reservation(txn: Txn, caller: Caller, reservation_id: str) -> None:
    state = txn.state
    reservation = state.reservations[reservation_id]
    if reservation_stage(reservation) is not ReservationStage.OVER:
        if _goes_well(txn, partial(periods.cancel, txn, caller, reservation_id)):
            return
        txn.account("k" if caller.user == reservation.owner else "K", reservation_id, f"requestor={caller}")
    for job in records.jobs_of(state, reservation):
        if job.index is None:
            _remove_job(txn, caller, job.id)
    txn.remove(reservation)
    txn.drop("queue", reservation.queue)
    if state.server.default_queue == reservation.queue:
        txn.put(replace(state.server, default_queue=None))
    for node in [node for node in state.nodes.values() if node.queue == reservation.queue]:
        txn.put(replace(node, queue=None))
