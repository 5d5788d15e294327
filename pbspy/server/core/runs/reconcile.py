"""MOMs come and go. On each return, the server and the MOM compare their runs."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Job
from pbspy.model.node import Mom
from pbspy.model.orders import Amend, Hello, Report
from pbspy.model.record import replace
from pbspy.model.run import Phase, Run, RunId
from pbspy.model.software import THIS_SOFTWARE, Software
from pbspy.model.stages.run import ENDED, FIRST, RunStage, run_stage, with_phase, without_first_mom
from pbspy.server.core import quarantine
from pbspy.server.core.indexes.arrears import Testimony
from pbspy.server.core.runs import progress
from pbspy.server.core.site import conditions, vnodes
from pbspy.server.core.state import Quarantine, State
from pbspy.server.core.txn import Txn

# A MOM that is away for less than this may only be restarting or reconnecting.
RESTART_PATIENCE = 10
# A script goes on without a sister's MOM for at least this long, as in PBS, whatever `node_fail_requeue` is.
SISTER_PATIENCE = 300
STALE_USAGE_SECONDS = 60


class StuckRun(NamedTuple):
    aside: Quarantine
    stopping: str


class Reunion(NamedTuple):
    """What is left to do about a `Hello`."""

    hello: Hello
    remembers: bool
    testimonies: deque[Testimony]
    update: vnodes.VnodeUpdate


def on_hello(txn: Txn, hello: Hello, software: Software = THIS_SOFTWARE) -> Reunion | None:
    """If something is left, go on with `reconcile` before hearing any more from this MOM."""
    state = txn.state
    name = hello.name
    if name not in state.nodes_of_mom:
        raise PbsError(errors.UNKNOWN_NODE).about(name)
    known = state.moms.get(name) or Mom(name, spool_id=hello.spool_id)
    remembers = known.spool_id == hello.spool_id
    txn.put(
        replace(
            known,
            address=hello.address,
            limits=hello.limits,
            software=software,
            recorded_down=False,
            busy=hello.busy,
        )
    )
    if known.recorded_down:
        txn.account("N", name, "state=up")
    txn.pop_item(state.absent_since, name)
    txn.pop_item(state.not_heard_from, name)
    reports: dict[RunId, Report | None] = {report.run: report for report in hello.runs}
    for job_id in state.jobs_of_mom.get(name, ()):
        reports.setdefault(state.jobs[job_id].run_id, None)
    testimonies = deque([Testimony(run, report, True, remembers) for run, report in reports.items()])
    update = vnodes.plan(state, name, hello.setup, hello.resources)
    return reconcile(txn, Reunion(hello, remembers, testimonies, update))


def reconcile(txn: Txn, reunion: Reunion) -> Reunion | None:
    state = txn.state
    hello = reunion.hello
    name = reunion.hello.name
    for _ in txn.portion(range(len(reunion.testimonies))):
        _hear(txn, name, reunion.testimonies.popleft())
    if reunion.testimonies:
        return reunion
    # Not before: if the server dies, it must still know that the runs it has not looked at may have begun.
    is_settled = not any(mom == name for mom, _ in state.arrears.unheard)
    if not reunion.remembers and is_settled and name in state.moms:
        txn.put(replace(state.moms[name], spool_id=hello.spool_id))
    if not vnodes.carry_out(txn, reunion.update):
        return reunion
    conditions.pass_on(txn, name)
    return None


def on_report(txn: Txn, mom: str, report: Report) -> None:
    _hear(txn, mom, Testimony(report.run, report))


def hear_again(txn: Txn) -> None:
    """A MOM says only once that a run has ended, and the job may have been set aside at the time."""
    state = txn.state
    freed = (
        (mom, testimony)
        for (mom, run), (testimony, obstacle) in state.arrears.unheard.items()
        if _obstacle(state, run) != obstacle
    )
    for mom, testimony in list(txn.portion(freed)):
        _hear(txn, mom, testimony)


def _hear(txn: Txn, mom: str, testimony: Testimony) -> None:
    state = txn.state
    run = testimony.run
    if state.arrears.unheard and (earlier := txn.pop_item(state.arrears.unheard, (mom, run))):
        in_hello = testimony.in_hello or earlier[0].in_hello
        testimony = testimony._replace(
            in_hello=in_hello, remembers=testimony.remembers and earlier[0].remembers
        )
    obstacle = _obstacle(state, run)
    # One that is being stopped is given a try, so that `qdel` and `qrerun` work on it.
    if obstacle is None or obstacle.stopping:
        with quarantine.contained(txn, "job", run.job_id):
            if testimony.report:
                progress.on_report(txn, mom, testimony.report)
            if testimony.in_hello and (job := _current(state, run, mom)):
                _repair(txn, job, mom, present=testimony.report is not None, remembers=testimony.remembers)
            return
    if (obstacle := _obstacle(state, run)) is not None:
        txn.set_item(state.arrears.unheard, (mom, run), (testimony, obstacle))
        if obstacle.aside.unreadable and testimony.report and testimony.report.phase < Phase.EXITED:
            quarantine.fence(txn, mom, obstacle.aside)


def _obstacle(state: State, run: RunId) -> StuckRun | None:
    """What keeps news of a run from being acted on. Its job may be one whose row could not be read."""
    aside = state.quarantine_of("job", run.job_id)
    if aside is None:
        return None
    job = state.jobs.get(run.job_id)
    if job is None:
        return StuckRun(aside, "")
    return StuckRun(aside, job.run.stopping) if job.run and job.run_id == run else None


def _current(state: State, run: RunId, mom: str) -> Job | None:
    job = state.jobs.get(run.job_id)
    return job if job and job.run and job.run_id == run and mom in job.run.phases else None


def can_wait(state: State, mom: str, report: Report) -> bool:
    """Whether it only brings recent usage up to date. The next report says all that this one does."""
    job = state.jobs.get(report.run.job_id)
    if not job or not job.run or job.run_id != report.run or mom not in job.run.usage:
        return False
    is_recent = report.usage.walltime - job.run.usage[mom].walltime < STALE_USAGE_SECONDS
    return is_recent and report.phase == job.run.phases.get(mom) == Phase.RUNNING


def on_disconnect(txn: Txn, mom: str) -> None:
    txn.set_item(txn.state.absent_since, mom, txn.now)
    conditions.pass_on(txn, mom)
    _record_down(txn, mom)


def expect(txn: Txn, mom: str) -> None:
    """For every MOM when the server starts: its own absence does not count against them."""
    txn.set_item(txn.state.absent_since, mom, txn.now)
    txn.set_item(txn.state.not_heard_from, mom, None)
    for name in txn.state.nodes_of_mom[mom]:
        conditions.align(txn, name)


def note_heard_until(txn: Txn, moment: int) -> None:
    """A MOM that called after this may still be waiting to get in."""
    txn.set_field(txn.state, "heard_until", moment)


def record_absent(txn: Txn) -> None:
    """Those that have not returned soon after the server's start."""
    state = txn.state
    unrecorded = (
        name for name in state.absent_since if (mom := state.moms.get(name)) and not mom.recorded_down
    )
    late = (name for name in unrecorded if _absent_for(txn, name) >= RESTART_PATIENCE and not state.closing)
    for name in txn.portion(name for name in late if not state.quarantine_of("mom", name)):
        with quarantine.contained(txn, "mom", name):
            _record_down(txn, name)


