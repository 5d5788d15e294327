"""What the server and the scheduler say to each other.

The scheduler sends `Query`; the server answers with `Changes` as soon as anything has changed
since its last answer, or a question waits. The first answer on a connection holds everything.
During a cycle the scheduler sends any number of `Decisions`, which get no reply: the server acts
on them before it answers the next `Query`. That answer holds every job that a decision
named, whether or not it was accepted, so the scheduler can drop what it had assumed.
A start whose runjob hooks are still running is shown as made, and the job comes again when they end.
An idle scheduler is sent empty `Changes` every few seconds, so that its silence means something.
"""

from enum import StrEnum

from pbspy.model.chunks import Placement
from pbspy.model.inquiry import Findings, Inquiry, Standing
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.preempt_order import PreemptMethod
from pbspy.model.record import Message, Record
from pbspy.model.reservation import Confirm, Reservation, Schedule
from pbspy.model.resources import Resource
from pbspy.model.site import Queue, Scheduler, Server
from pbspy.model.values import Resources
from pbspy.model.wait_reason import WaitReason


class SetAside(Record, frozen=True):
    """A "job", "reservation" or "node" on which the scheduler has met an unexpected error."""

    kind: str
    key: str
    cause: str


class Query(Message, frozen=True):
    """Ends a cycle."""

    problems: tuple[str, ...] = ()  # mistakes in the configuration, for `pbspy status`
    set_aside: tuple[SetAside, ...] = ()
    leaving: bool = False  # it is about to hang up on purpose, and wants no answer


class Hurry(Message, frozen=True):
    """Answer the waiting `Query` now. Ignored if it has been answered already."""


class QuestionKind(StrEnum):
    RUN = "run"  # qrun: start the job now if it fits, whatever the order and limits say
    NEVER = "never"  # whether `job`, which need not be queued, could ever fit
    WHY = "why"  # what keeps `job` waiting
    SHARE = "share"  # where `job` would stand in fairshare
    RESERVE = "reserve"  # when and where `reservation` would fit


class Question(Record, frozen=True):
    """Needs an `Answer`, also while scheduling is off."""

    number: int
    # A `QuestionKind`. It is read as text, so that a later release's kind is refused and the link stays up.
    kind: str
    job_id: str = ""
    job: Job | None = None
    inquiry: Inquiry | None = None
    reservation: Reservation | None = None


class Changes(Message, frozen=True):
    """Whole records, without scripts, variables or arguments. A new usage sample is no change
    unless `usage_changed` lists the job, and is then no reason for a cycle."""

    server: Server | None = None
    scheduler: Scheduler | None = None
    resources: tuple[Resource, ...] | None = None  # all of the site's own, if any changed
    queues: tuple[Queue, ...] = ()
    nodes: tuple[Node, ...] = ()
    jobs: tuple[Job, ...] = ()
    ended_jobs: tuple[Job, ...] = ()  # in their final form; some may never have been sent
    usage_changed: tuple[Job, ...] = ()
    gone_queues: tuple[str, ...] = ()
    gone_nodes: tuple[str, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    gone_reservations: tuple[str, ...] = ()
    questions: tuple[Question, ...] = ()
    quit: bool = False  # `qterm -s`
    # Starts that were refused, by job id, with the reason. Try each again only once it changes,
    # or at the next timed cycle; the server has set the comment.
    refused: dict[str, str] = {}
    more: bool = False  # this portion has only lists of records, and the next message adds to them
    # By MOM, for those that may have changed: the users whose jobs cannot start there, and why.
    barred: dict[str, dict[str, str]] = {}
    lacking: dict[str, tuple[str, ...]] = {}  # likewise: which of the `Job.needs` it cannot meet


class StartJob(Message, frozen=True):
    """`job_id` may name a pending subjob; `version` is then its array's."""

    job_id: str
    version: int
    placement: Placement
    walltime: int | None = None  # chosen for a shrink-to-fit job


class Preempt(Message, frozen=True):
    """A suspended job frees its nodes at once; the others do when `run.holds_nodes` turns false."""

    job_id: str
    attempt: int
    how: PreemptMethod


class Resume(Message, frozen=True):
    """Only for a job with `run.suspended_by == "scheduler"`."""

    job_id: str
    attempt: int


class Explain(Message, frozen=True):
    """Set the comment that a group of waiting jobs shares, and move `joined` into the group.

    A job leaves its group when it starts or its version rises. Nothing here is stored.
    """

    group: int
    comment: str
    joined: tuple[str, ...] = ()
    ineligible: bool = False  # they wait for a run limit, so accrue no eligible time
    reason: WaitReason | None = None  # what `comment` was made from; release 0.1.0 sends none


class Estimate(Message, frozen=True):
    """Replace a job's `estimated` (`exec_vnode`, `start_time`, `soft_walltime`); empty clears it."""

    job_id: str
    values: Resources


class Answer(Message, frozen=True):
    """To `run`: a `StartJob`, or a `reason` with its comment in `text`. To `never`: why, or nothing."""

    number: int
    text: str = ""
    start: StartJob | None = None
    findings: Findings | None = None  # to `why`
    standing: Standing | None = None  # to `share`
    schedule: Schedule | None = None  # for `reserve`
    reason: WaitReason | None = None  # to `run`; release 0.1.0 sends only `text`


Decision = StartJob | Preempt | Resume | Explain | Estimate | Answer | Confirm


class Decisions(Message, frozen=True):
    """Acted on in order. Without any, it is a sign of life in a long cycle."""

    items: tuple[Decision, ...]
    stuck_in: str = ""  # the policy that has not returned for seconds


FromScheduler = Query | Hurry | Decisions
