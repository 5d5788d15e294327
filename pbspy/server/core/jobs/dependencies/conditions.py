"""The conditions that a job still waits for: keeping them in pages, and showing them."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Dependency, Job
from pbspy.model.job_attributes import MAX_DEPENDENCIES
from pbspy.model.record import replace
from pbspy.model.wait_reason import WaitReason
from pbspy.server.core.indexes.dependencies import ConditionPage
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

PAGE = 50
# How many other members of its `runone` group a job shows, and a subjob of its array's conditions.
MAX_SHOWN = 50
_IN_A_COMMENT = 5
_AWAITED = {
    "after": "to start",
    "afterok": "to succeed",
    "afternotok": "to fail",
    "afterany": "to end",
    "aftercorr": "to succeed, subjob by subjob",
    "runone": "to end, as only one of the two may run",
}


def own(state: State, job: Job) -> Iterator[Dependency]:
    pages = state.waits.pages.get(job.id, {})
    return chain(job.depend, *(pages[position].depend for position in sorted(pages)))


def extended(txn: Txn, job: Job, added: Sequence[Dependency]) -> Job:
    """The job, to be stored by the caller, with as many as it has room for. The rest are stored here."""
    waits = txn.state.waits
    if job.id in waits.counts:
        added = [each for each in added if job.id not in waits.edges[each.kind].get(each.target, ())]
    if waits.counts[job.id] + len(added) > MAX_DEPENDENCIES:
        raise PbsError(errors.BAD_DEPENDENCY, hint=f"a job may depend on at most {MAX_DEPENDENCIES} others")
    position = max(waits.pages.get(job.id, ()), default=0)
    last = waits.pages[job.id][position] if position else job
    room = max(0, PAGE - len(last.depend))
    if isinstance(last, Job):
        job = replace(job, depend=(*job.depend, *added[:room]))
    elif room and added:
        txn.put(replace(last, depend=(*last.depend, *added[:room])))
    for at in range(room, len(added), PAGE):
        position += 1
        txn.put(ConditionPage(job.id, position, tuple(added[at : at + PAGE])))
        txn.count_work(1)
    return job


def remove_pages(txn: Txn, job_id: str) -> None:
    for page in list(txn.state.waits.pages.get(job_id, {}).values()):
        txn.remove(page)
        txn.count_work(1)


def in_full(state: State, job: Job) -> Job:
    """For those who see only the job: with all that it waits for in `depend`, as a user would write it."""
    if job.id not in state.waits.pages and job.runone is None and job.index is None:
        return job
    return replace(job, depend=tuple(_awaited(state, job)))


def shown(state: State, job: Job) -> tuple[Dependency, ...]:
    """With the other side of each link that leads to this job."""
    if job.finished or not (state.waits.counts or state.waits.members):
        return job.depend
    found = list(_awaited(state, job))
    for kind, others in state.waits.waiting_for(job.id):
        reverse = kind.replace("after", "before")
        found += [Dependency(reverse, other) for other in islice(others, MAX_DEPENDENCIES)]
    return tuple(found)


def wait_reason(state: State, job: Job) -> WaitReason:
    """Of a job that a dependency holds back."""
    if state.quarantine_of("job", job.id) and job.comment:
        return WaitReason(job.comment)
    running = [each for each in state.waits.started.get(job.runone or "", ()) if each != job.id]
    others = [*(Dependency("runone", each) for each in running), *_of_its_array(state, job)]
    named = list(islice(chain(own(state, job), others), _IN_A_COMMENT))
    phrases = [
        f"{each.target} more job(s) to name it with a before dependency"
        if each.kind == "on"
        else f"{each.target} {_AWAITED[each.kind]}"
        for each in named
    ]
    unnamed = state.waits.counts[job.id] + len(others) - sum(each.kind != "on" for each in named)
    more = f", and {unnamed} more" if unnamed > 0 else ""
    return WaitReason(f"Waiting for {', '.join(phrases) or 'another job'}{more}")


def _awaited(state: State, job: Job) -> Iterator[Dependency]:
    yield from own(state, job)
    yield from _of_its_array(state, job)
    if job.runone is not None:
        # From the end, where a dict has no gaps to pass over.
        others = (each for each in reversed(state.waits.members.get(job.runone, {})) if each != job.id)
        yield from reversed([Dependency("runone", each) for each in islice(others, MAX_SHOWN)])


def _of_its_array(state: State, job: Job) -> Iterator[Dependency]:
    parent = state.jobs.get(job.script_id) if job.index is not None and job.dependent else None
    if not parent or not parent.array:
        return
    for each in islice(own(state, parent), MAX_SHOWN):
        if each.kind != "aftercorr":
            yield each
        elif job.key[1] in parent.array.blocked:
            yield Dependency("afterok", each.target.replace("[]", f"[{job.index}]"))
