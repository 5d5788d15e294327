"""The fake-clock site, with the real scheduler attached as the server's link attaches it."""

from collections import Counter
from contextlib import suppress
from importlib import import_module

import msgspec

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.decisions import Answer, Changes, Estimate, Explain, Question, StartJob
from pbspy.model.reservation import Confirm
from pbspy.model.values import amount
from pbspy.sched.core import Core
from pbspy.sched.policies.config import read_config
from pbspy.sched.policies.loader import load_policies
from pbspy.server.core.indexes.explanations import Explanations
from pbspy.server.core.jobs.submit import Account
from pbspy.server.core.reservations import alter, confirm, periods, submit
from pbspy.server.core.runs import decisions, start
from pbspy.server.core.site import nodes
from pbspy.server.peers.scheduler_news import Bulletin, Untold
from pbspy.server.status.reservation_view import reservation_view
from tests.server import sim
from tests.server.sim import ALICE, ROOT, changes

HOUR, DAY = 3600, 86400
POLICIES = {
    name: import_module(f"pbspy_plugins.{name}")
    for name in ("fifo", "backfill", "dedicated_time", "placement_sets", "soft_walltime")
}
ACCOUNT = Account(1000, "staff", ("staff",))
_SHORT = {
    "select": "Resource_List.select",
    "place": "Resource_List.place",
    "duration": "reserve_duration",
    "rule": "reserve_rrule",
    "zone": "reserve_timezone",
    "name": "Reserve_Name",
}


