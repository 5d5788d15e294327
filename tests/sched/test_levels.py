import random

from pbspy.sched.levels import after, at_least, least, most_on, total_on

NODES = range(60)


def test_many_distinct_amounts_give_the_same_answers_as_a_list():
    chance = random.Random(1)
    amounts, free = [1000 for _ in NODES], {"mem": {1000: 2 ** len(NODES) - 1}}
    for _ in range(150):
        taken, some = chance.randrange(1, 200), chance.sample(NODES, 3)
        amounts = [amount - taken * (at in some) for at, amount in enumerate(amounts)]
        later = after(free, [("mem", taken, sum(1 << at for at in some))])
        free = chance.choice([later, least(free, later)])
        for wanted in -5000, 5000, *chance.sample(amounts, 4), *chance.sample(range(1000), 4):
            assert at_least(free["mem"], wanted) == sum(1 << at for at in NODES if amounts[at] >= wanted)
        for asked in some, NODES, some:
            nodes, spare = sum(1 << at for at in asked), [max(0, amounts[at]) for at in asked]
            assert (total_on(free["mem"], nodes), most_on(free["mem"], nodes)) == (sum(spare), max(spare))
