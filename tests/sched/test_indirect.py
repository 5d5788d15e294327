"""Vnodes that share another one's resource."""

import random
from collections import Counter

import pytest

from pbspy.sched.testing import Site


@pytest.fixture
def site():
    """n1 has 10 licences, which n2 shares. n3 has 3 of its own."""
    site = Site()
    site.resource("licences")
    site.node("n1", licences=10)
    site.node("n2", indirect={"licences": "n1"})
    site.node("n3", licences=3)
    return site


def test_what_one_vnode_uses_the_other_lacks(site):
    first = site.submit("1:ncpus=1:licences=7:vnode=n2")
    second = site.submit("1:ncpus=1:licences=4")
    assert site.exec_vnode(first) == "(n2:ncpus=1:licences=7)"
    assert site.comment(second).endswith("licences (R: 4 A: 3 T: 10)")
    site.restart()
    assert site.states(second) == "Q"
    site.finish(first)
    assert site.where(second) == "n1"


@pytest.mark.parametrize(
    ("select", "place", "nodes"),
    [
        ("2:ncpus=1:licences=5", "scatter", "n1 n2"),
        ("2:ncpus=1:licences=6", "scatter", None),
        ("4:ncpus=2:licences=3", "free", "n1 n1 n2 n3"),
        ("5:ncpus=1:licences=3", "free", None),
        ("1:ncpus=4:licences=8+1:ncpus=4:licences=3", "free", "n1 n3"),
    ],
)
def test_the_chunks_of_one_job_share_it_too(site, select, place, nodes):
    assert site.where(site.submit(select, place)) == nodes


def test_a_change_of_the_target_reaches_its_sharers(site):
    job = site.submit("1:ncpus=1:licences=11:vnode=n2")
    assert site.states(job) == "Q"
    site.node("n1", licences=11)
    assert site.where(job) == "n2"


def test_a_word_follows_its_target_after_a_change_of_state(site):
    site.resource("rack", "string", "h")
    site.node("n3", rack="west", offline=True)
    site.node("n2", indirect={"rack": "n3"}, offline=True)
    job = site.submit("1:ncpus=1:rack=west")
    assert site.states(job) == "Q"
    site.node("n2", offline=False)
    assert site.where(job) == "n2"


@pytest.mark.parametrize("seed", range(10))
def test_a_shared_amount_is_never_overbooked(seed):
    rng = random.Random(seed)
    site = Site(nodes=0)
    site.resource("licences")
    targets = {"a0": "a0", "b0": "b0"} | {name: rng.choice(["a0", "b0"]) for name in ("a1", "b1", "c0")}
    for name, target in targets.items():
        has = {"licences": 9} if name == target else {"indirect": {"licences": target}}
        site.node(name, host=name[0], **has)
    started = 0
    for _ in range(30):
        select = f"{rng.randint(1, 3)}:ncpus={rng.randint(1, 6)}:licences={rng.randint(1, 10)}"
        site.submit(select, rng.choice(["free", "pack", "scatter", "vscatter"]), walltime=rng.randint(9, 99))
        site.cycle()
        used = Counter()
        for job in site.running():
            for share in (share for chunk in job.run.placement for share in chunk):
                used[targets[share.node]] += share.resources.get("licences", 0)
        assert max(used.values(), default=0) <= 9
        if used and rng.random() < 0.5:
            site.finish(rng.choice(site.running()).id)
            started += 1
    assert started > 2
