"""Changes that would start a job now. Each is tried in a cycle of its own."""

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial

from pbspy.model.decisions import Changes, Question, QuestionKind
from pbspy.model.inquiry import Cures, Findings
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.sched.core import Core
from pbspy.sched.why.rehearsal import ended, nodes_given, rehearse

SEARCH_SECONDS = 15


class _CureSearch:
    def __init__(self, core: Core, job: Job) -> None:
        self._core = core
        self._job = job
        self._deadline = time.monotonic() + SEARCH_SECONDS
        self.complete = True

    def nodes(self, changes: Changes) -> tuple[str, ...]:
        if time.monotonic() > self._deadline:
            self.complete = False
            return ()
        return rehearse(self._core, partial(nodes_given, self._core, self._job, changes), tuple[str, ...])

    def first(self, count: int, changes: Callable[[int], Changes]) -> int | None:
        """Of ever larger changes, the first that starts the job. Whatever is returned has been tried."""
        if not count or not self.nodes(changes(count - 1)):
            return None
        return bisect_left(range(count - 1), True, key=lambda at: bool(self.nodes(changes(at))))


def find_cures(core: Core, job: Job, ladders: Sequence[Sequence[Job]], findings: Findings) -> Cures:
    search = _CureSearch(core, job)
    rungs = tuple(search.first(len(ladder), partial(_altered, ladder)) for ladder in ladders)
    nodes = _nodes_to_resume(core, search)
    if nodes or any(rung is not None for rung in rungs):
        return Cures(rungs, nodes, complete=search.complete)
    # These two are at others' expense, or lose work.
    jobs = _jobs_to_end(core, job, findings, search)
    qrun = bool(search.nodes(Changes(questions=(Question(0, QuestionKind.RUN, job.id),))))
    return Cures(rungs, (), jobs, qrun, search.complete)


def _altered(ladder: Sequence[Job], rung: int) -> Changes:
    return Changes(jobs=(ladder[rung],))


def _nodes_to_resume(core: Core, search: _CureSearch) -> tuple[str, ...]:
    offline = {node.name: replace(node, offline=False) for node in core.mirror.nodes.values() if node.offline}
    given = search.nodes(Changes(nodes=tuple(offline.values()))) if offline else ()
    needed = tuple(name for name in given if name in offline)
    # Jobs that are ahead of it may take those, unless the others come back as well.
    if needed and search.nodes(Changes(nodes=tuple(offline[name] for name in needed))):
        return needed
    return tuple(offline) if given else ()


def _jobs_to_end(core: Core, job: Job, findings: Findings, search: _CureSearch) -> tuple[str, ...]:
    running = core.mirror.known_jobs.running
    now = core.mirror.now
    holders = [running[each.id] for each in findings.obstacles if each.id in running]
    own = [ended(other, now) for other in holders if other.owner == job.owner and other.number != job.number]
    own.sort(key=lambda other: other.run.started if other.run else 0, reverse=True)
    last = search.first(len(own), lambda at: Changes(ended_jobs=tuple(own[: at + 1])))
    return () if last is None else tuple(other.id for other in own[: last + 1])
