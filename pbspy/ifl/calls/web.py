"""The calls that `pbspy web` and `pbspy token` make."""

from typing import Literal, NotRequired, TypedDict

from pbspy.ifl.calls.insight import ResourceUse, VnodesInBrief
from pbspy.ifl.calls.named import CallWithText, NamedCall


class BearerAnswer(TypedDict):
    user: str
    role: str


class TokenWish(TypedDict):
    lifetime: int
    label: NotRequired[str]


class TokenRow(TypedDict):
    id: str
    user: str
    host: str
    label: str
    created: int
    expires: int


class IssuedToken(TokenRow):
    token: str


# A job's number, and its index or -1.
JobPlace = tuple[int, int]


class JobPageQuery(TypedDict, total=False):
    after: JobPlace
    limit: int
    state: str  # any of these letters
    owner: str
    queue: str
    text: str
    subjobs: bool


class LiveJobRow(TypedDict):
    id: str
    name: str
    owner: str
    state: str
    queue: str
    project: str
    chunks: int
    ncpus: int
    ngpus: int
    mem: int | None
    walltime: int | None
    submitted: int
    estimated_start: int | None
    started: int | None
    ended: int | None
    exit_status: int | None
    subjobs: int | None
    comment: str | None
    wait_reason: str | None
    vnodes: VnodesInBrief | None


class JobPageAnswer(TypedDict):
    items: list[LiveJobRow]
    next: JobPlace | None
    total: int


class FeedPosition(TypedDict):
    """An entry of the feed. Each start of the server is a new epoch."""

    epoch: int
    number: int


class FeedEntry(TypedDict):
    """The keys after `name` are for jobs."""

    time: int
    kind: str
    what: str
    name: str
    state: str | None
    owner: str | None
    queue: str | None
    exit_status: int | None


class FeedAnswer(FeedPosition):
    gap: bool  # some entries have been lost
    events: list[tuple[int, FeedEntry]]  # with their numbers


# A node's name, condition, whether a reservation has it now, and how many jobs it has.
# Then what is used and what there is of its cpus, memory and GPUs.
BoardLane = tuple[str, str, bool, int, float, float, float, float, float, float]


class BoardBar(TypedDict):
    kind: Literal["running", "planned", "reserved"]
    id: str
    name: str
    owner: str
    queue: str
    start: int
    end: int | None
    seats: list[tuple[int, float]]  # lanes, and the cpus taken in each


class BoardAnswer(TypedDict):
    now: int
    server: str
    user: str
    role: str
    scheduler: bool
    scheduling: bool
    queues: dict[str, dict[str, int]]  # jobs, by the letter of their state
    lanes: list[BoardLane]
    bars: list[BoardBar]
    left_out: int


class HistogramCounts(TypedDict):
    bounds: list[float]
    counts: list[int]  # how many took at most each bound, and then how many there were
    sum: float


class StallTotals(TypedDict):
    count: int
    longest: float


class HookTotals(TypedDict):
    calls: int
    seconds: float
    rejections: int
    failures: int


class MetricsAnswer(TypedDict):
    """A server of an earlier release lacks the keys that are not required."""

    scheduler: bool
    scheduler_works: NotRequired[bool]
    stalls: NotRequired[dict[str, StallTotals]]  # by the kind of daemon
    jobs: dict[str, dict[str, int]]  # by queue, and a word for their state
    nodes: dict[str, int]  # by condition
    resources: dict[str, ResourceUse]
    commits: HistogramCounts
    cycles: HistogramCounts
    waits: dict[str, HistogramCounts]  # by queue
    quarantined: NotRequired[dict[str, int]]  # by the kind of record
    faults: NotRequired[dict[str, int]]
    hooks: dict[str, HookTotals]  # by event


# Takes a token. From then on the connection has that token's rights.
BEARER = CallWithText[BearerAnswer]("bearer")
ISSUE_TOKEN = NamedCall[TokenWish, IssuedToken]("issue_token")
LIST_TOKENS = NamedCall[None, list[TokenRow]]("list_tokens")
REVOKE_TOKEN = NamedCall[str, None]("revoke_token")
JOB_PAGE = NamedCall[JobPageQuery, JobPageAnswer]("job_page")
JOB_SUMMARY = NamedCall[str, LiveJobRow]("job_summary")
EVENTS = NamedCall[FeedPosition | None, FeedAnswer]("events")
BOARD = NamedCall[None, BoardAnswer]("board")
METRICS = NamedCall[None, MetricsAnswer]("metrics")
