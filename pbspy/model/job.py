"""A job: what was submitted, and what has become of it."""

import re
from enum import IntEnum
from typing import Literal

from pbspy.model.chunks import Chunk, Place
from pbspy.model.indices import IndexSet
from pbspy.model.record import Record
from pbspy.model.run import Run, RunId
from pbspy.model.values import Resources, amount

DEFAULT_PROJECT = "_pbs_project_default"

# Queued, Held, Waiting, Running, Suspended, Exiting, Begun (an array), Finished, and
# eXpired (a finished subjob of an array that is not).
JobState = Literal["Q", "H", "W", "R", "S", "E", "B", "F", "X"]
# Why the server deleted a job: a condition failed, another of its group ran, or no queue takes it.
AbortCause = Literal["dependency", "runone", "routing"]


class Substate(IntEnum):
    QUEUED = 10
    HELD = 20
    DEPENDENT = 22
    WAITING = 30
    STAGEIN_FAILED = 37
    STARTING = 41
    RUNNING = 42
    SUSPENDED = 43
    PREEMPTED = 45
    EXITING = 50
    STAGING_OUT = 51
    BEGUN = 70
    PROVISIONING = 71
    TERMINATED = 91
    FINISHED = 92
    FAILED = 93


class Dependency(Record, frozen=True):
    """A condition that is still to be met. For `on`, `target` is a count and not a job."""

    kind: str
    target: str


class Array(Record, frozen=True):
    """The subjobs of an array. One has a record of its own only once it has run or been changed."""

    submitted: str
    indices: IndexSet
    pending: IndexSet  # no record yet
    blocked: IndexSet = IndexSet()  # those that wait for their `aftercorr` partner
    failed: IndexSet = IndexSet()
    deleted: IndexSet = IndexSet()  # never ran
    started: int | None = None
    partner: str = ""  # the array whose failed subjobs made `aftercorr` delete some of these
    unpartnered: IndexSet = IndexSet()  # those, and any others whose dependency failed
    interrupted: IndexSet = IndexSet()  # those of `failed` that were deleted

    @property
    def ready(self) -> IndexSet:
        """The indices that the scheduler may start, if the array's state is Q or B."""
        return self.pending - self.blocked


