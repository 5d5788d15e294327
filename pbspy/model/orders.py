"""What the server and a MOM say to each other. Every message is safe to repeat.

A MOM opens with `Hello`, which lists every run that it has; the server answers with
`Welcome` and then whatever orders bring the MOM into line with its state.

    sisters: Start -> RUNNING                       ... Stop -> EXITED            -> Forget
    first:            then Start -> PREPARING -> RUNNING -> EXITED -> Deliver -> DELIVERED -> Forget

A MOM may skip reports; only the latest matters.

If the run has a `lead`, the first MOM gets an early Start before the sisters. It runs execjob_begin, reports
`begun`, and stays ORDERED until it is told that the run is `launched`, by the usual Start or by an Amend.

A first MOM that has sisters and epilogue hooks reports EXITED with `epilogue_due`. When the sisters have
stopped it gets `Epilogue`, runs the hooks, and reports EXITED again without it.
"""

from pbspy.model.hook import Effects, Found, Hook, Read
from pbspy.model.job import Job
from pbspy.model.node import Enforcement
from pbspy.model.record import Message, Record
from pbspy.model.resources import Resource
from pbspy.model.run import Fault, Phase, RunId, Usage
from pbspy.model.software import ReleaseNumber
from pbspy.model.values import Resources


class Report(Message, frozen=True):
    """Sent when a run's phase rises, and at least every 10 s while it runs."""

    run: RunId
    phase: Phase
    usage: Usage = Usage()
    session_id: int | None = None
    directory: str | None = None
    # From EXITED on. A sister gives None after a Stop, and a negative status if it failed by itself.
    exit_status: int | None = None
    stagein_failed: bool = False
    # At DELIVERED: whether every copy worked, and whether any output reached its destination.
    copied: bool = True
    output_written: bool = False
    # For the job's comment: why it could not start, or where its output was kept.
    note: str = ""
    fault: Fault = ""
    caller_waits: bool = False  # `qsub -I` has not been called, so another run still can
    begun: bool = False  # of a run with a `lead`: the sisters may have their orders
    hook_status: int | None = None  # as in `Run`
    epilogue_due: bool = False  # as in `Run`


class MomSetup(Record, frozen=True):
    """What a MOM's configuration files mean for the server."""

    vnodes: dict[str, dict[str, str]] = {}  # for each, texts by "attribute" or "attribute.resource"
    problems: tuple[str, ...] = ()
    enforcement: Enforcement | None = None
    boot: str = ""  # the kernel's id of this boot
    can_reboot: bool = False  # it has a `$reboot_command`


class Hello(Message, frozen=True):
    name: str
    address: str  # where sisters reach this MOM
    spool_id: str  # random, made with the folder of run records
    resources: Resources  # what the machine has: ncpus, mem, arch
    runs: tuple[Report, ...]
    limits: str = "polling"  # how limits are enforced here: "cgroup" or "polling"
    setup: MomSetup = MomSetup()
    busy: bool = False


class Reconfigured(Message, frozen=True):
    """The MOM has read its files again, or has found another problem."""

    resources: Resources
    setup: MomSetup


class Loaded(Message, frozen=True):
    """The host's load has crossed `$max_load` or `$ideal_load`."""

    busy: bool


class Welcome(Message, frozen=True):
    """A MOM refuses a server whose epoch is lower than one that it has seen."""

    server: str
    epoch: int


class Supervising(Message, frozen=True):
    """Follows `Welcome`, and every change: how many runs have a supervisor of each earlier release."""

    earlier: dict[ReleaseNumber, int]


class Stalled(Message, frozen=True):
    """How often the MOM has answered nobody since it started, and the longest time in seconds."""

    count: int
    longest: float


class Configure(Message, frozen=True):
    """Follows `Welcome`, and every change: the hooks with MOM events, and the site's resources."""

    hooks: tuple[Hook, ...]
    resources: tuple[Resource, ...]


class Start(Message, frozen=True):
    """Take part in `job.run`, unless this MOM already knows that attempt."""

    job: Job
    script: bytes  # empty for sisters
    addresses: dict[str, str]  # of the run's MOMs
    kill_delay: int
    whole_cpus: dict[str, int] = {}  # by MOM, where it has a node to itself: all the cpus that it has there


class ScriptPart(Message, frozen=True):
    """A long script comes in parts, just before a `Start` that has none."""

    data: bytes


class Amend(Message, frozen=True):
    """The job has changed: its limits, paths or seats, or whether it is suspended."""

    job: Job


class Stop(Message, frozen=True):
    """End the run's processes: CONT, TERM, and KILL after the kill delay. Then report EXITED."""

    run: RunId
    aborted: bool = False  # for a sister: the script never started


class Signal(Message, frozen=True):
    run: RunId
    name: str  # such as "SIGUSR1"


class Write(Message, frozen=True):
    """`qmsg`: add a line to standard output (1), standard error (2) or both (3)."""

    run: RunId
    streams: int
    text: bytes


class Epilogue(Message, frozen=True):
    """The sisters have stopped: run the execjob_epilogue hooks. Only for a MOM that has asked for it."""

    run: RunId


class Deliver(Message, frozen=True):
    """The run is still current: copy its output, then report DELIVERED.

    If it is not `final` the job will run again, so only standard output and error go.
    """

    run: RunId
    final: bool


class Forget(Message, frozen=True):
    """Kill whatever is left of the run at once, copy nothing, and remove its files and records."""

    run: RunId


class ReadOutput(Message, frozen=True):
    """`pbspy logs`: answer with an `Excerpt` of standard output (0) or standard error (1)."""

    run: RunId
    number: int
    stream: int
    offset: int


class Excerpt(Message, frozen=True):
    number: int
    data: bytes = b""
    in_place: bool = False  # from the file itself, which also has what earlier attempts wrote
    problem: str = ""


class Check(Message, frozen=True):
    """Start a trial job that does nothing, and answer with `Checked`. With no user, only as the MOM's own."""

    user: str = ""
    group: str = ""
    at_home: bool = False  # in the user's home directory


class Checked(Message, frozen=True):
    user: str
    problem: str = ""  # why that user's trial could not start
    node_problem: str = ""  # why one of the MOM's own user could not either


class Reboot(Message, frozen=True):
    """In that boot, run `$reboot_command`. In any other, check the node. The answer is `Rebooted`."""

    boot: str
    ordered: int  # tells a second try from a repeated order


class Rebooted(Message, frozen=True):
    """With the fields of its order. There is none for a command that works."""

    boot: str
    ordered: int
    problem: str = ""  # why the command or the check has failed


class Quit(Message, frozen=True):
    """`qterm -m`: the MOM exits. Its runs go on."""


Order = (
    Welcome
    | Configure
    | Start
    | Amend
    | Stop
    | Signal
    | Write
    | Epilogue
    | Deliver
    | Forget
    | ReadOutput
    | Found
    | Quit
    | ScriptPart
    | Check
    | Reboot
)
FromMom = Hello | Report | Excerpt | Read | Effects | Checked | Reconfigured | Loaded | Supervising | Rebooted
