"""Dependencies. A job lists only the conditions that it still waits for; `before` is kept as `after`."""

from collections.abc import Mapping
from enum import Enum, auto
from itertools import islice

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.indices import IndexSet
from pbspy.model.job import Dependency, Job, JobName, Substate
from pbspy.model.job_attributes import BEFORE_KINDS
from pbspy.model.record import replace
from pbspy.server.core import arrays, delete, lifecycle
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.lookup import by_number, find_job, parse_id, recorded_subjobs
from pbspy.server.core.state import State
from pbspy.server.core.txn import Event, Txn

_AWAITED = {
    "after": "to start",
    "afterok": "to succeed",
    "afternotok": "to fail",
    "afterany": "to end",
    "aftercorr": "to succeed, subjob by subjob",
    "runone": "to end, as only one of the two may run",
}


class Fate(Enum):
    WAITING = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    NEVER_RAN = auto()


_OVER = (Fate.SUCCEEDED, Fate.FAILED, Fate.NEVER_RAN)
_MET_BY = {
    "after": (Fate.RUNNING, Fate.SUCCEEDED, Fate.FAILED),
    "afterok": (Fate.SUCCEEDED,),
    "afternotok": (Fate.FAILED, Fate.NEVER_RAN),
    "afterany": _OVER,
    "aftercorr": _OVER,
    "runone": (Fate.NEVER_RAN,),
}


def attach(txn: Txn, caller: Caller, job: Job, history: Mapping[str, Job]) -> tuple[Job, str]:
    """Resolve the dependencies that a user gave. `history` has finished jobs by the text given.

    Returns the job with those that are left and, if one can never be met, the reason.
    """
    state, kept, reason = txn.state, [], ""
    for each in dict.fromkeys(job.depend):
        if each.kind == "on":
            kept += [each] if int(each.target) else []
            continue
        whole = _whole(state, each.target, history)
        name = JobName.parse(each.target)
        if not whole or not name or not _has(whole, name):
            reason = f"Dependency {each.kind}:{each.target} cannot be met: Unknown Job Id"
            continue
        target = whole.id if name.index is None else whole.subjob_id(name.index)
        if target == job.id or (whole.number == job.number and not job.index):
            raise PbsError(errors.BAD_DEPENDENCY, hint="a job cannot depend on itself")
        if each.kind in BEFORE_KINDS:
            _add_to_other(txn, caller, target, Dependency(each.kind.replace("before", "after"), job.id))
            continue
        if each.kind == "aftercorr":
            job = _pair_subjobs(job, whole, name)
        fate = _fate(state, whole, name.index)
        if fate in _MET_BY[each.kind]:
            continue
        if fate in _OVER:
            reason = f"Dependency {each.kind}:{target} cannot be met: Finished job did not satisfy dependency"
        kept += (
            _join_group(txn, caller, job, target)
            if each.kind == "runone"
            else [Dependency(each.kind, target)]
        )
    job = replace(job, depend=tuple(dict.fromkeys(kept)))
    _check_no_ring(state, job)
    if job.array and job.array.indices and not job.array.pending and not state.subjobs.get(job.number):
        reason = reason or "No subjob of the array that it depends on succeeded"
    return _with_holds(state, job), reason


def follow(txn: Txn, event: Event) -> None:
    state, cause = txn.state, event.job
    edges = state.dependents.get(cause.number)
    if not edges or event.what in ("queued", "changed"):
        return
    whole = cause if cause.index is None and cause.finished else by_number(state, cause.number)
    whole = whole or next(job for job in reversed(txn.finished) if job.id == cause.script_id)
    if cause.array:
        keys = list(edges)
    else:
        keys = [(kind, cause.id) for kind in _MET_BY] + [("aftercorr", whole.id)] * (whole.id != cause.id)
    for kind, target in keys:
        name = JobName.parse(target)
        fate = _fate(state, whole, name.index if name else None)
        for job_id in list(edges.get((kind, target), ())):
            if job := state.jobs.get(job_id):
                _reconsider(txn, job, Dependency(kind, target), fate, whole)


def drop(txn: Txn, job: Job, reason: str) -> None:
    # PBS calls such a job finished, not terminated.
    delete.abort(txn, job, reason, Substate.FINISHED)


def shown(state: State, job: Job) -> tuple[Dependency, ...]:
    """With the other side of each link that leads to this job."""
    reverse = [
        Dependency(kind.replace("after", "before"), other)
        for (kind, target), others in state.dependents.get(job.number, {}).items()
        if target == job.id and kind != "runone"
        for other in others
    ]
    return (*job.depend, *reverse)


def why_skipped(parent: Job, index: int) -> str | None:
    """The comment of a subjob that was deleted before it had a record."""
    assert parent.array
    if index in parent.array.unpartnered:
        return (
            f"Job deleted as result of dependency on job {parent.array.partner.replace('[]', f'[{index}]')}"
        )
    return parent.comment if parent.finished and not parent.array.started else None


def comment(job: Job) -> str:
    phrases = [
        f"{each.target} more job(s) to name it with a before dependency"
        if each.kind == "on"
        else f"{each.target} {_AWAITED[each.kind]}"
        for each in islice(job.depend, 5)
    ]
    more = f", and {len(job.depend) - 5} more" if len(job.depend) > 5 else ""
    return f"Not Running: Waiting for {', '.join(phrases)}{more}"