def give_up_on_absent(txn: Txn) -> None:
    for mom, run in list(txn.portion(_overdue(txn))):
        with quarantine.contained(txn, "job", run.job_id):
            if job := _current(txn.state, run, mom):
                _lose(txn, job, mom, f"node {mom} was down for {_absent_for(txn, mom)} s")


def _overdue(txn: Txn) -> Iterator[tuple[str, RunId]]:
    """The runs that have waited long enough for a MOM."""
    state = txn.state
    limit = txn.state.server.node_fail_requeue
    for mom in sorted(state.absent_since.keys() & state.jobs_of_mom.keys()):
        waited = _absent_for(txn, mom)
        # PBS reads 0 as "never" and a negative time as "at once".
        is_overdue = limit != 0 and waited >= limit
        if not is_overdue and waited < RESTART_PATIENCE:
            continue
        for job in [state.jobs[job_id] for job_id in state.jobs_of_mom[mom]]:
            try:
                if not state.quarantine_of("job", job.id) and _waits_in_vain(job, mom, waited, is_overdue):
                    yield mom, job.run_id
            except Exception as error:
                quarantine.blame(txn, "job", job.id, error)


def _waits_in_vain(job: Job, mom: str, waited: int, is_overdue: bool) -> bool:
    run = job.run
    assert run
    stage = run_stage(run)
    if stage is RunStage.PROVISIONING:  # the node may be rebooting for it
        return False
    if mom == run.first_mom:
        return is_overdue and run.phase < Phase.DELIVERED
    if run.phases[mom] >= Phase.EXITED:
        return False
    if stage is RunStage.JOINING or stage in ENDED or _holds_up_release(run, mom):
        return True
    return is_overdue and waited >= SISTER_PATIENCE


