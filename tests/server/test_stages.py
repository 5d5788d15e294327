"""The tables of stages hold every step that the rules take, and no other."""

import random
from contextlib import suppress

import pytest

from pbspy.ifl.errors import PbsError
from pbspy.model.decisions import Preempt, Resume
from pbspy.model.run import Exit, Phase, Usage
from pbspy.server.core import alter, decisions, delete, provisioning, release, runs
from tests.server.sim import ALICE, ROOT, Site
from tests.server.transitions import check_transaction, legal_steps

STATUSES = (0, 1, None, Exit.RETRY, Exit.NODE_LOST, Exit.HOOK_DELETE, Exit.HOOK_RERUN, Exit.OVER_MEM)


class Watched(Site):
    def __init__(self):
        self.taken = set()
        super().__init__()

    def commit(self, txn):
        super().commit(txn)
        self.taken.update(check_transaction(txn))


def _submit(site, rng):
    select = rng.choice(["1:ncpus=1", "2:ncpus=1", "2:ncpus=1", "1:aoe=new", "2:aoe=new"])
    extra = rng.choice(
        [
            "Rerunable=y",
            "Rerunable=y",
            "Rerunable=n",
            "Hold_Types=u",
            f"Execution_Time={site.now + 10}",
            "array_indices_submitted=1-2",
        ]
    )
    site.submit(f"Resource_List.select={select}", "Resource_List.cput=60", extra)


def _while_waiting(site, rng, job):
    target = job.subjob_id(rng.randint(1, 2)) if job.array else job.id
    return [
        (8, lambda: site.start(target, settle=False)),
        (1, lambda: site.apply(alter.hold, ALICE, job.id, "u")),
        (2, lambda: site.apply(alter.hold, ROOT, job.id, "us", release=True)),
        (1, lambda: site.alter(job.id, f"Execution_Time={site.now + 10}")),
        (2, lambda: site.advance(2000)),
        (1, lambda: site.apply(delete.delete, ALICE, job.id)),
    ]


def _while_running(site, rng, job):
    mom = site.moms[rng.choice(list(job.run.phases))]
    force = rng.random() < 0.2

    def report(phase, **facts):
        if job.run_id in mom.runs:
            mom.report(job.run_id, phase, **facts)

    def end():
        report(Phase.EXITED, exit_status=rng.choice(STATUSES), stagein_failed=rng.random() < 0.2)

    def begin_and_end():
        """Too quickly for a report in between."""
        while mom.inbox:
            mom.obey(mom.inbox.popleft())
        mom.outbox.clear()
        end()
        mom.connect()

    def lose_node():
        mom.reboot(keep_spool=rng.random() < 0.5)
        site.advance(rng.choice([0, 20, 400]))
        mom.connect()

    return [
        (16, mom.step),
        (3, lambda: site.apply(provisioning.go_on, job.run_id)),
        (1, lambda: site.apply(provisioning.give_up, job.run_id, "it broke", hold=force)),
        (3, end),
        (2, begin_and_end),
        (1, lambda: report(Phase.RUNNING, usage=Usage(cput=40))),
        (1, mom.connect),
        (1, lose_node),
        (3, lambda: site.apply(decisions.interrupt, Preempt(job.id, job.attempts, "suspend"))),
        (2, lambda: site.apply(decisions.interrupt, Resume(job.id, job.attempts))),
        (1, lambda: site.signal(job.id, rng.choice(["suspend", "resume", "admin-suspend", "admin-resume"]))),
        (2, lambda: site.apply(runs.rerun, ROOT, job.id, force=force)),
        (1, lambda: site.apply(delete.delete, ALICE, job.id, force=force)),
        (1, lambda: site.apply(alter.hold, ALICE, job.id, "u")),
        (2, lambda: site.alter(job.id, f"Execution_Time={site.now + 10}")),
        (1, lambda: site.apply(release.release, ALICE, job.id, [])),
    ]


def take_a_step(site, rng):
    """One job at a time, so that much happens to each."""
    if not site.state.jobs:
        _submit(site, rng)
        return
    job = rng.choice(list(site.state.jobs.values()))
    choices = _while_running(site, rng, job) if job.run else _while_waiting(site, rng, job)
    weights, actions = zip(*choices, strict=True)
    with suppress(PbsError):
        rng.choices(actions, weights)[0]()


@pytest.fixture(scope="module")
def taken():
    rng, steps = random.Random(0), set()
    for _ in range(100):
        site = Watched()
        for _ in range(200):
            take_a_step(site, rng)
        site.check()
        steps |= site.taken
    return steps


@pytest.mark.parametrize("life", ["job", "run"])
def test_every_step_in_the_table_is_taken(taken, life):
    assert {(before, after) for each, before, after in taken if each == life} == legal_steps(life)
