"""The cpus that a job may use beyond its request, because it shares its nodes with no other."""

from collections import Counter

from pbspy.model.job import Job
from pbspy.model.values import amount
from pbspy.server.core.state import State


def whole_cpus(state: State, job: Job) -> dict[str, int]:
    """All that it has of each MOM on which it has a node to itself."""
    assert job.run
    asked: Counter[str] = Counter()
    for chunk in job.run.placement:
        for share in chunk:
            asked[share.node] += int(amount(share.resources.get("ncpus")))
    used = [state.nodes[name] for name in asked if name in state.nodes]
    levels = {node.name: level for node in used if (level := node.is_exclusive_for(job.place.sharing))}
    if not levels:
        return {}
    hosts = {(node.mom, node.host) for node in used if levels.get(node.name) == "exclhost"}
    neighbours = (state.nodes[name] for mom in {mom for mom, _ in hosts} for name in state.nodes_of_mom[mom])
    whole = levels.keys() | {node.name for node in neighbours if (node.mom, node.host) in hosts}
    cpus: Counter[str] = Counter()
    for name in whole:
        node = state.nodes[name]
        cpus[node.mom] += max(asked[name], int(amount(node.available.get("ncpus"))))
    for node in used:
        if node.mom in cpus and node.name not in whole:
            cpus[node.mom] += asked[node.name]
    return dict(cpus)
