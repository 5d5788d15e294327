import pytest

from pbspy.ifl import errors
from pbspy.server.core.jobs import alter, arrays
from tests.server.sim import ALICE, BOB, ROOT, refusal

ARRAY = "array_indices_submitted=1-3"


def sub(array, index):
    return array.replace("[]", f"[{index}]")


@pytest.mark.parametrize(
    ("kind", "after_success", "after_failure", "after_deletion"),
    [
        ("after", "Q", "Q", "F"),
        ("afterok", "Q", "F", "F"),
        ("afternotok", "F", "Q", "Q"),
        ("afterany", "Q", "Q", "Q"),
    ],
)
@pytest.mark.parametrize("submitted_late", [False, True])
def test_no_dependant_waits_for_ever(
    site, kind, after_success, after_failure, after_deletion, submitted_late
):
    states = []
    for end in site.run, lambda job: site.run(job, 1), site.delete:
        first = site.submit()
        second = None if submitted_late else site.submit(f"depend={kind}:{first}")
        end(first)
        states.append(site.job(second or site.submit(f"depend={kind}:{first}")).state)
    assert states == [after_success, after_failure, after_deletion]


def test_comments_name_the_cause(site):
    first = site.submit()
    second = site.submit(f"depend=afterok:{first}")
    assert site.shown(second)["comment"] == f"Not Running: Waiting for {first} to succeed"
    site.run(first, 1)
    assert site.shown(second)["comment"] == f"Job deleted as result of dependency on job {first}"


def test_deleting_a_dependant_removes_its_link(site):
    first = site.submit()
    second = site.submit(f"depend=afterok:{first}")
    assert site.shown(first)["depend"] == f"beforeok:{second}@head"
    site.delete(second)
    assert "depend" not in site.shown(first)


def test_a_long_chain_falls_without_recursion(site):
    chain = [site.submit()]
    for _ in range(1200):
        chain.append(site.submit(f"depend=afterok:{chain[-1]}"))
    site.run(chain[0], 1)
    assert not site.state.jobs


def test_any_failed_subjob_fails_the_array(site):
    array = site.submit(ARRAY)
    waiting = site.submit(f"depend=afterokarray:{array}")
    for index, status in (1, 1), (2, 0), (3, 0):
        site.run(sub(array, index), status)
    assert site.job(array).exit_status == 1
    assert site.kinds(waiting) == "QA"


def test_a_job_can_wait_for_one_subjob_and_a_plain_job(site):
    array, plain = site.submit(ARRAY), site.submit()
    waiting = site.submit(f"depend=afterok:{sub(array, 2)}:{plain}")
    doomed = site.submit(f"depend=afterok:{sub(array, 3)}")
    site.run(sub(array, 2))
    assert site.job(waiting).state == "H"
    site.run(plain)
    site.delete(array)
    assert (site.job(waiting).state, site.job(doomed).state) == ("Q", "F")


def test_aftercorr_pairs_subjobs(site):
    first = site.submit(ARRAY)
    second = site.submit(ARRAY, f"depend=aftercorr:{first}")
    assert not site.job(second).array.ready
    assert refusal(site.start, sub(second, 2)).code == errors.BAD_STATE
    site.run(sub(first, 2))
    site.run(sub(first, 1), 1)
    assert list(site.job(second).array.ready) == [2]
    assert arrays.why_skipped(site.job(second), 1).endswith(f"dependency on job {sub(first, 1)}")
    site.restart_server()
    site.run(sub(first, 3))
    assert list(site.job(second).array.ready) == [2, 3]
    site.run(sub(second, 2))
    site.run(sub(second, 3))
    assert site.job(second).state == "F"


def test_an_arrays_new_dependency_reaches_the_subjobs_that_have_a_record(site):
    first, array = site.submit(), site.submit(ARRAY)
    site.alter(sub(array, 1), "Job_Name=changed")
    site.alter(array, f"depend=afterok:{first}")
    assert site.job(sub(array, 1)).state == "H"
    site.run(first)
    assert site.job(sub(array, 1)).state == "Q"


def test_aftercorr_needs_matching_arrays(site):
    assert refusal(site.submit, ARRAY, f"depend=aftercorr:{site.submit()}").code == errors.BAD_DEPENDENCY


def test_on_counts_the_jobs_that_name_it_with_before(site):
    last = site.submit("depend=on:2")
    first = site.submit(f"depend=beforeok:{last}")
    site.run(first)
    assert site.job(last).state == "H"
    site.run(site.submit(f"depend=beforeany:{last}"), 1)
    assert site.job(last).state == "Q"


def test_nobody_can_make_anothers_job_wait(site):
    theirs = site.submit("depend=on:1")
    assert refusal(site.submit, f"depend=beforeok:{theirs}", by=BOB).code == errors.UNAUTHORIZED


