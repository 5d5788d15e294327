"""What a job shows of its holds and its start time."""

from pbspy.server.core.jobs import alter, lifecycle, route
from pbspy.server.core.stored import recovery
from tests.server.sim import ALICE, ROOT


def test_the_comment_says_who_held_a_job_until_its_last_hold_goes(site):
    site.add_queue("long")
    job = site.submit()
    site.apply(alter.hold, ALICE, job, "u")
    assert site.shown(job)["comment"].startswith("Job held by alice on ")
    site.apply(alter.hold, ROOT, job, "o")
    site.apply(route.move, ALICE, job, "long")
    site.apply(recovery.release_holds, ALICE, job, "u")
    site.apply(recovery.release_holds, ALICE, job, "n")
    assert site.shown(job)["comment"].startswith("Job held by root on ")
    site.apply(recovery.release_holds, ROOT, job, "o")
    assert "comment" not in site.shown(job)


def test_the_reason_for_a_system_hold_survives_qhold(site):
    job = site.submit()
    site.apply(lifecycle.hold_for, site.job(job), "it keeps failing")
    site.apply(alter.hold, ALICE, job, "u")
    assert "it keeps failing" in site.shown(job)["comment"]


def test_a_start_time_that_has_passed_is_not_kept(site):
    job = site.submit("Execution_Time=1000")
    assert "Execution_Time" not in site.shown(job)
    site.alter(job, "Execution_Time=2000")
    assert "Execution_Time" not in site.shown(job)
    assert site.accounting("a", job) == [{"Execution_Time": "2000"}]
