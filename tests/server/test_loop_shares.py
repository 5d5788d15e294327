"""The server's time is divided among users. The clock is fake, and the loop real."""

import asyncio

import pytest

from pbspy.link.shares import FairSemaphore
from pbspy.server.port.loop_shares import SLICE_SECONDS, LoopShares


class Crowd:
    def __init__(self):
        self.now, self.steps = 0.0, []
        self.shares = LoopShares(lambda: self.now)

    def work(self, user, seconds):
        self.now += seconds
        self.steps.append(user)

    def start(self, user, steps, seconds):
        async def request():
            for _ in range(steps):
                self.work(user, seconds)
                await asyncio.sleep(0)

        return self.run(user, request())

    def run(self, user, work):
        return asyncio.create_task(self.shares.run(work, lambda: user))


def test_a_round_of_the_loop_is_short_however_many_requests_are_ready():
    async def story():
        crowd = Crowd()
        everything = asyncio.gather(*(crowd.start(f"user{n % 50}", 3, 0.002) for n in range(500)))
        while not everything.done():
            began = crowd.now
            await asyncio.sleep(0)
            assert crowd.now - began <= 2 * (SLICE_SECONDS + 0.002)
        assert len(crowd.steps) == 1500

    asyncio.run(story())


def test_a_user_with_many_connections_gets_no_more_time_than_one_with_two():
    async def story():
        crowd = Crowd()
        hogs = [crowd.start("alice", 1000, 0.01) for _ in range(200)]
        while len(crowd.steps) < 300:
            await asyncio.sleep(0)
        crowd.steps.clear()
        await asyncio.gather(crowd.start("bob", 20, 0.01), crowd.start("bob", 20, 0.01))
        assert 30 <= crowd.steps.count("alice") <= 50
        for hog in hogs:
            hog.cancel()
        await asyncio.gather(*hogs, return_exceptions=True)
        assert await crowd.run("carol", asyncio.sleep(0, "served")) == "served"

    asyncio.run(story())


def test_a_request_that_others_wait_for_does_not_wait_behind_its_users_other_requests():
    async def story():
        crowd, semaphore, answer = Crowd(), FairSemaphore(1), asyncio.Event()

        async def in_turn():
            async with semaphore:
                await answer.wait()

        holder = crowd.run("alice", in_turn())
        others = asyncio.gather(*(crowd.start("alice", 1, 0.01) for _ in range(200)))
        await asyncio.sleep(0)
        answer.set()
        await holder
        assert len(crowd.steps) < 10
        await others

    asyncio.run(story())


def test_errors_and_timeouts_reach_a_request_as_they_would_anyway():
    async def request():
        failed = asyncio.get_running_loop().create_future()
        asyncio.get_running_loop().call_soon(failed.set_exception, KeyError())
        with pytest.raises(KeyError):
            await failed
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        raise LookupError

    async def story():
        with pytest.raises(LookupError):
            await Crowd().run("alice", request())

    asyncio.run(story())
