"""Starting a job, for the scheduler or for qrun: first the runjob hooks, then the rule."""

import time
from collections.abc import Callable, Iterator, Mapping

from pbspy.hooks.messages.calls import Call, HookVerdict
from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.decisions import StartJob
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.server.core.access import Caller, the_server
from pbspy.server.core.hooks import effects
from pbspy.server.core.jobs import alter
from pbspy.server.core.runs import start
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn
from pbspy.server.hooking.service import Hooking
from pbspy.server.site import Site


async def start_job(
    site: Site, hooks: Hooking, caller: Caller, order: StartJob, *, by_hand: bool = False
) -> None:
    if hooks.wants("postqueuejob"):
        await hooks.until_vetted(start.startable(site.state, order.job_id))
        if start.startable(site.state, order.job_id).version != order.version:
            raise PbsError(errors.BAD_STATE, hint="a postqueuejob hook has changed the job; try again")
    verdict = await ask_hooks(site.state, hooks, caller, order) if hooks.wants("runjob") else None
    conclude(site, order, verdict, by_hand=by_hand)


async def ask_hooks(state: State, hooks: Hooking, caller: Caller, order: StartJob) -> HookVerdict:
    return await hooks.run(Call("runjob", caller.user, caller.host, _as_started(state, order)))


def conclude(site: Site, order: StartJob, verdict: HookVerdict | None, *, by_hand: bool = False) -> None:
    """The rule checks the free resources again, however long the hooks have taken."""
    version = _obey(site, order, verdict) if verdict else order.version
    site.apply(start.start, order.job_id, None if by_hand else version, order.placement, order.walltime)


def _obey(site: Site, order: StartJob, verdict: HookVerdict) -> int:
    """Make the hooks' changes, which count with a rejection too. Returns the version that may start."""
    state = site.state
    job = start.startable(state, order.job_id)
    if job.version != order.version:
        raise PbsError(errors.BAD_STATE, hint="the job changed while its runjob hooks ran")
    resized = None
    if verdict.changes:
        resized = effects.resized(state, job, verdict.changes)
        site.apply(alter.alter, the_server(state), job.id, (), verdict.changes)
    if verdict.rejection is not None:
        raise PbsError(errors.HOOK_ERROR, verdict.rejection)
    if resized is not None:
        raise PbsError(
            errors.BAD_STATE, hint=f"a runjob hook changed its {resized}, so it must be placed anew"
        )
    return job.version + 1 if verdict.changes else job.version


def _as_started(state: State, order: StartJob) -> Job:
    job = start.startable(state, order.job_id)
    if job.version != order.version:
        raise PbsError(errors.BAD_STATE, hint="the job changed while it was being placed")
    return start.propose(state, job, order.placement, order.walltime, int(time.time()))


class Proposals:
    """The starts that wait for their hooks.

    The scheduler is shown them as made, so it goes on deciding and offers their resources to no other
    job. `on_end` is given each job, as it was shown, once that no longer holds.
    """

    def __init__(self, state: State, on_end: Callable[[Job], None]) -> None:
        self._state = state
        self._on_end = on_end
        self.jobs: dict[str, Job] = {}
        self._indices: dict[str, IndexSet] = {}  # by array, of the subjobs that have no record yet

    def add(self, order: StartJob) -> Job:
        """Raises PbsError if the job could not start now."""
        job = _as_started(self._state, order)
        self.jobs[job.id] = job
        if job.array_id and job.id not in self._state.jobs:
            self._indices[job.array_id] = self._indices.get(job.array_id, IndexSet()) | _index_of(job)
        return job

    def stands(self, job: Job) -> bool:
        return self.jobs.get(job.id) is job

    def end(self, job: Job) -> None:
        if not self.stands(job):
            return
        del self.jobs[job.id]
        if job.array_id and (left := self._indices.pop(job.array_id, IndexSet()) - _index_of(job)):
            self._indices[job.array_id] = left
        self._on_end(job)

    def end_outdated(self, txn: Txn) -> None:
        for job in [job for kind, key in txn.before for job in self._outdated_by(kind, key)]:
            self.end(job)

    def as_shown(self, job_ids: Mapping[str, None]) -> dict[str, Job]:
        """Those of these jobs and arrays that the scheduler should see otherwise than they are."""
        shown = {job_id: self.jobs[job_id] for job_id in self.jobs.keys() & job_ids.keys()}
        for array_id in self._indices.keys() & job_ids.keys():
            if (job := self._state.jobs.get(array_id)) and job.array:
                pending = job.array.pending - self._indices[array_id]
                shown[array_id] = replace(job, array=replace(job.array, pending=pending))
        return shown

    def _outdated_by(self, kind: str, key: str) -> Iterator[Job]:
        if kind == "node" and key not in self._state.nodes:
            yield from (job for job in self.jobs.values() if _is_placed_on(job, key))
        elif kind == "job" and (job := self.jobs.get(key)):
            now = self._state.jobs.get(key)
            if not now or (now.state, now.version) != ("Q", job.version):
                yield job
        elif kind == "job" and (indices := self._indices.get(key)):

            def subjob(index: int) -> Job:
                return self.jobs[key.replace("[]", f"[{index}]")]

            # They all have one version, and each start changes the array: one look must do.
            whole = self._state.jobs.get(key)
            if whole and whole.array and whole.version == subjob(next(iter(indices))).version:
                indices -= whole.array.pending  # deleting a range leaves the version as it is
            yield from map(subjob, indices)


def _index_of(subjob: Job) -> IndexSet:
    return IndexSet.of(subjob.key[1])


def _is_placed_on(job: Job, node: str) -> bool:
    return bool(job.run and any(share.node == node for shares in job.run.placement for share in shares))
