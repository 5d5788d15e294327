"""The server's real rules on a fake clock, with pretend MOMs and a store in memory."""

import shlex
from collections import Counter, deque

import msgspec

from pbspy.ifl.errors import PbsError
from pbspy.model import orders
from pbspy.model.attributes import SET, Role
from pbspy.model.chunks import Share, counted
from pbspy.model.run import Exit, Phase, Usage
from pbspy.model.values import amount
from pbspy.server import housekeeping
from pbspy.server.commits import loading
from pbspy.server.core.access import Caller
from pbspy.server.core.jobs import alter, delete, submit
from pbspy.server.core.jobs.dependencies.targets import Targets
from pbspy.server.core.lookup import find_job
from pbspy.server.core.runs import reconcile, setbacks, start, suspend
from pbspy.server.core.site import manage, nodes
from pbspy.server.core.stored import startup
from pbspy.server.core.transact import transact
from pbspy.server.status.job_view import job_view
from tests.server.transitions import check_transaction

ROOT = Caller("root", "head", Role.MANAGER)
ALICE = Caller("alice", "head", Role.USER)
BOB = Caller("bob", "head", Role.USER)


def changes(*settings):
    """From "Resource_List.ncpus=2" and the like."""
    pairs = (setting.partition("=")[::2] for setting in settings)
    return [(*name.partition(".")[::2], value, SET) for name, value in pairs]


class Mom:
    """Keeps the protocol of `model.orders`, and runs nothing."""

    def __init__(self, site, name):
        self.site, self.name = site, name
        self.spool = 0
        self.broken = {}  # why jobs cannot start, by user; under "" for all
        self.runs = {}
        self.connected = False
        self.inbox, self.outbox = deque(), deque()

    def connect(self):
        self.disconnect()
        self.connected = True
        hello = orders.Hello(self.name, "", str(self.spool), {}, tuple(self.runs.values()))
        reunion = self.site.apply(reconcile.on_hello, hello)
        while reunion:
            reunion = self.site.apply(reconcile.reconcile, reunion)

    def disconnect(self):
        """Whatever was on its way is lost."""
        self.inbox.clear()
        self.outbox.clear()
        if self.connected:
            self.connected = False
            self.site.apply(reconcile.on_disconnect, self.name)

    def reboot(self, keep_spool=True):
        self.disconnect()
        for run in list(self.runs):
            self.report(run, Phase.EXITED, exit_status=Exit.NODE_LOST)
        if not keep_spool:
            self.runs, self.spool = {}, self.spool + 1

    def report(self, run, phase, **facts):
        last = self.runs.get(run, orders.Report(run, Phase.ORDERED))
        if phase > last.phase or phase == last.phase == Phase.RUNNING:
            self.runs[run] = msgspec.structs.replace(last, phase=phase, **facts)
            if self.connected:
                self.outbox.append(self.runs[run])

    def step(self):
        if self.outbox:
            message = self.outbox.popleft()
            rule = setbacks.on_checked if isinstance(message, orders.Checked) else reconcile.on_report
            self.site.apply(rule, self.name, message)
        elif self.inbox:
            self.obey(self.inbox.popleft())
        else:
            return False
        return True

    def has_started(self, run):
        return run in self.runs and self.runs[run].phase > Phase.ORDERED

    def problem_of(self, user):
        return self.broken.get("") or self.broken.get(user, "")

    def obey(self, order):
        match order:
            case orders.Check(user=user):
                self.outbox.append(orders.Checked(user, self.problem_of(user), self.problem_of("")))
            case orders.Start(job=job) if problem := self.problem_of(job.user):
                self.report(job.run_id, Phase.EXITED, exit_status=Exit.RETRY, note=problem)
            case orders.Start(job=job) if job.run.first_mom == self.name and not job.run.launched:
                begun = orders.Report(job.run_id, Phase.ORDERED, begun=True)
                self.outbox.append(self.runs.setdefault(job.run_id, begun))
            case orders.Start(job=job) if not self.has_started(job.run_id):
                if job.run.first_mom == self.name:
                    self.site.executed.append(job.run_id)
                self.report(job.run_id, Phase.RUNNING)
            case orders.Stop(run=run):
                self.report(run, Phase.EXITED, exit_status=271)
            case orders.Epilogue(run=run):
                self.runs[run] = msgspec.structs.replace(self.runs[run], epilogue_due=False)
                self.outbox.append(self.runs[run])
            case orders.Deliver(run=run):
                self.report(run, Phase.DELIVERED)
            case orders.Forget(run=run):
                self.runs.pop(run, None)


