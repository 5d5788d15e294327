"""Seeded random workloads. The stand-in server checks at each start that nothing is handed out twice."""

import random
from collections import Counter, namedtuple

import pytest

from pbspy.model.values import amount
from pbspy.sched.testing import Site

Use = namedtuple("Use", "job nodes start end")


class Reference:
    """Backfill by brute force: every node, at every moment that matters, from nothing in each cycle."""

    def __init__(self, site):
        self.now = site.now
        self.nodes = [node for node in site.nodes.values() if node.usable]
        self.licences = site.server.resources_available["seats"]
        self.uses = [
            Use(job, [c[0].node for c in job.run.placement], 0, job.run.started + job.walltime)
            for job in site.running()
        ]

    def schedule(self, waiting, depth):
        starts, plans = {}, {}
        for job in waiting:
            times = [self.now]
            if len(plans) < depth:
                times += sorted({use.end for use in self.uses})
            for time in times:
                if nodes := self.place(job, time):
                    self.uses.append(Use(job, nodes, time, time + job.walltime))
                    (starts if time == self.now else plans)[job.id] = " ".join(nodes), time
                    break
        return starts, plans

    def place(self, job, start):
        moments = [start, *(use.start for use in self.uses if start < use.start < start + job.walltime)]
        states = [[use for use in self.uses if use.start <= moment < use.end] for moment in moments]
        for state in states:
            if sum(each.resources["seats"] for each in (job, *(use.job for use in state))) > self.licences:
                return None
        [chunk], chosen = job.chunks, []
        for node in self.nodes:
            room = min(self.room(job, node, state) for state in states)
            if job.place.arrangement == "scatter":
                room = min(room, 1)
            if job.place.arrangement != "pack" or room >= chunk.count:
                chosen += [node.name] * room
        return chosen[: chunk.count] if len(chosen) >= chunk.count else None

    def room(self, job, node, state):
        here = [use for use in state if node.name in use.nodes]
        if here and any(each.place.sharing for each in (job, *(use.job for use in here))):
            return 0
        return min(
            (amount(node.available[name]) - sum(self.held(use, node, name) for use in here)) // amount(wanted)
            for name, wanted in job.chunks[0].resources.items()
        )

    def held(self, use, node, name):
        return use.nodes.count(node.name) * amount(use.job.chunks[0].resources[name])


def random_site(rng, config):
    site = Site(nodes=0, config=config)
    site.resource("seats", "long", "q")
    site.set_server(resources_available={"seats": 4})
    for number in range(rng.randint(2, 6)):
        site.node(f"n{number}", ncpus=rng.choice([2, 4, 8]), mem=f"{rng.choice([4, 8, 9])}gb")
    return site


def random_job(rng, **more):
    select = f"{rng.choice([1, 1, 2, 3])}:ncpus={rng.choice([1, 2, 4])}:mem={rng.choice([1, 3])}gb"
    place = rng.choice(["free", "free", "scatter", "pack"]) + rng.choice(["", "", "", ":excl"])
    walltime, seats = rng.choice([10, 20, 50, 100]), rng.choice([0, 0, 1, 3])
    return {"select": select, "place": place, "walltime": walltime, "seats": seats} | more


def pass_time(site, rng, early):
    """Up to the next end of a walltime at most."""
    ends = [job.run.started + job.walltime for job in site.running()]
    site.now = max(site.now, min([site.now + rng.randint(0, 12), site.core.next_wake, *ends]))
    for job in site.running():
        if job.run.started + job.walltime <= site.now or rng.random() < early:
            site.finish(job.id)


def waiting(site):
    return sorted((job for job in site.jobs.values() if job.state == "Q"), key=lambda job: job.rank)


