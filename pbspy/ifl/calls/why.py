"""The calls behind `pbspy why` and `qsub --dry-run`."""

from typing import Literal, NotRequired, TypedDict

from pbspy.ifl.calls.insight import AboutJob
from pbspy.ifl.calls.named import NamedCall

WhyVerdict = Literal["waiting", "never", "starts", "running", "finished"]


class WhyCause(TypedDict):
    kind: str
    text: str
    culprit: str  # the job, limit or reservation behind it


class WhyObstacle(TypedDict):
    kind: str
    id: str | None  # this and `user` are None if the caller may not see it
    start: int | None
    end: int | None
    user: str | None


class WhyNodeGroup(TypedDict):
    reason: str
    count: int
    names: list[str]  # the first few


class WhyRemedy(TypedDict):
    commands: list[str]
    role: str  # who may run them


class WhyAnswer(TypedDict):
    job: str | None  # `qsub --dry-run` shows neither this nor `state`
    state: str | None
    queue: str
    verdict: WhyVerdict
    causes: list[WhyCause]
    obstacles: list[WhyObstacle]
    nodes: list[WhyNodeGroup]
    position: int | None
    waiting: int | None
    start: int | None
    start_after: int | None  # a lower bound, where there is no estimate
    placement: list[str]
    remedies: list[WhyRemedy]
    complete: bool  # there was time to try every change
    advice: NotRequired[list[str]]  # after a dry run


WHY = NamedCall[AboutJob, WhyAnswer]("why")
# In place of Commit, after QueueJob and JobScript.
DRY_RUN = NamedCall[None, WhyAnswer]("dry_run")