class Job(Record, frozen=True, kw_only=True):
    id: str
    number: int
    index: int | None = None  # of a subjob
    # Rises when the request changes, so that a decision about an older one is refused.
    version: int = 0
    state: JobState = "Q"
    substate: Substate = Substate.QUEUED
    queue: str = ""
    in_routing_queue: bool = False
    rank: int = 0  # the order of arrival in the queue; `qorder` swaps two
    ticket: int = 0  # the client's own number for the submission, in case it never hears the id

    owner: str = ""
    owner_host: str = ""
    user: str = ""  # whom it runs as
    group: str = ""
    groups: tuple[str, ...] = ()

    name: str = "STDIN"
    account: str | None = None
    project: str = DEFAULT_PROJECT
    priority: int = 0
    rerunnable: bool = True
    holds: str = ""  # letters of "sou"
    not_before: int | None = None
    depend: tuple[Dependency, ...] = ()  # of a long list, the server keeps all but the start elsewhere
    dependent: bool = False  # a dependency holds it back, which shows as a system hold
    runone: str | None = None  # names the group of which only one job runs

    # `Resource_List`, with defaults and totals; `chunks` and `place` are parsed from it.
    resources: Resources = {}
    # The resources that the job did not ask for itself, to be worked out again after a change.
    derived: tuple[str, ...] = ()
    chunks: tuple[Chunk, ...] = ()
    place: Place = Place()

    # HOST:PATH. One that ends in "/" is a folder; "^array_index^" stands for a subjob's index.
    output_path: str = ""
    error_path: str = ""
    join: str = "n"
    keep: str = "n"
    remove: str | None = None
    umask: int | None = None  # its octal digits read as decimal, as PBS has it
    sandbox: str | None = None
    workdir: str | None = None  # Torque's `-d`
    stagein: tuple[str, ...] = ()
    stageout: tuple[str, ...] = ()
    shells: tuple[str, ...] = ()  # PATH[@HOST]
    user_list: tuple[str, ...] = ()
    group_list: tuple[str, ...] = ()
    mail_points: str = "a"
    mail_users: tuple[str, ...] = ()

    # These three may hold any byte, and keep their wire form: see `model.environment`.
    variables: bytes = b""
    arguments: bytes = b""  # of the executable or, without one, of the script
    submit_arguments: bytes = b""
    executable: str | None = None

    interactive: int | None = None  # the port of `qsub -I` on `owner_host`
    needs: tuple[str, ...] = ()  # capabilities of its MOMs; filled in only for the scheduler
    block: int | None = None  # the port of a blocking qsub; 0 if it waits on its connection
    release_nodes_on_stageout: bool | None = None
    create_resv_from_job: bool | None = None
    topjob_ineligible: bool | None = None
    inert: dict[str, str] = {}

    array: Array | None = None
    max_run_subjobs: int | None = None

    created: int = 0
    modified: int = 0
    queued: int = 0
    first_eligible: int | None = None
    ended: int | None = None
    # Eligible time: the seconds accrued up to `accruing_since`, which is None while none accrues.
    accrued: int | None = None
    accruing_since: int | None = None

    run: Run | None = None  # the current attempt or, once the job has finished, the last
    attempts: int = 0
    run_count: int | None = None  # as `attempts`, but users may set it
    failed_runs: int = 0  # those that were queued again though nobody had asked for that
    output_begun: bool = False  # an earlier attempt has delivered output, so this one appends
    exit_status: int | None = None
    deleted_by: str = ""
    aborted_for: AbortCause | None = None
    unrecorded: bool = False  # `qdel -x`: it is not to be kept in the history
    stageout_status: int | None = None
    comment: str | None = None
    estimated: Resources = {}
    unvetted: bool = False  # the postqueuejob hooks have yet to see it in its queue

    @property
    def run_id(self) -> RunId:
        return RunId(self.id, self.attempts)

    @property
    def server(self) -> str:
        return self.id.partition(".")[2]

    @property
    def array_id(self) -> str | None:
        """The parent of a subjob."""
        return None if self.index is None else f"{self.number}[].{self.server}"

    @property
    def script_id(self) -> str:
        """The job that the script was submitted with."""
        return self.array_id or self.id

    @property
    def finished(self) -> bool:
        return self.state in ("F", "X")

    @property
    def walltime(self) -> int | None:
        return int(amount(self.resources["walltime"])) if "walltime" in self.resources else None

    @property
    def file_mask(self) -> int:
        """The umask that its processes start with."""
        return 0o077 if self.umask is None else int(str(self.umask), 8) & 0o777

    @property
    def key(self) -> tuple[int, int]:
        """Sorts an array before its subjobs."""
        return self.number, -1 if self.index is None else self.index

    def subjob_id(self, index: int) -> str:
        return f"{self.number}[{index}].{self.server}"

    def eligible_time(self, now: int) -> int:
        return (self.accrued or 0) + (0 if self.accruing_since is None else max(0, now - self.accruing_since))


class JobName(Record, frozen=True):
    """A job id as a user gave it. `inside` is what the brackets hold, or None if there are none."""

    number: int
    inside: str | None
    server: str

    @staticmethod
    def parse(text: str) -> "JobName | None":
        match = _JOB_ID.fullmatch(text)
        return JobName(int(match[1]), match[2], match[3] or "") if match else None

    @property
    def index(self) -> int | None:
        return int(self.inside) if self.inside and self.inside.isdigit() and len(self.inside) < 11 else None

    @property
    def is_range(self) -> bool:
        return bool(self.inside) and self.index is None


_JOB_ID = re.compile(r"(\d{1,18})(?:\[([-\d:,]*)\])?(?:\.([-\w.]*\*?)(?::\d+)?)?(?:@[-\w.:]+)?", re.ASCII)