@pytest.mark.parametrize("seed", range(40))
def test_every_start_and_estimate_is_that_of_the_obvious_scheduler(seed):
    rng = random.Random(seed)
    depth = seed % 4
    site = random_site(rng, "strict_ordering: true" if depth else "")
    site.set_server(backfill_depth=depth)
    usual = [random_job(rng) for _ in range(3)]
    for _ in range(70):
        pass_time(site, rng, early=0.03)
        for _ in range(rng.choice([0, 0, 1, 2]) if len(waiting(site)) < 12 else 0):
            site.submit(**rng.choice([*usual, random_job(rng)]))
        if rng.random() < 0.05:
            site.node(rng.choice(list(site.nodes)), offline=rng.random() < 0.4)
        if rng.random() < 0.1 and (queued := waiting(site)):
            job = rng.choice(queued).id
            site.finish(job) if rng.random() < 0.5 else site.alter(job, rank=-site.now - rng.random())
        queued = waiting(site)
        starts, plans = Reference(site).schedule(queued, depth)
        site.cycle()
        after = [site.jobs[job.id] for job in queued]
        assert {job.id: (site.where(job.id), site.now) for job in after if job.state == "R"} == starts
        estimates = {job.id: job.estimated["start_time"] for job in after if job.estimated}
        assert estimates == {job_id: time for job_id, (_, time) in plans.items()}
    assert any(job.finished for job in site.jobs.values())


@pytest.mark.parametrize("policy", ["easy", "shortest", "conservative"])
@pytest.mark.parametrize("seed", range(10))
def test_no_backfilled_job_delays_a_top_job(policy, seed):
    rng = random.Random(seed)
    site = random_site(rng, f"strict_ordering: true\nbackfill_policy: {policy}")
    promised = {}
    for _ in range(150):
        pass_time(site, rng, early=0.05)
        if len(waiting(site)) < 10:
            site.submit(**random_job(rng))
        site.cycle()
        for job in waiting(site):
            if start := job.estimated.get("start_time"):
                assert start <= promised.get(job.id, start)
                promised[job.id] = start
            assert promised.get(job.id, site.now + 1) > site.now
    assert promised


@pytest.mark.parametrize("seed", range(25))
def test_nothing_is_handed_out_twice_with_every_feature_at_once(seed):
    rng = random.Random(seed)
    policy = rng.choice(["easy", "shortest", "conservative"])
    site = random_site(
        rng, f'strict_ordering: true\nbackfill_policy: {policy}\nnode_sort_key: "mem LOW unused"'
    )
    site.queue("express", priority=200)
    site.set_scheduler(
        preempt_order=rng.choice(["S", "R", "R 50 S"]), sched_preempt_enforce_resumption=seed % 2
    )
    for name in site.nodes:
        site.node(
            name, host=rng.choice("abc"), sharing=rng.choice(["default_shared"] * 4 + ["force_exclhost"])
        )
    for _ in range(100):
        pass_time(site, rng, early=0.05)
        job = random_job(rng, queue=rng.choice(["workq", "workq", "express"]))
        job["select"] += rng.choice(["", "", "+1:ncpus=5", "+2:ncpus=1:mem=2gb"])
        job |= rng.choice(
            [{}, {}, {"soft_walltime": 5}, {"indices": "1-3"}, {"min_walltime": 5, "max_walltime": 99}]
        )
        if len(waiting(site)) < 10:
            site.submit(**job)
        for stopping in [job for job in site.running() if job.run.stopping and rng.random() < 0.7]:
            site.let_go(stopping.id)
        if rng.random() < 0.03:
            site.restart()
        site.cycle()
        check_exclusive_use(site)
        assert sum(job.resources["seats"] for job in site.running()) <= 4
        assert site.core.problems == ()
    assert site.decisions


def check_exclusive_use(site):
    used = [(job, {site.nodes[s.node].name for c in job.run.placement for s in c}) for job in site.running()]
    on_node = Counter(name for _, names in used for name in names)
    on_host = Counter(host for _, names in used for host in {site.nodes[name].host for name in names})
    for job, names in used:
        for node in map(site.nodes.get, names):
            alone = node.is_exclusive_for(job.place.sharing)
            assert {"": 1, "excl": on_node[node.name], "exclhost": on_host[node.host]}[alone] == 1
