"""What provisioning does to runs and nodes. `server.hooking.provision` runs the hooks."""

from collections.abc import Iterator

from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.run import Exit, RunId
from pbspy.model.stages.run import RunStage, provisioned, run_stage, stopped
from pbspy.model.values import format_value
from pbspy.server.core.hooks import effects
from pbspy.server.core.runs import progress
from pbspy.server.core.runs.conclusion import conclude
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

# The comment of a node that is offline until an installation which has lost its job is over.
_UNFINISHED = "being provisioned with "


def wanted_on_nodes(job: Job) -> dict[str, str]:
    """The aoe that its run needs, by node."""
    return dict(_wishes(job))


def torn_node(job: Job) -> str | None:
    """A node that has got chunks with different images."""
    wanted = wanted_on_nodes(job)
    return next((node for node, aoe in _wishes(job) if wanted[node] != aoe), None)


def _wishes(job: Job) -> Iterator[tuple[str, str]]:
    assert job.run
    chunks = (chunk for chunk in job.chunks for _ in range(chunk.count))
    for chunk, shares in zip(chunks, job.run.placement, strict=True):
        if "aoe" in chunk.resources:
            yield from ((share.node, format_value(chunk.resources["aoe"])) for share in shares)


def waiting_job(state: State, run: RunId) -> Job | None:
    """The job, if this run of it still waits for its nodes to be provisioned."""
    job = state.jobs.get(run.job_id)
    if job and job.run and job.run_id == run and run_stage(job.run) is RunStage.PROVISIONING:
        return job
    return None


def go_on(txn: Txn, run: RunId) -> None:
    job = waiting_job(txn.state, run)
    if job and job.run:
        progress.advance(txn, job, provisioned(job.run))


def give_up(txn: Txn, run: RunId, cause: str, *, hold: bool) -> None:
    """No node has heard of the run. `hold` is for a fault that another try would meet again."""
    job = waiting_job(txn.state, run)
    if job and job.run:
        ended = replace(stopped(job.run, "requeue", Exit.RETRY), note=cause)
        if hold:
            job = replace(job, holds="s" + job.holds.lstrip("s"))
        conclude(txn, job, ended)


def set_aoe(txn: Txn, name: str, aoe: str | None) -> None:
    txn.put(replace(txn.state.nodes[name], current_aoe=aoe))
    if aoe and txn.state.nodes[name].comment == _UNFINISHED + aoe:
        effects.bring_back(txn, name)


def keep_clear(txn: Txn, name: str, aoe: str) -> None:
    """No job may start on a node that is half installed."""
    node = txn.state.nodes.get(name)
    if node and not node.offline:
        effects.take_offline(txn, name, _UNFINISHED + aoe)


def unfinished_aoe(node: Node) -> str | None:
    """What was being installed on a node that `keep_clear` took offline."""
    if node.offline and node.comment and node.comment.startswith(_UNFINISHED):
        return node.comment.removeprefix(_UNFINISHED)
    return None
