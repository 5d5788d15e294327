"""Shapes that cannot start need no turn: a look at what is free shows that they still cannot.

This keeps a cycle cheap behind thousands of jobs that all differ: see benchmarks/shared_nodes.py.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from pbspy.sched.api import FOREVER, Refusal
from pbspy.sched.cycle.candidate import Candidate
from pbspy.sched.fit.shortage import CONFLICT
from pbspy.sched.mirror.backlog import Shape
from pbspy.sched.policies.view import ClusterView

# Those whose answers a candidate keeps. A shape is skipped only if `victims` had none for it.
_PLACEMENT_HOOKS = "exclude_nodes", "walltime_range", "expected_duration", "next_closure", "victims"


@dataclass(slots=True)
class LastTurn:
    """What a shape's last turn found, with the `Stamps` under which each part holds."""

    candidate: Candidate | None  # None if it was not admitted, and so not tried
    hopeless: Refusal | None
    candidates_stamp: int  # for all of this record
    until: int  # when a closed period comes too near
    barred: Refusal | None
    admissions_stamp: int  # for `barred`
    misfits_stamp: int  # when it was last found not to fit
    is_short: bool = False  # its verdict is a lack of room that no plan is the cause of
    # For a verdict on room: `shortages` if it is short, and else `misfits`. None after any other verdict.
    verdict_stamp: int | None = None


class SkipCache:
    def __init__(self, view: ClusterView) -> None:
        self._view = view
        self._mirror = view.mirror
        self._stamps = view.mirror.stamps
        self._last_turns: dict[Shape, LastTurn] = {}
        self._placement_is_steady = False
        self._admit_is_steady = False

    def begin_cycle(self, shapes: Collection[Shape]) -> None:
        unsteady = self._view.policies.unsteady_hooks(self._view)
        placement_is_steady = unsteady.isdisjoint(_PLACEMENT_HOOKS)
        admit_is_steady = "admit" not in unsteady
        # A promise covers earlier answers only if it was given in the last cycle too.
        if not (placement_is_steady and self._placement_is_steady):
            self._stamps.placement_is_unsteady()
        if not (admit_is_steady and self._admit_is_steady):
            self._stamps.admit_is_unsteady()
        self._placement_is_steady = placement_is_steady
        self._admit_is_steady = admit_is_steady
        known = self._last_turns
        if len(known) > 2 * len(shapes):  # Most are of shapes that have gone.
            self._last_turns = {shape: known[shape] for shape in shapes if shape in known}

    def forget(self, shape: Shape) -> None:
        self._last_turns.pop(shape, None)

    def note_barred(self, shape: Shape, refusal: Refusal) -> None:
        last = self._last_turns.get(shape)
        if (
            last is not None
            and last.candidate is not None
            and last.candidates_stamp == self._stamps.candidates
            and last.until > self._mirror.now
        ):
            last.barred = refusal
            last.admissions_stamp = self._stamps.admissions
            last.verdict_stamp = None
        else:
            self._note(shape, None, None, refusal)

    def note_waiting(self, candidate: Candidate, hopeless: Refusal | None = None) -> None:
        """It was admitted, and is `hopeless` or else does not fit now and may preempt nothing."""
        self._note(candidate.shape, candidate, hopeless, None)

    def _note(
        self, shape: Shape, candidate: Candidate | None, hopeless: Refusal | None, barred: Refusal | None
    ) -> None:
        job = shape.job
        if not self._placement_is_steady:
            return
        # These depend on more than their shape: on their own past, or on their array.
        if job.state == "S" or job.index is not None or job.max_run_subjobs is not None:
            return
        stamps = self._stamps
        until = FOREVER if candidate is None else candidate.open_until
        last = LastTurn(
            candidate, hopeless, stamps.candidates, until, barred, stamps.admissions, stamps.misfits
        )
        if candidate is not None and hopeless is None:
            self._note_verdict(last, candidate)
        self._last_turns[shape] = last

    def _note_verdict(self, last: LastTurn, candidate: Candidate) -> None:
        verdict = candidate.shape.verdict
        last.is_short = verdict is not None and verdict.reason != CONFLICT and candidate.lacks_room()
        last.verdict_stamp = self._stamps.shortages if last.is_short else self._stamps.misfits

    def cannot_start(self, shape: Shape, may_be_planned: bool) -> bool:
        """Whether a turn would change nothing but the shape's comment. In doubt, False."""
        last = self._last_turns.get(shape)
        stamps = self._stamps
        if last is None or last.candidates_stamp != stamps.candidates or last.until <= self._mirror.now:
            return False
        if last.hopeless:
            return True
        if last.barred and self._admit_is_steady and last.admissions_stamp == stamps.admissions:
            return True
        if may_be_planned or last.candidate is None:
            return False
        if last.misfits_stamp == stamps.misfits:
            return True
        if last.is_short and last.verdict_stamp == stamps.shortages:
            return True
        if last.candidate.fits_now():
            return False
        last.misfits_stamp = stamps.misfits
        return True

    def explain(self, shape: Shape, barred: Callable[[Shape], Refusal | None]) -> None:
        """Bring up to date the verdict of a shape that `cannot_start`."""
        last = self._last_turns[shape]
        stamps = self._stamps
        if last.admissions_stamp != stamps.admissions:
            last.barred = barred(shape)
            last.admissions_stamp = stamps.admissions
        if refusal := last.barred or last.hopeless:
            shape.verdict = refusal
            last.verdict_stamp = None
        elif last.candidate and last.verdict_stamp != (stamps.shortages if last.is_short else stamps.misfits):
            shape.verdict = last.candidate.remembered_misfit()
            self._note_verdict(last, last.candidate)
