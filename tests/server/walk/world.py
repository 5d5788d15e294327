"""A small cluster on a fake clock: the real rules and the real scheduler, with links that lose and delay."""

from collections import Counter, deque
from importlib import import_module

from pbspy.model.run import Exit, Phase, Usage
from pbspy.server import housekeeping
from pbspy.server.core.access import identify
from pbspy.server.core.site import definitions, nodes
from pbspy.server.core.stored import startup
from tests.server.reservations import scheduled
from tests.server.sim import ROOT, changes

# All that are bundled, but for dynamic_resources, which runs programs.
POLICIES = (
    *("backfill", "dedicated_time", "fairshare", "fifo", "job_order", "node_limits", "node_sort"),
    *("placement_sets", "preemption", "prime_time", "queue_order", "run_limits", "shrink_to_fit"),
    *("soft_walltime", "topology"),
)
SCHED_CONFIG = (
    "strict_ordering: true",
    "backfill_policy: conservative",
    "round_robin: true",
    "by_queue: false",
    "fair_share: true\nunknown_shares: 10\nfairshare_usage_res: ncpus * walltime",
    'job_sort_key: "ncpus HIGH"',
    'node_sort_key: "ncpus LOW unused"',
    "preempt_min_run_time: 100",
    'topology: "block rack"',
)


class World(scheduled.Site):
    """Three MOMs, of which n3 has a second vnode. `watch` is given each transaction that was kept."""

    policy_modules = {name: import_module(f"pbspy_plugins.{name}") for name in POLICIES}

    def __init__(self, rng, watch):
        self.rng, self.watch = rng, watch
        self.in_flight = deque()  # the scheduler's decisions
        self.time_run = Counter()  # by attempt, as its node would count it
        self._durable = {}  # the rows that a lazy change has not yet replaced in the store
        self.touched = False
        super().__init__()
        for name, *settings in (
            ("seats", "type=long", "flag=q"),
            ("disk", "type=size", "flag=hn"),
            ("rack", "type=string", "flag=h"),
        ):
            self.apply(definitions.create_resource, ROOT, name, changes(*settings))
        self.apply(nodes.create_node, ROOT, "n3[1]", changes("Mom=n3", "resources_available.ncpus=2"))
        for name, rack in ("n1", "a"), ("n2", "a"), ("n3", "b"), ("n3[1]", "b"):
            self.set_node(name, "resources_available.mem=4gb", f"resources_available.rack={rack}")
        self.set_node("n2", "resources_available.ngpus=2", "resources_available.disk=2gb")
        self.set_server("operators=olga@*", "resources_available.seats=3", "reserve_retry_time=200")
        self.add_queue("express", "Priority=200")
        self.add_queue("small", "resources_max.ncpus=2")
        self.add_queue("door", "route_destinations=small,workq")

    def caller(self, user):
        return identify(self.state, user, "head")

    def apply(self, rule, *args, **kwargs):
        def noting(txn):
            try:
                return rule(txn, *args, **kwargs)
            finally:
                self.touched |= bool(txn.before)

        return super().apply(noting)

    def commit(self, txn):
        if txn.urgent or txn.entries or txn.orders:
            self._durable.clear()
        else:
            for place in txn.before:
                self._durable.setdefault(place, self.rows[place])
        super().commit(txn)
        self.notices.clear()
        if txn.before or txn.entries:
            self.watch(self, txn)

    def restart_scheduler(self):
        self.sched_config = "\n".join(line for line in SCHED_CONFIG if self.rng.random() < 0.25)
        self.in_flight.clear()
        super().restart_scheduler()

    def crash_server(self):
        """No MOM is back yet, and no timed rule has run."""
        self.rows |= self._durable
        self._durable.clear()
        for mom in self.moms.values():
            mom.connected = False
            mom.disconnect()
        self.state = self.reloaded()
        self.apply(startup.on_start)
        self.restart_scheduler()
        self.work_left = self.touched = True

    def drop_strangers(self):
        """The server hangs up on a MOM whose last node was deleted."""
        for mom in self.moms.values():
            if mom.name not in self.state.nodes_of_mom:
                mom.disconnect()

    def cycle(self):
        """The server acts on one cycle's decisions before it answers the next query."""
        while self.in_flight:
            self.take(self.in_flight.popleft())
        self.in_flight.extend(self.decisions())
        self.core.run_background()

    def run_timed_rules(self):
        """Once, so that other things happen between the portions of a long task."""
        self.work_left = False
        for rule in housekeeping.TIMED_RULES:
            self.apply(rule)

    def pass_time(self, seconds):
        self.now += seconds
        for job in list(self.state.jobs.values()):
            if job.run and not job.run.suspended_by:
                self.time_run[job.run_id] += seconds
                if job.walltime is not None and self.time_run[job.run_id] >= job.walltime:
                    self.end(job, Exit.OVER_WALLTIME)
        self.run_timed_rules()

    def end(self, job, status, mom=None, **facts):
        mom = self.moms[mom or job.run.first_mom]
        if job.run_id in mom.runs:
            usage = Usage(walltime=self.time_run[job.run_id])
            mom.report(job.run_id, Phase.EXITED, exit_status=status, usage=usage, **facts)

    def come_to_rest(self):
        """Everything that is due now happens."""
        for _ in range(200):
            self.run_timed_rules()
            self.settle()
            self.cycle()
            if not (
                self.untold.changed or self.in_flight or self.work_left or self.core.next_wake <= self.now
            ):
                return
        raise AssertionError(f"the server and the scheduler never come to rest: {self.in_flight}")
