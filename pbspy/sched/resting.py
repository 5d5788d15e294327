"""Shapes that cannot start need no turn: a look at what is free shows that they still cannot.

This keeps a cycle cheap behind thousands of jobs that all differ: see benchmarks/shared_nodes.py.
"""

from collections.abc import Callable
from dataclasses import dataclass

from pbspy.sched.api import FOREVER, Refusal
from pbspy.sched.backlog import Shape
from pbspy.sched.plans import Plans
from pbspy.sched.shortage import CONFLICT
from pbspy.sched.trial import Trial
from pbspy.sched.view import View

# Those whose answers a trial keeps. A shape rests only if `victims` had none for it.
_TRIAL_HOOKS = "exclude_nodes", "walltime_range", "expected_duration", "next_closure", "victims"


@dataclass(slots=True)
class Rest:
    """What a shape's last turn found. Each `Resting` counter is kept with what was found at that count."""

    era: int
    until: int
    trial: Trial | None  # None if it was not admitted, and so not tried
    hopeless: Refusal | None
    barred: Refusal | None
    admission: int
    lacked_room: int
    explained: int
    short: bool = False  # when it was explained, no plan was what kept it out


class Resting:
    """Within a cycle, what is free only shrinks until `Mirror.relief` rises."""

    def __init__(self, view: View, plans: Plans) -> None:
        self._view, self._mirror, self._plans = view, view.mirror, plans
        self._era = 0  # rises when what a trial keeps may be out of date
        self._admission = 0  # when `admit` may answer otherwise
        self._room = 0  # when a job that did not fit might
        self._relieved = 0  # `_room` when more than a plan last came free
        self._seen: tuple[object, ...] = (None,) * 4
        self._steady_trials = self._steady_admission = False

    def begin_cycle(self) -> None:
        restless = self._view.policies.restless_hooks(self._view)
        trials, admission = restless.isdisjoint(_TRIAL_HOOKS), "admit" not in restless
        self._era += not (trials and self._steady_trials)
        self._admission += not (admission and self._steady_admission)
        self._steady_trials, self._steady_admission = trials, admission
        self.catch_up()

    def catch_up(self) -> None:
        """After anything that may have started or stopped a job, or withdrawn a plan."""
        mirror, seen = self._mirror, self._seen
        site = mirror.settings, mirror.layout, mirror.table.usable
        self._seen = site, mirror.roster.turnover, mirror.relief, self._plans.withdrawn
        self._era += self._seen[0] != seen[0]
        self._admission += self._seen[1] != seen[1]
        self._room += self._seen[2:] != seen[2:]
        if self._seen[2] != seen[2]:
            self._relieved = self._room

    def note_barred(self, shape: Shape, refusal: Refusal) -> None:
        rest = shape.rest
        if rest and rest.trial and rest.era == self._era and rest.until > self._mirror.now:
            self.catch_up()
            rest.barred, rest.admission, rest.explained = refusal, self._admission, -1
        else:
            self._note(shape, None, None, refusal)

    def note_waiting(self, trial: Trial, hopeless: Refusal | None = None) -> None:
        """It was admitted, and is `hopeless` or else does not fit now and may preempt nothing."""
        self._note(trial.shape, trial, hopeless, None)

    def _note(
        self, shape: Shape, trial: Trial | None, hopeless: Refusal | None, barred: Refusal | None
    ) -> None:
        job = shape.job
        # Those depend on more than their shape: on their own past, or on their array.
        if self._steady_trials and job.state != "S" and job.index is None and job.max_run_subjobs is None:
            self.catch_up()
            until = trial.open_until if trial else FOREVER
            room = self._room
            shape.rest = Rest(self._era, until, trial, hopeless, barred, self._admission, room, room)
            shape.rest.short = trial is not None and not hopeless and _is_short(trial)

    def cannot_start(self, shape: Shape, may_be_planned: bool) -> bool:
        """Whether a turn would change nothing but the shape's comment. In doubt, False."""
        rest = shape.rest
        if rest is None or rest.era != self._era or rest.until <= self._mirror.now:
            return False
        if rest.hopeless or (rest.barred and self._steady_admission and rest.admission == self._admission):
            return True
        if may_be_planned or rest.trial is None:
            return False
        if rest.lacked_room != self._room and not (rest.short and rest.explained >= self._relieved):
            if rest.trial.fits_now():
                return False
            rest.lacked_room = self._room
        return True

    def explain(self, shape: Shape, barred: Callable[[Shape], Refusal | None]) -> None:
        """Bring up to date the verdict of a shape that `cannot_start`."""
        rest = shape.rest
        assert rest
        if rest.admission != self._admission:
            rest.admission, rest.barred = self._admission, barred(shape)
        if refusal := rest.barred or rest.hopeless:
            shape.verdict, rest.explained = refusal, -1
        elif rest.trial and rest.explained < (self._relieved if rest.short else self._room):
            shape.verdict, rest.explained = rest.trial.misfit_since(self._plans.withdrawn), self._room
            rest.short = _is_short(rest.trial)


def _is_short(trial: Trial) -> bool:
    verdict = trial.shape.verdict
    return verdict is not None and verdict.reason != CONFLICT and trial.lacks_room()