class Site:
    def __init__(self, node_count=2, ncpus=4, has_execjob_hooks=False):
        self.has_execjob_hooks = has_execjob_hooks
        self.now = 1_800_000_000
        self.rows, self.history, self.entries, self.executed, self.hints = {}, {}, [], [], []
        self.faults, self.work_left = [], False
        self.steps_taken = set()  # from one stage to another
        self.moms = {f"n{n}": Mom(self, f"n{n}") for n in range(1, node_count + 1)}
        self.state = loading.load_state([], "head", "root")
        self.apply(startup.on_start)
        self.state.has_execjob_hooks = self.state.has_end_scripts = has_execjob_hooks
        self.add_queue("workq")
        self.set_server("default_queue=workq")
        for name, mom in self.moms.items():
            self.apply(nodes.create_node, ROOT, name, changes(f"resources_available.ncpus={ncpus}"))
            mom.connect()

    def apply(self, rule, *args, **kwargs):
        txn, result = transact(self.state, self.now, rule, *args, **kwargs)
        self.commit(txn)
        return result

    def commit(self, txn):
        self.steps_taken.update(check_transaction(txn))
        for kind, key in txn.before:
            self.rows.pop((kind, key), None)
            if record := self.state.tables[kind].get(key):
                self.rows[kind, key] = msgspec.msgpack.encode(record)
        self.history |= {job.id: job for job in txn.finished}
        self.entries += txn.entries
        self.hints = txn.hints
        self.faults += txn.faults
        self.work_left |= txn.unfinished
        for name, order in txn.orders:
            if self.moms[name].connected:
                self.moms[name].inbox.append(order)

    def reloaded(self):
        return loading.load_state([(*place, body) for place, body in self.rows.items()], "head", "root")

    def restart_server(self, reconnect=True):
        for mom in self.moms.values():
            mom.connected = False
            mom.disconnect()
        self.state = self.reloaded()
        self.state.has_execjob_hooks = self.state.has_end_scripts = self.has_execjob_hooks
        self.apply(startup.on_start)
        for mom in self.moms.values() if reconnect else ():
            mom.connect()
        self.settle()

    def set_server(self, *settings):
        self.apply(manage.set_server, ROOT, changes(*settings))

    def set_queue(self, name, *settings):
        self.apply(manage.set_queue, ROOT, name, changes(*settings))

    def add_queue(self, name, *settings):
        kind = "route" if any(each.startswith("route_dest") for each in settings) else "execution"
        settings = changes(f"queue_type={kind}", "enabled=true", "started=true", *settings)
        self.apply(manage.create_queue, ROOT, name, settings)

    def submit(self, *settings, by=ALICE, queue=""):
        account = submit.Account(1000, "staff", ("staff", "lab"))
        job = submit.prepare(self.state, submit.draft(self.state, by, changes(*settings)), queue, account)
        job = submit.numbered(self.state, job, self.apply(submit.take_number))
        return self.apply(
            submit.enqueue, by, job, b"true", self.targets(job.depend) if job.depend else None
        ).id

    def targets(self, given):
        return Targets(given, self.history.values())

    def alter(self, job_id, *settings, by=ALICE):
        self.apply(alter.alter, by, job_id, changes(*settings))

    def delete(self, job_id, by=ALICE, **options):
        self.apply(delete.delete, by, job_id, **options)
        self.settle()

    def signal(self, job_id, name, by=ROOT):
        errand = self.apply(suspend.send_signal, by, job_id, name)
        while errand:
            errand = self.apply(suspend.go_on, errand)

    def start(self, job_id, *on, settle=True):
        """On those nodes, a chunk on each; by default on the first ones."""
        job = find_job(self.state, job_id)
        chunks = [chunk for chunk in job.chunks for _ in range(chunk.count)]
        shares = zip(on or self.moms, chunks, strict=False)
        placement = tuple(
            (Share(node, counted(chunk.resources, self.state.catalog)),) for node, chunk in shares
        )
        self.apply(start.start, job_id, job.version, placement)
        if settle:
            self.settle()

    def exit(self, job_id, status=0, settle=True):
        job = self.state.jobs[job_id]
        mom = self.moms[job.run.first_mom]
        if mom.has_started(job.run_id):
            is_due = self.has_execjob_hooks and len(job.run.moms) > 1
            mom.report(job.run_id, Phase.EXITED, exit_status=status, epilogue_due=is_due)
        if settle:
            self.settle()

    def run(self, job_id, status=0):
        self.start(job_id)
        self.exit(job_id, status)

    def use(self, job_id, mom="n1", **usage):
        self.moms[mom].report(self.job(job_id).run_id, Phase.RUNNING, usage=Usage(**usage))
        self.settle()

    def settle(self):
        while any([mom.step() for mom in self.moms.values()]):  # noqa: C419
            pass
        if self.work_left:
            self.advance(0)

    def advance(self, seconds):
        self.now += seconds
        self.work_left = True
        while self.work_left:
            self.work_left = False
            for rule in housekeeping.TIMED_RULES:
                self.apply(rule)
        self.settle()

    def job(self, job_id):
        return self.history.get(job_id) or find_job(self.state, job_id)

    def shown(self, job_id, by=ROOT):
        attributes = job_view(self.state, by, ()).show(self.job(job_id))
        return {f"{name}.{resource}".rstrip("."): value for name, resource, value, _ in attributes}

    def kinds(self, job_id):
        return "".join(entry.kind for entry in self.entries if entry.subject == job_id)

    def accounting(self, kind, job_id):
        texts = [entry.text for entry in self.entries if (entry.kind, entry.subject) == (kind, job_id)]
        return [dict(word.partition("=")[::2] for word in shlex.split(text)) for text in texts]

    def check(self):
        """What holds after every rule, but takes too long to check each time as `commit` does."""
        for fault in self.faults:  # a test that expects some takes them out
            raise fault.error
        assert len(set(self.executed)) == len(self.executed), "an attempt started twice"
        cpus = Counter()
        for job in self.state.jobs.values():
            if job.run and job.run.holds_nodes and not job.run.suspended_by:
                for share in (share for chunk in job.run.held for share in chunk):
                    cpus[share.node] += share.resources["ncpus"]
        for name, node in self.state.nodes.items():
            assert (
                cpus[name]
                == amount(self.state.ledger.on_node[name].get("ncpus"))
                <= node.available.get("ncpus", 0)
            )
        fresh = self.reloaded()
        assert fresh.jobs == self.state.jobs
        for index in "jobs_of_mom", "subjobs", "in_routing", "fanouts":
            assert getattr(fresh, index) == getattr(self.state, index), index
        for index in vars(fresh.waits).keys() - {"doubtful"}:
            assert getattr(fresh.waits, index) == getattr(self.state.waits, index), index
        assert sum(fresh.census.values(), Counter()) == sum(self.state.census.values(), Counter())


def refusal(action, *args, **kwargs):
    try:
        action(*args, **kwargs)
    except PbsError as error:
        return error
    raise AssertionError("it was not refused")
