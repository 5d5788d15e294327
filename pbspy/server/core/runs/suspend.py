"""Reaching into a running job: signals, messages, suspension and preemption."""

import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.model.orders import Amend, Signal, Write
from pbspy.model.preempt_order import PreemptMethod, preempt_methods
from pbspy.model.record import replace
from pbspy.model.run import Run
from pbspy.model.site import Rules
from pbspy.model.stages.job import is_running, is_suspended
from pbspy.model.stages.run import WITH_PROCESSES, run_stage
from pbspy.server.core.access import Caller, require, require_control
from pbspy.server.core.indexes.placements import by_node
from pbspy.server.core.jobs import accounting, delete
from pbspy.server.core.lookup import running_jobs
from pbspy.server.core.runs import progress, start
from pbspy.server.core.state import State
from pbspy.server.core.txn import JobNews, Txn

MAX_MESSAGE = 65536
RESUME_RETRY_SECONDS = 30
_STANDARD_ERROR = 2
_IFL_LETTERS: dict[PreemptMethod, str] = {"suspend": "S", "requeue": "Q", "delete": "D"}
_SUSPENSIONS = ("suspend", "resume", "admin-suspend", "admin-resume")


class Errand(NamedTuple):
    """What a request does to each of some jobs. An array may have too many for one transaction."""

    jobs: list[Job]
    applies_to: Callable[[Job], bool]
    action: Callable[[Txn, Job], None]


def send_signal(txn: Txn, caller: Caller, job_id: str, name: str) -> Errand | None:
    """Returns what is left to `go_on` with."""
    return go_on(txn, _signalling(txn.state, caller, job_id, name))


def send_message(txn: Txn, caller: Caller, job_id: str, streams: int, text: str) -> Errand | None:
    if len(text) > MAX_MESSAGE or streams not in (0, 1, 2, 3):
        raise PbsError(errors.INVALID_REQUEST, hint=f"a message may have at most {MAX_MESSAGE} characters")
    if streams == 0:
        streams = _STANDARD_ERROR
    write = partial(_write, streams=streams, text=text.encode(errors="surrogateescape"))
    return go_on(txn, Errand(_reachable(txn.state, caller, job_id), _has_processes, write))


def go_on(txn: Txn, errand: Errand) -> Errand | None:
    for position, chosen in enumerate(errand.jobs):
        if txn.is_full:
            return errand._replace(jobs=errand.jobs[position:])
        job = txn.state.jobs.get(chosen.id)
        if job and job.run and job.attempts == chosen.attempts and errand.applies_to(job):
            errand.action(txn, job)
            txn.count_work(len(job.run.phases))
    return None


def preempt(txn: Txn, caller: Caller, job: Job, how: PreemptMethod) -> None:
    if not is_running(job) or (how == "requeue" and not job.rerunnable):
        raise PbsError(errors.BAD_STATE)
    if how == "suspend":
        _suspend(txn, job, "scheduler")
    elif how == "requeue":
        progress.stop(txn, job, "requeue")
    else:
        delete.delete(txn, caller, job.id)


def preempt_in_order(txn: Txn, caller: Caller, job: Job) -> str:
    """By the first method of `preempt_order` that works. Returns IFL's letter for it, or 000."""
    for how in preempt_methods(txn.state.scheduler.preempt_order, job, txn.now):
        with suppress(PbsError):
            preempt(txn, caller, job, how)
            return _IFL_LETTERS[how]
    return "000"


def resume(txn: Txn, job: Job) -> None:
    """Refused while others have the job's resources, or if the rest of it would reach into a reservation."""
    assert job.run
    if not is_suspended(job) or txn.state.closing:
        raise PbsError(errors.BAD_STATE, hint="it is being stopped")
    run = job.run.resumed(txn.now)
    in_maintenance = job.run.suspended_by == "admin"
    start.check_fits(txn.state, txn.now, replace(job, run=run), in_maintenance=in_maintenance)
    _store(txn, job, run)


def follow(txn: Txn, event: JobNews) -> None:
    if event.what not in ("ended", "requeued"):
        return
    before = txn.before.get(("job", event.job.id))
    if before and before.run and before.run.suspended_by == "admin":
        _review_maintenance(txn, before.run)


def keep_suspended(txn: Txn, job: Job, *, by_admin: bool) -> None:
    """A hook has refused to resume it. Without a pause, the scheduler would try again without end."""
    if job.run and is_running(job):
        run = job.run.suspended("admin" if by_admin else "user", txn.now)
        _store(txn, job, run if by_admin else replace(run, resume_after=txn.now + RESUME_RETRY_SECONDS))


def end_pause(txn: Txn, job: Job) -> None:
    """The time that `keep_suspended` has set is over."""
    if is_suspended(job):
        _suspend(txn, job, "scheduler")


