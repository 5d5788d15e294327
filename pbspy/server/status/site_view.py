"""The server, queues, nodes and resources as status shows them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pbspy.model.attributes import SET, Change, View
from pbspy.model.node import Enforcement, Node
from pbspy.model.resources import BUILT_IN, Resource, by_name
from pbspy.model.site import Queue, Server
from pbspy.model.site_attributes import NODE_ATTRIBUTES, QUEUE_ATTRIBUTES, SERVER_ATTRIBUTES
from pbspy.model.values import LAST_TIME, Resources, Size, amount
from pbspy.server.core.access import Caller
from pbspy.server.core.reservations import shares
from pbspy.server.core.state import State
from pbspy.server.status.job_view import hidden_resources

_LICENSES = "Avail_Global:1000000 Avail_Local:1000000 Used:0 High_Use:0"
# PBS lists these for every node, assigned or not.
_NONE_ASSIGNED: Resources = {
    name: Size(0, "kb") if resource.type == "size" else 0
    for name, resource in BUILT_IN.items()
    if resource.counted_on_nodes and name != "ngpus"
}
_TYPE_NUMBERS = {
    "long": 1,
    "duration": 1,
    "string": 3,
    "string_array": 4,
    "size": 5,
    "boolean": 11,
    "float": 14,
}
_FLAG_BITS = {"m": 0x400, "q": 0x4000, "n": 0x8000, "f": 0x10000, "h": 0x20000}


def server_view(
    state: State, caller: Caller, wanted: Sequence[Change], finished: Mapping[str, int], *, in_cycle: bool
) -> View[Server]:
    return SERVER_ATTRIBUTES.view(
        caller.role,
        wanted,
        hidden_resources(state, caller),
        {
            "server_state": lambda server: _server_state(server.scheduling, in_cycle),
            # PBS counts the history here, but not for a queue.
            "total_jobs": lambda _: len(state.jobs) + sum(finished.values()),
            "state_count": lambda _: _state_count(state.census.values()),
            "resources_assigned": lambda _: by_name(shares.assigned_on_server(state)),
            "license_count": lambda _: _LICENSES,
        },
    )


def queue_view(state: State, caller: Caller, wanted: Sequence[Change]) -> View[Queue]:
    with_nodes = {node.queue for node in state.nodes.values()}
    return QUEUE_ATTRIBUTES.view(
        caller.role,
        wanted,
        hidden_resources(state, caller),
        {
            "total_jobs": lambda queue: state.census.get(queue.name, Counter()).total(),
            "state_count": lambda queue: _state_count([state.census.get(queue.name, Counter())]),
            "resources_assigned": lambda queue: by_name(state.ledger.in_queue.get(queue.name, {})),
            "hasnodes": lambda queue: queue.name in with_nodes or None,
        },
    )


def node_view(state: State, caller: Caller, wanted: Sequence[Change]) -> View[Node]:
    ledger = state.ledger
    return NODE_ATTRIBUTES.view(
        caller.role,
        wanted,
        hidden_resources(state, caller),
        {
            "state": lambda node: node_state(state, node),
            "jobs": lambda node: _jobs_by_cpu(state, node),
            "resources_available": _available,
            "resources_assigned": lambda node: _assigned(state, node),
            "resv": lambda node: ", ".join(state.reserved.booked_on.get(node.name, ())),
            "drain_state": lambda node: _drain_state(state, node),
            "drained_at": lambda node: _empty_at(state, node) if node.offline else None,
            "limits_enforced_by": lambda node: (mom := state.moms.get(node.mom)) and mom.limits,
            "enforces": lambda node: _enforcement(state, node).enforces,
            "gpu_fault": lambda node: (
                _enforcement(state, node).gpu_fault if "ngpus" in node.lowered else None
            ),
            "mom_release": lambda node: (mom := state.moms.get(node.mom)) and mom.software.release,
            "maintenance_jobs": lambda node: [
                job_id
                for job_id in ledger.jobs_on_node[node.name]
                if (run := state.jobs[job_id].run) and run.suspended_by == "admin"
            ],
        },
    )


def _enforcement(state: State, node: Node) -> Enforcement:
    mom = state.moms.get(node.mom)
    return (mom and mom.enforcement) or Enforcement()


def node_state(state: State, node: Node) -> list[str]:
    ledger = state.ledger
    exclusive = ledger.whole_nodes[node.name] or ledger.whole_hosts[node.host]
    cpus_left = amount(node.available.get("ncpus")) - amount(ledger.on_node[node.name].get("ncpus"))
    words = {
        "state-unknown": node.down and (node.mom not in state.moms or node.mom in state.not_heard_from),
        "down": node.down,
        "offline": node.offline,
        "Stale": node.stale,
        "busy": node.busy,
        "job-busy": not exclusive and ledger.active_on_node[node.name] and cpus_left <= 0,
        "job-exclusive": exclusive,
        "resv-exclusive": shares.exclusive_holder(state, node),
        "provisioning": any(
            (run := state.jobs[each].run) and run.provisioning for each in ledger.jobs_on_node[node.name]
        ),
        "maintenance": node.maintenance,
        "sleep": node.asleep,
    }
    return [word for word, applies in words.items() if applies] or ["free"]


def resource_attributes(resource: Resource, *, as_numbers: bool) -> list[Change]:
    if not as_numbers:
        kind = "long" if resource.type == "duration" else resource.type
        return [("type", "", kind, SET), *([("flag", "", resource.flags, SET)] if resource.flags else [])]
    if "i" in resource.flags:
        users = 0
    elif "r" in resource.flags:
        users = 1  # they may read it
    else:
        users = 3  # and set it
    bits = users | 0x3C | sum(_FLAG_BITS.get(flag, 0) for flag in resource.flags)
    return [("type", "", str(_TYPE_NUMBERS[resource.type]), SET), ("flag", "", str(bits), SET)]


def _server_state(scheduling: bool | None, in_cycle: bool) -> str:
    if not scheduling:
        return "Idle"
    return "Scheduling" if in_cycle else "Active"


def _drain_state(state: State, node: Node) -> str | None:
    if not node.offline:
        return None
    return "draining" if state.ledger.jobs_on_node[node.name] else "drained"


def _empty_at(state: State, node: Node) -> int | None:
    """When the last job's walltime is up. Unknown if one has none, or is suspended."""
    jobs = [state.jobs[job_id] for job_id in state.ledger.jobs_on_node[node.name]]
    ends = [
        job.run.started + job.run.paused + job.walltime
        for job in jobs
        if job.run and job.walltime is not None and job.state != "S"
    ]
    return min(max(ends), LAST_TIME) if ends and len(ends) == len(jobs) else None


