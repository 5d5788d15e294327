import asyncio
import threading

from pbspy.link import stalls


def test_a_loop_that_is_held_is_counted_and_the_log_says_where(caplog, monkeypatch):
    monkeypatch.setattr(stalls, "_HUNG_SECONDS", 0.05)
    watched = stalls.Stalls(tick=0.001, least=0.04)

    def hold_the_loop():
        while not any("hold_the_loop" in message for message in caplog.messages):
            threading.Event().wait(0.01)

    async def story():
        told = asyncio.Event()
        task = asyncio.create_task(watched.watch(told.set))
        await asyncio.sleep(0)
        hold_the_loop()
        await told.wait()
        task.cancel()

    asyncio.run(story())
    assert watched.count >= 1 and watched.longest >= 0.05
    assert any("stall 1 since the start" in message for message in caplog.messages)


def test_a_swamped_daemon_counts_every_stall_but_logs_few(caplog):
    watched = stalls.Stalls(tick=1)
    for seconds in 0.5, 0.2, 0.3, 0.9, 0.2:
        watched.note(seconds, 10**9)
    watched.note(0.2, 10**9 + 60)
    assert (watched.count, watched.longest) == (6, 0.9)
    assert [record.args for record in caplog.records] == [(0.5, 1), (0.9, 4), (0.2, 6)]
