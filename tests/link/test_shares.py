"""Quotas and queues that give each holder a share."""

import asyncio
import random
from collections import Counter

import pytest

from pbspy.link.shares import FairSemaphore, Quota


def test_a_holder_has_its_share_and_a_full_quota_is_taken_from_whoever_has_most():
    evicted = []
    quota = Quota(6, 4, evicted.append)
    assert [quota.hold(f"a{n}", "alice") for n in range(5)] == [True] * 4 + [False]
    assert [quota.hold(f"b{n}", "bob") for n in range(4)] == [True] * 3 + [False]
    assert evicted == ["a0"]
    assert quota.hold("c0", "carol")
    assert evicted == ["a0", "a1"]


def test_the_favoured_holder_gets_room_when_nobody_has_any_to_spare():
    evicted = []
    quota = Quota(3, 2, evicted.append, favoured=["root"])
    assert [quota.hold(user, user) for user in ("a", "b", "c", "d")] == [True, True, True, False]
    assert quota.hold("r0", "root")
    assert quota.hold("r1", "root")
    assert not quota.hold("d", "d")
    assert evicted == ["a", "b"]


def test_the_oldest_of_a_crowd_makes_room_for_the_newest():
    evicted = []
    quota = Quota(10, 2, evicted.append)
    assert all(quota.hold_newest(number, "login") for number in range(4))
    assert evicted == [0, 1]


@pytest.mark.parametrize("seed", range(20))
def test_no_share_and_no_total_is_ever_exceeded(seed):
    rng, held = random.Random(seed), {}
    quota = Quota(100, 40, held.pop, favoured=["root"])
    for _ in range(500):
        item, holder, amount = rng.randrange(40), rng.choice(["root", *"abcde"]), rng.randint(1, 50)
        roots = {each for each, (whose, _) in held.items() if whose == "root"} - {item}
        if rng.random() < 0.2:
            quota.release(item)
            held.pop(item, None)
        elif quota.hold(item, holder, amount):
            held[item] = holder, min(amount, 40)
        amounts = Counter()
        for whose, size in held.values():
            amounts[whose] += size
        assert amounts.total() <= 100
        assert max(amounts.values(), default=0) <= 40
        assert roots <= held.keys()


def test_holders_alternate_at_a_semaphore_and_no_place_is_lost_with_one_who_gives_up():
    async def story():
        semaphore, order = FairSemaphore(2, each=1), []

        async def visit(name):
            await semaphore.acquire(name[0])
            order.append(name)
            await asyncio.sleep(0)
            semaphore.release(name[0])

        await semaphore.acquire("x")
        await semaphore.acquire("y")
        tasks = {name: asyncio.create_task(visit(name)) for name in ("a1", "a2", "a3", "b1", "b2", "c1")}
        await asyncio.sleep(0)
        tasks["b1"].cancel()
        semaphore.release("x")
        tasks["a1"].cancel()  # just as its turn has come
        await asyncio.gather(*tasks.values(), return_exceptions=True)
        assert order == ["c1", "a2", "b2", "a3"]

    asyncio.run(story())
