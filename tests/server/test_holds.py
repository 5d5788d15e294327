"""What a job that has not run shows of its holds, its start time and its end."""

import pytest

from pbspy.ifl import errors
from pbspy.server.core.jobs import alter, lifecycle, route
from pbspy.server.core.stored import recovery
from tests.server.sim import ALICE, ROOT, refusal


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


def test_deleting_a_held_job_adds_to_its_comment(site):
    job = site.submit()
    site.apply(alter.hold, ALICE, job, "u")
    site.delete(job)
    assert site.shown(job)["comment"].endswith(" and terminated")


@pytest.mark.parametrize("more", [(), ("array_indices_submitted=1-3",)])
def test_a_job_that_was_deleted_at_once_shows_what_it_was_to_wait_for(site, more):
    shown = site.shown(site.submit("depend=afterok:99.head", *more))
    assert (shown["job_state"], shown["Hold_Types"], shown["depend"]) == ("F", "s", "afterok:99.head@head")
    assert not site.state.waits.counts


def test_an_array_that_was_deleted_while_queued_counts_its_subjobs_as_expired(site):
    array = site.submit("array_indices_submitted=1-3")
    site.delete(array)
    assert site.shown(array)["array_state_count"].endswith("Expired:3")


def test_a_queued_job_with_files_to_stage_in_has_its_own_substate(site):
    assert site.shown(site.submit("stagein=in@head:/data"))["substate"] == "11"


def test_eligible_time_can_be_set_only_where_it_is_counted(site):
    job = site.submit()
    assert refusal(site.alter, job, "eligible_time=60", by=ROOT).code == errors.NO_ELIGIBLE_TIME
    site.set_server("eligible_time_enable=true")
    site.alter(job, "eligible_time=60", by=ROOT)
    assert site.job(job).accrued == 60


def test_an_operators_comment_moves_with_the_job(site):
    site.add_queue("long")
    job = site.submit()
    site.alter(job, "comment=ask Bob", by=ROOT)
    site.apply(route.move, ALICE, job, "long")
    assert site.shown(job)["comment"] == "ask Bob"