def test_of_a_runone_group_one_job_runs(site):
    first = site.submit()
    second = site.submit(f"depend=runone:{first}")
    third = site.submit(f"depend=runone:{second}")
    site.start(third)
    assert [site.job(job).state for job in (first, second)] == ["H", "H"]
    site.exit(third)
    assert [site.kinds(job) for job in (first, second)] == ["QA", "QA"]


def test_a_ring_of_dependencies_is_refused(site):
    first = site.submit()
    second = site.submit(f"depend=afterok:{first}")
    third = site.submit(f"depend=afterok:{second}")
    assert refusal(site.alter, first, f"depend=afterok:{third}").code == errors.BAD_DEPENDENCY
    assert refusal(site.alter, first, f"depend=afterok:{first}").code == errors.INVALID_REQUEST
    assert refusal(site.submit, f"depend=afterok:{third},beforeok:{first}").code == errors.BAD_DEPENDENCY


def test_time_held_is_not_eligible_time(site):
    site.set_server("eligible_time_enable=true")
    first = site.submit()
    second = site.submit(f"depend=afterok:{first}")
    site.advance(100)
    site.run(first)
    site.advance(7)
    site.apply(alter.hold, ALICE, second, "u")
    site.advance(100)
    assert site.shown(second, ROOT)["eligible_time"] == "00:00:07"


def test_a_job_that_its_dependency_deletes_takes_all_its_dependants_along(site):
    first = site.submit()
    second = site.submit(f"depend=afterok:{first}")
    behind = [site.submit(f"depend={kind}:{second}") for kind in ("afterok", "afternotok", "afterany")]
    site.delete(first)
    assert {site.kinds(job) for job in behind} == {"QA"}
    assert site.shown(behind[1])["comment"] == f"Job deleted as result of dependency on job {second}"


def test_an_array_whose_partners_all_fail_ends_with_a_record_and_the_cause(site):
    first = site.submit(ARRAY)
    second = site.submit(ARRAY, f"depend=aftercorr:{first}")
    for index in 1, 2, 3:
        site.run(sub(first, index), 1)
    assert site.kinds(second) == "QA"
    assert site.shown(second)["comment"] == f"Job deleted as result of dependency on job {first}"


def test_an_array_that_lost_a_subjob_to_its_partner_has_not_succeeded(site):
    first = site.submit(ARRAY)
    second = site.submit(ARRAY, f"depend=aftercorr:{first}")
    gather = site.submit(f"depend=afterok:{second}")
    for index, status in (1, 0), (2, 1), (3, 0):
        site.run(sub(first, index), status)
    for index in 1, 3:
        site.run(sub(second, index))
    assert site.job(second).exit_status == 1
    assert site.kinds(gather) == "QA"


def test_a_ring_through_a_subjob_is_refused(site):
    first = site.submit()
    array = site.submit(ARRAY, f"depend=afterok:{first}")
    assert refusal(site.alter, first, f"depend=afterok:{sub(array, 1)}").code == errors.BAD_DEPENDENCY


def test_subjob_zero_may_wait_for_a_sibling(site):
    array = site.submit("array_indices_submitted=0-2")
    site.alter(sub(array, 0), f"depend=afterok:{sub(array, 1)}")
    assert site.job(sub(array, 0)).state == "H"
    site.run(sub(array, 1))
    assert site.job(sub(array, 0)).state == "Q"


def test_a_dependency_does_not_keep_a_job_in_a_routing_queue(site):
    site.add_queue("in", "route_destinations=workq")
    job = site.job(site.submit(f"depend=afterok:{site.submit()}", queue="in"))
    assert (job.queue, job.state) == ("workq", "H")


def test_a_job_that_is_to_come_before_a_finished_one_leaves_the_others_alone(site):
    finished, running, waiting = site.submit(), site.submit(), site.submit()
    site.run(finished)
    site.start(running)
    job = site.submit(f"depend=before:{finished}:{running}:{waiting}")
    site.settle()
    assert [site.job(each).state for each in (job, running, waiting)] == ["F", "R", "Q"]


@pytest.mark.parametrize("kind", ["before", "beforeok", "beforenotok", "beforeany"])
def test_a_job_that_is_to_come_before_a_finished_one_is_deleted_at_once(site, kind):
    finished = site.submit()
    site.run(finished)
    job = site.job(site.submit(f"depend={kind}:{finished}"))
    assert job.state == "F" and "Finished job did not satisfy dependency" in job.comment
    assert refusal(site.alter, site.submit(), f"depend={kind}:{finished}").code == errors.BAD_DEPENDENCY


@pytest.mark.parametrize("kind", ["after", "afterok", "afternotok", "afterany"])
def test_deleting_the_middle_of_a_chain_deletes_the_rest(site, kind):
    first = site.submit()
    middle = site.submit(f"depend=afterany:{first}")
    last = site.submit(f"depend={kind}:{middle}")
    site.start(first)
    site.delete(middle)
    assert [site.job(each).state for each in (first, middle, last)] == ["R", "F", "F"]
