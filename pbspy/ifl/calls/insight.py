"""The calls behind `pbspy history`, `retry`, `logs` and `top`.

Times are seconds, since the epoch or in all, and memory is bytes.
"""

from typing import Literal, NotRequired, TypedDict

from pbspy.ifl.calls.named import CallForText, NamedCall


class AboutJob(TypedDict):
    job: str


# A place in the history: the end of a job, its number and its index.
HistoryPlace = tuple[int, int, int]


class HistoryQuery(TypedDict, total=False):
    since: int
    until: int  # the first second that is left out
    user: str
    project: str
    queue: str
    failed: bool
    arrays: Literal["whole", "subjobs"]
    limit: int
    after: HistoryPlace | None  # `next` of the page before


class SubjobCounts(TypedDict):
    total: int
    ok: int
    failed: int
    deleted: int
    running: int
    waiting: int
    failed_indices: str


class VnodesInBrief(TypedDict):
    count: int
    first: list[str]


class HistoryRow(TypedDict):
    id: str
    name: str
    user: str
    project: str
    account: str | None
    queue: str
    state: str
    outcome: Literal["ok", "failed", "deleted"] | None
    exit_status: int | None
    submitted: int
    started: int | None
    ended: int | None
    wait: int | None
    nodes: int | None
    vnodes: VnodesInBrief | None
    ncpus: float
    ngpus: float
    walltime: float | None
    walltime_requested: int | None
    cput: float | None
    mem: float | None
    mem_requested: float | None
    comment: str | None
    array: SubjobCounts | None
    failures: NotRequired[list["HistoryRow"]]  # an array's first, in the answer to SUMMARY


class HistoryAnswer(TypedDict):
    jobs: list[HistoryRow]
    next: HistoryPlace | None  # a page may be short or empty; only None ends the history


class RetryWish(TypedDict):
    job: str
    deleted: NotRequired[bool]  # also the subjobs that were deleted before they ran


class ResubmissionHead(TypedDict):
    job: str
    indices: str | None
    queue: str
    attributes: dict[str, str]


class Resubmission(ResubmissionHead):
    script: str  # base64


StreamName = Literal["stdout", "stderr"]


class OutputQuery(TypedDict):
    job: str
    stream: NotRequired[StreamName]
    attempt: NotRequired[int]  # that `offset` is about; any other is read from its start
    offset: NotRequired[int]


class OutputAnswer(TypedDict):
    job: str
    state: Literal["waiting", "running", "finished"]
    attempt: int
    appends: bool  # the file already has the output of earlier attempts
    host: str
    path: str
    kept: bool
    comment: str | None
    data: str  # base64
    in_place: bool
    problem: str


class OverviewQuery(TypedDict, total=False):
    nodes: int  # how many to list
    offset: int


class ResourceUse(TypedDict):
    used: float
    total: float


class NodeOverview(TypedDict):
    name: str
    state: str
    jobs: int
    comment: str | None
    ncpus: ResourceUse
    mem: ResourceUse
    ngpus: ResourceUse


class QueueOverview(TypedDict):
    name: str
    routes: bool
    enabled: bool
    started: bool
    jobs: dict[str, int]
    ncpus: float


class ReservationOverview(TypedDict):
    id: str
    name: str | None
    user: str
    state: str
    maintenance: bool
    start: int
    end: int
    nodes: int
    ncpus: float
    jobs: dict[str, int]


class OverviewAnswer(TypedDict):
    server: str
    time: int
    scheduling: bool | None
    scheduler: bool
    jobs: dict[str, int]  # by a word for their state
    resources: dict[str, ResourceUse]
    node_count: int
    node_states: dict[str, int]
    nodes: list[NodeOverview]
    queues: list[QueueOverview]
    reservation_count: int
    reservations: list[ReservationOverview]


class ShareQuery(TypedDict, total=False):
    project: str


class FairshareStanding(TypedDict):
    share: float
    usage: float
    factor: float


class ShareAnswer(TypedDict):
    user: str
    fairshare: FairshareStanding | None  # None unless fairshare orders jobs


HISTORY = NamedCall[HistoryQuery, HistoryAnswer]("history")
SUMMARY = NamedCall[AboutJob, HistoryRow]("summary")
RESUBMISSION = NamedCall[RetryWish, Resubmission]("resubmission")
OUTPUT = NamedCall[OutputQuery, OutputAnswer]("output")
OVERVIEW = NamedCall[OverviewQuery, OverviewAnswer]("overview")
SHARE = NamedCall[ShareQuery, ShareAnswer]("share")
# Answers with the job's script, in base64.
SCRIPT = CallForText[AboutJob]("script")
