"""Every live record, and the indexes over them."""

import heapq
from collections import Counter, defaultdict, deque
from typing import Any

from pbspy.ifl.hosts import short_name
from pbspy.model.hook import Hook
from pbspy.model.job import Job
from pbspy.model.member import Member
from pbspy.model.node import Mom, Node
from pbspy.model.record import Record
from pbspy.model.reservation import Reservation
from pbspy.model.resources import BUILT_IN, Catalog, Resource
from pbspy.model.site import Queue, Scheduler, Server
from pbspy.model.token import Token
from pbspy.server.core.indexes.arrears import Arrears
from pbspy.server.core.indexes.dependencies import ConditionPage, EndedJob, Waits
from pbspy.server.core.indexes.explanations import Explanations
from pbspy.server.core.indexes.fanouts import Fanout, FanoutIndex
from pbspy.server.core.indexes.ledger import Ledger
from pbspy.server.core.indexes.queued_counts import QueuedCounts
from pbspy.server.core.indexes.reservations import ReservationIndex

# An ordered set of ids.
Ids = dict[str, None]


class Numbers(Record, frozen=True):
    """Job numbers below `reserved` may have been handed out."""

    name: str = "jobs"
    reserved: int = 0


class Quarantine(Record, frozen=True):
    """A record that was set aside after an unexpected error: see `core.quarantine`."""

    kind: str
    key: str
    cause: str
    since: int
    unreadable: bool = False  # its row is in the store, but the state does not have it
    is_stand_in: bool = False  # its row was damaged or missing, and a blank record has taken its place
    until_end_of: str | None = None  # the id of another quarantine, which is the cause of this one
    # What a release brings back.
    was_stopped: bool = False  # the job had a system hold, or the node was offline
    comment_before: str | None = None

    @property
    def comment(self) -> str:
        return f"Set aside: {self.cause}"

    @property
    def id(self) -> str:
        return f"{self.kind} {self.key}"


# The names are part of the store's format.
KINDS: dict[type[Record], str] = {
    Numbers: "numbers",
    Server: "server",
    Scheduler: "scheduler",
    Resource: "resource",
    Queue: "queue",
    Member: "member",
    Mom: "mom",
    Node: "node",
    Hook: "hook",
    Token: "token",
    Reservation: "reservation",
    Job: "job",
    ConditionPage: "conditions",
    EndedJob: "ended",
    Fanout: "fanout",
    Quarantine: "quarantine",
}


def key_of(record: Any) -> str:
    return str(getattr(record, "id", None) or record.name)


