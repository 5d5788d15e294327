"""The records of fanouts, and the order in which they are worked on."""

from bisect import insort
from collections import Counter, OrderedDict, deque
from typing import NamedTuple

from pbspy.model.attributes import Change, Role
from pbspy.model.indices import IndexSet
from pbspy.model.job import AbortCause, Dependency, Job
from pbspy.model.record import Record


class Step(Record, frozen=True, tag=True):
    """What a fanout does to each job. It is stored under the name of its class."""


class Review(Step, frozen=True):
    """Of those that wait for the subject or, with `indices`, for those of its subjobs."""

    indices: IndexSet | None = None
    only_started: bool = False


class Recheck(Step, frozen=True):
    """Of all that the subject waits for."""


class Pairing(Step, frozen=True):
    """Of some of the subject's subjobs with those of an `aftercorr` partner."""

    partner: str
    indices: IndexSet
    is_final: bool = False  # the partner has finished, and these are the last


class Arbitration(Step, frozen=True):
    """Of the members of a `runone` group, after one of them has started or stopped."""


class Linking(Step, frozen=True):
    """The jobs that the subject, or one of its subjobs, named with `before` come to wait for that."""

    condition: Dependency
    job_ids: tuple[str, ...]


class Joining(Step, frozen=True):
    """Jobs come into a `runone` group."""

    job_ids: tuple[str, ...]


class Inheriting(Step, frozen=True):
    """Subjobs are held, released or deleted as their array's dependencies now say."""

    indices: IndexSet | None = None


class Holding(Step, frozen=True):
    added: str = ""
    removed: str = ""
    overrules: bool = False  # the dependencies


class Altering(Step, frozen=True):
    role: Role
    changes: tuple[Change, ...]
    from_hooks: tuple[Change, ...]


class Moving(Step, frozen=True):
    """Subjobs take their array's queue and rank."""

    forced: bool = False


class Skipping(Step, frozen=True):
    """Pending subjobs are deleted."""

    indices: IndexSet


class Deleting(Step, frozen=True):
    """Subjobs that have a record are deleted: by somebody, or else by the server."""

    indices: IndexSet | None = None
    by: str = ""
    force: bool = False
    mail: bool = True
    forget: bool = False
    cause: AbortCause | None = None
    reason: str = ""


class Accruing(Step, frozen=True):
    """Every job's clock of eligible time follows `eligible_time_enable`."""


Decided = Linking | Joining | Inheriting | Holding | Altering | Moving | Skipping | Deleting
Observed = Review | Recheck | Pairing | Arbitration | Accruing


class Line(NamedTuple):
    """Fanouts that are done in the order in which they came.

    Those that carry out a decision about the subject do not queue behind those that look at what has
    happened, of which other users' jobs can cause any number.
    """

    subject: str
    decided: bool


class Fanout(Record, frozen=True):
    position: int
    subject: str  # a job, an array or a `runone` group; or nothing, for the whole server
    step: Decided | Observed
    done_to: str | None = None  # the last id that was dealt with

    @property
    def id(self) -> str:
        return str(self.position)

    @property
    def line(self) -> Line:
        return Line(self.subject, isinstance(self.step, Decided))


class FanoutIndex:
    def __init__(self) -> None:
        self.lines: OrderedDict[Line, list[int]] = OrderedDict()  # positions; the lines take turns
        self.named: Counter[str] = Counter()  # the jobs that are yet to be linked, or to join a group
        self.last_position = 0
        self.untried: deque[int] = deque()  # added by the transaction under way
        self.members: dict[int, list[str]] = {}  # of those that are begun, in order

    def update(self, old: Fanout | None, new: Fanout | None) -> None:
        if new and not old:
            insort(self.lines.setdefault(new.line, []), new.position)
            self.last_position = max(self.last_position, new.position)
            self.named.update(_named(new))
        elif old and not new:
            self.lines[old.line].remove(old.position)
            if not self.lines[old.line]:
                del self.lines[old.line]
            self.members.pop(old.position, None)
            for job_id in _named(old):
                self.named[job_id] -= 1
                if not self.named[job_id]:
                    del self.named[job_id]

    def is_changing(self, subject: str) -> bool:
        """Whether a decision about it has yet to be carried out."""
        return Line(subject, True) in self.lines or subject in self.named

    def is_linking(self, whole: Job) -> bool:
        """Whether others may yet come to wait for this job or array."""
        return bool(self.named) and Line(whole.id, True) in self.lines


def _named(fanout: Fanout) -> tuple[str, ...]:
    return fanout.step.job_ids if isinstance(fanout.step, Linking | Joining) else ()
