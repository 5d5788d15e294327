"""Whatever the attribute tables accept can be stored, scheduled, planned, listed, accounted and mailed.

`make test-bounds` runs more seeds, with values of the full size.
"""

import os
import random
from collections import Counter
from contextlib import closing, suppress

import pytest

from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import ADD, REMOVE, SET
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.node import Node
from pbspy.model.reservation import Terms
from pbspy.model.reservation_attributes import TERMS
from pbspy.model.resources import BUILT_IN, Resource
from pbspy.model.site import Queue, Scheduler, Server
from pbspy.model.site_attributes import (
    NODE_ATTRIBUTES,
    QUEUE_ATTRIBUTES,
    SCHEDULER_ATTRIBUTES,
    SERVER_ATTRIBUTES,
)
from pbspy.server.core.jobs import alter, delete, submit
from pbspy.server.core.reservations import alter as ralter
from pbspy.server.core.reservations import periods
from pbspy.server.core.reservations import submit as rsub
from pbspy.server.core.runs import progress
from pbspy.server.core.site import manage, nodes
from tests.server.bounds.extremes import LONGEST_REQUEST, slots_of
from tests.server.bounds.whole import Stores, WholeSite
from tests.server.reservations.scheduled import ACCOUNT, HOUR
from tests.server.sim import ALICE, ROOT, changes

LONG_RUN = "PBSPY_BOUNDS_SEEDS" in os.environ
SEEDS = range(int(os.environ.get("PBSPY_BOUNDS_SEEDS", 1)))
# The quick run stops short of the bounds of lists and variables, which `test_limits.py` tries.
MOST_BYTES = LONGEST_REQUEST if LONG_RUN else 64 << 10
SITES = 30 if LONG_RUN else 10

OWN_RESOURCES = (
    *(Resource(f"{kind}_on_node", kind, "hnq") for kind in ("long", "float", "size")),
    *(Resource(f"{kind}_in_all", kind, "q") for kind in ("float", "size")),
    Resource("ratio", "float"),
)
CATALOG = {**BUILT_IN, **{resource.name: resource for resource in OWN_RESOURCES}}
JOB_SLOTS = slots_of(JOB_ATTRIBUTES, Job(id="", number=0), CATALOG)
RESERVATION_SLOTS = slots_of(TERMS, Terms(), CATALOG)
SETTING_SLOTS = [
    *slots_of(SERVER_ATTRIBUTES, Server(name=""), CATALOG),
    *slots_of(QUEUE_ATTRIBUTES, Queue(name=""), CATALOG),
    *slots_of(SCHEDULER_ATTRIBUTES, Scheduler(), CATALOG),
    *slots_of(NODE_ATTRIBUTES, Node(name=""), CATALOG),
]
USUAL_JOB = changes("Mail_Points=abe", "Variable_List=PBS_O_WORKDIR=/home/alice", "Resource_List.walltime=60")


def dealt(rng, attributes):
    """A hand for each site. Together they hold every attribute, and every resource of a Resource_List."""
    slots = [
        slot
        for each in attributes
        for slot in (
            each if each[0].attribute.name == "Resource_List" else rng.sample(each, min(len(each), 3))
        )
    ]
    rng.shuffle(slots)
    return [slots[at::SITES] for at in range(SITES)]