class State:
    """Once the server is running, it changes only through a `Txn`, which can undo the change.

    The exceptions are caches, which anybody may fill: `settled`, and how far `tally` has counted.
    """

    def __init__(self, name: str, owner: str) -> None:
        self.owner = owner  # the account that the server runs as
        self.server = Server(name=name)
        self.server_hosts: tuple[str, ...] = ()  # the primary and the secondary, at a site of many hosts
        self.scheduler = Scheduler()
        self.numbers = Numbers()
        self.tables: dict[str, dict[str, Any]] = {kind: {} for kind in KINDS.values()}
        self.resources: dict[str, Resource] = self.tables["resource"]
        self.queues: dict[str, Queue] = self.tables["queue"]
        self.members: dict[str, Member] = self.tables["member"]
        self.moms: dict[str, Mom] = self.tables["mom"]
        self.nodes: dict[str, Node] = self.tables["node"]
        self.hooks: dict[str, Hook] = self.tables["hook"]
        self.reservations: dict[str, Reservation] = self.tables["reservation"]
        self.jobs: dict[str, Job] = self.tables["job"]
        self.fanouts: dict[str, Fanout] = self.tables["fanout"]

        self.quarantined: dict[str, Quarantine] = self.tables["quarantine"]
        self.catalog: Catalog = BUILT_IN
        self.settings_version = 0  # rises with anything that a job's admission depends on
        self.settled: dict[bytes, dict[str, Any]] = {}  # what `demand` has worked out since then
        self.census: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by queue, then state
        self.ledger = Ledger()
        self.reserved = ReservationIndex()
        self.nodes_of_mom: dict[str, Ids] = {}
        self.nodes_of_host: dict[str, Ids] = {}
        self.nodes_of_queue: dict[str, Ids] = {}  # those that are tied to one
        self.nodes_of_target: dict[str, Ids] = {}  # those that have an indirect resource
        self.jobs_of_mom: dict[str, Ids] = {}
        self.troubled_moms: Ids = {}  # those that have setbacks
        self.rebooting_moms: Ids = {}  # those whose `reboot` is not done
        self.subjobs: dict[int, Ids] = {}  # those with a record, by the array's number
        self.waits = Waits()
        self.fanout_index = FanoutIndex()
        self.in_routing: dict[str, Ids] = {}
        self.alarms: list[tuple[int, str]] = []  # a heap of the times at which jobs may start or resume
        self.tally = QueuedCounts(self.jobs)

        # None of the following survives a restart.
        self.explanations = Explanations()
        self.damage: dict[tuple[str, str], Exception] = {}  # by kind and key, from loading until the start
        self.absent_since: dict[str, int] = {}  # of each MOM that is not connected
        self.not_heard_from: dict[str, None] = {}  # the MOMs that have not called since the server started
        self.heard_until: int | None = None  # a MOM that called after this may still be waiting to get in
        self.has_execjob_hooks = False  # scripts or plugins
        self.has_end_scripts = False  # classic hooks for execjob_end
        self.has_postqueue_hooks = False
        self.next_routing: dict[str, int] = {}
        self.arrears = Arrears()
        self.routing_rounds: dict[str, deque[str]] = {}  # by queue, the jobs that are yet to be tried again
        self.closing = False  # the server is stopping, so no job starts
        self.next_number = 0
        self.last_rank = 0

    def is_own_host(self, host: str) -> bool:
        """Exact, because rights depend on it: another domain may have a host of the same short name."""
        return host == self.server.name or host in self.server_hosts

    def goes_by(self, server: str) -> bool:
        """Whether SERVER[:PORT] in an id or a destination means this server. It grants no right."""
        return short_name(server.partition(":")[0]) in (short_name(self.server.name), "localhost")

    def quarantine_of(self, kind: str, key: str) -> Quarantine | None:
        return self.quarantined.get(f"{kind} {key}") if self.quarantined else None

    def set(self, kind: str, key: str, new: Any) -> Any:
        """Store a record, or remove one if `new` is None. Returns the one before.

        If the record cannot be indexed, nothing has changed: whatever can fail comes first.
        """
        table = self.tables[kind]
        old = table.get(key)
        if kind == "job":
            self._index_job(key, old, new)
        elif kind == "reservation":
            self.reserved.update(old, new, self.nodes, self.catalog)
        elif kind == "conditions":
            self.waits.update_page(old, new)
        elif kind == "ended":
            self.waits.update_ended(old, new)
        elif kind == "fanout":
            self.fanout_index.update(old, new)
        if new is None:
            table.pop(key, None)
        else:
            table[key] = new
        if kind == "node":
            _move(self.nodes_of_mom, key, (old.mom,) if old else (), (new.mom,) if new else ())
            _move(self.nodes_of_host, key, (old.host,) if old else (), (new.host,) if new else ())
            _move(self.nodes_of_queue, key, _tied_to(old), _tied_to(new))
            _move(self.nodes_of_target, key, _targets_of(old), _targets_of(new))
        elif kind == "mom":
            self.troubled_moms.pop(key, None)
            if new and new.setbacks:
                self.troubled_moms[key] = None
            if new and new.reboot and new.reboot.stage != "done":
                self.rebooting_moms[key] = None
            else:
                self.rebooting_moms.pop(key, None)
        elif kind == "numbers":
            self.numbers = new or Numbers()
        elif kind == "scheduler":
            self.scheduler = new or Scheduler()
        elif kind in ("server", "queue", "resource"):
            self.settings_version += 1
            self.next_routing.clear()
            self.settled.clear()
            if kind == "server" and new:
                self.server = new
            elif kind == "queue" and not new:
                self.census.pop(key, None)
                self.ledger.in_queue.pop(key, None)
            elif kind == "resource":
                self.catalog = {**BUILT_IN, **self.resources}
        return old

    def _index_job(self, job_id: str, old: Job | None, new: Job | None) -> None:
        if (old and old.run) or (new and new.run):
            self.ledger.update(job_id, new, self.nodes, self.catalog, self.server)
            if not (old and new and old.run and new.run and old.run.attempt == new.run.attempt):
                _move(self.jobs_of_mom, job_id, _moms(old), _moms(new))
        if old:
            self.census[old.queue][old.state] -= 1
        if new:
            self.census[new.queue][new.state] += 1
        self.tally.update(job_id, old, new)
        if self.reservations:
            self.reserved.update_job(old, new, self.queues)
        if (old and old.in_routing_queue) or (new and new.in_routing_queue):
            _move(self.in_routing, job_id, _routing(old), _routing(new))
        self.waits.update_job(job_id, old, new)
        job = new or old
        if job and job.index is not None and not (old and new):
            _move(self.subjobs, job_id, (job.number,) if old else (), (job.number,) if new else ())
        if (alarm := _alarm(new)) is not None and alarm != _alarm(old):
            heapq.heappush(self.alarms, (alarm, job_id))


def _alarm(job: Job | None) -> int | None:
    if job and job.run:
        return job.run.resume_after
    return job.not_before if job and job.state == "W" else None


def _moms(job: Job | None) -> tuple[str, ...]:
    return tuple(job.run.phases) if job and job.run else ()


def _tied_to(node: Node | None) -> tuple[str, ...]:
    return (node.queue,) if node and node.queue else ()


def _routing(job: Job | None) -> tuple[str, ...]:
    return (job.queue,) if job and job.in_routing_queue else ()


def _targets_of(node: Node | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.indirect.values())) if node else ()


def _move(index: dict[Any, Ids], member: str, before: tuple[Any, ...], after: tuple[Any, ...]) -> None:
    if before == after:
        return
    for key in before:
        del index[key][member]
        if not index[key]:
            del index[key]
    for key in after:
        index.setdefault(key, {})[member] = None
