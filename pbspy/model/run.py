"""One attempt at running a job."""

import json
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal

from pbspy.model.chunks import Chunk, Placement, Share, sum_of
from pbspy.model.record import Record, replace
from pbspy.model.values import Resources, Size, Value, amount, total_of


class Exit(IntEnum):
    """PBS's statuses for a run that did not end by itself. A script's own status is 0 to 255,
    or 256 plus the signal that killed it."""

    FAILED_TO_START = -1  # the job ends
    RETRY = -3  # it could not start here; the job is queued again
    NODE_LOST = -4
    RERUN = -11
    SISTER_LOST = -14
    HOOK_REFUSED_RERUN = -16  # this, the next and HOOK_FAILED are only ever a `Run.hook_status`
    HOOK_REFUSED_DELETE = -17
    HOOK_RERUN = -18
    HOOK_DELETE = -19
    HOOK_FAILED = -22
    OVER_VMEM = -26
    OVER_MEM = -27
    OVER_CPUT = -28
    OVER_WALLTIME = -29


class Phase(IntEnum):
    """How far a run has come on one MOM. It only ever rises."""

    ORDERED = 0  # the server has not heard of it yet
    PREPARING = 1  # recorded on the node: staging in, prologue
    RUNNING = 2  # first MOM: the script has started; a sister: ready for tasks
    EXITED = 3  # no process is left and the epilogue has run; usage is final
    DELIVERED = 4  # first MOM only: files are in place, or kept


# Why a run failed, if the job did not fail by itself:
#   node  something that the job needs is broken there
#   job   this job met an obstacle there, which says nothing about the node
#   hook  a hook refused the run, or asked for another
Fault = Literal["", "node", "job", "hook"]


class RunId(Record, frozen=True):
    job_id: str
    attempt: int


class Usage(Record, frozen=True):
    """What a run used on one MOM: times in seconds, peak memory in bytes."""

    walltime: int = 0
    cput: int = 0
    mem: int = 0
    vmem: int = 0
    cpupercent: int = 0
    extra: Resources = {}
    overrides: Resources = {}  # hooks' figures for the counters, which are shown in place of them

    def merged_with(self, later: "Usage") -> "Usage":
        """Counters never shrink, whatever a restarted node says."""
        return Usage(
            max(self.walltime, later.walltime),
            max(self.cput, later.cput),
            max(self.mem, later.mem),
            max(self.vmem, later.vmem),
            max(self.cpupercent, later.cpupercent),
            self.extra | later.extra,
            self.overrides | later.overrides,
        )


class Seat(Record, frozen=True):
    """Where one chunk runs: an entry of `exec_host`, and `ranks` lines of the node file."""

    host: str
    mom: str
    slot: int
    ncpus: int
    ranks: int
    threads: int
    alias: str = ""  # in `exec_host`, for a host whose only node has another name
    spread: bool = False  # over several vnodes, for which `exec_host` has `*0`, as in PBS


