"""qmgr's changes to the server, the scheduler and queues."""

import re
from collections.abc import Sequence

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import UNSET, Change, Role
from pbspy.model.formula import check_formula
from pbspy.model.record import replace
from pbspy.model.resources import Resource, by_name, find_resource
from pbspy.model.site import Queue, Rules, Scheduler, Server
from pbspy.model.site_attributes import QUEUE_ATTRIBUTES, SCHEDULER_ATTRIBUTES, SERVER_ATTRIBUTES
from pbspy.model.values import Resources
from pbspy.server.core.access import Caller, owns_server, require
from pbspy.server.core.indexes.fanouts import Accruing
from pbspy.server.core.jobs import admit
from pbspy.server.core.jobs.fanouts.adding import add_fanout
from pbspy.server.core.site import statements
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

MAX_QUEUE_NAME = 15
_MOST_LICENCES = 2**31 - 1
_TEXT_DEFAULTS = (
    "pbs_license_min",
    "pbs_license_max",
    "pbs_license_linger_time",
    "clear_topjob_estimates_enable",
)
_THROUGHPUT_MODES = {"runjob_hook": "True", "execjob_hook": "False"}  # by job_run_wait
_ALWAYS_AT_DEFAULT = ("partition", "sched_priv", "sched_log")  # so there is nothing to unset
_OF_THE_SERVER = ("scheduling", "scheduler_iteration")


def new_server(name: str) -> Server:
    """With the values that a fresh OpenPBS shows, but for the history."""
    return Server(
        name=name,
        resources_default={"ncpus": 1},
        default_chunk={"ncpus": 1},
        max_array_size=10_000,
        job_history_enable=True,
        inert={
            "resend_term_delay": "5",
            "pbs_license_min": "0",
            "pbs_license_max": str(_MOST_LICENCES),
            "pbs_license_linger_time": "31536000",
            "clear_topjob_estimates_enable": "False",
            "max_job_sequence_id": "9999999",
        },
    )


def set_server(txn: Txn, caller: Caller, changes: Sequence[Change]) -> None:
    require(caller, Role.OPERATOR)
    state = txn.state
    old = txn.state.server
    server = SERVER_ATTRIBUTES.apply(old, changes, caller.role, state.catalog)
    server = _with_defaults_back(server, changes)
    # Each of these leads to root, which being a manager does not.
    is_root = owns_server(state, caller.user, caller.host)
    for name in "acl_roots", "default_qsub_arguments", "mailer", "resvport_hosts":
        if not is_root and getattr(server, name) != getattr(old, name):
            raise PbsError(
                errors.UNAUTHORIZED, hint=f"only {state.owner} on the server's host may set {name}"
            )
    if server.default_queue and server.default_queue != old.default_queue:
        admit.find_queue(state, server.default_queue)
    if server.job_sort_formula and server.job_sort_formula != old.job_sort_formula:
        check_formula(server.job_sort_formula, state.catalog)
    for name in server.restrict_res_to_release_on_suspend:
        _listed_resource(state, name)
    statements.check(SERVER_ATTRIBUTES, server, changes, state.catalog)
    _check_rules(state, server)
    _check_licences(old, server)
    txn.put(server)
    txn.hints += SERVER_ATTRIBUTES.warnings(changes)
    if server.eligible_time_enable != old.eligible_time_enable:
        add_fanout(txn, "", Accruing())
    if server.clears_topjob_estimates and not old.clears_topjob_estimates:
        former = state.explanations.former_top_jobs
        txn.set_items(former, dict.fromkeys(former, Resources()))


def _with_defaults_back(server: Server, changes: Sequence[Change]) -> Server:
    """PBS does not let these stay unset. The others that it restores are defaults of the record."""
    unset = {(name.lower(), resource.lower()) for name, resource, _, op in changes if op == UNSET}
    fresh = new_server(server.name)
    if ("max_array_size", "") in unset and server.max_array_size is None:
        server = replace(server, max_array_size=fresh.max_array_size)
    if ("resources_default", "ncpus") in unset:
        server = replace(
            server, resources_default=by_name(fresh.resources_default | server.resources_default)
        )
    texts = {name: fresh.inert[name] for name in _TEXT_DEFAULTS if (name, "") in unset}
    return replace(server, inert=texts | server.inert)


def set_scheduler(txn: Txn, caller: Caller, changes: Sequence[Change]) -> None:
    require(caller, Role.OPERATOR)
    state = txn.state
    if shared := [change for change in changes if change[0].lower() in _OF_THE_SERVER]:
        set_server(txn, caller, shared)
    own = [change for change in changes if change not in shared]
    if caller.role >= Role.MANAGER:
        own = [each for each in own if not (each[3] == UNSET and each[0].lower() in _ALWAYS_AT_DEFAULT)]
    scheduler = SCHEDULER_ATTRIBUTES.apply(state.scheduler, own, caller.role, state.catalog)
    if scheduler.job_sort_formula:
        check_formula(scheduler.job_sort_formula, state.catalog)
    txn.put(_with_one_run_wait(scheduler, own))
    txn.hints += SCHEDULER_ATTRIBUTES.warnings(own)


