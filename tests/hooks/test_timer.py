"""When periodic hooks run."""

import asyncio

import pytest

from pbspy.hooks.daemon import timer
from pbspy.model.hook import Hook


@pytest.mark.parametrize(
    ("on_mom", "takes", "starts"),
    [(False, 4, [10, 20, 30]), (False, 23, [10, 40, 70]), (True, 4, [0, 14, 28])],
)
def test_the_server_keeps_the_beat_and_a_mom_rests_after_each_run(monkeypatch, on_mom, takes, starts):
    now, seen, enough = 0, [], asyncio.Event()

    async def pass_time(seconds):
        nonlocal now
        now += seconds

    async def run(name):
        seen.append(now)
        await pass_time(takes)
        if len(seen) == len(starts):
            enough.set()
            await asyncio.Future()

    async def main():
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: now)
        timer.Timers(run, on_mom=on_mom).follow([Hook(name="h", freq=10)])
        await enough.wait()

    monkeypatch.setattr(asyncio, "sleep", pass_time)
    asyncio.run(main())
    assert seen == starts
