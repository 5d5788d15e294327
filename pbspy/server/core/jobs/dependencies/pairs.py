"""`aftercorr`: each subjob of an array waits for its partner, the other array's of the same index."""

from pbspy.model.indices import IndexSet
from pbspy.model.job import Array, Dependency, Job
from pbspy.model.record import replace
from pbspy.server.core.indexes.fanouts import Inheriting, Pairing
from pbspy.server.core.jobs import arrays, lifecycle
from pbspy.server.core.jobs.dependencies import conditions, holds
from pbspy.server.core.jobs.dependencies.fates import known
from pbspy.server.core.jobs.fanouts.adding import add_fanout, windows
from pbspy.server.core.lookup import recorded_subjobs, subjob_ids
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

_RANGES_PER_RECORD = 3


def all_blocked(state: State, job: Job) -> Job:
    """With a new partner, every subjob waits until it has been looked at."""
    assert job.array
    waiting = IndexSet.of(*(subjob.key[1] for subjob in recorded_subjobs(state, job) if not subjob.run))
    return replace(job, array=replace(job.array, blocked=job.array.pending | waiting))


def previewed(state: State, job: Job) -> Job:
    """A new array, with those subjobs blocked whose partner has yet to end."""
    assert job.array
    blocked = IndexSet()
    for each in job.depend:
        partner = state.jobs.get(each.target) if each.kind == "aftercorr" else None
        if partner and partner.array:
            blocked |= partner.array.pending | IndexSet.of(
                *(each.key[1] for each in recorded_subjobs(state, partner))
            )
    return replace(job, array=replace(job.array, blocked=job.array.pending & blocked))


def pair(txn: Txn, job_id: str, partner_id: str, indices: IndexSet | None) -> None:
    """Look at the subjobs with those indices, or at all."""
    job = txn.state.jobs[job_id]
    partner = known(txn.state, partner_id)
    if not (job.array and partner and partner.array):
        return
    if indices is not None:
        _pair(txn, job, partner, indices)
        return
    mine = job.array
    theirs = partner.array
    *parts, last = windows(mine.blocked, mine.deleted, theirs.pending, theirs.failed, theirs.deleted)
    for part in parts:
        add_fanout(txn, job_id, Pairing(partner_id, part))
    add_fanout(txn, job_id, Pairing(partner_id, last, is_final=partner.finished))


def pair_window(txn: Txn, _: str, step: Pairing, job_id: str) -> None:
    """A finished partner is forgotten once all subjobs have been looked at, unless that failed for some."""
    state = txn.state
    key = state.waits.edges["aftercorr"].get(step.partner, {}).get(job_id)
    if key is None or state.quarantine_of("job", job_id):
        return
    pair(txn, job_id, step.partner, step.indices)
    if step.is_final:
        holds.meet(txn, key, {Dependency("aftercorr", step.partner)})


def free_if_unpaired(txn: Txn, job: Job) -> Job:
    """Its partners may all have finished while something else held it back."""
    if job.array and job.array.blocked and job.id not in txn.state.waits.partners:
        job = replace(job, array=replace(job.array, blocked=IndexSet()))
        txn.put(job)
        add_fanout(txn, job.id, Inheriting())
    return job


def _pair(txn: Txn, job: Job, partner: Job, indices: IndexSet) -> None:
    assert job.array and partner.array
    array = job.array
    waiting = job.array.blocked & indices
    lost = _unsuccessful(partner.array, waiting)
    # While other conditions hold the whole array back, none is freed: that is looked at when they are met.
    freed = IndexSet() if job.dependent else _with_all_partners_done(txn, job, waiting - lost)
    txn.count_work((len(waiting.spans) + len(lost.spans) + len(freed.spans)) // _RANGES_PER_RECORD)
    if not lost and not freed:
        return
    array = replace(array, blocked=array.blocked - freed - lost)
    if lost:
        array = replace(array, partner=partner.id, unpartnered=array.unpartnered | lost)
    job = replace(job, array=array)
    lifecycle.put(txn, job)
    arrays.skip(txn, job, lost & array.pending)
    if job.number in txn.state.subjobs and any(subjob_ids(txn.state, job.id, lost | freed)):
        add_fanout(txn, job.id, Inheriting(lost | freed))


def _unsuccessful(partner: Array, among: IndexSet) -> IndexSet:
    return (among & partner.failed) | (among & partner.deleted)


def _with_all_partners_done(txn: Txn, job: Job, indices: IndexSet) -> IndexSet:
    state = txn.state
    for each in conditions.own(state, job):
        partner = known(state, each.target)
        if not indices or not partner or not partner.array:
            return IndexSet()
        indices -= partner.array.pending
        indices -= _unsuccessful(partner.array, indices)
        recorded = [state.jobs[job_id].key[1] for job_id in subjob_ids(state, partner.id, indices)]
        indices -= IndexSet.of(*recorded)
        txn.count_work(len(recorded) // 20)
    return indices