def _signalling(state: State, caller: Caller, job_id: str, name: str) -> Errand:
    """Of an array, the subjobs that are in the wrong state for it are passed over."""
    jobs = _reachable(state, caller, job_id)
    word = name.lower()
    if word in ("0", "null", "signull"):  # which only asks whether the job runs
        return Errand([], _has_processes, lambda txn, job: None)
    if word not in _SUSPENSIONS:
        return Errand(jobs, _has_processes, partial(_signal, name=_signal_name(name)))
    require(caller, Role.OPERATOR)
    applies_to = partial(_takes, word=word)
    if not any(map(applies_to, jobs)):
        is_wrong_resume = word.endswith("resume") and any(map(is_suspended, jobs))
        raise PbsError(errors.WRONG_RESUME if is_wrong_resume else errors.BAD_STATE)
    if word.endswith("suspend"):
        return Errand(jobs, applies_to, partial(_suspend, by="user" if word == "suspend" else "admin"))
    return Errand(jobs, applies_to, _resume_when_possible if word == "resume" else _admin_resume)


def _reachable(state: State, caller: Caller, job_id: str) -> list[Job]:
    whole, jobs = running_jobs(state, job_id)
    require_control(caller, whole)
    jobs = list(filter(_has_processes, jobs))
    if not jobs:
        raise PbsError(errors.BAD_STATE, hint="the job is not running")
    for job in jobs:
        if job.run and job.run.first_mom in state.absent_since:
            raise PbsError(errors.NO_MOM, hint=f"node {job.run.first_mom} is down")
    return jobs


def _has_processes(job: Job) -> bool:
    return job.run is not None and run_stage(job.run) in WITH_PROCESSES


def _takes(job: Job, word: str) -> bool:
    if word.endswith("suspend"):
        return is_running(job)
    if not job.run or not is_suspended(job):
        return False
    if job.run.suspended_by == "admin":
        return word == "admin-resume"
    return word == "resume"


def _signal(txn: Txn, job: Job, name: str) -> None:
    assert job.run
    for mom in job.run.moms:
        txn.send(mom, Signal(job.run_id, name))


def _write(txn: Txn, job: Job, streams: int, text: bytes) -> None:
    assert job.run
    txn.send(job.run.first_mom, Write(job.run_id, streams, text))
    txn.count_work(len(text) // 4096)


def _suspend(txn: Txn, job: Job, by: Literal["user", "admin", "scheduler"]) -> None:
    assert job.run
    _store(txn, job, replace(job.run.suspended(by, txn.now), resume_after=None))


def _resume_when_possible(txn: Txn, job: Job) -> None:
    """As in PBS, the scheduler resumes it, and so run limits, closed periods and policies all count."""
    _suspend(txn, job, "scheduler")
    if not txn.state.server.scheduling:
        txn.hints.append("a job resumes only once scheduling is on")


def _admin_resume(txn: Txn, job: Job) -> None:
    """At once if nothing speaks against it, for the scheduler keeps off nodes that are in maintenance."""
    state = txn.state
    obstacle = "the scheduler must check its run limits"
    if not (_has_run_limits(state.server) or _has_run_limits(state.queues[job.queue])):
        try:
            resume(txn, job)
            return
        except PbsError as error:
            obstacle = error.hint
    txn.hints.append(f"{job.id} will resume when it can: {obstacle}")
    _suspend(txn, job, "scheduler")


def _has_run_limits(rules: Rules) -> bool:
    counts = rules.max_running, rules.max_user_run, rules.max_group_run
    tables = rules.max_run, rules.max_run_res, rules.max_user_res, rules.max_group_res
    return any(count is not None for count in counts) or any(tables)


def _store(txn: Txn, job: Job, run: Run) -> None:
    assert job.run
    is_new_suspension = run.suspended_by and not job.run.suspended_by
    if is_new_suspension:
        run = replace(run, frees_only=txn.state.server.restrict_res_to_release_on_suspend)
    progress.advance(txn, job, run)
    if is_new_suspension:
        accounting.suspended(txn, txn.state.jobs[job.id])
    elif job.run.suspended_by and not run.suspended_by:
        accounting.resumed(txn, job)
    for mom in run.moms:
        txn.send(mom, Amend(txn.state.jobs[job.id]))
    if "admin" in (run.suspended_by, job.run.suspended_by):
        _review_maintenance(txn, run)


def _review_maintenance(txn: Txn, run: Run) -> None:
    """A node is in maintenance for as long as it has a job suspended with `admin-suspend`."""
    state = txn.state
    for name in by_node(run.placement):
        maintenance = state.ledger.admin_suspended[name] > 0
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
