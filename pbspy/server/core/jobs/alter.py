"""Changing a job: qalter, qhold and qrls, and the end of a wait for its start time."""

import heapq
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import SET, Change, Role
from pbspy.model.job import Dependency, Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES, PATH, parse_holds
from pbspy.model.orders import Amend
from pbspy.model.record import replace
from pbspy.model.resources import find_resource
from pbspy.server.core.access import Caller, is_trusted_root, require, require_control, require_holds
from pbspy.server.core.indexes.fanouts import Altering, Holding
from pbspy.server.core.jobs import (
    accounting,
    admit,
    arrays,
    demand,
    depend,
    lifecycle,
    running_limits,
    submit,
)
from pbspy.server.core.jobs.dependencies import conditions, holds
from pbspy.server.core.jobs.dependencies.targets import Targets
from pbspy.server.core.jobs.fanouts.adding import add_fanout
from pbspy.server.core.jobs.paths import with_paths
from pbspy.server.core.lookup import find_job, subjob_ids
from pbspy.server.core.quarantine import contained
from pbspy.server.core.reservations import clashes, shares
from pbspy.server.core.runs import suspend
from pbspy.server.core.state import State
from pbspy.server.core.txn import PORTION, Txn

_NOT_INHERITED = ("depend", "max_run_subjobs")
_HELD_BY = "Job held by"
_TEXT_PER_RECORD = 1000
_ORDER = {attribute.name: position for position, attribute in enumerate(JOB_ATTRIBUTES.attributes)}


def alter(
    txn: Txn,
    caller: Caller,
    job_id: str,
    changes: Sequence[Change],
    from_hooks: Sequence[Change] = (),
    targets: Targets | None = None,
) -> None:
    """`targets` has the dependencies among the changes, if they have been looked up."""
    state = txn.state
    old = find_job(state, job_id)
    require_control(caller, old)
    # Whoever chooses a job's shell or paths can act as its owner.
    if changes and old.owner == "root" and not is_trusted_root(state, caller):
        raise PbsError(errors.UNAUTHORIZED, hint="only root may alter a job of root's")
    if old.run and any(name.lower() == "depend" for name, _, _, _ in changes):
        raise PbsError(errors.JOB_RUNNING).about("depend")
    job = changed(state, caller, old, _without(changes, ["depend"]), _without(from_hooks, ["depend"]))
    if job.run:
        clashes.check_longer(state, txn.now, old, job)
    not_before = job.not_before
    if targets is None:
        targets = Targets(dependencies_in(state, old, [*changes, *from_hooks]))
    if targets.given:
        # As in PBS, new dependencies come on top of the old ones.
        job, unmeetable = depend.attach(txn, caller, job, targets)
        if unmeetable:
            raise PbsError(errors.BAD_DEPENDENCY, hint=unmeetable)
        job = holds.save(txn, job)
    else:
        job = _store(txn, job)
    if changes:
        _account(txn, replace(job, not_before=not_before), [*changes, *from_hooks])
    else:
        # PBS writes a record for each change that a hook makes by itself.
        for change in from_hooks:
            _account(txn, job, [change])
    txn.hints += JOB_ATTRIBUTES.warnings(changes)
    if job.run:
        running_limits.stop_if_none_left(txn, old, job)
    elif job.array and job.number in state.subjobs:
        _pass_on(txn, caller, old, job, changes, from_hooks)
    elif job.index is not None and request_of(job) != request_of(old):
        # Hooks that are looking at the array have not seen this.
        parent = state.jobs[job.script_id]
        txn.put(replace(parent, version=parent.version + 1))


def dependencies_in(state: State, job: Job, changes: Sequence[Change]) -> tuple[Dependency, ...]:
    given = [change for change in changes if change[0].lower() == "depend"]
    return JOB_ATTRIBUTES.apply(replace(job, depend=()), given, Role.USER, state.catalog).depend


