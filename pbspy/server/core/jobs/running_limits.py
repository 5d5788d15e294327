"""Altering the limits of a job that is running."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.run import Exit
from pbspy.model.stages.run import UNDER_WAY, run_stage
from pbspy.model.values import amount
from pbspy.server.core.access import Caller, require
from pbspy.server.core.jobs import demand
from pbspy.server.core.runs import progress
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

ALTERABLE = ("cput", "walltime", "soft_walltime", "min_walltime", "max_walltime")
_EXCEEDED = {"walltime": Exit.OVER_WALLTIME, "cput": Exit.OVER_CPUT}


def check(state: State, caller: Caller, old: Job, job: Job) -> None:
    """To unset a limit is to raise it without end."""
    maxima = state.server.resources_max | state.queues[job.queue].resources_max
    for name in old.resources.keys() & ALTERABLE:
        if name not in job.resources or amount(job.resources[name]) > amount(old.resources[name]):
            require(caller, Role.OPERATOR)
        if name not in job.resources and name in maxima and caller.role < Role.MANAGER:
            raise PbsError(errors.EXCEEDS_LIMITS, hint=f"{job.queue} has a maximum for {name}")
    if job.resources != old.resources:
        # It may be requeued with these.
        demand.check_walltimes(job, job.resources)
        if job.index is not None and "min_walltime" in job.resources:
            raise PbsError(errors.SHRINKING_ARRAY)


def stop_if_none_left(txn: Txn, old: Job, job: Job) -> None:
    """A limit of 0 is exceeded at once. The server sees to that, as a MOM of release 1 takes 0 for none."""
    run = job.run
    if not run or run_stage(run) not in UNDER_WAY:
        return
    for name, status in _EXCEEDED.items():
        if job.resources.get(name) == 0 and old.resources.get(name) != 0:
            progress.stop(txn, replace(job, run=replace(run, exit_status=status)), "delete")
            return
