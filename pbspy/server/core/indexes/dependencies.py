"""The records that dependencies need besides the jobs, and who waits for whom."""

from collections import Counter
from collections.abc import Iterator

from pbspy.model.job import Dependency, Job
from pbspy.model.job_attributes import AFTER_KINDS
from pbspy.model.record import Record


class ConditionPage(Record, frozen=True):
    """A part of a long list, so that meeting or adding one condition stores only that part again.

    The job's own `depend` is the first page, and its id that page's key.
    """

    job_id: str
    position: int
    depend: tuple[Dependency, ...]

    @property
    def id(self) -> str:
        return f"{self.job_id} {self.position}"


class EndedJob(Record, frozen=True):
    """The `outline` of a finished job, kept until its dependants have heard. The history may be off."""

    job: Job

    @property
    def id(self) -> str:
        return self.job.id


def job_of(page_key: str) -> str:
    return page_key.partition(" ")[0]


class Waits:
    def __init__(self) -> None:
        # By kind, target and waiting job: the key of the page that has the condition.
        self.edges: dict[str, dict[str, dict[str, str]]] = {kind: {} for kind in AFTER_KINDS}
        self.on_subjobs: dict[str, set[Dependency]] = {}  # the conditions, by the array's number
        self.pages: dict[str, dict[int, ConditionPage]] = {}  # by job, then position
        self.counts: Counter[str] = Counter()  # of each job's conditions, but for `on`
        self.partners: Counter[str] = Counter()  # how many of those are `aftercorr`
        self.members: dict[str, dict[str, None]] = {}  # of each `runone` group
        self.started: dict[str, dict[str, None]] = {}  # those of them that are running
        self.winners: dict[str, str] = {}  # by group, the ended job that ran
        self.ended: dict[str, Job] = {}
        self.doubtful: dict[str, None] = {}  # ended jobs that may be needed no longer

    def waiting_for(self, target: str) -> Iterator[tuple[str, dict[str, str]]]:
        """Each kind of condition on exactly this job, array or subjob, with the jobs that have it."""
        for kind, targets in self.edges.items():
            if target in targets:
                yield kind, targets[target]

    def is_awaited(self, job: Job) -> bool:
        """For an array or a subjob, also if another part of the array is."""
        if job.array or job.index is not None:
            return str(job.number) in self.on_subjobs or any(self.waiting_for(job.script_id))
        return any(self.waiting_for(job.id))

    def winner_of(self, group: str | None) -> str | None:
        """A job wins once it has run, as it may be requeued till then. An array wins when it begins."""
        if group is None:
            return None
        begun = (job_id for job_id in self.started.get(group, ()) if "[]" in job_id)
        return self.winners.get(group) or next(begun, None)

    def doubt(self, job_id: str) -> None:
        if job_id in self.ended:
            self.doubtful[job_id] = None

    def update_job(self, job_id: str, old: Job | None, new: Job | None) -> None:
        before = old.depend if old else ()
        after = new.depend if new else ()
        if before is not after:
            self._update_conditions(job_id, job_id, before, after)
        if (old and old.runone) or (new and new.runone):
            self._update_member(job_id, old, new)

    def update_page(self, old: ConditionPage | None, new: ConditionPage | None) -> None:
        if page := new or old:
            self._update_conditions(
                page.job_id, page.id, old.depend if old else (), new.depend if new else ()
            )
        if new:
            self.pages.setdefault(new.job_id, {})[new.position] = new
        elif old:
            del self.pages[old.job_id][old.position]
            if not self.pages[old.job_id]:
                del self.pages[old.job_id]

    def update_ended(self, old: EndedJob | None, new: EndedJob | None) -> None:
        if old:
            del self.ended[old.id]
            self.doubtful.pop(old.id, None)
            if old.job.runone and self.winners.get(old.job.runone) == old.id:
                del self.winners[old.job.runone]
        if new:
            self.ended[new.id] = new.job
            self.doubtful[new.id] = None
            if new.job.runone:
                self.winners.setdefault(new.job.runone, new.id)

    def _update_conditions(
        self, job_id: str, key: str, before: tuple[Dependency, ...], after: tuple[Dependency, ...]
    ) -> None:
        old = {each for each in before if each.kind in self.edges}
        new = {each for each in after if each.kind in self.edges}
        for each in old - new:
            self._remove_edge(each, job_id)
        for each in new - old:
            self._add_edge(each, job_id, key)
        _count(self.counts, job_id, len(new) - len(old))

    def _add_edge(self, condition: Dependency, job_id: str, key: str) -> None:
        targets = self.edges[condition.kind]
        target = condition.target
        if target in targets:
            targets[target][job_id] = key
        else:
            targets[target] = {job_id: key}
            if "[" in target and "[]" not in target:
                self.on_subjobs.setdefault(target.partition("[")[0], set()).add(condition)
        if condition.kind == "aftercorr":
            _count(self.partners, job_id, 1)

    def _remove_edge(self, condition: Dependency, job_id: str) -> None:
        targets = self.edges[condition.kind]
        target = condition.target
        del targets[target][job_id]
        if condition.kind == "aftercorr":
            _count(self.partners, job_id, -1)
        if targets[target]:
            return
        del targets[target]
        if "[" in target and "[]" not in target:
            number = target.partition("[")[0]
            self.on_subjobs[number].remove(condition)
            if not self.on_subjobs[number]:
                del self.on_subjobs[number]
                self.doubt(f"{number}[]{target.partition(']')[2]}")
        elif target in self.ended:
            self.doubtful[target] = None

    def _update_member(self, job_id: str, old: Job | None, new: Job | None) -> None:
        if old and old.runone:
            _leave(self.started, old.runone, job_id)
            if not new or new.runone != old.runone:
                _leave(self.members, old.runone, job_id)
                if old.runone not in self.members and old.runone in self.winners:
                    self.doubt(self.winners[old.runone])
        if new and new.runone:
            self.members.setdefault(new.runone, {})[job_id] = None
            if new.run or (new.array and new.array.started is not None):
                self.started.setdefault(new.runone, {})[job_id] = None


def _count(counts: Counter[str], job_id: str, change: int) -> None:
    counts[job_id] += change
    if not counts[job_id]:
        del counts[job_id]


def _leave(groups: dict[str, dict[str, None]], group: str, job_id: str) -> None:
    if job_id in groups.get(group, ()):
        del groups[group][job_id]
        if not groups[group]:
            del groups[group]
