"""Work on many jobs is done in portions, and comes to the same as if it were done at once."""

import random
from contextlib import suppress

import pytest

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Dependency
from pbspy.model.record import replace
from pbspy.server import housekeeping
from pbspy.server.core import txn
from pbspy.server.core.jobs import alter, delete, route, submit
from pbspy.server.core.jobs.dependencies import conditions, holds
from pbspy.server.core.jobs.dependencies.targets import SHORT_LIST, Targets
from pbspy.server.core.jobs.fanouts import adding, working
from pbspy.server.core.runs import progress, start
from pbspy.server.core.site import manage
from pbspy.server.core.stored import recovery
from pbspy.server.core.transact import transact
from pbspy.server.core.txn import PORTION
from tests.server.sim import ALICE, ROOT, Site, changes, refusal

MANY = 2 * PORTION + 50


def sub(array, index):
    return array.replace("[]", f"[{index}]")


def crash(site):
    """Unlike `restart_server`, this leaves whatever is unfinished as it is."""
    next_number, last_rank = site.state.next_number, site.state.last_rank
    site.state = site.reloaded()
    site.state.next_number, site.state.last_rank = next_number, last_rank


def startable(site):
    found = []
    for job in list(site.state.jobs.values()):
        for job_id in [sub(job.id, index) for index in job.array.pending] if job.array else [job.id]:
            with suppress(PbsError):
                found.append(start.startable(site.state, job_id).id)
    return sorted(found)


def largest_transaction(site):
    """Finish the work that is left. Returns the most jobs that one transaction changed."""
    largest, site.work_left = 0, True
    while site.work_left:
        site.work_left = False
        for rule in housekeeping.TIMED_RULES:
            done, _ = transact(site.state, site.now, rule)
            site.commit(done)
            largest = max(largest, sum(kind == "job" for kind, _ in done.before))
    return largest


def test_the_dependants_of_a_failure_go_in_portions_and_a_crash_loses_none(site):
    site.set_server("job_history_enable=false")
    first = site.submit()
    doomed = [site.submit(f"depend=afterok:{first}") for _ in range(MANY)]
    freed = site.submit(f"depend=afternotok:{first}")
    site.start(first)
    site.apply(delete.delete, ALICE, first, force=True)
    assert len(site.state.jobs) > PORTION
    site.history.clear()
    crash(site)
    assert largest_transaction(site) <= PORTION
    assert {site.kinds(job) for job in doomed} == {"QA"}
    assert startable(site) == [freed]
    assert {kind for kind, _ in site.rows} & {"ended", "fanout", "conditions"} == set()


def test_a_few_dependants_hear_in_the_same_commit(site):
    first = site.submit()
    second = site.submit(f"depend=afterok:{first}")
    third = site.submit(f"depend=afterany:{second}")
    site.apply(delete.delete, ALICE, first)
    assert site.job(third).state == "F"
    assert not site.work_left


def test_a_short_fanout_does_not_wait_for_a_long_one(site):
    long, short = site.submit(), site.submit()
    for _ in range(2 * MANY):
        site.submit(f"depend=afterok:{long}")
    waiting = site.submit(f"depend=afterany:{short}")
    site.apply(lambda txn: [delete.delete(txn, ALICE, job) for job in (long, short)])
    for _ in range(2):
        site.apply(working.carry_on)
    assert site.job(waiting).state == "Q"
    assert len(site.state.jobs) > PORTION


def test_the_end_of_one_of_many_targets_stores_only_a_page(site):
    targets = [site.submit() for _ in range(4 * conditions.PAGE)]
    gather = site.submit("depend=afterany:" + ":".join(targets))
    before = dict(site.rows)
    site.delete(targets.pop())
    assert [kind for (kind, key), row in site.rows.items() if before[kind, key] != row] == ["conditions"]
    assert site.shown(gather)["depend"] == "afterany:" + ":".join(f"{job}@head" for job in targets)
    assert site.shown(gather)["comment"].endswith(f"and {len(targets) - 5} more")
    for job in targets:
        assert site.job(gather).state == "H"
        site.delete(job)
    assert site.job(gather).state == "Q"


