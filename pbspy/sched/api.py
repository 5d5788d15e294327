"""The public interface for scheduling policies. A policy imports this and `pbspy.model`, nothing else.

A policy is a module. Its functions marked `@hookimpl` implement the hooks of `Hooks`, taking any of
a hook's arguments by name. To keep state, put them in a class: the scheduler makes one instance,
without arguments, each time it connects to the server.

Hooks run inside the scheduler, so they must not wait: see `Cluster.in_background`. One that raises
is logged. If it is `admit`, `next_closure`, `exclude_nodes`, `group_nodes` or `walltime_range`, the job
waits; any other counts as having returned None.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar

import pluggy

from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.resources import Catalog
from pbspy.model.site import Queue, Scheduler, Server
from pbspy.model.values import Value
from pbspy.sched.capacity.nodeset import NodeSet
from pbspy.sched.fit.first_fit import FirstFit

__all__ = [
    "FOREVER",
    "Backfill",
    "Closure",
    "Cluster",
    "ConfigFile",
    "Exclusion",
    "FirstFit",
    "Grouping",
    "Hooks",
    "JobShape",
    "Mistake",
    "NodeSet",
    "Refusal",
    "Setting",
    "SortKey",
    "Stage",
    "Victim",
    "hookimpl",
]

T = TypeVar("T")

hookimpl = pluggy.HookimplMarker("pbspy_sched")
_hookspec = pluggy.HookspecMarker("pbspy_sched")

FOREVER = 2**62  # a time that never comes


@dataclass(frozen=True)
class Setting(Generic[T]):
    """A key of `sched_config`. `parse` gets the value without its quotes and its period (`prime`,
    `non_prime`, `all`), and raises ValueError or `BadValue` to say what is wrong with it."""

    key: str
    parse: Callable[[str], T]
    default: T


@dataclass(frozen=True)
class ConfigFile(Generic[T]):
    """A file in `sched_priv`. `parse` gets (number, text) for each line, stripped, without blank
    lines and `#` comments; for a missing file it gets none. It raises `Mistake`."""

    name: str
    parse: Callable[[Sequence[tuple[int, str]]], T]


class Mistake(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class JobShape(Protocol):
    """Waiting jobs that the scheduler treats as one. They are alike in queue, `resources`, `chunks`,
    `place` and the fields that `job_fields` names, and start in their order of arrival."""

    @property
    def job(self) -> Job:
        """The next to start; it may be an array, or a job that the scheduler suspended (state S)."""

    @property
    def queue(self) -> Queue: ...

    @property
    def forced(self) -> bool:
        """In `victims`: an operator has asked for this job with `qrun`."""

    def requests(self, resource: str) -> int | float:
        """How much each job asks for in all: bytes, seconds or a number; 0 if it does not."""


class Cluster(Protocol):
    """What a policy can see and do. Everything includes the decisions made so far in this cycle."""

    @property
    def now(self) -> int: ...

    @property
    def server(self) -> Server: ...

    @property
    def scheduler(self) -> Scheduler: ...

    @property
    def queues(self) -> Mapping[str, Queue]: ...

    @property
    def catalog(self) -> Catalog: ...

    @property
    def running(self) -> Mapping[str, Job]:
        """By id, the jobs that hold nodes and are not suspended. Each has a `run`."""

    @property
    def shapes(self) -> Collection[JobShape]:
        """All that have a job waiting."""

    @property
    def layout(self) -> int:
        """Changes when nodes come, go or are reconfigured: drop the `NodeSet`s that you have kept."""

    @property
    def nodes(self) -> NodeSet:
        """All, also those that are down or offline."""

    def nodes_in(self, nodes: NodeSet) -> list[Node]: ...

    def nodes_named(self, names: Iterable[str]) -> NodeSet: ...

    def nodes_with(self, resource: str) -> NodeSet:
        """Those where it is set, and not zero or false."""

    def nodes_by_value(self, resource: str) -> Mapping[Value, NodeSet]:
        """By `resources_available`, where it is set. Each word of a string_array is a value."""

    def nodes_by_unused(self, resource: str) -> Mapping[int | float, NodeSet]:
        """All nodes, by how much of a counted resource is free now."""

    def setting(self, setting: Setting[T]) -> T:
        """The last line that holds in the present period, or else the default."""

    def settings(self, setting: Setting[T]) -> Sequence[T]:
        """For a key that may be repeated: each line that holds in the present period."""

    def line_of(self, setting: Setting[T], value: T) -> int:
        """For a `report`: the last line of `sched_config` that gave this value, or 0."""

    def file(self, file: ConfigFile[T]) -> T:
        """As last read without a mistake: the same object until the files are read again."""

    @property
    def folder(self) -> Path | None:
        """`sched_priv`, for files that a policy writes. None in a simulation, and in the copy of the
        scheduler that answers `pbspy why`: those must leave no trace."""

    def soft_limits_passed(self, job: Job, gone: Collection[Job] = ()) -> frozenset[str]:
        """What the `over_soft_limits` hooks say, together; or would, if those running jobs had `gone`."""

    def term(self, name: str) -> Callable[[Job], float] | None:
        """What the first `job_terms` hook that has this name offers."""

    def wake_at(self, time: int) -> None:
        """Have a cycle at that time. Each cycle forgets earlier requests, so ask again in each."""

    def in_background(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        """Run `work` in a thread. Afterwards `done` gets its result between cycles, and a cycle follows."""

    @property
    def following_up(self) -> bool:
        """This cycle has no other cause than finished background work. Starting more would never end."""

    def report(self, subject: str, problem: str | None) -> None:
        """Log a problem and show it in `pbspy status`, until it is replaced or withdrawn with None."""


class Stage(IntEnum):
    """Where the bundled sort keys stand. A lower stage counts first; any int will do."""

    PREEMPTION = 100
    QUEUE = 200
    SCORE = 300
    FAIRSHARE = 400
    JOB = 500
    ARRIVAL = 900


@dataclass(frozen=True)
class SortKey:
    """The shape with the lowest `key` goes first. A key may grow as jobs start, as in fairshare or
    round robin: it is computed again before the shape's turn. One that shrinks counts from the next cycle.
    A shape for which it raises goes after the others.

    `shared_by` only saves time. Shapes for which it is equal, such as one user's, must have equal keys.
    """

    stage: int
    key: Callable[[JobShape], Any]
    shared_by: Callable[[JobShape], Hashable] | None = None


@dataclass(frozen=True)
class Refusal:
    """Why a job cannot start. Its comment is `reason`, after "Not Running: " or "Can Never Run: "."""

    reason: str
    never: bool = False
    ineligible: bool = False  # it accrues no eligible time meanwhile, as under a run limit
    culprit: str = ""  # the limit, job or setting behind it, in words for a user


@dataclass(frozen=True)
class Exclusion:
    """Nodes that a job may not use. If `preemption_helps`, it may once their jobs are preempted."""

    nodes: NodeSet
    reason: str
    preemption_helps: bool = False


@dataclass(frozen=True)
class Closure:
    """From `start` until `end` a job may not run. One that starts earlier may run `spill` seconds into it."""

    start: int
    end: int
    reason_inside: str
    reason_crossing: str
    spill: int = 0
    bars_reservations: bool = False  # no reservation is confirmed for any of that time


@dataclass(frozen=True)
class Grouping:
    """A job must lie within one of several sets of nodes.

    `sets` gets the nodes that have room for some chunk, at the time being tried, and yields (name, nodes),
    best first. A job too big for every set may use all nodes if `may_span`, and else can never run.
    """

    sets: Callable[[NodeSet], Iterable[tuple[str, NodeSet]]]
    may_span: bool = False


@dataclass(frozen=True)
class Backfill:
    """The first `depth` jobs that do not fit get a start time, which later jobs must not delay.
    With depth 0, no job passes one that does not fit."""

    depth: int = 1
    queue_depths: Mapping[str, int] = field(default_factory=dict)  # queues that are counted apart
    keep: bool = False  # a start time only moves earlier, even if a better job arrives
    order: Callable[[JobShape], Any] | None = None  # sorts the rest once `depth` is used up


@dataclass(frozen=True)
class Victim:
    job: Job
    how: Literal["suspend", "requeue", "delete"]


class Hooks:
    """Where one answer is needed, the first that is not None counts. Files in `sched_priv/plugins` are
    asked first, then installed policies, each by name; `tryfirst` and `trylast` override that."""

    @_hookspec
    def settings(self) -> Iterable[Setting[Any] | ConfigFile[Any]] | None:
        """The keys and files that this policy reads."""

    @_hookspec
    def configured(self, cluster: Cluster) -> None:
        """The files were read: before any other hook that gets `cluster`, and after each SIGHUP."""

    @_hookspec
    def is_prime(self, cluster: Cluster) -> bool | None:
        """Chooses the period for settings, before each cycle. With no answer it is prime time."""

    @_hookspec
    def begin_cycle(self, cluster: Cluster) -> None: ...

    @_hookspec
    def end_cycle(self, cluster: Cluster) -> None: ...

    @_hookspec
    def shutdown(self, cluster: Cluster) -> None:
        """The scheduler stops, or has lost the server. This instance is not used again."""

    @_hookspec
    def job_fields(self, cluster: Cluster) -> Iterable[str] | None:
        """The fields of `shape.job` that this policy reads in this cycle, such as "user". Each one splits
        shapes, so name it only while it matters. With "id", each job is a shape of its own."""

    @_hookspec
    def job_terms(self, cluster: Cluster) -> Mapping[str, Callable[[Job], float]] | None:
        """Numbers about a job that other policies may read by name."""

    @_hookspec
    def sort_keys(self, cluster: Cluster) -> Iterable[SortKey] | None:
        """Once a cycle."""

    @_hookspec
    def steady(self, cluster: Cluster) -> bool | None:
        """Once a cycle; it only saves time. True promises that, for as long as it is repeated, this policy's
        answers about a shape change only with the settings and the layout, so that shapes which cannot
        start are not asked about again. `admit` may also go by which jobs run, if no start lifts a refusal.
        Of `victims`, only None must stay."""

    @_hookspec
    def admit(self, shape: JobShape, cluster: Cluster) -> Refusal | None:
        """Before each start. A refused shape is passed over for this cycle, and holds up no other."""

    @_hookspec
    def next_closure(self, shape: JobShape, after: int, cluster: Cluster) -> Closure | None:
        """The first period that ends later than `after` in which these jobs may not run."""

    @_hookspec
    def exclude_nodes(self, shape: JobShape, cluster: Cluster) -> Exclusion | None: ...

    @_hookspec
    def order_nodes(self, shape: JobShape, cluster: Cluster) -> Iterable[NodeSet] | None:
        """Nodes are filled set by set, and those in no set last."""

    @_hookspec
    def group_nodes(self, shape: JobShape, cluster: Cluster) -> Grouping | None:
        """The answer may depend on the job's request and queue, the nodes and the settings only."""

    @_hookspec
    def backfill(self, cluster: Cluster) -> Backfill | None:
        """Once a cycle. With no answer, jobs that do not fit are passed over."""

    @_hookspec
    def expected_duration(self, job: Job, cluster: Cluster) -> int | None:
        """Seconds to plan with, in place of the walltime. Asked again when a running job outlasts it."""

    @_hookspec
    def walltime_range(self, shape: JobShape, cluster: Cluster) -> tuple[int, int] | None:
        """Give the job the longest walltime between these two that lets it start now."""

    @_hookspec
    def victims(self, shape: JobShape, cluster: Cluster) -> Iterable[Victim] | None:
        """For a job that does not fit: the running jobs that may give way, first choice first.
        The scheduler takes those that are needed, and none unless the job then fits."""

    @_hookspec
    def spares(self, shape: JobShape, job: Job, chosen: Collection[Job], cluster: Cluster) -> bool | None:
        """True if `job`, which `victims` has offered, must run on now that the `chosen` give way."""

    @_hookspec
    def over_soft_limits(self, job: Job, cluster: Cluster) -> Iterable[str] | None:
        """ "server", "queue" or both: where the running jobs of this job's user, group or project are
        past a soft limit. `job` may be running or waiting."""

    @_hookspec
    def soft_limits_lifted(self, job: Job, gone: Collection[Job], cluster: Cluster) -> Iterable[str] | None:
        """What this policy's `over_soft_limits` would no longer say if those running jobs had `gone`."""

    @_hookspec
    def job_started(self, job: Job, cluster: Cluster) -> None:
        """It has entered `cluster.running`: this cycle started or resumed it, or it was found running."""

    @_hookspec
    def job_planned(self, job: Job, cluster: Cluster) -> bool | None:
        """It is a top job in this cycle. True if that has made a sort key grow, as a start may."""

    @_hookspec
    def job_stopped(self, job: Job, cluster: Cluster) -> None:
        """It has left `cluster.running`. Each `job_started` is undone by one of these, with the same
        queue, owner and resources; a running job that is altered stops and starts again."""

    @_hookspec
    def usage_changed(self, job: Job, cluster: Cluster) -> None:
        """`job.run` may hold newer usage. It is the last of this job if `job.finished`."""
