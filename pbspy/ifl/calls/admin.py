"""The calls with which an admin looks after a cluster."""

from typing import Literal, NotRequired, TypedDict

from pbspy.ifl.calls.named import CallForText, NamedCall


class PendingUpgrade(TypedDict):
    format: int  # that the store is to get
    waits_for: str  # the connected daemons of an earlier release, in words


class HealthAnswer(TypedDict):
    """A server of an earlier release lacks the keys that are not required."""

    scheduler: bool  # it is connected
    scheduler_works: NotRequired[bool]
    stalls: NotRequired[list[tuple[str, int, float]]]  # a daemon, how often, and the longest in seconds
    problems: list[str]
    scheduler_problems: NotRequired[list[str]]  # these two repeat some of `problems`
    node_problems: NotRequired[list[str]]
    store: str
    nodes: dict[str, str]  # their states
    release: NotRequired[str]
    scheduler_release: NotRequired[str | None]
    standby_release: NotRequired[str | None]
    upgrade: NotRequired[PendingUpgrade | None]
    node_releases: NotRequired[dict[str, str]]
    enforced: NotRequired[dict[str, list[str]]]  # the MOMs, by what the kernel enforces for them
    earlier_supervisors: NotRequired[dict[str, dict[str, int]]]  # by MOM: how many there are of each release
    jobs: dict[str, int]  # by the letter of their state


class InvitationWish(TypedDict):
    role: Literal["mom", "server"]
    names: list[str]
    digest: str
    seconds: int


class MembersAnswer(TypedDict):
    time: float  # the server's clock
    expires: dict[str, int]  # each node's certificate


class EventTally(TypedDict):
    calls: int
    rejections: int
    failures: int
    seconds: float
    longest: float
    last_failure: str


class HookRow(TypedDict):
    name: str
    kind: Literal["script", "plugin"]
    mode: Literal["on", "off", "log-only"]
    events: dict[str, EventTally]


class HooksAnswer(TypedDict):
    hooks: list[HookRow]
    problems: dict[str, str]  # why a hook cannot be loaded


class QuarantinedRow(TypedDict):
    kind: str
    key: str
    cause: str
    since: int
    advice: str


class QuarantinedAnswer(TypedDict):
    records: list[QuarantinedRow]
    more: bool


class QuarantinedChoice(TypedDict):
    kind: str
    key: str
    next_number: NotRequired[int | None]


class FinaliseWish(TypedDict):
    force: bool


class FinaliseAnswer(TypedDict):
    format: int
    raised: bool  # by this call


HEALTH = NamedCall[None, HealthAnswer]("health")
INVITE = CallForText[InvitationWish]("invite")
# Takes the names of nodes. Answers with the ids of the jobs that were running there.
REVOKE = NamedCall[list[str], list[str]]("revoke")
FINALISE = NamedCall[FinaliseWish, FinaliseAnswer]("finalise")
MEMBERS = NamedCall[None, MembersAnswer]("members")
HOOKS = NamedCall[None, HooksAnswer]("hooks")
QUARANTINED = NamedCall[None, QuarantinedAnswer]("quarantined")
# These two answer with words for the record.
RELEASE_QUARANTINED = CallForText[QuarantinedChoice]("release_quarantined")
REMOVE_QUARANTINED = CallForText[QuarantinedChoice]("remove_quarantined")