@pytest.mark.parametrize(("kind", "state"), [("afterany", "Q"), ("afterok", "F")])
def test_targets_may_end_while_a_long_list_is_looked_up(site, kind, state):
    array = site.submit(f"array_indices_submitted=0-{SHORT_LIST}")
    given = [Dependency(kind, sub(array, index)) for index in range(SHORT_LIST + 1)]
    job = submit.prepare(site.state, submit.draft(site.state, ALICE, []), "", submit.Account(1, "g", ("g",)))
    job = submit.numbered(site.state, job, site.apply(submit.take_number))
    targets = Targets(given)
    targets.look_up(site.state, ALICE, job)
    site.delete(array)
    targets.note_finished([site.job(array)])
    site.apply(submit.enqueue, ALICE, job, b"true", targets)
    site.settle()
    assert site.job(job.id).state == state


def test_no_second_member_of_a_large_group_starts_before_it_is_held(site):
    first = site.submit()
    others = [site.submit(f"depend=runone:{first}") for _ in range(MANY)]
    site.start(first, settle=False)
    assert site.job(others[-1]).state == "Q"
    assert refusal(site.start, others[-1]).code == errors.BAD_STATE
    site.settle()
    site.apply(delete.delete, ALICE, first, force=True)
    crash(site)
    assert startable(site) == []
    site.advance(0)
    assert not site.state.jobs


def test_many_jobs_wake_and_are_routed_in_portions(site):
    site.add_queue("in", "route_destinations=workq")
    site.set_queue("workq", "enabled=false")
    for _ in range(MANY):
        site.submit(f"Execution_Time={site.now + 10}", queue="in")
    site.now += 10
    assert largest_transaction(site) <= PORTION
    assert site.state.census["in"]["Q"] == MANY
    site.set_queue("workq", "enabled=true")
    assert largest_transaction(site) <= PORTION
    assert site.state.census["workq"]["Q"] == MANY


def test_eligible_time_comes_on_for_all_jobs_in_spite_of_a_crash(site):
    jobs = [site.submit() for _ in range(MANY)]
    site.set_server("eligible_time_enable=true")
    assert site.job(jobs[-1]).accruing_since is None
    crash(site)
    assert largest_transaction(site) <= PORTION
    assert {site.job(job).accruing_since for job in jobs} == {site.now}


def test_jobs_may_come_and_go_while_they_are_counted_for_a_first_limit(site):
    jobs = [site.submit() for _ in range(6)]
    assert not site.state.tally.catch_up(3)
    site.delete(jobs[0])
    site.delete(jobs[-1])
    site.submit()
    site.set_server("max_queued=[u:alice=6]")
    site.submit()
    assert refusal(site.submit).code == errors.JOB_COUNT_LIMIT


def test_a_bad_dependant_stays_alone_and_hears_the_news_when_it_is_released(site, monkeypatch):
    first = site.submit()
    bad, good = (site.submit(f"depend=afterok:{first}") for _ in range(2))
    meet = holds.meet
    with monkeypatch.context() as broken:
        broken.setattr(holds, "meet", lambda txn, key, met: 1 / 0 if key == bad else meet(txn, key, met))
        site.run(first)
    assert site.faults.pop().key == bad
    assert startable(site) == [good]
    assert site.shown(bad)["comment"].startswith("Set aside")
    site.restart_server()
    site.apply(recovery.release_holds, ROOT, bad, "s")
    assert startable(site) == [bad, good]
    assert not site.state.waits.ended


def test_a_bad_job_in_a_routing_queue_stays_alone(site):
    site.is_damaged = True
    site.add_queue("in", "route_destinations=workq", "started=false")
    bad, good = (site.submit(queue="in") for _ in range(2))
    site.apply(lambda txn: txn.put(replace(site.job(bad), variables=None)))
    site.set_queue("in", "started=true")
    site.advance(60)
    site.advance(60)
    assert [fault.key for fault in site.faults] == [bad]
    assert (site.job(bad).queue, site.job(good).queue) == ("in", "workq")
    site.faults.clear()
    site.apply(lambda txn: txn.put(replace(site.job(bad), variables=b"")))


