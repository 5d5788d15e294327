"""The scheduler's copy of the server's state, and the timeline that follows from it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from heapq import heappop, heappush

from pbspy.model.chunks import Placement
from pbspy.model.decisions import Changes
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.reservation import nodes_of
from pbspy.model.resources import BUILT_IN, Catalog
from pbspy.model.run import Run
from pbspy.model.site import Queue, Scheduler, Server
from pbspy.sched.api import FOREVER
from pbspy.sched.capacity.free_amounts import ALL_SLOTS, POOL, SLOTS, Take
from pbspy.sched.capacity.nodes import NodeTable, same_layout
from pbspy.sched.capacity.timeline import Claim
from pbspy.sched.faults import Culprits
from pbspy.sched.fit.demand import pool_name, pool_takes, pools_of
from pbspy.sched.mirror.bookings import Booking, Bookings
from pbspy.sched.mirror.known_jobs import KnownJobs, is_suspended
from pbspy.sched.mirror.lacks import Lacks
from pbspy.sched.mirror.node_calendar import Length, NodeCalendar
from pbspy.sched.mirror.stamps import Stamps
from pbspy.sched.mirror.steering import Steering

# What PBS assumes of a job without a walltime: five years.
UNLIMITED = 5 * 365 * 86400


@dataclass(frozen=True, slots=True)
class HeldResources:
    calendar: NodeCalendar
    claim: Claim
    at_the_latest: int


class Mirror:
    """`table`, `calendar` and `holdings` are up to date only after `settle`."""

    def __init__(
        self, notify: Callable[[str, Job], None], expected: Callable[[Job], int | None], faults: Culprits
    ) -> None:
        self.now = 0
        self.server = Server(name="")
        self.scheduler = Scheduler()
        self.catalog: Catalog = BUILT_IN
        self.queues: dict[str, Queue] = {}
        self.nodes: dict[str, Node] = {}
        self.stamps = Stamps()
        self.known_jobs = KnownJobs(self.queues, notify, faults, self.stamps)
        self.bookings = Bookings(faults)
        self.steering = Steering()
        self.lacks = Lacks()
        self.table = NodeTable((), self.catalog, None)
        self.calendar = NodeCalendar(self.table.capacity, 0, 0)
        self.holdings: dict[str, HeldResources] = {}
        self.new_guesses: dict[str, int] = {}  # expected durations of running jobs, yet to be published
        self._expected = expected
        self._faults = faults
        self._scheduled: Collection[str] | None = None
        self._built = 0  # the layout that `table` has
        self._guess_ends: list[tuple[int, str]] = []

    def apply_site(self, changes: Changes) -> None:
        """All but the jobs, which go to `known_jobs`."""
        self._apply_nodes(changes)
        if changes.resources is not None:
            self.catalog = {**BUILT_IN, **{resource.name: resource for resource in changes.resources}}
            self.stamps.layout_changed()
        if server := changes.server:
            if _limits(server) != _limits(self.server):
                self.stamps.layout_changed()
            self.server = server
        self.scheduler = changes.scheduler or self.scheduler
        for name in changes.gone_queues:
            self.queues.pop(name, None)
        for queue in changes.queues:
            if _limits(queue) != _limits(self.queues.get(queue.name) or Queue(name="")):
                self.stamps.layout_changed()
            self.queues[queue.name] = queue
        if changes.server or changes.scheduler or changes.queues:
            self.stamps.settings_changed()

    def _apply_nodes(self, changes: Changes) -> None:
        for name in changes.gone_nodes:
            if name in self.nodes:
                del self.nodes[name]
                self.stamps.layout_changed()
        for node in changes.nodes:
            old = self.nodes.get(node.name)
            self.nodes[node.name] = node
            if old is None or not same_layout(old, node):
                self.stamps.layout_changed()
            elif self._built == self.stamps.layout:
                self.table.update(node)
                if node.usable != old.usable:
                    self.stamps.node_state_changed()

    def turn_back(self, now: int) -> None:
        """The clock has been set back. A timeline only moves forward, so it is built anew."""
        self.now = now
        self.stamps.layout_changed()

    def schedule_only(self, resources: Collection[str] | None) -> None:
        if resources != self._scheduled:
            self.stamps.layout_changed()
        self._scheduled = resources

    def book(self, name: str, booking: Booking | None) -> None:
        """Set resources aside, in place of what that name had."""
        self.settle()
        self.bookings.replace(name, booking, self.calendar, self.table, self.server)
        self.stamps.resources_freed()

    def keep_clear(self, claim: Claim) -> None:
        """Keep other jobs off the resources of one whose victims have yet to go, until `stop_keeping`."""
        self.calendar.planned.add(claim)

    def stop_keeping(self, claim: Claim) -> None:
        self.calendar.planned.remove(claim)
        self.stamps.resources_freed()

    def built_table(self) -> NodeTable:
        """Built only when needed: nodes are often created by the thousand, one at a time."""
        if self._built != self.stamps.layout:
            self._rebuild()
        return self.table

    def settle(self) -> None:
        self.built_table()
        self.calendar.advance(self.now)
        if self.now >= self.bookings.next_change:
            self.stamps.resources_freed()
        for queue in self.bookings.advance(self.calendar, self.table, self.queues):
            self.stamps.settings_changed()
            self.known_jobs.to_claim.update(
                job.id for job in self.known_jobs.holding.values() if job.queue == queue
            )
        while self._guess_ends and self._guess_ends[0][0] <= self.now:
            end, job_id = heappop(self._guess_ends)
            if (holding := self.holdings.get(job_id)) and holding.claim.end == end:
                self.known_jobs.to_claim.add(job_id)
        while self.known_jobs.to_claim:
            self.stamps.resources_freed()
            self.claim(self.known_jobs.to_claim.pop())

    def _rebuild(self) -> None:
        self._built = self.stamps.layout
        self.table = self._new_table()
        capacity = dict(self.table.capacity)
        for owner in self.server, *(queue for queue in self.queues.values() if not queue.reservation):
            for resource, total in pools_of(owner, self.table):
                capacity[pool_name(resource.name, owner)] = {total: POOL}
        self.calendar = NodeCalendar(capacity, self.table.all, self.now)
        self.bookings.rebuild(self.calendar, self.table, self.server)
        self.holdings.clear()
        self.known_jobs.to_claim.update(self.known_jobs.holding)

    def _new_table(self) -> NodeTable:
        try:
            return NodeTable(self.nodes.values(), self.catalog, self._scheduled)
        except Exception:
            self._drop_faulty_nodes()
        return NodeTable(self.nodes.values(), self.catalog, self._scheduled)

    def _drop_faulty_nodes(self) -> None:
        """Each is tried again when the server next sends it."""
        for node in list(self.nodes.values()):
            try:
                NodeTable([node], self.catalog, self._scheduled)
            except Exception as error:
                del self.nodes[node.name]
                self._faults.blame("node", node.name, error)

    @property
    def next_change(self) -> int:
        """When the timeline changes by itself."""
        while self._guess_ends and self._guess_ends[0][1] not in self.holdings:
            heappop(self._guess_ends)
        return min(self._guess_ends[0][0] if self._guess_ends else FOREVER, self.bookings.next_change)

    def calendar_for(self, queue: str) -> NodeCalendar:
        return self.bookings.calendars.get(queue, self.calendar)

    def length_of(self, job: Job) -> Length:
        limit = max(1, UNLIMITED if (walltime := job.walltime) is None else walltime)
        expected = self._expected(job)
        return Length(limit if expected is None else max(1, min(expected, limit)), limit)

    def takes_of(self, job: Job, placement: Placement) -> tuple[Take, ...]:
        queue = self.queues.get(job.queue) or Queue(name=job.queue)
        takes = (
            *self.table.takes_of(placement, job.place.sharing),
            *pool_takes(job, self.table, self.server, queue),
        )
        counted = self.calendar_for(job.queue).planned.capacity
        return tuple(take for take in takes if take[0] in counted)

    def takes_held(self, job: Job, run: Run) -> tuple[Take, ...]:
        if run.leaving:
            job = replace(job, resources=run.totals_held(job.resources))
        return self.takes_of(job, run.held)

    def kept_when_suspended(self, take: Take, run: Run | None = None) -> bool:
        name, _, _ = take
        return name != SLOTS and not self.server.frees_on_suspend(name.partition("@")[0], run)

    def claim(self, job_id: str, takes: tuple[Take, ...] | None = None) -> None:
        """Bring a job's claim up to date. The caller may know its `takes` already."""
        self.known_jobs.to_claim.discard(job_id)
        old = self.holdings.pop(job_id, None)
        if old:
            old.calendar.release(old.claim)
        job = self.known_jobs.holding.get(job_id)
        if not job or not job.run:
            return
        try:
            holding = self._holding_of(job, job.run, takes)
        except Exception as error:
            self._faults.blame("job", job_id, error)
            holding = self._whole_nodes(job_id, job.run)
        holding.calendar.promise(holding.claim, holding.at_the_latest)
        self.holdings[job_id] = holding

    def _holding_of(self, job: Job, run: Run, takes: tuple[Take, ...] | None) -> HeldResources:
        if takes is None:
            takes = self.takes_held(job, run)
        if is_suspended(job):
            takes = tuple(take for take in takes if self.kept_when_suspended(take, run))
            end = latest = self.now + UNLIMITED
        else:
            end, latest = self._ends(job, run.started + run.paused)
        calendar = self.calendar_for(job.queue)
        if any(name == SLOTS and nodes & ~calendar.nodes for name, _, nodes in takes):
            # Its reservation has lost the node to maintenance.
            calendar = self.calendar
            takes = tuple(take for take in takes if take[0] in calendar.planned.capacity)
        return HeldResources(calendar, Claim(job.id, 0, end, takes), latest)

    def _whole_nodes(self, job_id: str, run: Run) -> HeldResources:
        """For a job of which only the nodes are known."""
        index = self.table.index
        nodes = self.table.mask(index[name] for name in nodes_of(run.held) if name in index)
        end = self.now + UNLIMITED
        return HeldResources(self.calendar, Claim(job_id, 0, end, ((SLOTS, ALL_SLOTS, nodes),)), end)

    def _ends(self, job: Job, began: int) -> tuple[int, int]:
        length = self.length_of(job)
        # As in PBS, a soft walltime becomes an estimate once it has been extended.
        if self._expected(job) not in (None, job.resources.get("soft_walltime")):
            self.new_guesses[job.id] = length.expected
        end = began + length.expected
        if length.expected < length.limit:
            end = max(end, self.now + 1)
            heappush(self._guess_ends, (end, job.id))
        return end, max(end, began + length.limit)


def _limits(owner: Server | Queue) -> tuple[object, ...]:
    # A reservation's queue counts in its booking's calendar only, so the table need not be built again.
    if isinstance(owner, Queue) and owner.reservation:
        return {}, ()
    kept = owner.restrict_res_to_release_on_suspend if isinstance(owner, Server) else ()
    return owner.resources_available, kept
