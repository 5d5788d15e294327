"""Deleting, altering, moving and reordering jobs obey what submitting them does."""

from pbspy.ifl import errors
from pbspy.server.core.jobs import route
from pbspy.server.core.site import manage
from tests.server.sim import ALICE, ROOT, refusal
from tests.server.test_dependencies import ARRAY, sub


def test_a_range_of_subjobs_is_deleted_with_the_options_given(site):
    array = site.submit(ARRAY, "Mail_Points=aj")
    site.start(sub(array, 1))
    site.alter(sub(array, 2), "Priority=1")
    site.delete(sub(array, "1-2"), by=ROOT, mail=False, forget=True)
    ended = [site.job(sub(array, index)) for index in (1, 2)]
    assert {(job.state, job.mail_points, job.unrecorded) for job in ended} == {("F", "n", True)}
    assert site.job(array).mail_points != "n"


def test_an_array_that_is_deleted_subjob_by_subjob_gets_a_closing_record(site):
    array = site.submit(ARRAY)
    for index in 1, 2, 3:
        site.delete(sub(array, index))
    assert site.kinds(array) == "QD"


def test_qorder_obeys_the_limits_of_both_queues(site):
    site.add_queue("short", "resources_max.walltime=60")
    long, short = site.submit("Resource_List.walltime=600"), site.submit(queue="short")
    assert refusal(site.apply, route.swap, ALICE, long, short).code == errors.EXCEEDS_LIMITS


def test_qorder_swaps_jobs_between_full_queues(site):
    site.add_queue("other", "max_queued=[o:PBS_ALL=1]")
    site.set_queue("workq", "max_queuable=1")
    one, other = site.submit(), site.submit(queue="other")
    site.apply(route.swap, ALICE, one, other)
    assert (site.job(one).queue, site.job(other).queue) == ("other", "workq")


def test_an_altered_subjob_does_not_slip_into_a_queue_with_its_array(site):
    site.add_queue("short", "resources_max.walltime=60")
    array = site.submit(ARRAY, "Resource_List.walltime=60")
    site.alter(sub(array, 1), "Resource_List.walltime=600")
    assert refusal(site.apply, route.move, ALICE, array, "short").code == errors.EXCEEDS_LIMITS


def test_subjobs_with_a_record_count_against_the_queue_that_their_array_moves_to(site):
    site.add_queue("small", "max_queued=[o:PBS_ALL=2]")
    array = site.submit(ARRAY)
    site.alter(sub(array, 1), "Priority=1")
    assert refusal(site.apply, route.move, ALICE, array, "small").code == errors.JOB_COUNT_LIMIT


def test_the_count_of_runs_stops_at_its_limit(site):
    job = site.submit("run_count=2147483647")
    site.start(job)
    assert site.job(job).run_count == 2147483647


def test_only_an_operator_lowers_the_count_of_runs(site):
    job = site.submit("run_count=5")
    assert refusal(site.alter, job, "run_count=0").code == errors.UNAUTHORIZED
    site.alter(job, "run_count=0", by=ROOT)
    assert site.job(job).run_count == 0


def test_a_queue_without_a_type_can_get_one_after_a_job_was_moved_into_it(site):
    site.apply(manage.create_queue, ROOT, "new", [])
    job = site.submit()
    site.apply(route.move, ROOT, job, "new")
    assert refusal(site.set_queue, "new", "queue_type=route").code == errors.BUSY
    site.set_queue("new", "queue_type=execution", "started=true")
    site.start(job)
    assert site.job(job).state == "R"


def test_a_job_is_routed_only_once_the_postqueuejob_hooks_have_seen_it(site):
    site.add_queue("lobby", "queue_type=route", "route_destinations=workq")
    site.state.has_postqueue_hooks = True
    job = site.submit(queue="lobby")
    site.restart_server()
    site.advance(60)
    assert site.job(job).queue == "lobby"
    site.apply(route.vetted, job)
    assert (site.job(job).queue, site.job(job).unvetted) == ("workq", False)
