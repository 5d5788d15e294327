"""Jobs that ask for a node's resource which their reservation did not name."""

import pytest

from pbspy.ifl import errors
from pbspy.model.chunks import Share
from pbspy.model.values import parse_size
from pbspy.server.core.runs import start
from tests.server.reservations.scheduled import HOUR, Site
from tests.server.sim import refusal

MOST = "1:ncpus=1:mem=3gb"


@pytest.fixture
def site():
    site = Site(1)
    site.set_node("n1", "resources_available.mem=4gb")
    yield site
    site.check()


def states(site, *jobs):
    site.schedule()
    return "".join(site.state.jobs[job].state for job in jobs)


def running_reservation(site, select="1:ncpus=2"):
    return site.reserve(start=0, duration=HOUR, select=select).partition(".")[0]


def start_by_hand(site, job):
    site.apply(start.start, job, None, ((Share("n1", {"ncpus": 1, "mem": parse_size("3gb")}),),), None)


def test_jobs_inside_and_outside_share_the_memory_that_nobody_reserved(site):
    queue = running_reservation(site)
    first, second = site.qsub(queue, MOST), site.qsub(queue, MOST)
    outside = site.qsub("", MOST, walltime=60)
    assert states(site, first, second, outside) == "RQQ"
    site.restart_server()
    assert states(site, first, second, outside) == "RQQ"
    assert site.state.explanations.group_of[second].comment.endswith("mem (R: 3gb A: 1gb T: 4gb)")
    site.wait(HOUR)
    assert states(site, outside) == "R"


def test_memory_that_a_job_outside_has_is_waited_for(site):
    queue = running_reservation(site)
    outside, inside = site.qsub("", MOST, walltime=60), site.qsub(queue, MOST)
    assert states(site, outside, inside) == "RQ"
    assert site.state.explanations.group_of[inside].comment.startswith("Not Running: Insufficient")
    site.exit(outside)
    assert states(site, inside) == "R"


def test_a_reservation_that_names_memory_has_no_more_than_that(site):
    queue = running_reservation(site, "1:ncpus=2:mem=1gb")
    assert states(site, *[site.qsub(queue, "1:ncpus=1:mem=1gb") for _ in range(2)]) == "RQ"


@pytest.mark.parametrize("begins", [0, 600])
def test_memory_that_another_reservation_has_booked_is_left_alone(site, begins):
    queue = running_reservation(site)
    site.reserve(start=begins, duration=HOUR, select=MOST)
    job = site.qsub(queue, MOST)
    assert states(site, job) == "Q" and not site.state.explanations.refusals
    assert refusal(start_by_hand, site, job).code == errors.RESOURCES_UNAVAILABLE


def test_memory_that_a_job_inside_has_is_not_booked_and_its_time_does_not_grow_into_a_booking(site):
    queue = running_reservation(site)
    job = site.qsub(queue, MOST)
    assert not site.exists(site.reserve(start=600, duration=60, select=MOST))
    assert site.exists(site.reserve(start=HOUR, duration=HOUR, select=MOST))
    site.ralter(queue, duration=2 * HOUR)
    assert site.state.jobs[job].walltime == HOUR
