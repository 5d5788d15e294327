#!/usr/bin/env python3
"""CPU time of the scheduler alone where jobs cannot be grouped.

Nodes are shared, nearly every job asks for its own amount of memory, and 200 users are under fairshare and a
limit on their cpus. The cluster is filled from empty; then jobs come and go behind a backlog.

usage: shared_nodes.py [NODES]   (five jobs wait for each node; the default is 2000)
"""

import random
import sys
import tempfile
from pathlib import Path
from statistics import median

from cycle import POLICIES, TimedSite

USERS, CPUS, EVENTS = 200, 32, 5
MEAN_JOB_CPUS = 6


def submit(site, chance):
    cpus = chance.choice((1, 2, 4, 8, 16))
    chunk = f"1:ncpus={cpus}:mem={chance.randrange(500 * cpus, 7000 * cpus)}mb"
    # A few users bring much of the work, and reach their limit.
    user = f"user{int(USERS * chance.random() ** 2)}"
    return site.submit(chunk, user=user, walltime=3600 * chance.randint(1, 48))


def measure(nodes, strict, folder):
    chance = random.Random(1)
    site = TimedSite(0, f"fair_share: true\nstrict_ordering: {strict}", POLICIES, folder)
    for number in range(nodes):
        site.node(f"v{number}", ncpus=CPUS, mem="128gb")
    limit = {"ncpus": {"u:PBS_GENERIC": 3 * nodes * CPUS // (2 * USERS)}}
    site.set_server(max_run_res=limit, backfill_depth=10)
    for _ in range(nodes * CPUS // MEAN_JOB_CPUS + 5 * nodes):
        submit(site, chance)
    filling = site.timed_cycle()
    site.cycle()
    running = len(site.running())
    print(
        f"strict_ordering {strict}: {running} jobs start and {len(site.jobs) - running} wait, "
        f"of {len({str(job.chunks) for job in site.jobs.values()})} sizes, in {filling:.0f} ms"
    )
    arrivals, ends = [], []
    for _ in range(EVENTS):
        site.now += 5
        submit(site, chance)
        arrivals.append(site.timed_cycle())
        site.cycle()
        site.finish(chance.choice(site.running()).id)
        ends.append(site.timed_cycle())
        site.cycle()
    for event, times in ("a job arrives", arrivals), ("a job ends", ends):
        print(f"  {event}: median {median(times):.1f} ms, worst {max(times):.1f} ms")


if __name__ == "__main__":
    for strict in "false", "true":
        with tempfile.TemporaryDirectory() as name:
            measure(int(sys.argv[1]) if sys.argv[1:] else 2000, strict, Path(name))
