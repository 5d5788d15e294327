import random
from itertools import product

import pytest

from pbspy.sched.testing import Site
from pbspy_plugins import topology


def make_site(kind, positions):
    site = Site(nodes=0, config=f'topology: "{kind} at"', policies={"topology": topology})
    site.resource("at", "string", "h")
    for number, position in enumerate(positions):
        site.node(f"n{number}", at=position)
    return site


def occupy(site, *numbers):
    jobs = [site.submit(f"1:ncpus=4:vnode=n{number}") for number in numbers]
    site.cycle()
    return jobs


def test_a_job_takes_the_fullest_block_that_holds_it_and_spans_only_if_none_could():
    site = make_site("block", "aaabbb")
    [busy] = occupy(site, 3)
    first, second, third = (site.submit("2:ncpus=4") for _ in range(3))
    assert [site.where(job) for job in (first, second, third)] == ["n4 n5", "n0 n1", None]
    site.finish(busy)
    assert site.where(third) is None
    site.finish(first, second, third)
    assert site.where(site.submit("4:ncpus=4")) == "n0 n1 n2 n3"


def test_a_stretch_of_a_ring_may_wrap_but_has_no_gap():
    site = make_site("ring", range(6))
    _, second = occupy(site, 1, 3)
    assert site.where(site.submit("12:ncpus=1")) == "n0 " * 4 + "n4 " * 4 + "n5 n5 n5 n5"
    site.finish(*(job.id for job in site.running() if job.number > 2))
    wide = site.submit("4:ncpus=1", "scatter")
    assert site.where(wide) is None
    site.finish(second)
    assert site.where(wide) == "n2 n3 n4 n5"


def test_a_top_job_is_planned_on_a_stretch():
    site = make_site("ring", range(4))
    site.configure('topology: "ring at"\nstrict_ordering: true')
    for number, walltime in enumerate((100, 300, 200, 400)):
        site.submit(f"1:ncpus=4:vnode=n{number}", walltime=walltime)
    assert site.estimate(site.submit("2:ncpus=4", walltime=60)) == 300


@pytest.mark.parametrize("seed", range(20))
def test_a_job_on_a_torus_starts_just_if_a_box_is_free(seed):
    chance, sides = random.Random(seed), (4, 3, 2)
    points = list(product(*map(range, sides)))
    chance.shuffle(points)
    site = make_site("torus", ["-".join(map(str, point)) for point in points])
    busy = chance.sample(range(len(points)), chance.randrange(12))
    occupy(site, *busy)
    count = chance.choice((2, 4, 6, 8, 12))
    boxes = [
        set(
            product(
                *[
                    [(at + n) % side for n in range(length)]
                    for at, length, side in zip(c, b, sides, strict=True)
                ]
            )
        )
        for c in points
        for b in product(*(range(1, side + 1) for side in sides))
    ]
    free = [box for box in boxes if len(box) == count and box.isdisjoint(points[at] for at in busy)]
    nodes = site.where(site.submit(f"{count}:ncpus=4"))
    assert {points[int(name[1:])] for name in nodes.split()} in free if free else nodes is None


@pytest.mark.parametrize(
    ("kind", "positions", "problem"),
    [
        ("torus", ["0-0-0", "1-0"], "node n1 has at=1-0, not a position like 4-0-2"),
        ("ring", [1, 1], "node n1 is not the only one with at=1"),
        ("block rack", "ab", "no node has resources_available.rack"),
    ],
)
def test_bad_positions_are_reported(kind, positions, problem):
    site = make_site(kind, positions)
    assert site.states(site.submit("2:ncpus=4")) == "R"
    assert site.core.problems == (f"topology: {problem}, so jobs are placed without it",)
