"""Starting a job, for the scheduler or for qrun: first the runjob hooks, then the rule."""

import time

from pbspy.hooks.calls import Call
from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.decisions import StartJob
from pbspy.server.core import alter, start
from pbspy.server.core.access import Caller, the_server
from pbspy.server.hooking.service import Hooking
from pbspy.server.site import Site


async def start_job(
    site: Site, hooks: Hooking, caller: Caller, order: StartJob, *, by_hand: bool = False
) -> None:
    state, version = site.state, order.version
    if hooks.wants("runjob"):
        job = start.startable(state, order.job_id)
        proposed = start.propose(state, job, order.placement, order.walltime, int(time.time()))
        verdict = await hooks.run(Call("runjob", caller.user, caller.host, proposed))
        if start.startable(state, order.job_id).version != version:
            raise PbsError(errors.BAD_STATE, hint="the job changed while its runjob hooks ran")
        if verdict.changes:
            site.apply(alter.alter, the_server(state), order.job_id, (), verdict.changes)
            version += 1
        if verdict.rejection is not None:
            raise PbsError(errors.HOOK_ERROR, verdict.rejection)
    site.apply(start.start, order.job_id, None if by_hand else version, order.placement, order.walltime)
