"""MOMs come and go. On each return, the server and the MOM compare their runs."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Job
from pbspy.model.node import Mom
from pbspy.model.orders import Amend, Hello, Report
from pbspy.model.record import replace
from pbspy.model.resources import by_name
from pbspy.model.run import Exit, Phase
from pbspy.server.core import runs
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

# A MOM that is away for less than this may only be restarting or reconnecting.
RESTART_PATIENCE = 10
STALE_USAGE_SECONDS = 60


def on_hello(txn: Txn, hello: Hello) -> None:
    state, mom = txn.state, hello.name
    if mom not in state.nodes_of_mom:
        raise PbsError(errors.UNKNOWN_NODE).about(mom)
    known = state.moms.get(mom)
    remembers = known is None or known.spool_id == hello.spool_id
    txn.put(Mom(mom, hello.address, hello.spool_id, limits=hello.limits))
    if known and known.recorded_down:
        txn.account("N", mom, "state=up")
    reported = {report.run for report in hello.runs}
    for report in hello.runs:
        runs.on_report(txn, mom, report)
    for job_id in list(state.jobs_of_mom.get(mom, ())):
        job = state.jobs[job_id]
        _repair(txn, job, mom, present=job.run_id in reported, remembers=remembers)
    if node := state.nodes.get(mom):
        found = {name: value for name, value in hello.resources.items() if name in state.catalog}
        cpus = hello.resources.get("ncpus")
        available = by_name(found | node.available)
        txn.put(replace(node, available=available, physical_cpus=cpus if isinstance(cpus, int) else None))
    state.absent_since.pop(mom, None)
    _set_down(txn, mom, False)


def can_wait(state: State, mom: str, report: Report) -> bool:
    """Whether it only brings recent usage up to date. The next report says all that this one does."""
    job = state.jobs.get(report.run.job_id)
    if not job or not job.run or job.run_id != report.run or mom not in job.run.usage:
        return False
    is_recent = report.usage.walltime - job.run.usage[mom].walltime < STALE_USAGE_SECONDS
    return is_recent and report.phase == job.run.phases.get(mom) == Phase.RUNNING


def on_disconnect(txn: Txn, mom: str) -> None:
    expect(txn, mom)
    _record_down(txn, mom)


def expect(txn: Txn, mom: str) -> None:
    """For every MOM when the server starts: its own absence does not count against them."""
    txn.state.absent_since[mom] = txn.now
    _set_down(txn, mom, True)


def record_absent(txn: Txn) -> None:
    """Those that have not returned soon after the server's start."""
    for mom in txn.state.absent_since:
        if _absent_for(txn, mom) >= RESTART_PATIENCE:
            _record_down(txn, mom)


def give_up_on_absent(txn: Txn) -> None:
    state, limit = txn.state, txn.state.server.node_fail_requeue
    for mom in state.absent_since.keys() & state.jobs_of_mom.keys():
        waited = _absent_for(txn, mom)
        # PBS reads 0 as "never" and a negative time as "at once".
        is_overdue = limit != 0 and waited >= limit
        if not is_overdue and waited < RESTART_PATIENCE:
            continue
        for job_id in list(state.jobs_of_mom.get(mom, ())):
            job = state.jobs[job_id]
            run = job.run
            assert run
            if run.provisioning:  # the node may be rebooting for it
                continue
            holding_up = mom != run.first_mom and (run.phase >= Phase.EXITED or not run.launched)
            if is_overdue or holding_up:
                _lose(txn, job, mom, f"node {mom} was down for {waited} s")


def _absent_for(txn: Txn, mom: str) -> int:
    """Time that it may have spent in the queue at the server's port does not count."""
    heard_until = txn.state.heard_until
    return max(0, (txn.now if heard_until is None else heard_until) - txn.state.absent_since[mom])


def _repair(txn: Txn, job: Job, mom: str, *, present: bool, remembers: bool) -> None:
    run = job.run
    assert run
    what, phase = runs.due(run, mom, mom in run.moms), run.phases[mom]
    if present:
        if phase < Phase.EXITED:
            txn.send(mom, Amend(job))
        if what:
            txn.send(mom, runs.order(txn, job, what))
    elif run.provisioning or (mom == run.first_mom and not run.launched):
        return
    elif phase > Phase.ORDERED or not remembers:
        _lose(txn, job, mom, f"node {mom} lost its record of the job")
    elif what == "start":
        # Its records are whole and lack this run, so the order never arrived.
        txn.send(mom, runs.order(txn, job, what))
    else:
        _lose(txn, job, mom, "")


def _lose(txn: Txn, job: Job, mom: str, note: str) -> None:
    """Expect nothing more of the run from this MOM. Its last usage stands."""
    run = job.run
    assert run
    was = run.phases[mom]
    if mom != run.first_mom:
        if was < Phase.EXITED:
            run = replace(run, phases=run.phases | {mom: Phase.EXITED})
            if mom in run.moms and run.phase < Phase.EXITED:
                run = replace(runs.without_sister(job, run, None), note=run.note or note)
            runs.advance(txn, job, run)
    elif was < Phase.DELIVERED:
        status = (
            run.exit_status if run.exit_status is not None else Exit.NODE_LOST if run.launched else Exit.RETRY
        )
        if was == Phase.EXITED:
            job, note = replace(job, stageout_status=0), f"{note}, so its output may not have been delivered"
        phases = run.phases | {mom: Phase.DELIVERED}
        runs.advance(txn, job, replace(run, phases=phases, exit_status=status, note=note, launched=True))


def _record_down(txn: Txn, name: str) -> None:
    mom = txn.state.moms.get(name)
    if mom and not mom.recorded_down and not txn.state.closing:
        txn.put(replace(mom, recorded_down=True))
        txn.account("N", name, f"state=down since={txn.state.absent_since[name]}")


def _set_down(txn: Txn, mom: str, down: bool) -> None:
    for name in txn.state.nodes_of_mom.get(mom, ()):
        node = txn.state.nodes[name]
        if node.down != down:
            txn.put(replace(node, down=down, state_changed=txn.now))
