"""From the dependencies that a user gave to the jobs that they name."""

from collections.abc import Iterable, Sequence

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Dependency, Job, JobName
from pbspy.model.job_attributes import BEFORE_KINDS, MAX_DEPENDENCIES
from pbspy.server.core.access import Caller, require_control
from pbspy.server.core.jobs.dependencies.fates import MET_BY, OVER, Fate, fate_of, outline
from pbspy.server.core.lookup import by_number, parse_id
from pbspy.server.core.state import State

# A list up to this long is looked up by the rule that uses it.
SHORT_LIST = 500


class Targets:
    """A long list is looked up ahead of its rule, a part at a time, and the rule allows for changes since.

    `finished` must then have each job that ends in the meantime.
    """

    def __init__(self, given: Sequence[Dependency], finished: Iterable[Job] = ()) -> None:
        self.given = given
        self.finished: dict[int, Job] = {}
        self.note_finished(finished)
        self.looked_up = 0
        self.after: dict[Dependency, int] = {}  # those that are not met, with their target's number
        self.before: dict[str, dict[str, None]] = {}  # by the kind of condition that they get
        self.runone: dict[str, None] = {}
        self.expected = 0  # `on`
        self.has_partner = False
        self.unmeetable = ""  # if one can never be met, the reason

    def note_finished(self, jobs: Iterable[Job]) -> None:
        self.finished.update({job.number: outline(job) for job in jobs if job.index is None})

    def afresh(self) -> "Targets":
        return Targets(self.given, self.finished.values())

    def look_up(self, state: State, caller: Caller, job: Job, count: int | None = None) -> None:
        """The next so many, or all that are left."""
        for each in self.given[self.looked_up : None if count is None else self.looked_up + count]:
            if each.kind == "on":
                self.expected = max(self.expected, int(each.target))
            else:
                self._look_up(state, caller, job, each)
            self.looked_up += 1

    def _look_up(self, state: State, caller: Caller, job: Job, each: Dependency) -> None:
        name = name_in(state, each)
        whole = name and (by_number(state, name.number) or self.finished.get(name.number))
        if not name or not whole or not _has(whole, name):
            self.unmeetable = f"Dependency {each.kind}:{each.target} cannot be met: Unknown Job Id"
            return
        target = whole.id if name.index is None else whole.subjob_id(name.index)
        if target == job.id or (whole.number == job.number and None in (job.index, name.index)):
            raise PbsError(errors.INVALID_REQUEST, hint="a job cannot depend on itself")
        fate = fate_of(state, whole, name.index)
        if each.kind in BEFORE_KINDS and fate in OVER:
            self._note_failure(each.kind, target)
        elif each.kind in BEFORE_KINDS:
            if self.unmeetable:
                return  # The job will be deleted, so no other is made to wait for it.
            _require_waiting(state, caller, whole, target)
            self.before.setdefault(each.kind.replace("before", "after"), {})[target] = None
        elif each.kind == "runone":
            self._add_rival(state, caller, whole, target, fate)
        elif each.kind == "aftercorr":
            self._add_partner(job, whole, name)
        elif not _is_met(each.kind, fate):
            self.after[each if each.target == target else Dependency(each.kind, target)] = whole.number
            if fate in OVER:
                self._note_failure(each.kind, target)

    def _add_rival(self, state: State, caller: Caller, whole: Job, target: str, fate: Fate) -> None:
        group = state.jobs[target].runone if target in state.jobs else None
        if fate in (Fate.SUCCEEDED, Fate.FAILED) or state.waits.winner_of(group):
            self._note_failure("runone", target)
        elif fate not in OVER:
            require_control(caller, whole)
            self.runone[target] = None

    def _add_partner(self, job: Job, other: Job, name: JobName) -> None:
        mine = job.array
        theirs = other.array
        if not (mine and theirs and name.index is None and _covers(other, job)):
            hint = "aftercorr ties an array to another one that has all of its indices"
            raise PbsError(errors.BAD_DEPENDENCY, hint=hint)
        if other.finished and not theirs.failed and not theirs.deleted:
            return
        if other.finished and len(theirs.failed) + len(theirs.deleted) == len(theirs.indices):
            self.unmeetable = "No subjob of the array that it depends on succeeded"
        self.after[Dependency("aftercorr", other.id)] = other.number
        self.has_partner = True

    def _note_failure(self, kind: str, target: str) -> None:
        self.unmeetable = f"Dependency {kind}:{target} cannot be met: Finished job did not satisfy dependency"


def name_in(state: State, condition: Dependency) -> JobName | None:
    """None for a count, and for a job of another server."""
    try:
        return None if condition.kind == "on" else parse_id(state, condition.target)
    except PbsError:
        return None


def _is_met(kind: str, fate: Fate) -> bool:
    # As in PBS, a dropped job takes only those with it that were already waiting.
    return fate in MET_BY[kind] or (kind == "afterany" and fate == Fate.DROPPED)


def _has(whole: Job, name: JobName) -> bool:
    if name.inside is None:
        return True
    return bool(whole.array and (name.index is None or name.index in whole.array.indices))


def _covers(other: Job, job: Job) -> bool:
    assert job.array and other.array
    mine = job.array.indices
    theirs = other.array.indices
    return mine == theirs or len(mine & theirs) == len(mine)


def _require_waiting(state: State, caller: Caller, whole: Job, target: str) -> None:
    require_control(caller, whole)
    if target in state.jobs and state.jobs[target].run:
        raise PbsError(errors.BAD_DEPENDENCY, hint=f"{target} has already started")
    if state.waits.counts[target] >= MAX_DEPENDENCIES:
        raise PbsError(
            errors.BAD_DEPENDENCY, hint=f"{target} may depend on at most {MAX_DEPENDENCIES} others"
        )
