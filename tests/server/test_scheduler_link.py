"""The server's end of the link, on a real socket and store, with the test as the scheduler."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.link import channel, introduction
from pbspy.model.chunks import Share
from pbspy.model.decisions import Changes, Decisions, Explain, Hurry, Query, Question, SetAside, StartJob
from pbspy.model.reservation import Confirm
from pbspy.model.software import Software
from pbspy.server.core.reservations import confirm
from pbspy.server.core.runs import start
from pbspy.server.core.stored import recovery
from pbspy.server.core.txn import PORTION
from pbspy.server.health.scheduler_health import MAX_LOSSES, SILENT_SECONDS, STEADY_SECONDS, SchedulerHealth
from pbspy.server.peers import inquiries, scheduler_news
from pbspy.server.peers.scheduler_link import MAX_REFUSALS, SchedulerLink
from pbspy.server.site import Site
from pbspy.server.store import open_store
from tests.server import sim
from tests.server.reservations import scheduled

ON_N1 = ((Share("n1", {"ncpus": 1}),),)


class Talk:
    def __init__(self, site, link, end):
        self.site, self.link, self.end = site, link, end

    async def portions(self, *decisions, **query):
        """End a cycle with these decisions, and return the messages of the answer."""
        for message in Decisions(decisions), Query(**query), Hurry():
            self.end.send(message)
        found = [await self.end.receive(Changes)]
        while found[-1].more:
            found.append(await self.end.receive(Changes))
        return found

    async def cycle(self, *decisions, **query):
        [changes] = await self.portions(*decisions, **query)
        return changes


@asynccontextmanager
async def talking(state, home):
    (home / "server_priv").mkdir()
    site = Site(home, state, open_store(home / "server_priv", None))
    link = SchedulerLink(site, SimpleNamespace(workers=1, wants=lambda event: False))
    listener = await channel.listen(str(home / "link"), link.serve)
    end = await channel.connect(str(home / "link"), "sched")
    try:
        yield Talk(site, link, end)
    finally:
        end.close()
        listener.close()
        await site.close()


@pytest.fixture
def site():
    """Only to make a state. Its own store does not follow what the link does."""
    return sim.Site()


@pytest.fixture
def converse(tmp_path):
    async def run(state, story):
        async with asyncio.timeout(120), talking(state, tmp_path) as talk:
            await story(talk)

    return lambda site, story: asyncio.run(run(site.state, story))


def failing_for(monkeypatch, module, name, is_bad, error):
    real = getattr(module, name)

    def rule(txn, subject, *rest):
        if is_bad(subject):
            raise error
        real(txn, subject, *rest)

    monkeypatch.setattr(module, name, rule)


def start_of(site, job_id):
    return StartJob(job_id, site.job(job_id).version, ON_N1)


def test_an_error_in_one_start_sets_that_job_aside_and_the_next_starts(site, converse, monkeypatch, caplog):
    array, bad, good = site.submit("array_indices_submitted=0-1"), site.submit(), site.submit()
    first_subjob = array.replace("[]", "[0]")
    failing_for(monkeypatch, start, "start", lambda job_id: job_id != good, KeyError("foo"))

    async def story(talk):
        await talk.cycle()
        changes = await talk.cycle(*(start_of(site, each) for each in (first_subjob, bad, good)))
        assert {job.id: job.state for job in changes.jobs} == {array: "H", bad: "H", good: "R"}
        assert site.job(bad).comment == "Set aside: internal error: KeyError: 'foo'"
        assert talk.site.faults.counts == {"job": 2} and talk.link.works

    converse(site, story)
    assert sum(bool(record.exc_info) for record in caplog.records) == 2


def test_a_start_that_is_refused_for_any_reason_is_not_tried_for_ever(site, converse, monkeypatch):
    job = site.submit()
    failing_for(monkeypatch, start, "start", lambda _: True, PbsError(errors.UNKNOWN_NODE))

    async def story(talk):
        await talk.cycle()
        # The count starts again every few seconds, which a busy machine may let pass.
        for tries in range(1, 10 * MAX_REFUSALS):
            if (await talk.cycle(start_of(site, job))).refused:
                assert tries >= MAX_REFUSALS
                break
        assert site.job(job).comment.startswith("Not Running: PBS Error: Unknown node")

    converse(site, story)


def test_a_reservation_that_fails_is_kept_from_the_scheduler_until_it_is_released(converse, monkeypatch):
    site = scheduled.Site()
    name = site.reserve(start=3600, duration=60, decide=False)
    failing_for(monkeypatch, confirm, "on_decision", lambda _: True, ValueError("year 13000"))

    async def story(talk):
        [waiting] = (await talk.cycle()).reservations
        changes = await talk.cycle(Confirm(name, waiting.version, reason="no"))
        assert (changes.reservations, changes.gone_reservations) == ((), (name,))
        talk.site.apply(recovery.release, sim.ROOT, site.state.quarantine_of("reservation", name))
        assert [each.id for each in (await talk.cycle()).reservations] == [name]

    converse(site, story)


def test_what_the_scheduler_fails_on_is_set_aside_once(site, converse):
    job = site.submit()
    reports = tuple(
        SetAside(kind, key, "TypeError: no")
        for kind, key in (("job", job), ("node", "n2"), ("job", "77.head"))
    )

    async def story(talk):
        await talk.cycle()
        changes = await talk.cycle(set_aside=reports)
        assert changes.jobs[0].comment == "Set aside: error in the scheduler: TypeError: no"
        assert (changes.jobs[0].state, changes.nodes[0].offline) == ("H", True)
        assert await talk.cycle(set_aside=reports) == Changes()
        assert talk.site.faults.counts == {"job": 1, "node": 1}
        assert sorted(site.state.quarantined) == [f"job {job}", "node n2"]

    converse(site, story)


@pytest.mark.parametrize("understood", [True, False])
def test_much_news_comes_in_portions_to_a_scheduler_that_takes_them(site, converse, monkeypatch, understood):
    jobs = [site.submit() for _ in range(20)]
    monkeypatch.setattr(scheduler_news, "PORTION_BYTES", 1000)
    if not understood:
        monkeypatch.setattr(introduction, "THIS_SOFTWARE", Software())

    async def story(talk):
        messages = await talk.portions()
        assert (len(messages) > 3) == understood
        assert [job.id for each in messages for job in each.jobs] == jobs
        assert messages[-1].server and messages[-1].queues

    converse(site, story)


def test_a_reason_stops_the_eligible_time_of_any_number_of_jobs(site, converse):
    site.set_server("eligible_time_enable=true")
    jobs = tuple(site.submit() for _ in range(PORTION + 5))

    async def story(talk):
        await talk.portions()
        await talk.portions(Explain(1, "no room", jobs))
        assert all(site.job(job).accruing_since is not None for job in jobs)
        await talk.portions(Explain(1, "at a limit", ineligible=True))
        assert all(site.job(job).accruing_since is None for job in jobs)

    converse(site, story)


def test_a_stuck_scheduler_is_named_and_asked_nothing(site, converse):
    async def story(talk):
        await talk.cycle()
        talk.end.send(Decisions((), stuck_in="policy ldap, in admit"))
        while talk.link.works:
            await asyncio.sleep(0.001)
        assert talk.link.problems[0].startswith("the scheduler is stuck in policy ldap, in admit")
        with pytest.raises(PbsError, match=r"(?i)scheduler"):
            await talk.link.ask(Question(0, "never"))
        await talk.cycle()
        assert talk.link.works and not talk.link.problems

    converse(site, story)


def test_a_long_cycle_with_signs_of_life_is_no_hang_but_silence_is():
    health = SchedulerHealth()
    health.connected(0)
    health.cycle_began(0)
    health.heard(SILENT_SECONDS)
    assert health.trouble(2 * SILENT_SECONDS) is None
    assert "has not answered for 21 s" in health.trouble(2 * SILENT_SECONDS + 1)
    health.cycle_ended()
    assert health.trouble(10**6) is None


@pytest.mark.parametrize("announced", [False, True])
def test_a_scheduler_that_keeps_losing_its_link_is_failing_unless_it_said_why(announced):
    health = SchedulerHealth()
    for second in range(MAX_LOSSES):
        health.connected(second)
        assert health.trouble(second) is None
        health.cycle_ended()
        health.lost(second, announced=announced)
    health.connected(10)
    assert (health.trouble(10 + STEADY_SECONDS) is None) == announced
    health.cycle_ended()
    assert health.trouble(10 + STEADY_SECONDS) is None


def test_a_question_waits_for_one_of_each_other_user_and_not_for_their_heaps():
    async def story():
        line, served = inquiries.Inquiries(1), []

        async def ask(user):
            async with line.turn_of(user):
                await asyncio.sleep(0)
                served.append(user)

        users = ["mallory"] * (inquiries.MAX_OF_ONE_USER + 1) + ["bob"]
        outcomes = await asyncio.gather(*map(ask, users), return_exceptions=True)
        assert served.index("bob") == 1
        assert [type(each) for each in outcomes if each] == [PbsError]

    asyncio.run(story())
