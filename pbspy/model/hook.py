"""A site hook, and what hooks read from and report to the server."""

from typing import Literal

from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.record import Message, Record
from pbspy.model.resources import Resource
from pbspy.model.run import RunId
from pbspy.model.site import Queue, Server

# OpenPBS's own. Its script is never run: the MOMs read its configuration, and do that work themselves.
CGROUPS_HOOK = "pbs_cgroups"


class Hook(Record, frozen=True, kw_only=True):
    """A script imported with qmgr, or a plugin. Only scripts are stored; plugins are found at start-up."""

    name: str
    position: int = 0
    enabled: bool = True
    events: tuple[str, ...] = ()
    user: str = "pbsadmin"
    alarm: int = 30
    freq: int = 120
    order: int = 1
    debug: bool = False
    fail_action: tuple[str, ...] = ()
    log_only: bool = False
    script: bytes = b""
    config: bytes = b""
    config_suffix: str = ""
    kind: Literal["script", "file", "installed"] = "script"
    origin: str = ""  # a plugin's path, or the value of its entry point


class Tally(Record, frozen=True):
    """How a hook has fared at one event."""

    calls: int = 0
    rejections: int = 0
    failures: int = 0
    seconds: float = 0
    longest: float = 0
    last_failure: str = ""

    def __add__(self, later: "Tally") -> "Tally":
        return Tally(
            self.calls + later.calls,
            self.rejections + later.rejections,
            self.failures + later.failures,
            self.seconds + later.seconds,
            max(self.longest, later.longest),
            later.last_failure or self.last_failure,
        )


# Name, resource and value. The value is bytes because a job's variables may hold any.
RawAttribute = tuple[str, str, bytes]


class Read(Message, frozen=True):
    """A hook's question: one object by name, or a page of all those of a kind."""

    kind: Literal["server", "queue", "node", "job", "reservation"]
    name: str | None = None
    within: str | None = None  # only the jobs of this queue, or the nodes of this MOM
    after: str | None = None  # the `more` of the page before
    as_text: bool = False  # PBS's attributes, not records
    ticket: int = 0  # pairs a MOM's question with its answer


class Found(Message, frozen=True):
    server: Server | None = None
    queues: tuple[Queue, ...] = ()
    nodes: tuple[Node, ...] = ()
    jobs: tuple[Job, ...] = ()
    texts: dict[str, tuple[RawAttribute, ...]] = {}
    more: str | None = None
    problem: str = ""
    ticket: int = 0


class JobEffect(Record, frozen=True):
    run: RunId
    changes: tuple[RawAttribute, ...] = ()  # an empty value unsets
    fate: Literal["", "rerun", "delete"] = ""
    status: int | None = None  # the exit status that an epilogue's verdict gives the run
    stays_suspended_by: str = ""  # an execjob_preresume hook has refused; as `Run.suspended_by` was


class Effects(Message, frozen=True):
    """What a MOM's hooks ask of the server, and how they have fared since the last report."""

    jobs: tuple[JobEffect, ...] = ()
    nodes: dict[str, tuple[RawAttribute, ...]] = {}
    # For `fail_action`: the hook whose failure takes the MOM's nodes offline, and those that work again.
    failed: str = ""
    recovered: tuple[str, ...] = ()
    tallies: dict[str, dict[str, Tally]] = {}  # by hook, then event
    problems: dict[str, str] | None = None  # why a hook did not load there
    resources: tuple[Resource, ...] = ()  # to be defined first, unless they are
