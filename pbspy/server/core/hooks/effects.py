"""What hooks ask for beyond their own event, made through the same rules as a manager's requests."""

from collections.abc import Iterator, Sequence

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import SET, UNSET, Change, Role
from pbspy.model.hook import Effects, JobEffect
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.record import replace
from pbspy.model.resources import Resource
from pbspy.model.run import Exit
from pbspy.model.site_attributes import NODE_ATTRIBUTES
from pbspy.server.core.access import the_server
from pbspy.server.core.jobs import alter, delete
from pbspy.server.core.runs import progress, suspend
from pbspy.server.core.site import definitions, nodes
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

MAX_RESOURCES_FOR_HOOKS = 1000


def change_node(txn: Txn, name: str, changes: Sequence[Change], mom: str | None = None) -> None:
    """A MOM's hooks may add vnodes to it, and change those and the others of the jobs that it leads."""
    _change_as_manager(txn, name, [change for change in changes if change[0] != "pcpus"], mom)
    # A hook that counts the hardware itself may say what it has found, which no manager can.
    if counted := [change for change in changes if change[0] == "pcpus"]:
        old = txn.state.nodes[name]
        if (node := NODE_ATTRIBUTES.apply(old, counted, Role.SERVER, txn.state.catalog)) != old:
            txn.put(node)


def _change_as_manager(txn: Txn, name: str, changes: Sequence[Change], mom: str | None) -> None:
    state = txn.state
    node = state.nodes.get(name)
    if mom and not node:
        nodes.create_node(txn, the_server(state), name, [*changes, ("Mom", "", mom, SET)])
        return
    if (
        mom
        and node
        and node.mom != mom
        and not any(node.mom in job.run.moms for job in _led_by(state, mom) if job.run)
    ):
        raise PbsError(errors.UNAUTHORIZED, hint=f"{name} is not a node of {mom} or of its jobs")
    # A periodic hook sets the same values again and again; that must not wake the scheduler each time.
    if not node or not name or not _changes_nothing(txn, name, changes):
        nodes.set_nodes(txn, the_server(state), name or "?", changes)


def define_resource(txn: Txn, resource: Resource) -> None:
    """For a MOM's hook. Every node of a site may ask for the same one."""
    state = txn.state
    if resource.name.lower() in map(str.lower, state.catalog):
        return
    if len(state.resources) >= MAX_RESOURCES_FOR_HOOKS:
        raise BadValue(f"hooks define no more resources once the site has {MAX_RESOURCES_FOR_HOOKS}")
    changes = [("type", "", resource.type, SET), ("flag", "", "hm", SET)]
    definitions.create_resource(txn, the_server(state), resource.name, changes)


def _changes_nothing(txn: Txn, name: str, changes: Sequence[Change]) -> bool:
    before = txn.state.nodes[name]
    with txn.trial() as trial:
        nodes.set_nodes(trial, the_server(txn.state), name, changes)
        after = txn.state.nodes[name]
    return replace(after, state_changed=before.state_changed) == before


def _led_by(state: State, mom: str) -> Iterator[Job]:
    jobs = (state.jobs[job_id] for job_id in state.jobs_of_mom.get(mom, ()))
    return (job for job in jobs if job.run and job.run.first_mom == mom)


def change_job(txn: Txn, job_id: str, changes: Sequence[Change]) -> None:
    if job := txn.state.jobs.get(job_id):
        require_same_size(txn.state, job, changes)
        alter.alter(txn, the_server(txn.state), job_id, (), changes)


def require_same_size(state: State, job: Job, changes: Sequence[Change]) -> None:
    """A run keeps the resources that it was given."""
    if name := job.run and resized(state, job, changes):
        raise PbsError(errors.JOB_RUNNING, hint="a hook tried to change it").about(f"Resource_List.{name}")


def resized(state: State, job: Job, changes: Sequence[Change]) -> str | None:
    """The first resource that changes what the job takes, if there is one."""
    after = JOB_ATTRIBUTES.apply(job, changes, Role.MANAGER, state.catalog).resources
    # What the server worked out comes back if it is unset.
    after = {name: job.resources[name] for name in job.derived if name in job.resources} | after
    for name, _ in job.resources.items() ^ after.items():
        resource = state.catalog[name]
        if resource.in_chunk or resource.counted_on_server or name in ("select", "place", "nodes", "procs"):
            return name
    return None


def affect_run(txn: Txn, mom: str, effect: JobEffect, changes: Sequence[Change]) -> None:
    """`changes` are those of the effect, decoded."""
    job = txn.state.jobs.get(effect.run.job_id)
    if not job or not job.run or job.run_id != effect.run or mom not in job.run.phases:
        return
    if changes:
        change_job(txn, job.id, changes)
    if effect.status in (Exit.HOOK_DELETE, Exit.HOOK_RERUN):
        _give_status(txn, txn.state.jobs[job.id], effect)
    if effect.stays_suspended_by:
        suspend.keep_suspended(txn, txn.state.jobs[job.id], by_admin=effect.stays_suspended_by == "admin")
    if effect.fate == "delete":
        delete.delete(txn, the_server(txn.state)._replace(user="pbs_mom", host=mom), job.id)
    elif effect.fate == "rerun":
        progress.rerun_for_hook(txn, txn.state.jobs[job.id])


def _give_status(txn: Txn, job: Job, effect: JobEffect) -> None:
    """A run that the server is stopping keeps the status that says why."""
    assert job.run
    if not job.run.stopping and job.run.hook_status is None:
        txn.put(replace(job, run=replace(job.run, hook_status=effect.status)))


def note_execjob_hooks(txn: Txn, has_some: bool, has_end_scripts: bool) -> None:
    txn.set_field(txn.state, "has_execjob_hooks", has_some)
    txn.set_field(txn.state, "has_end_scripts", has_end_scripts)


def note_postqueue_hooks(txn: Txn, has_some: bool) -> None:
    txn.set_field(txn.state, "has_postqueue_hooks", has_some)


def take_fail_actions(txn: Txn, mom: str, effects: Effects) -> None:
    for name in list(txn.state.nodes_of_mom.get(mom, ())):
        node = txn.state.nodes[name]
        if node.comment in [_blame(hook) for hook in effects.recovered]:
            bring_back(txn, name)
        elif effects.failed and not node.offline:
            take_offline(txn, name, _blame(effects.failed))


def take_offline(txn: Txn, node: str, reason: str) -> None:
    comment = "".join(filter(str.isprintable, reason))
    change_node(txn, node, [("state", "", "offline", SET), ("comment", "", comment, SET)])


def bring_back(txn: Txn, node: str) -> None:
    change_node(txn, node, [("state", "", "free", SET), ("comment", "", "", UNSET)])


def _blame(hook: str) -> str:
    return f"offlined by hook '{hook}' due to hook error"