class Run(Record, frozen=True):
    """Several fields together say how far it has come: `model.stages.run` reads and changes those."""

    attempt: int
    started: int
    placement: Placement
    seats: tuple[Seat, ...]
    # By MOM, the first one first. A sister that was released or lost stays here, as EXITED.
    phases: dict[str, Phase]
    usage: dict[str, Usage] = {}
    provisioning: bool = False  # its nodes are being given the `aoe` that it asks for
    launched: bool = False  # the first MOM has been told to start, which waits for the sisters
    session_id: int | None = None
    directory: str | None = None
    suspended_by: Literal["", "user", "admin", "scheduler"] = ""
    # What the server will do once the processes are gone, if it is stopping them.
    stopping: Literal["", "delete", "requeue"] = ""
    exit_status: int | None = None
    stagein_failed: bool = False
    note: str = ""  # from a MOM, for the job's comment
    # The run frees its nodes before its files are copied.
    holds_nodes: bool = True
    # Set at the first release of nodes: what the run had at its start, for the end record.
    original: "Allocation | None" = None
    usage_at_release: Resources = {}
    suspended_at: int | None = None
    paused: int = 0  # the seconds of the suspensions that are over
    fault: Fault = ""
    caller_waits: bool = False  # it failed before it called `qsub -I`
    # At a site with hooks on its nodes, the first MOM runs execjob_begin before the sisters hear of the run.
    lead: Literal["", "beginning", "begun"] = ""
    keeps_nodes: bool = False  # until it is over, so that its execjob_end hooks have them to themselves
    hook_status: int | None = None  # recorded in place of `exit_status`, which still decides what follows
    resume_after: int | None = None  # a preresume hook has refused it; the scheduler may try again then
    # By MOM: released, but still the run's, since its processes there may go on using them.
    leaving: dict[str, tuple[Share, ...]] = {}
    # While it is suspended: what `restrict_res_to_release_on_suspend` was when that began.
    frees_only: tuple[str, ...] | None = None
    epilogue_due: bool = False  # the first MOM has exited, and runs its epilogue hooks after the sisters

    @property
    def first_mom(self) -> str:
        return self.seats[0].mom

    @property
    def moms(self) -> tuple[str, ...]:
        """The MOMs that the run has now, the first one first."""
        return tuple(dict.fromkeys([seat.mom for seat in self.seats]))

    @property
    def phase(self) -> Phase:
        return self.phases[self.seats[0].mom]

    @property
    def held(self) -> Placement:
        """What no other job can have."""
        return (*self.placement, *self.leaving.values()) if self.leaving else self.placement

    def totals_held(self, asked: Resources) -> Resources:
        """The job's resources, with what it has released and still holds."""
        if not self.leaving:
            return asked
        return asked | sum_of(share.resources for shares in self.held for share in shares)

    def time_run(self, now: int) -> int:
        """How much of its walltime it has used. Time spent suspended does not count."""
        if self.suspended_by and self.suspended_at is None:  # an earlier release suspended it
            return self.usage.get(self.first_mom, Usage()).walltime
        until = now if self.suspended_at is None else self.suspended_at
        return max(0, until - self.started - self.paused)

    def suspended(self, by: Literal["user", "admin", "scheduler"], now: int) -> "Run":
        return replace(self, suspended_by=by, suspended_at=self.suspended_at if self.suspended_by else now)

    def resumed(self, now: int) -> "Run":
        paused = max(0, now - self.started - self.time_run(now))
        return replace(self, suspended_by="", suspended_at=None, paused=paused, frees_only=None)

    def resources_used(self) -> Resources:
        """Summed over the MOMs, but for walltime, which is the first one's."""
        parts = self.usage.values()
        used: Resources = {
            "cpupercent": sum(usage.cpupercent for usage in parts),
            "cput": sum(usage.cput for usage in parts),
            "mem": Size(sum(usage.mem for usage in parts), "kb"),
            "ncpus": sum([seat.ncpus for seat in self.seats]),
            "vmem": Size(sum(usage.vmem for usage in parts), "kb"),
            "walltime": self.usage.get(self.first_mom, Usage()).walltime,
        }
        if any(usage.extra or usage.overrides for usage in parts):
            in_order = [self.usage[mom] for mom in sorted(self.usage, key=lambda mom: mom != self.first_mom)]
            used |= _from_hooks(in_order)
        return used


class Allocation(Record, frozen=True):
    placement: Placement
    seats: tuple[Seat, ...]
    resources: Resources
    chunks: tuple[Chunk, ...] = ()


def _from_hooks(parts: Sequence[Usage]) -> Resources:
    """Over the MOMs, the first one first."""
    used: Resources = {}
    for name in dict.fromkeys(name for usage in parts for name in usage.overrides):
        used[name] = _sum([usage.overrides.get(name, _counter(usage, name)) for usage in parts])
    for name in dict.fromkeys(name for usage in parts for name in usage.extra):
        total = _combined([usage.extra[name] for usage in parts if name in usage.extra])
        if total is not None:
            used[name] = total
    return used


def _counter(usage: Usage, name: str) -> Value:
    count: int = getattr(usage, name)
    return Size(count, "kb") if name in ("mem", "vmem") else count


def _combined(values: list[Value]) -> Value | None:
    """As in PBS, JSON objects are merged, and other text from several MOMs has no total."""
    first = values[0]
    if isinstance(first, bool | tuple):
        return first
    if not isinstance(first, str):
        return _sum(values)
    merged: dict[str, Any] = {}
    for value in *values[1:], first:
        if (members := json_object(value)) is None:
            return first if len(values) == 1 else None
        merged |= members
    return json.dumps(merged)


def _sum(values: list[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    # A manager may have changed the resource's type between two reports.
    if not all(isinstance(value, Size) for value in values):
        return sum(map(amount, values))
    return total_of(
        [size.in_kb() if isinstance(size, Size) and size.unit == "b" else size for size in values]
    )


def json_object(value: Value) -> dict[str, Any] | None:
    if not isinstance(value, str) or not value.lstrip().startswith("{"):
        return None
    try:
        members: dict[str, Any] = json.loads(value)
    except (ValueError, RecursionError):
        return None
    return members


def format_seats(seats: tuple[Seat, ...]) -> str:
    """As `exec_host`."""
    return "+".join([f"{seat.alias or seat.host}/{seat.slot}{_cpus_shown(seat)}" for seat in seats])


def _cpus_shown(seat: Seat) -> str:
    if seat.spread:
        return "*0"
    return "" if seat.ncpus == 1 else f"*{seat.ncpus}"