def _with_one_run_wait(scheduler: Scheduler, changes: Sequence[Change]) -> Scheduler:
    """`throughput_mode` is the older name of `job_run_wait`, and has no value for `none`."""
    named = [name.lower() for name, *_ in changes if name.lower() in ("job_run_wait", "throughput_mode")]
    if not named:
        return scheduler
    texts = dict(scheduler.inert)
    if named[-1] == "job_run_wait":
        texts.setdefault("job_run_wait", "runjob_hook")
    else:
        texts["job_run_wait"] = "execjob_hook" if texts.get("throughput_mode") == "False" else "runjob_hook"
    texts.pop("throughput_mode", None)
    if mode := _THROUGHPUT_MODES.get(texts["job_run_wait"]):
        texts["throughput_mode"] = mode
    return replace(scheduler, inert=texts)


def create_queue(txn: Txn, caller: Caller, name: str, changes: Sequence[Change]) -> None:
    require(caller, Role.MANAGER)
    if len(name) > MAX_QUEUE_NAME:
        raise PbsError(
            errors.QUEUE_NAME_TOO_LONG, hint=f"a queue's name may have {MAX_QUEUE_NAME} characters"
        )
    if not re.fullmatch(r"[A-Za-z][-\w.]*", name, re.ASCII):
        raise BadValue("a queue's name starts with a letter, and goes on with letters, digits, - and _")
    if name in txn.state.queues:
        raise PbsError(errors.QUEUE_EXISTS)
    txn.put(Queue(name=name, position=next_queue_position(txn.state)))
    set_queue(txn, caller, name, changes)


def next_queue_position(state: State) -> int:
    return max((queue.position for queue in state.queues.values()), default=-1) + 1


def set_queue(txn: Txn, caller: Caller, name: str, changes: Sequence[Change]) -> None:
    """An empty name means every queue."""
    require(caller, Role.OPERATOR)
    state = txn.state
    chosen = [admit.find_queue(state, name)] if name.partition("@")[0] else list(state.queues.values())
    for old in chosen:
        queue = QUEUE_ATTRIBUTES.apply(old, changes, caller.role, state.catalog)
        if old.kind and not queue.kind:
            raise PbsError(errors.QUEUE_NEEDS_TYPE)
        # As in PBS, a queue that is enabled already may become a route first, and get its destinations then.
        is_enabling = queue.enabled and any(change[0].lower() == "enabled" for change in changes)
        if is_enabling and (not queue.kind or (queue.routes and not queue.route_destinations)):
            raise PbsError(
                errors.QUEUE_INCOMPLETE, hint="set queue_type first, and route_destinations for a route"
            )
        # A manager can move a job into a queue that has no type yet. It waits there as in an execution queue.
        gets_its_type = not old.kind and queue.kind == "Execution"
        if queue.kind != old.kind and not gets_its_type and state.census[old.name].total():
            raise PbsError(errors.BUSY, hint="a queue that has jobs cannot change its type")
        if queue.kind == "Execution" and queue.route_destinations:
            text = f"Warning: type of queue {queue.name} incompatible with attribute route_destinations"
            raise PbsError(errors.WRONG_QUEUE_TYPE, text, hint="only a routing queue has destinations")
        for destination in queue.route_destinations:
            admit.require_this_server(state, destination)
        if queue.kind == "Execution":
            names = [name for name, *_ in changes if name.lower().startswith("route_")]
            txn.hints += [f"{name} has no effect until {queue.name} is a routing queue" for name in names]
        statements.check(QUEUE_ATTRIBUTES, queue, changes, state.catalog)
        _check_rules(state, queue)
        txn.put(queue)
    txn.hints += QUEUE_ATTRIBUTES.warnings(changes)


def delete_queue(txn: Txn, caller: Caller, name: str) -> None:
    require(caller, Role.MANAGER)
    state = txn.state
    if name not in state.queues:
        raise PbsError(errors.UNKNOWN_QUEUE)
    queue = state.queues[name]
    if queue.reservation or state.census[name].total() or any(n.queue == name for n in state.nodes.values()):
        raise PbsError(errors.BUSY, hint="a job, a node or a reservation still uses the queue")
    # As in PBS, `default_queue` stays, for a queue that is made again under that name.
    txn.remove(queue)


def _check_licences(old: Server, new: Server) -> None:
    """They are inert, but PBS has an error for each."""
    least = int(new.inert.get("pbs_license_min", 0))
    most = int(new.inert.get("pbs_license_max", _MOST_LICENCES))
    for name, is_legal, code in (
        ("pbs_license_min", 0 <= least <= most, errors.BAD_LICENSE_MIN),
        ("pbs_license_max", least <= most, errors.BAD_LICENSE_MAX),
        (
            "pbs_license_linger_time",
            int(new.inert.get("pbs_license_linger_time", 1)) > 0,
            errors.BAD_LICENSE_LINGER,
        ),
    ):
        if not is_legal and new.inert.get(name) != old.inert.get(name):
            raise PbsError(code)


def _listed_resource(state: State, name: str) -> Resource:
    """In a list, PBS calls a name that no resource could have unknown too."""
    try:
        return find_resource(state.catalog, name)
    except BadValue as error:
        raise PbsError(errors.UNKNOWN_RESOURCE, hint=error.hint) from None


def _check_rules(state: State, rules: Rules) -> None:
    for name in rules.default_chunk:
        if not state.catalog[name].in_chunk:
            # PBS has words for this that are meant for qsub.
            hint = f"{name} is for a whole job; give it in resources_default"
            raise PbsError(errors.NOT_A_JOB_RESOURCE, hint=hint).about(name, ": ")
    for name in rules.node_group_key:
        if not _listed_resource(state, name).type.startswith("string"):
            hint = f"node_group_key needs string resources, and {name} is not one"
            raise PbsError(errors.NOT_A_STRING_RESOURCE, hint=hint)