class Trial:
    def __init__(self, site, rng):
        self.site, self.rng = site, rng

    def attempt(self, what, action, *args):
        """A refusal is as good as success; anything else is the fault that this looks for."""
        try:
            result = action(*args)
        except PbsError as error:
            assert error.text
            self.site.seen[f"{what} refused"] += 1
            return None
        self.site.seen[what] += 1
        return result

    def each_way(self, slot, what, *ways):
        """Gives a value at the bound in each way, and checks that one past it is refused in each."""
        at, past = slot.draw(self.rng, MOST_BYTES)
        print(slot, ascii(at[:70]), len(at))
        results = [self.attempt(what, way, [slot.change(at)]) for way in ways]
        again = [slot.change(at, SET), slot.change(at, self.rng.choice((ADD, ADD, REMOVE)))]
        results.append(self.attempt(what, self.rng.choice(ways), again))
        if past is not None:
            with pytest.raises(PbsError):
                self.rng.choice(ways)([slot.change(past)])
        return [result for result in results if result]

    def submit(self, given=(), from_hooks=(), queue=""):
        site, state = self.site, self.site.state
        # A user's job, with the rights of a manager over its attributes.
        caller = ALICE._replace(role=ROOT.role)
        job = submit.draft(state, caller, [*USUAL_JOB, *given])
        job = submit.prepare(state, submit.with_hook_changes(state, job, from_hooks), queue, ACCOUNT)
        job = submit.numbered(state, job, site.apply(submit.take_number))
        return site.apply(submit.enqueue, caller, job, b"true", {}).id

    def submit_through_hook(self, given):
        return self.submit(from_hooks=given)

    def alter_job(self, given):
        job_id = self.submit()
        self.site.apply(alter.alter, ROOT, job_id, given)
        return job_id

    def reserve(self, given):
        site = self.site
        times = {name for name, *_ in given} & {"reserve_end", "reserve_duration"}
        usual = [f"reserve_start={site.now + HOUR}", "Mail_Points=abce", "reserve_timezone=UTC"]
        if not times and not any(resource == "walltime" for _, resource, _, _ in given):
            usual.append("reserve_duration=600")
        terms = rsub.read_terms(site.state, ROOT.role, [*changes(*usual), *given])
        draft = rsub.prepare(site.state, site.now, ALICE, terms, ACCOUNT)
        return site.apply(rsub.create, ALICE, draft, terms.patience).id

    def convert(self, job_id):
        site = self.site
        terms = rsub.read_terms(site.state, ALICE.role, changes(f"qmove={job_id}"))
        site.apply(rsub.create, ALICE, rsub.prepare(site.state, site.now, ALICE, terms, ACCOUNT), None)

    def alter_reservation(self, given):
        site, name = self.site, self.reserve([])
        site.schedule()
        try:
            asked = ralter.read_terms(site.state, ROOT.role, given)
            site.apply(ralter.alter, ROOT, name, asked, given, ACCOUNT, force=False)
        except PbsError:
            with suppress(PbsError):
                site.apply(periods.cancel, ROOT, name)
            raise
        return name

    def setter(self, blank):
        rule, *names = {
            Server: [manage.set_server],
            Scheduler: [manage.set_scheduler],
            Queue: [manage.set_queue, "workq"],
            Node: [nodes.set_nodes, "n1"],
        }[type(blank)]
        return lambda given: self.site.apply(rule, ROOT, *names, given)

    def run_everything(self):
        """Jobs that start are requeued once and then end. The rest are deleted."""
        site, rerun = self.site, set()
        for _ in range(4):
            site.wait(self.rng.choice((1, 60, HOUR)))
            running = [job for job in site.state.jobs.values() if job.run]
            site.list_jobs([job for job in running if job.number not in rerun])
            site.list_the_rest()
            for job in running:
                if job.number not in rerun and self.rng.random() < 0.3:
                    self.attempt("rerun", lambda: site.apply(progress.rerun, ROOT, job.id, force=False))  # noqa: B023
                elif job.id in site.state.jobs:
                    site.exit(job.id, settle=False)
                rerun.add(job.number)
            site.settle()
            site.require_health()

    def end_everything(self):
        site = self.site
        for name in list(site.state.reservations):
            self.attempt("rdel", site.apply, periods.cancel, ROOT, name)
        for job in list(site.state.jobs.values()):
            self.attempt("qdel", site.apply, delete.delete, ROOT, job.id)
        site.wait(60)
        assert not site.state.jobs and not site.state.reservations
        site.require_health()


def live_through(site, rng, job_slots, reservation_slots, setting_slots):
    trial = Trial(site, rng)
    for resource in OWN_RESOURCES:
        site.apply(lambda txn: txn.put(resource))  # noqa: B023
    site.set_server("backfill_depth=20", "eligible_time_enable=true")

    for slot in job_slots:
        trial.each_way(slot, "job", rng.choice((trial.submit, trial.submit_through_hook, trial.alter_job)))
    for slot in reservation_slots:
        for name in trial.each_way(slot, "reservation", rng.choice((trial.reserve, trial.alter_reservation))):
            site.schedule()
            trial.attempt("reserved job", trial.submit, (), (), name.partition(".")[0])
    site.schedule()
    waiting = [job.id for job in site.state.jobs.values() if job.state == "Q"]
    if waiting:
        trial.attempt("qmove", trial.convert, rng.choice(waiting))
    site.list_jobs(site.state.jobs.values())
    site.restart_on_both_stores()
    trial.run_everything()

    for slot in setting_slots:
        trial.each_way(slot, "setting", trial.setter(slot.blank))
        # It takes whatever default has just been set.
        if slot.resource:
            trial.attempt("job with defaults", trial.submit)
    trial.attempt("reservation", trial.reserve, [])
    trial.run_everything()
    site.restart_on_both_stores()
    trial.end_everything()
    site.list_jobs(rng.sample(list(site.history.values()), min(len(site.history), 5)))
    site.leave_the_stores()


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_is_accepted_lives_its_whole_life(seed, tmp_path, postgres_url):
    rng, seen = random.Random(seed), Counter()
    hands = zip(*(dealt(rng, each) for each in (JOB_SLOTS, RESERVATION_SLOTS, SETTING_SLOTS)), strict=True)
    with closing(Stores(tmp_path, postgres_url)) as stores:
        for hand in hands:
            live_through(WholeSite(stores, tmp_path, seen), rng, *hand)
    print(seen)

    # A test in which everything is refused would pass too.
    assert min(seen[what] for what in ("job", "reservation", "setting", "plans", "letters")) > 50, seen
