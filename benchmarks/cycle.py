#!/usr/bin/env python3
"""CPU time of the scheduler alone, with every installed policy, on pbsbench's busy cluster.

usage: cycle.py [NODES]   (five jobs wait for each node; the default is 2000)
"""

import random
import sys
import time
from importlib.metadata import entry_points
from statistics import median

from pbspy.sched.testing import Site

CHUNK = "ncpus=32:mem=128gb"
POLICIES = {point.name: point.load() for point in entry_points(group="pbspy")}


class TimedSite(Site):
    def _check_room(self, placement):
        """The tests do that."""

    def timed_cycle(self):
        changes = self.changes()
        began = time.process_time()
        self.core.apply(changes, self.now)
        decisions = list(self.core.cycle(self.now))
        took = time.process_time() - began
        for decision in decisions:
            self.act(decision)
        return took * 1000


def busy_cluster(nodes):
    site = TimedSite(0, "strict_ordering: true", POLICIES)
    for number in range(nodes):
        site.node(f"v{number}", ncpus=32, mem="128gb")
    for number in range(95):
        site.submit(f"{nodes // 100}:{CHUNK}", "scatter:excl", walltime=7200 + 380 * number)
    site.cycle()
    site.set_server(scheduling=False, backfill_depth=10)
    shapes = [
        (f"{max(1, 2**power * nodes // 2000)}:ncpus={cpus}:mem={4 * cpus}gb", cpus == 32, hours * 3600)
        for power in range(10)
        for cpus in (4, 8, 16, 32)
        for hours in (24, 36, 48, 60, 72)
    ]
    backlog = [(f"{nodes}:{CHUNK}", True, 86400), *random.Random(1).choices(shapes, k=5 * nodes - 1)]
    for select, exclusive, walltime in backlog:
        site.submit(select, "scatter:excl" if exclusive else "scatter", walltime=walltime)
    return site


def behind_a_backlog(nodes):
    site = busy_cluster(nodes)
    print(f"hear of {5 * nodes} jobs: {site.timed_cycle():.1f} ms")
    site.set_server(scheduling=True)
    print(f"first pass on {nodes} nodes: {site.timed_cycle():.1f} ms")
    starts, confirmations, ends = [], [], []
    for _ in range(9):
        job = site.submit(walltime=60)
        starts.append(site.timed_cycle())
        assert site.jobs[job].state == "R"
        confirmations.append(site.timed_cycle())
        site.finish(job)
        ends.append(site.timed_cycle())
    print(f"a new small job: {median(starts):.1f} ms")
    print(f"the server confirms it: {median(confirmations):.1f} ms")
    print(f"it ends: {median(ends):.1f} ms")


def stream(jobs=1000):
    """The worst case: each submission, start and end has a cycle of its own."""
    site = TimedSite(1, policies=POLICIES)
    site.node("n1", ncpus=64)
    took, ids = 0, []
    for number in range(jobs):
        ids.append(site.submit())
        took += site.timed_cycle() + site.timed_cycle()
        if number >= 70:
            site.finish(ids[number - 70])
            took += site.timed_cycle()
    print(f"a stream of trivial jobs: {took / jobs:.2f} ms each")


if __name__ == "__main__":
    behind_a_backlog(int(sys.argv[1]) if sys.argv[1:] else 2000)
    stream()
