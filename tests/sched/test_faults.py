"""Bad records, extreme values and a clock that jumps stop nothing else."""

import msgspec
import pytest

from pbspy.model.chunks import Chunk, Place, Share
from pbspy.model.decisions import Changes, Decisions, Estimate
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.reservation import Confirm, Extent, Occurrence, Reservation, Schedule, Terms
from pbspy.model.values import LARGEST
from pbspy.sched import reception
from pbspy.sched.cycle.cycle import MAX_BLAMED
from pbspy.sched.faults import Culprits
from pbspy.sched.testing import Site

HOUR = 3600


def set_aside(site):
    site.cycle()
    return [(each.kind, each.key) for each in site.core.view.faults.take()]


def tracebacks(caplog):
    return sum(bool(record.exc_info) for record in caplog.records)


def reservation(site, name="R9", start=HOUR, node=None, ncpus=4, **fields):
    """Confirmed if it has a node."""
    placement = ((Share(node, {"ncpus": ncpus}),),) if node else ()
    usual = {
        "phase": "confirmed" if node else "unconfirmed",
        "terms": Terms(),
        "place": Place(),
        "extent": Extent({}, (Chunk(1, {"ncpus": ncpus}),)),
        "schedule": Schedule.of([Occurrence(site.now + start, site.now + start + HOUR, placement)]),
    }
    return Reservation(id=f"{name}.svr", owner="alice", owner_host="svr", **usual | fields)


def verdicts(site, *reservations):
    site.core.apply(replace(site.changes(), reservations=reservations), site.now)
    return {each.reservation_id: each for each in site.core.cycle(site.now) if isinstance(each, Confirm)}


@pytest.mark.parametrize(
    "damage",
    [
        {"resources": {"walltime": ["unhashable"]}},
        {"chunks": (Chunk("many", {"ncpus": 1}),)},
        {"place": Place("sideways", "somehow")},
    ],
)
def test_a_waiting_job_that_makes_no_sense_is_set_aside(caplog, damage):
    site = Site()
    first, bad, last = site.submit(), site.submit(), site.submit()
    site.alter(bad, **damage)
    site.advance(HOUR)
    assert set_aside(site) == [("job", bad)]
    assert site.states(first, bad, last) == "RQR"
    assert tracebacks(caplog) == 1


def test_an_error_that_meets_every_job_does_not_hold_the_whole_queue():
    site = Site()
    jobs = [site.submit(walltime=number + 1) for number in range(2 * MAX_BLAMED)]
    for job in jobs:
        site.alter(job, place=Place("free", "somehow"))
    assert len(set_aside(site)) == MAX_BLAMED
    assert site.comment(jobs[-1]) == "Not Running: The scheduler failed on this job; see its log"
    assert "keeps failing on jobs" in site.core.problems[0]


def test_a_running_job_that_makes_no_sense_keeps_its_nodes_to_itself(caplog):
    site = Site(nodes=2)
    bad = site.submit("2:ncpus=1")
    run = site.job(bad).run
    site.alter(bad, run=replace(run, placement=(run.placement[0], (Share("n1", {"deleted": 1}),))))
    site._check_room = lambda placement: None
    assert site.where(site.submit()) == "n2"
    assert set_aside(site) == [("job", bad)]
    site.finish(bad)
    assert site.where(site.submit("1:ncpus=4")) == "n1"
    assert tracebacks(caplog) == 1


def test_a_node_that_makes_no_sense_is_left_out_until_it_is_mended(caplog):
    site = Site(nodes=2)
    site.node("n1", position=None, sharing=["shared"])
    assert site.where(site.submit()) == "n2"
    assert set_aside(site) == [("node", "n1")]
    site.node("n1", position=0, sharing="default_shared")
    assert site.where(site.submit()) == "n1"
    assert tracebacks(caplog) == 1


def test_reservations_that_make_no_sense_stop_neither_reservations_nor_jobs(caplog):
    site = Site()
    unplaceable = reservation(site, "R1", extent=Extent({}, (Chunk("many", {"ncpus": 1}),)))
    unbookable = reservation(site, "R2", node="n1", place=Place("free", "somehow"))
    nameless = reservation(site, "Rx")
    found = verdicts(site, unplaceable, unbookable, nameless, reservation(site, "R4"))
    assert list(found) == ["R4.svr"] and found["R4.svr"].schedule
    site.node("n4")
    assert site.states(site.submit(walltime=60)) == "R"
    assert sorted(set_aside(site)) == [("reservation", f"{name}.svr") for name in ("R1", "R2", "Rx")]
    assert tracebacks(caplog) == 3