def alter_subjob(txn: Txn, _: str, step: Altering, subjob_id: str) -> None:
    subjob = txn.state.jobs.get(subjob_id)
    if subjob and not subjob.run:
        txn.count_work(_size(step) // _TEXT_PER_RECORD)
        caller = Caller(subjob.owner, subjob.owner_host, step.role)
        try:
            lifecycle.save(txn, changed(txn.state, caller, subjob, step.changes, step.from_hooks))
        except PbsError as error:
            reason = f"Its array was altered, but this subjob could not be: {error.text}: {error.hint}"
            lifecycle.hold_for(txn, subjob, reason.removesuffix(": "))


def changed(
    state: State, caller: Caller, old: Job, changes: Sequence[Change], from_hooks: Sequence[Change]
) -> Job:
    """The job with the changes made and checked."""
    job = old if old.run else _for_new_request(state, old, changes)
    job = JOB_ATTRIBUTES.apply(job, changes, caller.role, state.catalog)
    require_holds(caller, set(job.holds) ^ set(old.holds))
    # The count holds a job that keeps failing to start. As in PBS, its owner may only raise it.
    if old.run_count is not None and (job.run_count is None or job.run_count < old.run_count):
        require(caller, Role.OPERATOR)
    if not state.server.eligible_time_enable and any(each[0].lower() == "eligible_time" for each in changes):
        raise PbsError(errors.NO_ELIGIBLE_TIME)
    if from_hooks:
        job = submit.with_hook_changes(state, job, from_hooks)
    if job.max_run_subjobs is not None and not job.array:
        raise PbsError(errors.NOT_AN_ARRAY, hint="max_run_subjobs is for arrays")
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
    if job.place != old.place:
        shares.check_sharing(state, job, queue)
    if job.group != old.group:
        admit.check_access(job, queue)
    if caller.role < Role.MANAGER and request_of(job) != request_of(old):
        admit.check_access(job, queue)
        admit.check_size(state, job, queue)
        admit.check_room(state, job, queue)
    return with_paths(job)


def request_of(job: Job) -> tuple[object, ...]:
    """What limits go by."""
    return job.group, job.project, job.account, frozenset(job.resources.items())


def hold(txn: Txn, caller: Caller, job_id: str, letters: str, *, release: bool = False) -> None:
    job = find_job(txn.state, job_id)
    letters = parse_holds(letters)
    require_control(caller, job)
    require_holds(caller, letters)
    # A manager may overrule the dependencies.
    step = Holding(removed=letters, overrules="s" in letters) if release else Holding(added=letters)
    _hold(txn, _with_hold_comment(txn, caller, job, step, release=release), step)
    if job.array and job.number in txn.state.subjobs:
        add_fanout(txn, job.id, step)


def hold_subjob(txn: Txn, _: str, step: Holding, subjob_id: str) -> None:
    subjob = txn.state.jobs.get(subjob_id)
    # One that is set aside is released by its own id.
    if subjob and txn.state.quarantine_of("job", subjob_id):
        _hold(txn, subjob, Holding(step.added, step.removed.replace("s", "")))
    elif subjob:
        _hold(txn, subjob, step)


def wake_waiting(txn: Txn) -> None:
    for job_id in txn.portion(_due(txn)):
        alarm = heapq.heappop(txn.state.alarms)
        txn.on_roll_back(partial(heapq.heappush, txn.state.alarms, alarm))
        job = txn.state.jobs.get(job_id)
        if job and job.state == "W" and job.not_before is not None and job.not_before <= txn.now:
            with contained(txn, "job", job_id):
                lifecycle.save(txn, job, not_before=None)
        elif job and job.run and job.run.resume_after is not None and job.run.resume_after <= txn.now:
            with contained(txn, "job", job_id):
                suspend.end_pause(txn, job)


def _due(txn: Txn) -> Iterator[str]:
    """The first on the heap, for as long as its time has come."""
    alarms = txn.state.alarms
    while alarms and alarms[0][0] <= txn.now:
        yield alarms[0][1]


def _with_hold_comment(txn: Txn, caller: Caller, job: Job, step: Holding, *, release: bool) -> Job:
    """As in PBS, but the comment stays if it says where the job runs, or why the system holds it."""
    if job.run or (job.array and job.array.started is not None):
        return job
    if release:
        return job if set(job.holds) - set(step.removed) else replace(job, comment=None)
    if "s" in job.holds and job.comment and not job.comment.startswith(_HELD_BY):
        return job
    return replace(job, comment=f"{_HELD_BY} {caller.user} on {datetime.fromtimestamp(txn.now).ctime()}")


def _hold(txn: Txn, job: Job, step: Holding) -> None:
    if step.overrules and job.dependent:
        job = holds.overruled(txn, job)
    letters = set(job.holds + step.added) - set(step.removed)
    _store(txn, replace(job, holds="".join(letter for letter in "sou" if letter in letters)))


def _pass_on(
    txn: Txn, caller: Caller, old: Job, job: Job, changes: Sequence[Change], from_hooks: Sequence[Change]
) -> None:
    """To an array's subjobs. If one of the first cannot follow, that is a refusal; a later one is held."""
    state = txn.state
    step = Altering(caller.role, _without(changes, _NOT_INHERITED), _without(from_hooks, _NOT_INHERITED))
    if not step.changes and not step.from_hooks:
        return
    for subjob_id in islice(
        subjob_ids(state, job.id, None), PORTION // (1 + _size(step) // _TEXT_PER_RECORD)
    ):
        if not state.jobs[subjob_id].run:
            try:
                changed(state, caller, state.jobs[subjob_id], step.changes, step.from_hooks)
            except PbsError as error:
                error.hint = f"{subjob_id}: {error.hint}"
                raise
    add_fanout(txn, job.id, step)
    if job.holds != old.holds:
        # Like `qhold`, this reaches the running subjobs too, in case they are requeued.
        removed = "".join(letter for letter in old.holds if letter not in job.holds)
        add_fanout(txn, job.id, Holding(job.holds, removed))


def _size(step: Altering) -> int:
    return sum(len(text) for _, _, text, _ in (*step.changes, *step.from_hooks))


def _without(changes: Sequence[Change], names: Sequence[str]) -> tuple[Change, ...]:
    return tuple(change for change in changes if change[0].lower() not in names)


def _store(txn: Txn, job: Job) -> Job:
    job = lifecycle.save(txn, arrays.after_release(txn.state, job))
    if job.run:
        for mom in job.run.moms:
            txn.send(mom, Amend(job))
    return job


def _resources_named(state: State, changes: Sequence[Change]) -> set[str]:
    known = {name.lower(): name for name in state.catalog}
    return {
        known.get(resource.lower(), resource)
        for name, resource, _, _ in changes
        if name.lower() == "resource_list"
    }


def _for_new_request(state: State, job: Job, changes: Sequence[Change]) -> Job:
    """A new statement of the job's size replaces the old one, whichever way that was written."""
    named = _resources_named(state, [change for change in changes if change[2] or change[3] != SET])
    own = demand.own_resources(job)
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
        fixed = attribute.name == "Resource_List" and resource not in running_limits.ALTERABLE
        if fixed or not attribute.while_running:
            raise PbsError(errors.JOB_RUNNING).about(
                f"{attribute.name}.{resource}" if resource else attribute.name
            )
    running_limits.check(state, caller, old, job)
    named = _resources_named(state, changes)
    return replace(job, derived=tuple(name for name in job.derived if name not in named))


def _account(txn: Txn, job: Job, changes: Sequence[Change]) -> None:
    public = [change for change in changes if not JOB_ATTRIBUTES.is_secret(change[0])]
    public.sort(key=lambda change: _ORDER[JOB_ATTRIBUTES.find(change[0]).name])
    if not public:
        return
    shown = JOB_ATTRIBUTES.view(Role.MANAGER, public).show(conditions.in_full(txn.state, job))
    values = {f"{name}.{resource}".rstrip("."): value for name, resource, value, _ in shown}
    for name, _, text, op in public:
        attribute = JOB_ATTRIBUTES.find(name)
        # PBS records a path as it was given.
        if attribute.kind is PATH and op == SET:
            values[attribute.name] = text
    for name in sorted(_resources_named(txn.state, public) - {""}):
        values.setdefault(f"Resource_List.{name}", "UNSET")
    txn.account("a", job.id, " ".join(accounting.field(name, value) for name, value in values.items()))