def _holds_up_release(run: Run, mom: str) -> bool:
    """Other released hosts become free only with this one, and the job cannot resume while it holds it."""
    if mom not in run.leaving:
        return False
    released = run.leaving.keys() - set(run.moms)
    return mom in released and (len(released) > 1 or bool(run.suspended_by))


def _absent_for(txn: Txn, mom: str) -> int:
    """Time that it may have spent in the queue at the server's port does not count."""
    heard_until = txn.state.heard_until
    until = txn.now if heard_until is None else heard_until
    return max(0, until - txn.state.absent_since[mom])


def _repair(txn: Txn, job: Job, mom: str, *, present: bool, remembers: bool) -> None:
    run = job.run
    assert run
    stage = run_stage(run)
    phase = run.phases[mom]
    what = progress.due_of(run, mom)
    if present:
        if phase < Phase.EXITED:
            txn.send(mom, Amend(job))
        if what:
            txn.send(mom, progress.order(txn, job, what))
    elif what == "begin":
        txn.send(mom, progress.order(txn, job, what))
    elif stage in FIRST and phase == Phase.ORDERED and what is None:
        return  # it is not its turn yet
    elif phase > Phase.ORDERED or not remembers:
        _lose(txn, job, mom, f"node {mom} lost its record of the job")
    elif what == "start":
        # Its records are whole and lack this run, so the order never arrived.
        txn.send(mom, progress.order(txn, job, what))
    else:
        _lose(txn, job, mom, "")


def _lose(txn: Txn, job: Job, mom: str, note: str) -> None:
    """Expect nothing more of the run from this MOM. Its last usage stands."""
    run = job.run
    assert run
    was = run.phases[mom]
    if mom != run.first_mom:
        if was < Phase.EXITED:
            run = with_phase(run, mom, Phase.EXITED)
            if mom in run.moms and run_stage(run) not in ENDED:
                run = replace(progress.without_sister(job, run, None), note=run.note or note)
            progress.advance(txn, job, run)
    elif was < Phase.DELIVERED:
        if was == Phase.EXITED:
            job = replace(job, stageout_status=0)
            note += ", so its output may not have been delivered"
        progress.advance(txn, job, replace(without_first_mom(run), note=note))


def _record_down(txn: Txn, name: str) -> None:
    mom = txn.state.moms.get(name)
    if mom and not mom.recorded_down and not txn.state.closing:
        txn.put(replace(mom, recorded_down=True))
        txn.account("N", name, f"state=down since={txn.state.absent_since[name]}")