def test_a_record_that_cannot_be_decoded_leaves_the_rest_of_the_message():
    good, faults = Job(id="1.svr", number=1, variables=b"\xff"), Culprits()
    sent = Changes(jobs=(Job(id="2.svr", number=2, priority="high"), good), gone_nodes=("n1",))
    assert reception.read(msgspec.Raw(msgspec.msgpack.encode(sent)), faults) == replace(sent, jobs=(good,))
    assert list(faults.unreported) == [("job", "2.svr")]


def test_the_longest_walltimes_are_planned_and_promise_no_date():
    site = Site(nodes=1, config="strict_ordering: true")
    site.set_server(backfill_depth=3)
    jobs = [site.submit("1:ncpus=3") for _ in range(4)]
    for job in jobs:
        site.alter(job, resources={"ncpus": 3, "walltime": LARGEST})
    assert site.states(*jobs, site.submit(walltime=60)) == "RQQQR"
    assert [each.values for each in site.decisions if isinstance(each, Estimate)] == [{}, {}, {}]
    assert msgspec.msgpack.encode(Decisions(tuple(site.decisions))) and not site.core.problems


def test_no_reservation_is_put_behind_a_job_that_never_ends():
    site = Site(nodes=1)
    site.alter(site.submit("1:ncpus=4"), resources={"ncpus": 4, "walltime": 99_999_999 * HOUR})
    site.cycle()
    [verdict] = verdicts(site, reservation(site, terms=Terms(queued_job="7.svr"))).values()
    assert verdict.schedule is None and "could not be over by" in verdict.reason


def test_a_stored_reservation_beyond_the_calendar_can_lose_its_node():
    site = Site(nodes=1)
    site.node("n1", offline=True)
    site.node("n2")
    far = 99_999_999 * HOUR
    degraded = reservation(site, "R1", far, "n1", retry_at=site.now)
    found = verdicts(site, degraded, reservation(site, "R2", far, "n2"))
    assert found["R1.svr"].reason == "no other nodes are free" and not site.core.problems


def test_the_largest_floats_are_counted():
    site = Site(nodes=1)
    site.resource("power", "float")
    site.nodes["n1"].available["power"] = 1e308
    hungry = site.submit()
    site.alter(hungry, chunks=(Chunk(4, {"power": 1.7e308}),))
    assert site.comment(hungry).startswith("Can Never Run") and not site.core.problems


def test_a_reservation_made_after_the_clock_was_set_back_runs_its_jobs():
    site = Site()
    site.now += HOUR
    site.cycle()
    site.now -= HOUR
    site.queue("R9", reservation="R9.svr")
    verdicts(site, reservation(site, start=0, node="n2", phase="running"))
    assert site.where(site.submit(queue="R9")) == "n2"


def test_a_reservation_is_still_kept_free_after_the_clock_has_been_past_it():
    site = Site(nodes=1)
    verdicts(site, reservation(site, node="n1"))
    site.now += 24 * HOUR
    site.cycle()
    site.now -= 24 * HOUR
    assert site.states(site.submit(walltime=2 * HOUR), site.submit(walltime=60)) == "QR"
    assert site.core.next_wake <= site.now + 600


def test_a_walltime_of_zero_is_the_shortest_and_not_none():
    site = Site(nodes=1, config="strict_ordering: true\nbackfill_policy: shortest")
    site.submit("1:ncpus=3", walltime=HOUR)
    site.cycle()
    jobs = site.submit("1:ncpus=4", walltime=60), site.submit(walltime=60), site.submit(walltime=0)
    assert site.states(*jobs) == "QQR"


def test_a_maximum_walltime_of_zero_is_no_licence_to_run_for_years():
    site = Site()
    assert site.job(site.submit(min_walltime=0, max_walltime=0)).walltime == 0
    site.queue("workq", resources_max={"walltime": 0})
    assert site.job(site.submit(min_walltime=0)).walltime == 0
