"""Order by `job_sort_formula`, hold back jobs under its threshold, and break ties by `job_sort_key`."""

import logging
from collections.abc import Callable
from functools import lru_cache

from pbspy.model.formula import KEYWORDS, Formula, parse_formula
from pbspy.model.values import amount
from pbspy.sched.api import Cluster, JobShape, Refusal, Setting, SortKey, Stage, hookimpl

Reader = Callable[[JobShape], float]

_OLD_NAMES = {"fair_share_perc": "fairshare_perc", "sort_priority": "job_priority"}
_FIELDS = {
    "job_priority": ("priority",),
    "eligible_time": ("accrued", "accruing_since"),
    "accrue_type": ("accruing_since",),
}
_INELIGIBLE = 1
_ELIGIBLE = 2
_EVERY_CYCLE = 0x100  # the bit of `log_events` that asks for the scores

log = logging.getLogger(__name__)


def _parse_sort_key(text: str) -> tuple[str, int]:
    """The name, and the sign that makes the first job the lowest."""
    words = text.split()
    if len(words) == 3 and words[2].upper() == "ALL":  # The period has slipped inside the quotes.
        words.pop()
    match words:
        case [name, order] if name.lower() == "preempt_priority" and order.upper() == "LOW":
            raise ValueError("jobs with a high preemption priority always go first")
        case [name, order] if order.upper() in ("HIGH", "LOW"):
            return _OLD_NAMES.get(name.lower(), name.lower()), -1 if order.upper() == "HIGH" else 1
    raise ValueError('write a resource and HIGH or LOW, as in "walltime LOW"')


JOB_SORT_KEY = Setting("job_sort_key", _parse_sort_key, ("", 0))
_parsed = lru_cache(maxsize=4)(parse_formula)


class JobOrder:
    def __init__(self) -> None:
        self._score: Reader | None = None
        self._threshold: float | None = None
        self._problems: dict[str, str] = {}
        self._reported: dict[str, str] = {}

    @hookimpl
    def settings(self) -> list[Setting[tuple[str, int]]]:
        return [JOB_SORT_KEY]

    @hookimpl
    def job_fields(self, cluster: Cluster) -> list[str]:
        names = [name for name, _ in cluster.settings(JOB_SORT_KEY)]
        if formula := _formula(cluster):
            names += sorted(formula.names)
        return [field for name in names for field in _FIELDS.get(name, ())]

    @hookimpl
    def sort_keys(self, cluster: Cluster) -> list[SortKey]:
        formula = _formula(cluster)
        self._score = score = self._scorer(formula, cluster) if formula else None
        self._threshold = cluster.scheduler.job_sort_formula_threshold
        # Without a folder, this is a simulation.
        if score and cluster.scheduler.log_events & _EVERY_CYCLE and cluster.folder:
            for shape in cluster.shapes:
                about = {"job": shape.job.id, "event": _EVERY_CYCLE}
                log.info("Formula Evaluation = %.4f", score(shape), extra=about)
        keys = [SortKey(Stage.SCORE, lambda shape: -score(shape))] if score else []
        readers = [
            (sign, self._reader(name, cluster, _subject(cluster.line_of(JOB_SORT_KEY, (name, sign)))))
            for name, sign in cluster.settings(JOB_SORT_KEY)
            if name != "preempt_priority"  # an earlier stage has sorted by it
        ]
        if readers:
            keys.append(
                SortKey(Stage.JOB, lambda shape: tuple([sign * read(shape) for sign, read in readers]))
            )
        return keys

    @hookimpl
    def steady(self) -> bool:
        return self._threshold is None or self._score is None

    @hookimpl
    def admit(self, shape: JobShape) -> Refusal | None:
        if self._threshold is None or self._score is None or self._score(shape) > self._threshold:
            return None
        culprit = f"job_sort_formula_threshold = {self._threshold:g}"
        return Refusal("Job is under job_sort_formula threshold value", culprit=culprit)

    @hookimpl
    def end_cycle(self, cluster: Cluster) -> None:
        if self._problems != self._reported:
            for subject in self._problems | self._reported:
                problem = self._problems.get(subject)
                cluster.report(subject, problem and f"{subject}: {problem}")
        self._reported = self._problems
        self._problems = {}

    def _scorer(self, formula: Formula, cluster: Cluster) -> Reader:
        readers = {name: self._reader(name, cluster, "job_sort_formula") for name in formula.names}

        def score(shape: JobShape) -> float:
            try:
                return formula.evaluate({name: read(shape) for name, read in readers.items()})
            except ArithmeticError as error:
                self._problems.setdefault("job_sort_formula", f"job {shape.job.id} scores 0: {error}")
                return 0

        return score

    def _reader(self, name: str, cluster: Cluster, subject: str) -> Reader:
        if reader := _keyword_reader(name, cluster) or _resource_reader(name, cluster):
            return reader
        self._problems[subject] = f"{name} is neither a numeric resource nor one of {', '.join(KEYWORDS)}"
        return lambda shape: 0


def _subject(line: int) -> str:
    return f"sched_config, line {line}: job_sort_key"


def _formula(cluster: Cluster) -> Formula | None:
    text = cluster.scheduler.job_sort_formula or cluster.server.job_sort_formula
    return _parsed(text) if text else None


def _keyword_reader(name: str, cluster: Cluster) -> Reader | None:
    match name:
        case "queue_priority":
            return lambda shape: shape.queue.priority or 0
        case "job_priority":
            return lambda shape: shape.job.priority
        case "eligible_time":
            return lambda shape: shape.job.eligible_time(cluster.now)
        case "accrue_type":
            return lambda shape: _INELIGIBLE if shape.job.accruing_since is None else _ELIGIBLE
    term = None if name in cluster.catalog else cluster.term(_OLD_NAMES.get(name, name))
    return (lambda shape: term(shape.job)) if term else None


def _resource_reader(name: str, cluster: Cluster) -> Reader | None:
    alike = (each for each in cluster.catalog.values() if each.name.lower() == name)
    resource = cluster.catalog.get(name) or next(alike, None)
    if resource is None or not resource.numeric:
        return None
    unit = 1024 if resource.type == "size" else 1  # PBS's formulas count sizes in kb
    return lambda shape: amount(shape.job.resources.get(resource.name)) / unit
