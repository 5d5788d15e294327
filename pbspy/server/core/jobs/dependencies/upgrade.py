"""Dependencies as format 1 of the store has them: all in the job's record, with the whole `runone` group."""

from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.server.core.indexes.fanouts import Recheck
from pbspy.server.core.jobs import lifecycle
from pbspy.server.core.jobs.dependencies import conditions, links, pairs
from pbspy.server.core.jobs.fanouts.adding import add_fanout
from pbspy.server.core.quarantine import contained
from pbspy.server.core.txn import Txn


def upgrade_all(txn: Txn) -> None:
    state = txn.state
    jobs = [job for job in state.jobs.values() if job.depend]
    groups = _groups(jobs)
    for job in jobs:
        # It did not note which subjobs wait for a partner until all other conditions were met.
        unpaired = job.dependent and job.id in state.waits.partners
        if _rivals(job) or unpaired or len(job.depend) > conditions.PAGE + 1:
            with contained(txn, "job", job.id):
                _upgrade(txn, job, groups.get(job.id, job.runone), unpaired)


def _groups(jobs: list[Job]) -> dict[str, str]:
    """By job. Those that name each other, however indirectly, are in one."""
    # A subjob's list was only a copy of its array's.
    arrays = {job.id for job in jobs if job.array and _rivals(job)}
    rivals = {job.id: _rivals(job) for job in jobs if _rivals(job) and job.array_id not in arrays}
    groups: dict[str, str] = {}
    for job in jobs:
        ahead = [job.id]
        while ahead:
            member = ahead.pop()
            if member in rivals and member not in groups:
                groups[member] = f"{job.id} {job.version}"
                ahead += rivals[member]
    return groups


def _rivals(job: Job) -> list[str]:
    return [each.target for each in job.depend if each.kind == "runone"]


def _upgrade(txn: Txn, job: Job, group: str | None, unpaired: bool) -> None:
    kept = [each for each in job.depend if each.kind not in ("on", "runone")]
    job = links.expecting(replace(job, depend=(), runone=group), links.expected(job))
    txn.put(job)
    job = conditions.extended(txn, job, kept)
    lifecycle.save(txn, pairs.all_blocked(txn.state, job) if unpaired else job)
    add_fanout(txn, job.id, Recheck())