def _state_count(censuses: Iterable[Counter[str]]) -> str:
    n: Counter[str] = Counter()
    for census in censuses:
        n.update(census)
    return (
        f"Transit:0 Queued:{n['Q']} Held:{n['H']} Waiting:{n['W']} "
        f"Running:{n['R'] + n['S']} Exiting:{n['E']} Begun:{n['B']} "
    )


def _available(node: Node) -> Resources:
    return by_name(node.available | _targets(node)) if node.indirect else node.available


def _targets(node: Node) -> Resources:
    return {name: f"@{target}" for name, target in node.indirect.items()}


def _assigned(state: State, node: Node) -> Resources:
    gpus: Resources = {"ngpus": 0} if "ngpus" in node.available else {}
    shared = {name: text for name, text in _targets(node).items() if state.catalog[name].counted_on_nodes}
    return by_name(_NONE_ASSIGNED | gpus | shares.assigned_on(state, node.name) | shared)


def _jobs_by_cpu(state: State, node: Node) -> str:
    ledger = state.ledger
    ids = [
        job_id
        for job_id in ledger.jobs_on_node[node.name]
        for _ in range(min(4096, max(1, int(amount(ledger.claims[job_id].on_nodes[node.name].get("ncpus"))))))
    ]
    return ", ".join(f"{job_id}/{cpu}" for cpu, job_id in enumerate(ids))
