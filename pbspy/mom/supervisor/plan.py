"""What a MOM tells a supervisor about a run, and what it hears back. Both travel as JSON, in `messages`.

A supervisor outlives an upgrade of its MOM, so keys may be added here but never renamed.
"""

from typing import NotRequired, TypedDict

# The values of `model.run.Exit` that a supervisor gives.
FAILED_TO_START = -1
RETRY = -3
NODE_LOST = -4
OVER_LIMIT = {"vmem": -26, "mem": -27, "pmem": -27, "cput": -28, "walltime": -29}
CANNOT_EXECUTE = 254
SIGNALLED = 256

SCRIPT_TASK = 1
KILL_TIMEOUT = 60
UNLIMITED = -1

Device = tuple[int, int]  # a character device's major and minor number
Survivor = tuple[int, int, str]  # of SIGKILL: its pid, when it started, and its name


class ExecCommand(TypedDict):
    program: str
    arguments: list[str]  # from argv[0] on
    environment: dict[str, str]


class Remote(TypedDict):
    """A file outside the run. An empty host means that this node reaches it directly."""

    host: str
    path: str


class Stream(TypedDict):
    spool: str
    target: Remote
    in_place: bool
    remove_on_success: bool


class StagedFile(TypedDict):
    local: str
    remote: Remote


class Files(TypedDict):
    """Where output goes, which `qalter` may change while the job runs."""

    streams: list[Stream]  # standard output and error; one if they are joined
    append: bool
    attempt: int
    stagein: list[StagedFile]
    stageout: list[StagedFile]
    scp: str
    undelivered: str


class PlanTerms(TypedDict):
    """The part of a plan that can change."""

    limits: dict[str, int]  # seconds and bytes, by resource name
    suspended: bool
    nodes: str  # the lines of the node file
    repeats: NotRequired[list[int]]  # how many times each of them stands there; by default once
    files: Files
    cpus: NotRequired[str]  # if it is pinned: these and its NUMA nodes, in the kernel's notation
    mems: NotRequired[str]


class InteractiveCaller(TypedDict):
    """A waiting `qsub -I`."""

    host: str
    port: int
    token: str
    run: str  # "pipes" or "terminal" if the caller is `pbspy run`
    unproven_allowed: NotRequired[bool]  # on another host, without a certificate
    x11_cookie: NotRequired[str]  # with `qsub -X`


class RunPlan(TypedDict):
    record: str
    job_id: str
    first: bool
    user: str
    group: str
    cookie: str
    terms: PlanTerms
    kill_delay: int
    umask: int
    shell: str
    script: str
    script_file: NotRequired[str]  # holds a long script, in place of `script`
    script_path: str
    executable: str
    arguments: list[str]
    environment: dict[str, str]
    commands: str  # the folder of qsub and pbsdsh
    node_file: str
    tmpdir: str
    workdir: str
    sandbox: str  # empty, or the job's private folder; relative to the home directory
    prologue: list[str]
    epilogue: list[str]
    script_timeout: int
    copy_timeout: NotRequired[int]
    kill_timeout: NotRequired[int]
    suspend_signal: NotRequired[int]
    resume_signal: NotRequired[int]
    caller: InteractiveCaller | None
    cgroup: str  # under version 2
    cgroup_v1: NotRequired[dict[str, str]]  # a folder for each controller
    max_processes: NotRequired[int]
    denied_devices: NotRequired[list[Device]]
    ulimits: NotRequired[dict[str, tuple[int, int]]]  # soft and hard, by the name after RLIMIT_
    private_folders: NotRequired[dict[str, str]]  # for /tmp and the like, where the run's own files are kept
    kept_in_sight: NotRequired[list[str]]  # even if they are inside those
    first_task: int
    task_step: int  # each MOM of a run numbers its tasks from a different start
    gated: bool  # wait for `launch`, because hooks come first


class Used(TypedDict):
    walltime: int
    cput: int
    mem: int
    vmem: int
    cpupercent: int


class Progress(TypedDict, total=False):
    """What has happened to a run. Each key is in the run's record before anyone hears of it."""

    boot: str  # set when a supervisor first takes the run
    directory: str
    stagein_folders: list[str]
    called: bool  # `qsub -I` may have been reached, and takes no second call
    spooled: list[str]  # the files in the spool that have yet to be delivered
    prepared: bool
    launched: bool
    session: int
    session_started: int
    status: int | None
    fault: str  # see `model.run.Fault`
    crash: str  # the exception that ended a supervisor
    stagein_failed: bool
    unkillable: list[Survivor]
    epilogue_begun: bool
    exited: bool
    deliveries: int
    delivered: bool
    copied: bool
    written: bool
    note: str
    used: Used
