"""What a daemon asks of the hooks, and their answer."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pbspy.model.attributes import SET, UNSET
from pbspy.model.attributes import Change as Change
from pbspy.model.hook import RawAttribute
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.record import Record
from pbspy.model.resources import Resource
from pbspy.model.values import Resources

# These report what has already happened, so one hook's failure does not keep the next from running.
NOTICES = frozenset(
    (
        *("postqueuejob", "jobobit", "management", "modifyvnode", "resv_confirm", "resv_begin", "resv_end"),
        *("execjob_end", "execjob_abort", "execjob_preterm", "execjob_postsuspend"),
    )
)


class Launch(Record, frozen=True):
    """The process that a MOM is about to start."""

    program: bytes
    argv: tuple[bytes, ...]
    environment: dict[bytes, bytes]


class ManagerRequest(Record, frozen=True):
    """A manager's request; its attributes are the call's `requested`. The numbers are those of the wire."""

    command: int
    kind: int
    name: str
    time: int = 0
    code: int = 0
    text: str = ""


class Call(Record, frozen=True):
    """`requested` is what the client sent: at queuejob, resvsub and each of the modify events."""

    event: str
    requestor: str = ""
    requestor_host: str = ""
    job: Job | None = None
    requested: Sequence[Change] = ()
    destination: str = ""
    script: bytes = b""
    # As it stands, in PBS's attributes; empty at resvsub.
    reservation: Sequence[Change] = ()
    reservation_id: str = ""
    request: ManagerRequest | None = None
    node: Node | None = None  # provision; modifyvnode, after the change
    node_before: Node | None = None
    # The words of each one's state that its record lacks, such as job-busy.
    node_use: tuple[str, ...] = ()
    node_use_before: tuple[str, ...] = ()
    aoe: str = ""
    jobs: tuple[Job, ...] = ()  # exechost_periodic
    launch: Launch | None = None
    pid: int = 0  # execjob_attach
    stdout_file: str = ""
    stderr_file: str = ""
    last_run: Job | None = None  # jobobit, if the job is queued again: as it was, with its run and status

    @property
    def job_id(self) -> str | None:
        return self.job.id if self.job else None


class HookVerdict(Record, frozen=True):
    """What the hooks decided. Changes come with a rejection too, and count at runjob and on a MOM."""

    rejection: str | None = None
    changes: tuple[Change, ...] = ()  # to the call's job or reservation, with SET or UNSET
    destination: str | None = None
    rejected_by: str = ""
    failed: bool = False  # the rejection is a crash or a time-out
    node_changes: dict[str, tuple[Change, ...]] = {}
    # The next three are by job id. `job_changes` is for jobs other than the call's own.
    job_changes: dict[str, tuple[Change, ...]] = {}
    usage: dict[str, Resources] = {}
    fates: dict[str, Literal["rerun", "delete"]] = {}
    restarts: bool = False  # provision: the node is ready only once its MOM has gone and come back
    reboot: str = ""  # a shell command that the MOM runs afterwards
    launch: Launch | None = None
    new_resources: tuple[Resource, ...] = ()  # that a MOM's hook has set on a vnode


def node_state(node: Node, use: tuple[str, ...] = ()) -> tuple[str, ...]:
    """`use` has the words that the record does not tell, such as job-busy."""
    flags = {"offline": node.offline, "down": node.down, "maintenance": node.maintenance}
    flags |= {"stale": node.stale, "busy": node.busy, "sleep": node.asleep}
    words = (*(word for word, on in flags.items() if on), *use)
    return words or ("free",)


def raw(changes: Iterable[Change]) -> tuple[RawAttribute, ...]:
    """For the link between daemons, which cannot carry surrogate escapes."""
    return tuple(
        (name, resource, text.encode(errors="surrogateescape")) for name, resource, text, _ in changes
    )


def from_raw(attributes: Iterable[RawAttribute]) -> list[Change]:
    return [
        (name, resource, data.decode(errors="surrogateescape"), SET if data else UNSET)
        for name, resource, data in attributes
    ]
