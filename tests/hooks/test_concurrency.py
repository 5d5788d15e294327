"""Who may run when."""

import asyncio

import pytest

from pbspy.hooks.daemon import concurrency
from pbspy.hooks.daemon.concurrency import ConcurrencyLimit
from pbspy.link.shares import on_behalf_of


class Line:
    def __init__(self, workers, count):
        self.turns, self.inside = ConcurrencyLimit(workers), []
        self.tasks = [asyncio.ensure_future(self.stay(number)) for number in range(count)]

    async def stay(self, number):
        async with self.turns:
            self.inside.append(number)
            try:
                await asyncio.Event().wait()
            finally:
                self.inside.remove(number)

    async def without(self, *numbers):
        for number in numbers:
            self.tasks[number].cancel()
            await asyncio.sleep(0)
        for _ in self.tasks:
            await asyncio.sleep(0)
        return self.inside


@pytest.mark.parametrize(
    ("workers", "seconds", "at_once"), [(None, 3600, 1), (None, 0, 16), (1, 0, 1), (3, 3600, 3)]
)
def test_turns_go_in_order_and_none_is_lost_with_a_task_that_gives_up(monkeypatch, workers, seconds, at_once):
    monkeypatch.setattr(concurrency, "TURN_SECONDS", seconds)

    async def story():
        line = Line(workers, 20)
        first = list(range(at_once))
        assert await line.without() == first
        # One leaves while it waits, and one just as its turn has come.
        assert await line.without(at_once, 0, at_once + 1) == [*first[1:], at_once + 2]

    asyncio.run(story())


def test_users_alternate_and_none_takes_every_place(monkeypatch):
    monkeypatch.setattr(concurrency, "TURN_SECONDS", 0)

    async def entered(workers, users):
        line, inside = ConcurrencyLimit(workers), []

        async def event(user):
            on_behalf_of.set(user)
            async with line:
                inside.append(user)
                await (asyncio.sleep(0) if workers else asyncio.Event().wait())

        tasks = [asyncio.ensure_future(event(user)) for user in users]
        for _ in range(3 * len(tasks)):
            await asyncio.sleep(0)
        return "".join(inside)

    assert asyncio.run(entered(1, "aaaaabbc")) == "aabcabaa"
    assert asyncio.run(entered(None, "a" * 20 + "b")) == "a" * concurrency.MOST_OF_ONE_USER + "b"
