"""Reaching into a running job: signals, messages, suspension and preemption."""

import signal
from contextlib import suppress
from typing import Literal

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.model.orders import Amend, Signal, Write
from pbspy.model.record import replace
from pbspy.model.run import Phase
from pbspy.server.core import delete, runs, start
from pbspy.server.core.access import Caller, require, require_control
from pbspy.server.core.lookup import running_jobs
from pbspy.server.core.txn import Event, Txn

MAX_MESSAGE = 65536
_METHODS: dict[str, tuple[Literal["suspend", "requeue", "delete"], str]] = {
    "S": ("suspend", "S"),
    "R": ("requeue", "Q"),
    "D": ("delete", "D"),
}
_SUSPENSIONS = ("suspend", "resume", "admin-suspend", "admin-resume")


def send_signal(txn: Txn, caller: Caller, job_id: str, name: str) -> None:
    for job in _reachable(txn, caller, job_id):
        assert job.run
        if name.lower() in _SUSPENSIONS:
            require(caller, Role.OPERATOR)
            _suspend_or_resume(txn, job, name.lower())
        elif name.upper() not in ("0", "NULL", "SIGNULL"):  # which only asks whether the job runs
            for mom in job.run.moms:
                txn.send(mom, Signal(job.run_id, _signal_name(name)))


def send_message(txn: Txn, caller: Caller, job_id: str, streams: int, text: str) -> None:
    if len(text) > MAX_MESSAGE or streams not in (0, 1, 2, 3):
        raise PbsError(errors.INVALID_REQUEST, hint=f"a message may have at most {MAX_MESSAGE} characters")
    for job in _reachable(txn, caller, job_id):
        assert job.run
        txn.send(job.run.first_mom, Write(job.run_id, streams or 2, text.encode(errors="surrogateescape")))


def preempt(txn: Txn, caller: Caller, job: Job, how: Literal["suspend", "requeue", "delete"]) -> None:
    if not job.run or job.state != "R" or job.run.stopping or (how == "requeue" and not job.rerunnable):
        raise PbsError(errors.BAD_STATE)
    if how == "suspend":
        _set_suspended(txn, job, "scheduler")
    elif how == "requeue":
        runs.stop(txn, job, "requeue")
    else:
        delete.delete(txn, caller, job.id)


def preempt_in_order(txn: Txn, caller: Caller, job: Job) -> str:
    """By the first method of `preempt_order` that works. Returns IFL's letter for it, or 000."""
    words = txn.state.scheduler.preempt_order.strip('"').split()
    methods = words[0]
    if job.run and job.walltime:
        left = 100 - 100 * (txn.now - job.run.started) / job.walltime
        for threshold, later in zip(words[1::2], words[2::2], strict=True):
            methods = later if left <= int(threshold) else methods
    for how, letter in (_METHODS[method] for method in methods if method in _METHODS):
        with suppress(PbsError):
            preempt(txn, caller, job, how)
            return letter
    return "000"


def resume(txn: Txn, job: Job) -> None:
    """Refused while others have the job's resources."""
    assert job.run
    running = replace(job, run=replace(job.run, suspended_by=""))
    start.check_fits(txn.state, running, in_maintenance=job.run.suspended_by == "admin")
    _set_suspended(txn, job, "")


def follow(txn: Txn, event: Event) -> None:
    before = txn.before.get(("job", event.job.id)) if event.what in ("ended", "requeued") else None
    if before and before.run and before.run.suspended_by == "admin":
        _review_maintenance(txn, before)


def _reachable(txn: Txn, caller: Caller, job_id: str) -> list[Job]:
    whole, jobs = running_jobs(txn.state, job_id)
    require_control(caller, whole)
    jobs = [job for job in jobs if job.run and job.run.launched and job.run.phase < Phase.EXITED]
    if not jobs:
        raise PbsError(errors.BAD_STATE, hint="the job is not running")
    for job in jobs:
        if job.run and job.run.first_mom in txn.state.absent_since:
            raise PbsError(errors.NO_MOM, hint=f"node {job.run.first_mom} is down")
    return jobs


def _suspend_or_resume(txn: Txn, job: Job, word: str) -> None:
    assert job.run
    by, admin = job.run.suspended_by, word.startswith("admin")
    if job.state != ("R" if word.endswith("suspend") else "S") or job.run.stopping:
        raise PbsError(errors.BAD_STATE)
    if word.endswith("suspend"):
        _set_suspended(txn, job, "admin" if admin else "user")
    elif admin != (by == "admin"):
        raise PbsError(errors.WRONG_RESUME)
    else:
        try:
            resume(txn, job)
        except PbsError as error:
            txn.hints.append(f"{job.id} will resume when it can: {error.hint}")
            _set_suspended(txn, job, "scheduler")


def _set_suspended(txn: Txn, job: Job, by: Literal["", "user", "admin", "scheduler"]) -> None:
    assert job.run
    runs.advance(txn, job, replace(job.run, suspended_by=by))
    for mom in job.run.moms:
        txn.send(mom, Amend(txn.state.jobs[job.id]))
    if "admin" in (by, job.run.suspended_by):
        _review_maintenance(txn, job)


def _review_maintenance(txn: Txn, job: Job) -> None:
    """A node is in maintenance for as long as it has a job suspended with `admin-suspend`."""
    state = txn.state
    for name in {share.node for shares in job.run.placement for share in shares} if job.run else ():
        others = (state.jobs[job_id].run for job_id in state.ledger.jobs_on_node[name])
        maintenance = any(run and run.suspended_by == "admin" for run in others)
        if name in state.nodes and state.nodes[name].maintenance != maintenance:
            txn.put(replace(state.nodes[name], maintenance=maintenance, state_changed=txn.now))


def _signal_name(text: str) -> str:
    try:
        if text.isascii() and text.isdigit():
            return signal.Signals(int(text)).name
        return signal.Signals["SIG" + text.upper().removeprefix("SIG")].name
    except (KeyError, ValueError):
        raise PbsError(
            errors.UNKNOWN_SIGNAL, hint="give a name such as TERM or USR1, or its number"
        ) from None