def random_request(rng, site):
    """A function of a site, which leaves later transactions to the caller."""
    wholes = sorted(job.id for job in site.state.jobs.values() if job.index is None)
    arrays = [job for job in wholes if "[]" in job]
    running = sorted(job.id for job in site.state.jobs.values() if job.run)

    def any_job():
        job = rng.choice(wholes)
        return sub(job, rng.randrange(6)) if rng.random() < 0.6 else job

    def depend():
        kind = rng.choice(["after", "afterok", "afterany", "afterany", "afternotok", "runone", "beforeany"])
        if arrays and rng.random() < 0.3:
            return f"depend=aftercorr:{rng.choice(arrays)}"
        return f"depend={kind}:" + ":".join(any_job() for _ in range(rng.choice([1, 1, 2, 5])))

    choice = rng.random()
    if len(wholes) < 3 or choice < 0.3:
        settings = ["array_indices_submitted=0-5"] if rng.random() < 0.5 else []
        settings += [depend() for _ in range(1 if wholes and rng.random() < 0.8 else 0)]
        return lambda site: site.submit(*settings)
    if choice < 0.5 and (ready := startable(site)):
        job = rng.choice(ready)
        return lambda site: site.start(job, settle=False)
    if choice < 0.65 and running:
        job, status = rng.choice(running), rng.choice([0, 0, 0, 1])
        return lambda site: site.exit(job, status, settle=False)
    if choice < 0.69 and running:
        job = rng.choice(running)
        return lambda site: site.apply(progress.rerun, ROOT, job, force=False)
    job = any_job()
    rule, *arguments = rng.choice(
        [
            (delete.delete, ALICE, job),
            (delete.delete, ALICE, rng.choice(wholes).replace("[]", "[0-4:2]")),
            (alter.hold, ALICE, job, "u"),
            (recovery.release_holds, ROOT, job, rng.choice(["u", "u", "s"])),
            (alter.alter, ALICE, job, changes(f"Priority={rng.randrange(99)}")),
            (alter.alter, ALICE, job, changes(depend())),
            (alter.alter, ALICE, job, changes(depend())),
            (route.move, ALICE, job, rng.choice(["workq", "other"])),
            (manage.set_server, ROOT, changes(f"eligible_time_enable={rng.random() < 0.5}")),
        ]
    )
    return lambda site: site.apply(rule, *arguments)


def outcome(request, site):
    try:
        request(site)
    except PbsError as error:
        return error.code
    return None


def picture(site):
    live = {
        job.id: (job.state, job.holds, job.queue, job.priority, job.array and list(job.array.ready))
        for job in site.state.jobs.values()
    }
    return live, {job.id for job in site.history.values() if job.index is None}


@pytest.mark.parametrize("seed", range(12))
def test_tiny_portions_and_crashes_change_nothing_and_no_job_waits_for_ever(seed, monkeypatch):
    rng = random.Random(seed)
    at_once, in_portions = sites = Site(1, 1000), Site(1, 1000)
    for site in sites:
        site.add_queue("other")
    for _ in range(80):
        request = random_request(rng, at_once)
        may_start = startable(at_once)
        expected = outcome(request, at_once)
        at_once.settle()
        may_start += startable(at_once)
        with monkeypatch.context() as tiny:
            tiny.setattr(txn, "PORTION", 1)
            tiny.setattr(conditions, "PAGE", 2)
            tiny.setattr(adding, "_RANGES_AT_ONCE", 1)
            assert outcome(request, in_portions) == expected
            while in_portions.state.fanouts or in_portions.moms["n1"].step():
                if rng.random() < 0.2:
                    crash(in_portions)
                assert set(startable(in_portions)) <= set(may_start)
                in_portions.apply(working.carry_on)
            in_portions.settle()
        assert picture(in_portions) == picture(at_once)
    for site in sites:
        site.check()
        for job in list(site.state.jobs):
            site.apply(recovery.release_holds, ROOT, job, "u")
        while jobs := [job.id for job in site.state.jobs.values() if job.run] or startable(site)[:1]:
            (site.exit if site.job(jobs[0]).run else site.start)(jobs[0])
        assert {kind for kind, _ in site.rows} & {"job", "ended", "fanout", "conditions"} == set()
        assert all(job.comment or job.deleted_by for job in site.history.values())
        assert all(site.kinds(job.id)[-1] in "ADE" for job in site.history.values())
        site.check()
