import random
from itertools import islice

import pytest

from pbspy.sched.capacity.free_amounts import amount_on
from pbspy.sched.capacity.nodeset import NodeSet, lowest, positions
from pbspy.sched.capacity.timeline import Claim, Timeline

NODES = 5


def spelled(free):
    return [amount_on(free["cpu"], 1 << node) for node in range(NODES)]


def obvious(claims, now, time):
    live = [c for c in claims if c.start <= time and (time < c.end or time == now)]
    return [8 - sum(c.takes[0][1] for c in live if c.takes[0][2] >> node & 1) for node in range(NODES)]


@pytest.mark.parametrize("seed", range(20))
def test_the_timeline_agrees_with_adding_up_the_claims(seed):
    rng = random.Random(seed)
    now, claims = 100, []
    timeline = Timeline({"cpu": {8: 2**NODES - 1}}, now)
    for _ in range(80):
        now += rng.choice([0, 0, 1, 3])
        timeline.advance(now)
        if claims and rng.random() < 0.4:
            timeline.remove(claims.pop(rng.randrange(len(claims))))
        else:
            start = now + rng.randint(-3, 12)
            take = "cpu", rng.randint(1, 3), rng.getrandbits(NODES)
            claims.append(Claim("", start, start + rng.randint(1, 12), (take,)))
            timeline.add(claims[-1])
        start = now + rng.choice([0, rng.randint(1, 15)])
        span = range(start, start + rng.randint(1, 10))
        least = [min(amounts) for amounts in zip(*(obvious(claims, now, t) for t in span), strict=True)]
        assert spelled(timeline.during(span.start, span.stop)) == least
        openings = list(islice(timeline.openings(start + 1), 100))
        assert [time for time, _ in openings[1:]] == sorted({c.end for c in claims if c.end > start + 1})
        assert all(spelled(free) == obvious(claims, now, time) for time, free in openings)


@pytest.mark.parametrize("seed", range(10))
def test_a_search_skips_no_time_at_which_there_is_enough(seed):
    rng = random.Random(seed)
    timeline = Timeline({"cpu": {500: 2**NODES - 1}}, 0)
    for start in [0] * 700 + [rng.randint(1, 300) for _ in range(seed)]:
        take = "cpu", rng.randint(1, 3), rng.getrandbits(NODES)
        timeline.add(Claim("", start, start + rng.randint(1, 400), (take,)))

    def enough(free):
        return min(spelled(free)) >= 45 * seed

    every, some = list(timeline.openings(1)), list(timeline.openings(1, enough))
    assert [each for each in some if enough(each[1])] == [each for each in every if enough(each[1])]
    assert len(some) < len(every)


@pytest.mark.parametrize("width", [0, 7, 300])
def test_bits_are_listed_and_taken_lowest_first(width):
    bits = random.Random(width).getrandbits(width)
    members = [at for at in range(width) if bits >> at & 1]
    assert list(positions(bits)) == members
    for count in range(len(members) + 2):
        assert list(positions(lowest(bits, count))) == members[:count]


def test_node_sets_are_sets():
    one, other = NodeSet(0b0110), NodeSet(0b0011)
    assert (one & other, one | other, one - other) == (NodeSet(0b10), NodeSet(0b111), NodeSet(0b100))
    assert len(one) == 2 and one - other <= one and not one - one
