import pytest

from pbspy.sched.testing import Site

CONFLICT = "Not Running: Job would conflict with reservation or top job"


def busy_site(policy="easy", **server):
    """Two of the three nodes are taken for 100 seconds."""
    site = Site(config=f"strict_ordering: true\nbackfill_policy: {policy}")
    site.set_server(**server)
    site.submit("2:ncpus=4", walltime=100)
    return site


def test_a_later_job_runs_only_if_it_ends_before_the_top_job_starts():
    site = busy_site()
    top, long, short = (
        site.submit("3:ncpus=4", walltime=50),
        site.submit(walltime=101),
        site.submit(walltime=100),
    )
    assert site.states(top, long, short) == "QQR"
    assert site.comment(long) == CONFLICT
    assert site.job(top).estimated == {
        "exec_vnode": "(n1:ncpus=4)+(n2:ncpus=4)+(n3:ncpus=4)",
        "start_time": site.now + 100,
    }
    site.finish("1.svr", short)
    assert site.states(top, long) == "RQ"
    assert site.estimate(long) == 50


def test_a_long_job_may_use_what_the_top_job_leaves_of_a_shared_node():
    site = busy_site()
    site.submit("3:ncpus=3", walltime=50)
    assert site.states(site.submit(walltime=999), site.submit(walltime=999)) == "RQ"


def test_a_licence_is_kept_for_the_top_job():
    site = Site(config="strict_ordering: true")
    site.resource("seats", "long", "q")
    site.set_server(resources_available={"seats": 2})
    jobs = [
        site.submit(seats=seats, walltime=time) for seats, time in ((1, 100), (2, 10), (1, 101), (0, 101))
    ]
    assert site.states(*jobs) == "RQQR"


@pytest.mark.parametrize("state", ["offline", "down"])
def test_no_node_is_drained_for_a_job_that_needs_one_that_is_out(state):
    site = busy_site()
    top, long = site.submit("3:ncpus=4", walltime=50), site.submit(walltime=999)
    assert site.states(long) == "Q"
    site.node("n1", **{state: True})
    assert (site.states(long), site.estimate(top)) == ("R", None)


def test_backfill_depth_counts_top_jobs_and_a_queue_may_count_its_own():
    site = busy_site(backfill_depth=2)
    site.queue("other", backfill_depth=1)
    jobs = [site.submit("3:ncpus=4", walltime=10, queue=queue) for queue in ["workq"] * 3 + ["other"] * 2]
    assert [site.estimate(job) for job in jobs] == [100, 110, None, 120, None]


def test_a_job_may_be_barred_from_being_a_top_job():
    site = busy_site()
    barred, top = site.submit("3:ncpus=4", topjob_ineligible=True), site.submit("3:ncpus=4")
    assert (site.estimate(barred), site.estimate(top)) == (None, 100)


def test_with_depth_zero_no_job_passes_another():
    site = busy_site(backfill_depth=0)
    site.submit("3:ncpus=4", walltime=50)
    assert site.comment(site.submit(walltime=1)) == "Not Running: Job would break strict sorted order"


def test_a_queue_with_depth_zero_holds_up_only_its_own_jobs():
    site = busy_site()
    site.queue("strict", backfill_depth=0)
    site.submit("3:ncpus=4", queue="strict")
    assert site.states(site.submit(queue="strict"), site.submit()) == "QR"


def test_of_equal_jobs_only_the_first_is_told_that_nodes_are_short():
    site = busy_site(backfill_depth=0)
    jobs = [site.submit("3:ncpus=4", walltime=50) for _ in range(3)]

    def out_of_order(jobs):
        return [site.comment(job).endswith("strict sorted order") for job in jobs]

    assert out_of_order(jobs) == [False, True, True]
    site.alter(jobs[0], priority=1)
    assert out_of_order(jobs) == [False, True, True]
    site.alter(jobs[2], rank=0)
    assert out_of_order(jobs) == [True, True, False]
    site.finish(jobs.pop())
    assert out_of_order(jobs) == [False, True]
    site.set_server(backfill_depth=1)
    assert out_of_order(jobs) == [False, False]


@pytest.mark.parametrize(("policy", "states"), [("easy", "RQ"), ("shortest", "QR")])
def test_shortest_first_chooses_among_the_fillers(policy, states):
    site = busy_site(policy)
    site.submit("3:ncpus=4", walltime=50)
    assert site.states(site.submit("1:ncpus=4", walltime=90), site.submit("1:ncpus=4", walltime=10)) == states


@pytest.mark.parametrize(("policy", "state"), [("easy", "R"), ("conservative", "Q")])
def test_conservative_protects_every_waiting_job(policy, state):
    site = busy_site(policy)
    site.submit("2:ncpus=4", walltime=50)
    site.submit("3:ncpus=4", walltime=50)
    assert site.states(site.submit(walltime=999)) == state


def test_a_job_that_overruns_keeps_the_top_job_first():
    site = busy_site()
    top, long = site.submit("3:ncpus=4", walltime=50), site.submit(walltime=200)
    site.advance(130)
    assert site.states(top, long) == "QQ"
    site.finish("1.svr")
    assert site.states(top, long) == "RQ"


def test_soft_walltime_is_planned_with_and_extended_up_to_the_walltime():
    site = Site(config="strict_ordering: true")
    busy = site.submit("2:ncpus=4", walltime=100, soft_walltime=40)
    top = site.submit("3:ncpus=4", walltime=10)
    assert site.estimate(top) == 40
    filler = site.submit(walltime=999, soft_walltime=40)
    assert site.states(filler) == "R"
    site.finish(filler)
    for guess in 80, 100:
        site.advance(40)
        assert site.job(busy).estimated == {"soft_walltime": guess}
        assert site.job(top).estimated["start_time"] == site.job(busy).run.started + guess


@pytest.mark.parametrize(
    ("limits", "walltime"),
    [
        ({"min_walltime": 10, "max_walltime": 60}, 60),
        ({"min_walltime": 10, "max_walltime": 500}, 100),
        ({"min_walltime": 10}, 100),
        ({"min_walltime": 101}, None),
    ],
)
def test_a_job_shrinks_to_fit_before_the_top_job(limits, walltime):
    site = busy_site()
    site.submit("3:ncpus=4", walltime=50)
    assert site.job(site.submit(**limits)).walltime == walltime
