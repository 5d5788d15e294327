"""Dependencies as they are stored until an upgrade from format 1 is finalised. `upgrade` reads them back.

A server of 0.1.0 sees only a job's own `depend`. With less than everything there, it would start the job too
early, or start two of a `runone` group.
"""

from collections.abc import Iterator

from pbspy.model.job import Dependency, Job
from pbspy.model.record import replace
from pbspy.server.core.indexes.dependencies import job_of
from pbspy.server.core.jobs.dependencies import conditions
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn


def is_stored_otherwise(state: State, job: Job) -> bool:
    return job.id in state.waits.pages or job.runone is not None or (job.index is not None and job.dependent)


def as_in_format_1(state: State, job: Job) -> Job:
    rivals = [Dependency("runone", each) for each in _rivals(state, job)]
    depend = dict.fromkeys([*conditions.own(state, job), *_of_its_array(state, job), *rivals])
    return replace(job, depend=tuple(depend), runone=None if rivals else job.runone)


def changed_with(txn: Txn) -> set[str]:
    """The jobs whose row in format 1 depends on another record that the transaction has changed."""
    state = txn.state
    waiting: set[str] = set()
    groups: set[str | None] = set()
    for (kind, key), old in txn.before.items():
        if kind == "conditions":
            waiting.add(job_of(key))
        elif kind == "job":
            new = state.jobs.get(key)
            if _group(old) != _group(new):
                groups |= {_group(old), _group(new)}
            if old and new and _has_news_for_subjobs(old, new):
                waiting.add(key)
    changed = waiting & state.jobs.keys()
    for array in [state.jobs[job_id] for job_id in changed if state.jobs[job_id].array]:
        changed.update(each for each in state.subjobs.get(array.number, ()) if state.jobs[each].dependent)
    for group in filter(None, groups):
        changed.update(state.waits.members.get(group, ()))
    return changed


def _group(job: Job | None) -> str | None:
    return job.runone if job else None


def _has_news_for_subjobs(old: Job, new: Job) -> bool:
    if old.array is None or new.array is None:
        return False
    return old.depend is not new.depend or old.array.blocked is not new.array.blocked


def _rivals(state: State, job: Job) -> list[str]:
    """An array stands for its subjobs."""
    if job.runone is None:
        return []
    members = state.waits.members[job.runone]
    wholes = [each for each in members if state.jobs[each].array_id not in members]
    return [each for each in wholes if each not in (job.id, job.array_id)]


def _of_its_array(state: State, job: Job) -> Iterator[Dependency]:
    """Format 1 gives each subjob a copy."""
    parent = state.jobs.get(job.script_id) if job.index is not None and job.dependent else None
    if parent is None or parent.array is None:
        return
    for each in conditions.own(state, parent):
        if each.kind != "aftercorr":
            yield each
        elif job.key[1] in parent.array.blocked:
            yield Dependency("afterok", each.target.replace("[]", f"[{job.index}]"))
