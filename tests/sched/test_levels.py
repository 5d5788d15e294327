import random

import pytest

from pbspy.sched.capacity.free_amounts import after, at_least, least, most_on, total_on

NODES = range(90)


@pytest.mark.parametrize("seed", range(4))
def test_many_distinct_amounts_give_the_same_answers_as_a_list(seed):
    chance = random.Random(seed)
    amounts, free = [1000 for _ in NODES], {"mem": {1000: 2 ** len(NODES) - 1}}
    for _ in range(400):
        rare = chance.random() < 0.01 * seed**2
        takes = [
            (chance.randrange(-20, 25), chance.sample(NODES, chance.choice([1, 3]) if rare else 1))
            for _ in range(chance.choice([1, 20, 200]) if rare else 1)
        ]
        earlier, before = free, list(amounts)
        free = after(free, [("mem", taken, mask(some)) for taken, some in takes])
        for taken, some in takes:
            for at in some:
                amounts[at] -= taken
        if rare and chance.random() < 0.5:
            free, amounts = least(earlier, free), list(map(min, before, amounts))
        check(earlier["mem"], before, chance, searches=1)
        check(free["mem"], amounts, chance, searches=chance.choices([0, 3, 80], [10, 40, 1])[0])


def mask(nodes):
    return sum(1 << at for at in nodes)


def check(levels, amounts, chance, searches):
    for wanted in chance.choices([-5000, 5000, *amounts, *(amount + 1 for amount in amounts)], k=searches):
        assert at_least(levels, wanted) == mask(at for at in NODES if amounts[at] >= wanted)
    asked = chance.choice([NODES, chance.sample(NODES, 3)])
    spare = [max(0, amounts[at]) for at in asked]
    assert (total_on(levels, mask(asked)), most_on(levels, mask(asked))) == (sum(spare), max(spare))
