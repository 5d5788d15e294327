"""Changing a job: qalter, qhold and qrls, and the end of a wait for its start time."""

import heapq
from collections.abc import Mapping, Sequence

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Change, Role
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES, parse_holds
from pbspy.model.orders import Amend
from pbspy.model.record import replace
from pbspy.model.resources import find_resource
from pbspy.model.values import amount
from pbspy.server.core import accounting, admit, demand, depend, lifecycle, submit
from pbspy.server.core.access import Caller, is_trusted_root, require, require_control, require_holds
from pbspy.server.core.lookup import find_job, for_subjob, recorded_subjobs
from pbspy.server.core.paths import with_paths
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

_ALTERABLE_WHILE_RUNNING = ("cput", "walltime", "soft_walltime", "min_walltime", "max_walltime")
_ORDER = {attribute.name: position for position, attribute in enumerate(JOB_ATTRIBUTES.attributes)}


def alter(
    txn: Txn,
    caller: Caller,
    job_id: str,
    changes: Sequence[Change],
    from_hooks: Sequence[Change] = (),
    history: Mapping[str, Job] | None = None,
) -> None:
    state = txn.state
    old = find_job(state, job_id)
    require_control(caller, old)
    # Whoever chooses a job's shell or paths can act as its owner.
    if changes and old.owner == "root" and not is_trusted_root(state, caller):
        raise PbsError(errors.UNAUTHORIZED, hint="only root may alter a job of root's")
    job = changed(state, caller, old, changes, from_hooks)
    unmeetable = ""
    if job.depend is not old.depend:
        # As in PBS, new dependencies come on top of the old ones.
        job, unmeetable = depend.attach(
            txn, caller, replace(job, depend=old.depend + job.depend), history or {}
        )
    job = _store(txn, job)
    _account(txn, job, [*changes, *from_hooks])
    txn.hints += JOB_ATTRIBUTES.warnings(changes)
    inherited = [change for change in changes if change[0].lower() not in ("depend", "max_run_subjobs")]
    for subjob in recorded_subjobs(state, job) if job.array else ():
        if not subjob.run:
            subjob = changed(state, caller, subjob, inherited, from_hooks)
            if added := [each for each in job.depend if each not in old.depend]:
                subjob = replace(subjob, depend=subjob.depend + for_subjob(added, subjob.key[1]))
                subjob, reason = depend.attach(txn, caller, subjob, history or {})
                unmeetable = unmeetable or reason
            _store(txn, subjob)
    if unmeetable:
        raise PbsError(errors.BAD_DEPENDENCY, hint=unmeetable)


def changed(
    state: State, caller: Caller, old: Job, changes: Sequence[Change], from_hooks: Sequence[Change]
) -> Job:
    """The job with the changes made and checked."""
    job = old if old.run else _for_new_request(state, old, changes)
    job = JOB_ATTRIBUTES.apply(job, changes, caller.role, state.catalog)
    require_holds(caller, set(job.holds) ^ set(old.holds))
    job = submit.with_hook_changes(state, job, from_hooks) if from_hooks else job
    if job.max_run_subjobs and not job.array:
        raise PbsError(errors.NOT_AN_ARRAY).about("max_run_subjobs")
    if job.accrued != old.accrued:
        job = replace(job, accruing_since=None)
    if job.interactive is not None:
        job = replace(job, rerunnable=False)
    if (job.user_list, job.group_list) != (old.user_list, old.group_list):
        job = submit.with_identity(state, job, submit.Account(-1, old.groups[0], old.groups))
    queue = state.queues[job.queue]
    if old.run:
        job = _checked_while_running(state, caller, old, job, changes)
    else:
        job = demand.settle(state, job, queue)
    if caller.role < Role.MANAGER and (job.resources, job.group, job.project) != (
        old.resources,
        old.group,
        old.project,
    ):
        admit.check_access(job, queue)
        admit.check_size(state, job, queue)
        admit.check_room(state, job, queue)
    return with_paths(job)


def hold(txn: Txn, caller: Caller, job_id: str, letters: str, *, release: bool = False) -> None:
    job, letters = find_job(txn.state, job_id), parse_holds(letters)
    require_control(caller, job)
    require_holds(caller, letters)
    for each in (job, *(recorded_subjobs(txn.state, job) if job.array else ())):
        holds = set(each.holds) - set(letters) if release else set(each.holds + letters)
        if release and "s" in letters and each.dependent:
            # A manager may overrule the dependencies.
            array = each.array and replace(each.array, blocked=IndexSet())
            each = replace(each, depend=(), dependent=False, array=array)
        _store(txn, replace(each, holds="".join(letter for letter in "sou" if letter in holds)))


def wake_waiting(txn: Txn) -> None:
    alarms = txn.state.alarms
    while alarms and alarms[0][0] <= txn.now:
        job = txn.state.jobs.get(heapq.heappop(alarms)[1])
        if job and job.state == "W" and (job.not_before or 0) <= txn.now:
            lifecycle.save(txn, job, not_before=None)


def _store(txn: Txn, job: Job) -> Job:
    job = lifecycle.save(txn, job)
    for mom in job.run.moms if job.run else ():
        txn.send(mom, Amend(job))
    return job


def _resources_named(state: State, changes: Sequence[Change]) -> set[str]:
    known = {name.lower(): name for name in state.catalog}
    return {
        known.get(resource.lower(), resource) for name, resource, _, _ in changes if name == "Resource_List"
    }


def _for_new_request(state: State, job: Job, changes: Sequence[Change]) -> Job:
    """A new statement of the job's size replaces the old one, whichever way that was written."""
    named, own = _resources_named(state, changes), demand.own_resources(job)
    if named & {"select", "nodes", "procs"}:
        own = {
            name: value
            for name, value in own.items()
            if name not in ("select", "nodes", "procs") and not state.catalog[name].in_chunk
        }
    elif "place" in named and not own.keys() & {"nodes", "procs"}:
        own = {name: value for name, value in own.items() if not state.catalog[name].in_chunk}
        own["select"] = job.resources["select"]
    return replace(job, resources=own, derived=())


def _checked_while_running(
    state: State, caller: Caller, old: Job, job: Job, changes: Sequence[Change]
) -> Job:
    for name, resource, _, _ in changes:
        attribute = JOB_ATTRIBUTES.find(name)
        resource = resource and find_resource(state.catalog, resource).name
        fixed = attribute.name == "Resource_List" and resource not in _ALTERABLE_WHILE_RUNNING
        if fixed or not attribute.while_running:
            raise PbsError(errors.JOB_RUNNING).about(
                f"{attribute.name}.{resource}" if resource else attribute.name
            )
    for name in _ALTERABLE_WHILE_RUNNING:
        if name in old.resources and amount(job.resources.get(name, float("inf"))) > amount(
            old.resources[name]
        ):
            require(caller, Role.OPERATOR)
    demand.check_soft_walltime(job.resources)
    named = _resources_named(state, changes)
    return replace(job, derived=tuple(name for name in job.derived if name not in named))


def _account(txn: Txn, job: Job, changes: Sequence[Change]) -> None:
    public = [change for change in changes if not JOB_ATTRIBUTES.is_secret(change[0])]
    public.sort(key=lambda change: _ORDER[JOB_ATTRIBUTES.find(change[0]).name])
    if public:
        shown = JOB_ATTRIBUTES.view(Role.MANAGER, public).show(job)
        fields = (
            accounting.field(f"{name}.{resource}".rstrip("."), value) for name, resource, value, _ in shown
        )
        txn.account("a", job.id, " ".join(fields))
