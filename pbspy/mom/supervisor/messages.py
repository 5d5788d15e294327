"""All that a MOM and a supervisor say to each other, each message a line of JSON.

A supervisor outlives an upgrade of its MOM, so keys may be added here but never renamed. These are typed
dictionaries because those are the JSON as it stands, and cost a supervisor nothing to import or decode.
"""

import json
from collections.abc import Iterable
from typing import Any, Literal, NotRequired, TypedDict, final, get_args

from pbspy.mom.supervisor.plan import ExecCommand, PlanTerms, Progress, RunPlan


class LaunchOrder(TypedDict):
    """The hooks have approved the supervisor's proposal, and may have changed it."""

    do: Literal["launch"]
    command: ExecCommand


class AmendOrder(TypedDict):
    do: Literal["amend"]
    terms: PlanTerms


class StopOrder(TypedDict):
    do: Literal["stop"]
    verdict: Progress  # unless it is empty, this replaces the script's own status


class DeliverOrder(TypedDict):
    do: Literal["deliver"]
    final: bool  # the job will not run again


class ForgetOrder(TypedDict):
    """Answered with `SupervisorIdle`, when nothing is left of the run."""

    do: Literal["forget"]


# The last of each kind is repeated to any later supervisor of the run.
StandingOrder = LaunchOrder | AmendOrder | StopOrder | DeliverOrder | ForgetOrder


class TakeOrder(TypedDict):
    """The first order on each connection, whether or not the supervisor has the run already."""

    do: Literal["take"]
    plan: RunPlan
    standing: list[StandingOrder]


class SignalOrder(TypedDict):
    do: Literal["signal"]
    number: int


class WriteOrder(TypedDict):
    do: Literal["write"]
    stream: int  # 0 for standard output, 1 for standard error
    data: str  # bytes, as Latin-1


class AskOrder(TypedDict):
    """Answered with a `QuestionReply` of the same number."""

    do: Literal["ask"]
    number: int
    question: list[Any]  # see `asking`


PassingOrder = SignalOrder | WriteOrder | AskOrder
ToSupervisor = TakeOrder | StandingOrder | PassingOrder

VERBS = frozenset(get_args(order.__annotations__["do"])[0] for order in get_args(ToSupervisor))

# A supervisor's messages have no tag, and are told apart by their keys. `final` lets mypy do the same.

# Each task's number and exit status, which is None while it runs.
TaskStatuses = list[tuple[int, int | None]]


@final
class SupervisorHello(TypedDict):
    pid: int


@final
class ProgressNews(TypedDict):
    progress: Progress  # all of it, each time
    proposal: ExecCommand | None  # what it will launch once it has a `LaunchOrder`
    tasks: NotRequired[TaskStatuses]  # all of them, in answer to a `TakeOrder`


@final
class TaskNews(TypedDict):
    tasks: TaskStatuses  # those that have just ended


@final
class QuestionReply(TypedDict):
    number: int
    answer: object


@final
class NotUnderstood(TypedDict):
    unknown: str  # words for the order or question


@final
class SupervisorIdle(TypedDict):
    idle: bool


FromSupervisor = SupervisorHello | ProgressNews | TaskNews | QuestionReply | NotUnderstood | SupervisorIdle


def encode(order: ToSupervisor) -> bytes:
    return json.dumps(order).encode()


def encode_take(plan: bytes, standing: Iterable[bytes]) -> bytes:
    """A `TakeOrder` from parts that are encoded already, for they may be large."""
    return b'{"do": "take", "plan": %b, "standing": [%b]}' % (plan, b",".join(standing))
