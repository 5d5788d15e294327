"""Seeded random histories, in which the scheduler's decisions often arrive late."""

import os
import random
import re
from contextlib import suppress

import pytest

from pbspy.ifl.errors import PbsError
from tests.server.reservations.scheduled import Site
from tests.server.sim import ROOT


class History:
    def __init__(self, seed):
        self.random, self.site = random.Random(seed), Site()
        self.site.set_server("reserve_retry_time=100")
        self.names, self.in_flight = [], []

    def time(self, least=1):
        return self.random.randint(least, 12) * 100

    def size(self):
        select = f"{self.random.randint(1, 3)}:ncpus={self.random.randint(1, 4)}"
        return {"select": select, "place": self.random.choice(["free", "free", "scatter", "excl"])}

    def some(self, records):
        return self.random.choice(sorted(records) or ["R99999.head"])

    def window(self):
        repeats = {"rule": "FREQ=MINUTELY;INTERVAL=25;COUNT=3", "zone": "UTC"}
        return {"start": self.time(0), "duration": self.time()} | self.random.choice([{}, {}, repeats])

    def reserve(self):
        self.names.append(self.site.reserve(decide=False, **self.window(), **self.size()))

    def maintain(self):
        self.names.append(self.site.reserve(decide=False, hosts=[self.some(self.site.moms)], **self.window()))

    def reserve_for_job(self):
        how = {self.random.choice(["qmove", "reserve_job"]): self.some(self.site.state.jobs)}
        self.names.append(self.site.reserve(decide=False, **how))

    def alter(self):
        name = self.some(self.site.state.reservations)
        choices = {"start": self.time(0), "duration": self.time(), "select": "1:ncpus=1"}
        if self.site.exists(name):
            choices["select"] = "1" + str(self.site.state.reservations[name].extent.chunks[0])[1:]
        asked = dict(self.random.sample(sorted(choices.items()), self.random.randint(1, 2)))
        self.site.ralter(name, by=ROOT, decide=False, **asked)

    def delete(self):
        self.site.rdel(self.some(self.site.state.reservations), by=ROOT)

    def skip(self):
        self.site.skip(self.some(self.site.state.reservations))

    def submit(self):
        self.site.qsub(decide=False, walltime=self.time(), **self.size())

    def submit_inside(self):
        self.site.qsub(self.some(self.site.state.reservations), decide=False)

    def fail_or_mend(self):
        mom = self.site.moms[self.some(self.site.moms)]
        mom.disconnect() if mom.connected and self.random.random() < 0.5 else mom.connect()

    def restart(self):
        self.in_flight = []
        self.site.now += self.random.choice([0, 700])
        self.site.restart_server()
        self.tick(0)

    def tick(self, seconds=100):
        site = self.site
        site.advance(seconds)
        for job in list(site.state.jobs.values()):
            if job.state == "R" and job.id in site.state.jobs and job.run.started + job.walltime <= site.now:
                site.delete(job.id, by=ROOT, force=True)

    def pass_time(self):
        # A decision takes milliseconds to arrive, not minutes.
        self.site.act_on(self.in_flight)
        self.in_flight = []
        self.tick()

    def cycle(self):
        self.site.act_on(self.in_flight)
        self.in_flight = self.site.decisions()

    def step(self):
        weights = {
            self.cycle: 12,
            self.pass_time: 5,
            self.reserve: 5,
            self.alter: 4,
            self.submit: 3,
            self.submit_inside: 3,
            self.fail_or_mend: 2,
            self.reserve_for_job: 2,
            self.maintain: 0.7,
            self.delete: 1,
            self.skip: 1,
            self.restart: 0.5,
        }
        with suppress(PbsError):
            self.random.choices(list(weights), list(weights.values()))[0]()


@pytest.mark.parametrize("seed", range(int(os.environ.get("PBSPY_TEST_SEEDS", 12))))
def test_nothing_is_booked_twice_and_everything_ends(seed):
    history = History(seed)
    site = history.site
    for _ in range(250):
        history.step()
        site.check()
    assert any("B" in site.kinds(name) for name in history.names)

    history.restart()
    site.schedule()
    for _ in range(3):
        history.tick(10**6)
    assert not site.state.reservations
    for name in history.names:
        assert re.fullmatch(r"U(Y[YBF]*)?[FKk]", site.kinds(name)), name
        finished = [record.get("index") for record in site.accounting("F", name)]
        assert len(set(finished)) == len(finished)