def _check_no_ring(state: State, job: Job) -> None:
    """Walks the jobs that wait for this one, of which a new job has next to none."""
    awaited = {each.target for each in job.depend if each.kind not in ("on", "runone")}
    seen, ahead = {job.id}, [job]
    while ahead and awaited:
        current = ahead.pop()
        for (kind, target), others in state.dependents.get(current.number, {}).items():
            if kind == "runone" or (
                current.index is not None and target not in (current.id, current.array_id)
            ):
                continue
            for other in others.keys() - seen:
                if other in awaited:
                    raise PbsError(errors.BAD_DEPENDENCY, hint=f"{other} already waits for this job")
                seen.add(other)
                ahead.append(state.jobs[other])


def _reconsider(txn: Txn, job: Job, condition: Dependency, fate: Fate, target: Job) -> None:
    if job.run:
        return
    met = fate in _MET_BY[condition.kind]
    if fate in _OVER and not met:
        drop(txn, job, f"Job deleted as result of dependency on job {condition.target}")
        return
    changed = replace(job, depend=tuple(each for each in job.depend if each != condition)) if met else job
    changed = _with_holds(txn.state, changed)
    if met or changed.dependent != job.dependent:
        lifecycle.save(txn, changed)
    elif changed.array != job.array:
        txn.put(changed)
    if condition.kind == "aftercorr" and changed.array and target.array:
        lost = changed.array.pending & (target.array.failed | target.array.deleted)
        arrays.skip(txn, _noting_lost(txn.state.jobs[job.id], target, lost), lost)


def _noting_lost(job: Job, partner: Job, lost: IndexSet) -> Job:
    assert job.array
    array = replace(job.array, partner=partner.id, unpartnered=job.array.unpartnered | lost)
    return replace(job, array=array) if lost else job


def _with_holds(state: State, job: Job) -> Job:
    dependent, unfinished = False, IndexSet()
    for each in job.depend:
        other = state.jobs.get(each.target)
        if each.kind == "aftercorr":
            unfinished |= _unfinished(state, other) if other else IndexSet()
        else:
            dependent = each.kind != "runone" or bool(other and _fate(state, other, None) == Fate.RUNNING)
            if dependent:
                break
    if dependent and any(each.kind == "aftercorr" for each in job.depend):
        return replace(job, dependent=True)
    array = job.array and replace(job.array, blocked=job.array.pending & unfinished)
    return replace(job, dependent=dependent, array=array)


def _unfinished(state: State, parent: Job) -> IndexSet:
    """With the failed ones: their partners are never to start."""
    assert parent.array
    recorded = IndexSet.of(*(subjob.key[1] for subjob in recorded_subjobs(state, parent)))
    return parent.array.pending | recorded | parent.array.failed | parent.array.deleted


def _fate(state: State, whole: Job, index: int | None) -> Fate:
    """Of a live or finished job, or of one of its subjobs."""
    array = whole.array
    if array and index is not None:
        if subjob := state.jobs.get(whole.subjob_id(index)):
            return _fate(state, subjob, None)
        if index in array.pending:
            return Fate.WAITING
        return (
            Fate.NEVER_RAN
            if index in array.deleted
            else Fate.FAILED
            if index in array.failed
            else Fate.SUCCEEDED
        )
    if not whole.finished:
        return Fate.RUNNING if whole.run or (array and array.started) else Fate.WAITING
    if not (whole.attempts or (array and array.started)):
        return Fate.NEVER_RAN
    return Fate.SUCCEEDED if whole.exit_status == 0 and not whole.deleted_by else Fate.FAILED


def _whole(state: State, target: str, history: Mapping[str, Job]) -> Job | None:
    try:
        return by_number(state, parse_id(state, target).number) or history.get(target)
    except PbsError:
        return None


def _has(whole: Job, name: JobName) -> bool:
    if name.inside is None:
        return True
    return bool(whole.array and (name.index is None or name.index in whole.array.indices))


def _pair_subjobs(job: Job, other: Job, name: JobName) -> Job:
    """Subjobs whose partner has already failed never run."""
    whole = (
        job.array and other.array and len(job.array.indices & other.array.indices) == len(job.array.indices)
    )
    if not (job.array and other.array and whole) or name.index is not None:
        hint = "aftercorr ties an array to another one that has all of its indices"
        raise PbsError(errors.BAD_DEPENDENCY, hint=hint)
    lost = job.array.pending & (other.array.failed | other.array.deleted)
    array = replace(job.array, pending=job.array.pending - lost, deleted=job.array.deleted | lost)
    return _noting_lost(replace(job, array=array), other, lost)


def _add_to_other(txn: Txn, caller: Caller, other_id: str, condition: Dependency) -> None:
    try:
        other = find_job(txn.state, other_id)
    except PbsError:
        raise PbsError(errors.BAD_DEPENDENCY, hint=f"{other_id} has finished") from None
    require_control(caller, other)
    if other.run and condition.kind != "runone":
        raise PbsError(errors.BAD_DEPENDENCY, hint=f"{other_id} has already started")
    depend = [each for each in other.depend if each.kind != "on" or condition.kind == "runone"]
    if condition.kind != "runone":
        counts = [int(each.target) - 1 for each in other.depend if each.kind == "on"]
        depend += [Dependency("on", str(count)) for count in counts if count]
    lifecycle.save(
        txn, _with_holds(txn.state, replace(other, depend=tuple(dict.fromkeys([*depend, condition]))))
    )


def _join_group(txn: Txn, caller: Caller, job: Job, member_id: str) -> list[Dependency]:
    """Of a `runone` group only one job runs. Each member lists all the others."""
    member = txn.state.jobs.get(member_id)
    if not member:
        return []
    group = [member_id, *(each.target for each in member.depend if each.kind == "runone")]
    group = [other_id for other_id in group if other_id != job.id and other_id in txn.state.jobs]
    for other_id in group:
        _add_to_other(txn, caller, other_id, Dependency("runone", job.id))
    return [Dependency("runone", other_id) for other_id in group]