class Site(sim.Site):
    """Three nodes of 4 cpus. `start` and `end` are given in seconds from now."""

    policy_modules = POLICIES
    sched_config = "strict_ordering: true"

    def __init__(self, node_count=3, folder=None):
        self.untold, self.notices, self.folder = Untold(), [], folder
        self.answer, self.core = None, None
        super().__init__(node_count)
        self.restart_scheduler()

    def commit(self, txn):
        super().commit(txn)
        self.untold.add(txn)
        self.notices += txn.notices

    def restart_scheduler(self):
        self.policies = load_policies(self.folder, self.policy_modules, installed=False)
        config = read_config(self.folder, self.policies.declared, self.sched_config)
        self.core = Core(self.policies, config, self.folder)
        self.untold = Untold()
        self.untold.add_everything(self.state)
        self.state.explanations = Explanations()

    def restart_server(self, reconnect=True):
        super().restart_server(reconnect)
        self.restart_scheduler()

    def decisions(self):
        """One cycle, whose decisions the server has yet to see."""
        untold, self.untold = self.untold, Untold()
        [news] = Bulletin(self.state, untold, {}).messages(in_portions=False)
        self.core.apply(msgspec.msgpack.decode(msgspec.msgpack.encode(news), type=Changes), self.now)
        found = list(self.core.cycle(self.now))
        assert not self.policies.problems and not self.core.view.config.problems, self.core.problems
        assert not self.core.view.faults.unreported, self.core.view.faults.unreported
        return found

    def ask(self, kind, **subject):
        number = len(self.untold.questions)
        self.untold.questions[number] = Question(number, kind, **subject)

    def act_on(self, decisions):
        for decision in decisions:
            self.take(decision)
        self.settle()

    def take(self, decision):
        if isinstance(decision, Explain):
            self.apply(decisions.explain, decision)
        elif isinstance(decision, Estimate):
            self.apply(decisions.estimate, decision)
        elif isinstance(decision, Confirm):
            self.untold.changed["reservation"][decision.reservation_id] = None
            self.apply(confirm.on_decision, decision)
        elif isinstance(decision, Answer):
            self.answer = decision
            if order := decision.start:
                self.untold.add_job(order.job_id)
                with suppress(PbsError):
                    self.apply(start.start, order.job_id, None, order.placement, order.walltime)
        elif isinstance(decision, StartJob):
            self._start(decision)
        else:
            self.untold.add_job(decision.job_id)
            with suppress(PbsError):
                self.apply(decisions.interrupt, decision)

    def _start(self, order):
        try:
            self.apply(start.start, order.job_id, order.version, order.placement, order.walltime)
        except PbsError as error:
            self.untold.add_job(order.job_id)
            if error.code in (errors.RESOURCES_UNAVAILABLE, errors.BAD_VALUE):
                self.untold.refused[order.job_id] = error.hint
                self.apply(decisions.note_refusal, order.job_id, error.hint)

    def schedule(self):
        for _ in range(50):
            self.act_on(self.decisions())
            if not self.untold.changed:
                return
        raise AssertionError("the server and the scheduler never came to rest")

    def wait(self, seconds):
        self.advance(seconds)
        self.schedule()

    def _attributes(self, settings):
        for name in {"start", "end"} & settings.keys():
            settings[f"reserve_{name}"] = self.now + settings.pop(name)
        return changes(*(f"{_SHORT.get(name, name)}={value}" for name, value in settings.items()))

    def draft(self, by=ALICE, hosts=(), **settings):
        if hosts:
            by, settings["select"] = ROOT, "+".join(f"host={host}:ncpus=4" for host in hosts)
        terms = submit.read_terms(self.state, by.role, self._attributes(settings))
        return submit.prepare(self.state, self.now, by, terms, ACCOUNT, hosts=bool(hosts)), terms

    def reserve(self, by=ALICE, decide=True, **settings):
        draft, terms = self.draft(by, **settings)
        name = self.apply(submit.create, ROOT if draft.maintenance else by, draft, terms.patience).id
        if decide:
            self.schedule()
        return name

    def dry_run(self, **settings):
        self.ask("reserve", reservation=self.draft(**settings)[0])
        self.schedule()
        return self.answer

    def ralter(self, name, by=ALICE, decide=True, force=False, **settings):
        given = self._attributes(settings)
        asked = alter.read_terms(self.state, by.role, given)
        self.apply(alter.alter, by, name, asked, given, ACCOUNT, force=force)
        if decide:
            self.schedule()

    def rdel(self, name, by=ALICE):
        self.apply(periods.cancel, by, name)

    def skip(self, name):
        self.apply(periods.skip, ALICE, name)

    def set_node(self, name, *settings):
        self.apply(nodes.set_nodes, ROOT, name, changes(*settings))

    def qsub(self, reservation="", select="1:ncpus=1", decide=True, **resources):
        settings = [
            f"Resource_List.{name}={value}" for name, value in {"select": select, **resources}.items()
        ]
        job_id = self.submit(*settings, queue=reservation)
        if decide:
            self.schedule()
        return job_id

    def exists(self, name):
        return name in self.state.reservations

    def rstat(self, name):
        shown = reservation_view(self.state, ROOT).show(self.state.reservations[name])
        return {f"{attribute}.{resource}".rstrip("."): value for attribute, resource, value, _ in shown}

    def nodes_of(self, name):
        """For each occurrence to come."""
        occurrences = self.state.reservations[name].schedule.occurrences()
        return ["+".join(chunk[0].node if chunk else "-" for chunk in each.placement) for each in occurrences]

    def denial(self):
        return [notice.text for notice in self.notices if notice.what == "denied"][-1]

    def check(self):
        super().check()
        state, fresh = self.state, self.reloaded()
        assert (fresh.reservations, fresh.queues) == (state.reservations, state.queues)
        assert vars(fresh.reserved) | {"unreviewed": {}} == vars(state.reserved) | {"unreviewed": {}}
        assert {queue.reservation for queue in state.queues.values()} - {None} == set(state.reservations)
        self._check_calendar()

    def _check_calendar(self):
        """The slow and obvious way: add everything up at each moment when something starts."""
        state, uses = self.state, []
        booked = [each for each in state.reservations.values() if each.booked]
        for each in booked:
            for begin, end, placement in each.schedule.occurrences():
                uses.append((each.id, max(begin, self.now), end, placement, bool(each.place.sharing)))
        for job in state.jobs.values():
            if job.state == "R" and not state.queues[job.queue].reservation:
                end = job.run.started + job.walltime
                uses.append((job.id, self.now, end, job.run.placement, bool(job.place.sharing)))
        for moment in {use[1] for use in uses}:
            on_node = {}
            for name, begin, end, placement, exclusive in uses:
                for share in (share for chunk in placement for share in chunk if begin <= moment < end):
                    cpus = on_node.setdefault(share.node, Counter())
                    cpus[name, exclusive] += amount(share.resources["ncpus"])
            for node, cpus in on_node.items():
                # Maintenance takes a host from under running jobs, and from no one else.
                if any(name[0] == "M" for name, _ in cpus):
                    assert not any(name[0] in "RS" for name, _ in cpus), (node, moment, cpus)
                else:
                    assert cpus.total() <= 4, (node, moment, cpus)
                    assert len(cpus) == 1 or not any(alone for _, alone in cpus), (node, moment, cpus)
