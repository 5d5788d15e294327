"""Holds each change that a transaction made against the tables in `pbspy.model.stages`."""

from pbspy.model.stages import job as jobs
from pbspy.model.stages import reservation as reservations
from pbspy.model.stages import run as runs
from pbspy.model.stages.reservation import ReservationStage, reservation_stage
from pbspy.model.stages.run import RunStage, run_stage, run_state
from pbspy.model.values import amount

# By life: the stages that it may begin in, and the steps from each.
TABLES = {
    "job": (jobs.FIRST, jobs.NEXT),
    "run": (runs.FIRST, runs.NEXT),
    "reservation": ({ReservationStage.UNCONFIRMED}, reservations.NEXT),
}


def legal_steps(life):
    """Pairs of stages. The first is None where the life begins."""
    first, following = TABLES[life]
    steps = {(None, stage) for stage in first}
    return steps | {(before, after) for before in following for after in following[before]}


_LEGAL = {life: legal_steps(life) for life in TABLES}


def check_transaction(txn):
    """Returns the steps that it took, each as the life and the two stages."""
    taken = []
    for kind, key, old, new in txn.changes():
        for life, before, after in _steps(kind, old, new):
            if before != after:
                assert (before, after) in _LEGAL[life], f"{life} {key} went from {before} to {after}"
                taken.append((life, before, after))
    for (kind, key), old in txn.before.items():
        if kind == "job" and not txn.state.quarantine_of("job", key):
            _check_job(txn.state, key, old)
    for job in txn.finished:
        assert job.state == "F" and job.id not in txn.state.jobs, f"{job.id} is both live and finished"
    return taken


def _steps(kind, old, new):
    if kind == "job" and (old or new):
        yield "job", _state_before(old, new), new.state if new else "F"
        yield from _run_steps(old.run if old else None, new.run if new else None)
    elif kind == "reservation" and (old or new):
        before = reservation_stage(old) if old else None
        yield "reservation", before, reservation_stage(new) if new else ReservationStage.OVER


def _state_before(old, new):
    if old:
        return old.state
    # A subjob waits in its array without a record, and mostly gets one by being started.
    return "Q" if new.index is not None and new.run else None


def _run_steps(old, new):
    if old and new:
        assert old.attempt == new.attempt, "a run began before the last was over"
        assert all(new.phases[mom] >= phase for mom, phase in old.phases.items()), "a phase went back"
        yield "run", run_stage(old), run_stage(new)
    elif old:
        yield "run", run_stage(old), RunStage.OVER
    elif new:
        yield "run", None, run_stage(new)


def _check_job(state, job_id, old):
    """Whatever costs no more to check than the change itself did."""
    job = state.jobs.get(job_id)
    holds_nodes = bool(job and job.run and job.run.holds_nodes)
    assert (job_id in state.ledger.claims) == holds_nodes, f"the ledger is wrong about {job_id}"
    if job is None:
        return
    assert (job.run is not None) == (job.state in jobs.WITH_A_RUN), f"{job.id} is in state {job.state}"
    if job.run:
        assert run_stage(job.run) is not RunStage.OVER, f"the run of {job.id} is over, but still there"
        assert runs.settled(job.run) == job.run, f"the run of {job.id} stopped half-way"
        assert (job.state, job.substate) == run_state(job.run), f"{job.id} does not show its run's stage"
        assert job.run.attempt == job.attempts
        assert job_id in state.jobs_of_mom[job.run.first_mom]
    if _uses_cpus(job) and not _uses_cpus(old):
        for name in state.ledger.claims[job_id].on_nodes:
            has = state.nodes[name].available.get("ncpus")
            used = amount(state.ledger.on_node[name].get("ncpus"))
            assert has is None or used <= has, f"{job_id} took cpus of {name} that others have"


def _uses_cpus(job):
    return bool(job and job.run and job.run.holds_nodes and not job.run.suspended_by)
