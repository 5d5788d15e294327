"""Keeping jobs away from a MOM on which they cannot start: see "When a job cannot start" in docs/mom.md.

A failed start bars that user's jobs from that MOM, and has the MOM make trial starts until one works.
Whether the MOM's nodes go offline follows from the setbacks that it has: see `conditions.unfitness`.
"""

from collections.abc import Iterator

from pbspy.model.job import Job
from pbspy.model.node import Mom, Setback
from pbspy.model.orders import Check, Checked
from pbspy.model.record import replace
from pbspy.model.run import Fault
from pbspy.model.software import Capability
from pbspy.server.core import quarantine
from pbspy.server.core.site import conditions
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

FIRST_PAUSE = 5
LONGEST_PAUSE = 600
PAUSE_AFTER_HOOK = 1
LONGEST_CHECK_INTERVAL = 20
# By then a job gets another try, whatever the trials say: it may need less than they do.
LIFETIME = 3600
MAX_CAUSE = 300
MAX_PROBLEMS = 20


def note_failure(txn: Txn, name: str, job: Job, fault: Fault, cause: str) -> None:
    assert job.run
    state = txn.state
    mom = state.moms.get(name)
    if mom is None:
        return
    old = mom.setbacks.get(job.user)
    if old and old.barring:
        return  # one of several that were sent together
    setback = Setback(cause=one_line(cause) or "a hook refused the job", since=txn.now)
    if fault == "hook":
        # A site's own decision is tried again at once, as in PBS, but on another MOM if one has room.
        if len(state.moms) > 1:
            setback = replace(setback, pause=PAUSE_AFTER_HOOK, by_hook=True)
            _store(txn, mom, mom.setbacks | {job.user: setback})
        return
    setback = replace(
        setback,
        pause=min(max(2 * old.pause, FIRST_PAUSE), LONGEST_PAUSE) if old else FIRST_PAUSE,
        group=job.group,
        at_home=job.run.first_mom == name and not job.workdir and not job.sandbox,
    )
    if fault == "node":
        setback = replace(setback, evidence=(old.evidence if old else "") or "suspected")
    if mom.software.can(Capability.TRIAL_STARTS):
        setback = _checked(txn, name, job.user, setback)
    _store(txn, mom, mom.setbacks | {job.user: setback})


def note_start(txn: Txn, name: str, user: str) -> None:
    """That speaks for this MOM, and against the others on which the user's jobs have failed."""
    for mom in [txn.state.moms[each] for each in txn.state.troubled_moms]:
        setback = mom.setbacks.get(user)
        if mom.name == name:
            kept = {who: each for who, each in mom.setbacks.items() if each.barring or who != user}
            _store(txn, mom, {who: replace(each, evidence="") for who, each in kept.items()})
        elif setback and setback.by_hook:
            _store(txn, mom, {who: each for who, each in mom.setbacks.items() if who != user})
        elif setback and setback.evidence == "suspected":
            _store(txn, mom, mom.setbacks | {user: replace(setback, evidence="proven")})


def on_checked(txn: Txn, name: str, checked: Checked) -> None:
    mom = txn.state.moms.get(name)
    if mom is None:
        return
    setbacks = dict(mom.setbacks)
    if not checked.node_problem:
        setbacks.pop("", None)
    elif "" not in setbacks:
        setbacks[""] = Setback(cause=one_line(checked.node_problem), since=txn.now, check_at=txn.now + 1)
    if (setback := setbacks.get(checked.user)) and checked.user and not checked.problem:
        setbacks[checked.user] = _aged(txn, replace(setback, check_at=None))
    _store(txn, mom, setbacks)


def review(txn: Txn) -> None:
    """Ask for the trials that are due, and lift the bars whose time is up."""
    state = txn.state
    present = (name for name in state.troubled_moms if name not in state.absent_since)
    moms = (state.moms[name] for name in present if not state.quarantine_of("mom", name))
    due = (mom for mom in moms if any(_next_step(each) <= txn.now for each in mom.setbacks.values()))
    for mom in list(txn.portion(due)):
        with quarantine.contained(txn, "mom", mom.name):
            reviewed = {user: _reviewed(txn, mom, user, setback) for user, setback in mom.setbacks.items()}
            _store(txn, mom, {user: setback for user, setback in reviewed.items() if setback})


def forgive(txn: Txn, name: str) -> None:
    """An admin says that the node works."""
    if name in txn.state.troubled_moms:
        _store(txn, txn.state.moms[name], {})


def barred_users(mom: Mom | None) -> dict[str, str]:
    """For the scheduler, each with the cause."""
    setbacks = mom.setbacks if mom else {}
    return {user: setback.cause for user, setback in setbacks.items() if user and setback.barring}


def unfit_moms(state: State) -> dict[str, str]:
    """Those on which nothing can start, each with the cause."""
    causes = {name: conditions.unfitness(state.moms[name]) for name in state.troubled_moms}
    return {name: cause for name, cause in causes.items() if cause is not None}


def problems(state: State) -> list[str]:
    """For the health report."""
    lines = list(_problems(state))
    if len(lines) > MAX_PROBLEMS:
        lines[MAX_PROBLEMS:] = [f"jobs cannot start on {len(lines) - MAX_PROBLEMS} more nodes"]
    return lines


def _problems(state: State) -> Iterator[str]:
    unfit = unfit_moms(state)
    for name, cause in unfit.items():
        yield f"no job can start on {name}: {cause}; it is offline, and returns by itself once that is mended"
    for name in state.troubled_moms:
        setbacks = [each for each in state.moms[name].setbacks.values() if each.barring and each.evidence]
        # One user's failure may be her own, until a job of hers starts elsewhere.
        if name not in unfit and (len(setbacks) > 1 or any(each.evidence == "proven" for each in setbacks)):
            yield f"the last jobs that were sent to {name} could not start there: {setbacks[0].cause}"


def _next_step(setback: Setback) -> int:
    if setback.check_at is not None:
        return setback.check_at
    return setback.since + (setback.pause if setback.barring else 2 * LIFETIME)


def _reviewed(txn: Txn, mom: Mom, user: str, setback: Setback) -> Setback | None:
    if _next_step(setback) > txn.now:
        return setback
    if setback.check_at is None:
        return _aged(txn, setback) if setback.barring and not setback.by_hook else None
    makes_trials = mom.software.can(Capability.TRIAL_STARTS)
    if not makes_trials or (user and txn.now >= setback.since + LIFETIME):
        return replace(setback, barring=False, check_at=None) if user else None
    return _checked(txn, mom.name, user, setback)


def _aged(txn: Txn, setback: Setback) -> Setback:
    """It is remembered when the bar is lifted, so that the next pause is longer."""
    return replace(setback, barring=setback.barring and txn.now < setback.since + setback.pause)


def _checked(txn: Txn, mom: str, user: str, setback: Setback) -> Setback:
    txn.send(mom, Check(user, setback.group, setback.at_home))
    interval = min(max(1, (txn.now - setback.since) // 4), LONGEST_CHECK_INTERVAL)
    return replace(setback, check_at=txn.now + interval)


def _store(txn: Txn, old: Mom, setbacks: dict[str, Setback]) -> None:
    if setbacks == old.setbacks:
        return
    mom = replace(old, setbacks=setbacks)
    is_turned = (conditions.unfitness(mom) is None) != (conditions.unfitness(old) is None)
    txn.put(mom, lazily=not is_turned and barred_users(mom) == barred_users(old))
    if is_turned:
        conditions.pass_on(txn, mom.name)


def one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[:MAX_CAUSE].split())))
