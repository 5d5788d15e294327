"""One user's large requests get a share of the scheduler's time, and no more."""

from pbspy.model.record import replace
from pbspy.sched import effort
from pbspy.sched.api import hookimpl
from pbspy.sched.testing import Site
from tests.sched.test_faults import reservation, verdicts


def laborious_site(seconds, **options):
    """Each turn of a request of mallory's takes that much cpu time."""
    turns = []

    class Laborious:
        @hookimpl
        def next_closure(self, shape):
            if shape.job.owner == "mallory":
                turns.append(shape.job.id)

    site = Site(policies={"laborious": Laborious}, **options)
    site.core.view.effort.clock = lambda: seconds * len(turns)
    return site, turns


def test_a_heap_of_large_jobs_is_tried_bit_by_bit_and_others_start_meanwhile():
    site, turns = laborious_site(1, nodes=20)
    heap = [site.submit("2:ncpus=1", owner="mallory", walltime=number + 1) for number in range(20)]
    alike, small = site.submit("2:ncpus=1", owner="bob", walltime=20), site.submit(owner="bob")
    assert site.states(alike, small) == "RR"
    assert len(turns) == effort.CREDIT + 1
    assert "share of the scheduler's time" in site.comment(heap[-2])
    site.advance(round(20 / effort.SHARE))
    assert site.states(*heap) == "R" * 20


def test_a_job_that_cannot_be_placed_in_time_is_given_up_and_says_so():
    site, turns = laborious_site(effort.LONGEST + 1)
    huge = site.submit("2:ncpus=1", owner="mallory")
    site.advance(500)
    assert site.states(huge, site.submit()) == "QR"
    assert site.comment(huge).startswith("Not Running: No place for it was found in 5 s")
    assert len(turns) == 1 and not site.core.problems


def test_planning_a_top_job_is_not_held_against_its_owner():
    site, _ = laborious_site(1, nodes=2, config="strict_ordering: true")
    site.submit("2:ncpus=3", walltime=10_000)
    top = site.submit("2:ncpus=4", owner="mallory", walltime=60)
    for _ in range(10):
        site.finish(site.job(site.submit(walltime=10)).id)
    assert site.estimate(top) == 10_000
    assert site.core.view.effort.paused_until("mallory", site.now) is None


def test_a_reservation_that_takes_too_long_is_denied_and_its_owners_next_one_waits():
    site, _ = laborious_site(effort.LONGEST + 1)
    first, second = (replace(reservation(site, name), owner="mallory") for name in ("R1", "R2"))
    found = verdicts(site, first, second, reservation(site, "R3"))
    assert "ask for fewer occurrences" in found["R1.svr"].reason
    assert "R2.svr" not in found and found["R3.svr"].schedule
    site.now = site.core.next_wake
    assert list(verdicts(site)) == ["R2.svr"]
