import pytest

from pbspy.model.record import replace
from pbspy.sched.api import hookimpl
from pbspy.sched.testing import Site
from pbspy_plugins import run_limits

NODE = "1:ncpus=4"


def express_site(nodes=1, config="", **scheduler):
    site = Site(nodes, config)
    site.queue("express", priority=150)
    site.set_scheduler(**scheduler)
    return site


def run(site, *arguments, **settings):
    job = site.submit(*arguments, **settings)
    assert site.states(job) == "R"
    site.advance(1)
    return job


def test_the_job_that_started_last_is_suspended_and_resumes_ahead_of_the_queue():
    site = express_site(nodes=2)
    old, young = run(site, NODE), run(site, NODE)
    queued, urgent = site.submit(NODE, rank=0), site.submit(NODE, queue="express")
    assert site.states(old, young, urgent, queued) == "RSRQ"
    site.finish(urgent)
    assert (site.where(young), site.states(queued)) == ("n2", "Q")


def test_only_the_jobs_that_are_needed_give_way():
    site = express_site()
    big, small = run(site, "1:ncpus=3"), run(site)
    assert site.states(site.submit("1:ncpus=3", queue="express"), big, small) == "RSR"


def test_nothing_gives_way_when_that_would_not_be_enough():
    site = express_site()
    normal, equal = run(site), run(site, queue="express")
    assert site.states(site.submit(NODE, queue="express"), normal, equal) == "QRR"


def test_preemptive_sched_switches_it_off():
    site = express_site(config="preemptive_sched: false all")
    assert site.states(run(site, NODE), site.submit(queue="express")) == "RQ"


@pytest.mark.parametrize(
    ("order", "rerunnable", "elapsed", "how"),
    [
        ("R", True, 0, "requeue"),
        ("R", False, 0, ""),
        ("CRD", False, 0, "delete"),
        ("R 50 D", True, 40, "requeue"),
        ("R 50 D", True, 60, "delete"),
    ],
)
def test_preempt_order_chooses_the_method(order, rerunnable, elapsed, how):
    site = express_site(preempt_order=order)
    victim = run(site, NODE, rerunnable=rerunnable, walltime=100)
    site.advance(elapsed)
    site.submit(NODE, queue="express")
    assert site.job(victim).run.stopping == how


def test_room_that_is_being_cleared_is_kept_and_no_more_is_cleared():
    site = express_site(nodes=2, preempt_order="R")
    old, young = run(site, NODE), run(site, "1:ncpus=3")
    urgent, filler = site.submit(NODE, queue="express"), site.submit()
    site.advance(700)
    assert site.states(urgent, filler) == "QQ" and not site.job(old).run.stopping
    site.let_go(young)
    assert site.states(urgent, young, filler) == "RQQ"


@pytest.mark.parametrize(
    ("targets", "states"),
    [
        ("queue=low", "SRR"),
        ("Resource_List.software=cad", "RSR"),
        ("None", "RRR"),
        ("Resource_List.ncpus=x", "RRR"),
    ],
)
def test_preempt_targets_narrow_the_choice(targets, states):
    site = express_site(nodes=3)
    site.queue("low")
    jobs = run(site, NODE, queue="low"), run(site, NODE, software="cad"), run(site, NODE)
    site.submit(NODE, queue="express", preempt_targets=targets)
    assert site.states(*jobs) == states


def test_a_job_is_safe_for_the_minimum_run_time():
    site = express_site(config="preempt_min_run_time: 1:00")
    victim = run(site, NODE)
    site.submit(queue="express")
    site.advance(58)
    assert site.states(victim) == "R"
    site.advance(1)
    assert site.states(victim) == "S"


def test_a_suspended_job_keeps_what_the_server_does_not_release():
    site = express_site()
    site.set_server(restrict_res_to_release_on_suspend=("ncpus",))
    victim = run(site, "1:ncpus=4:mem=6gb")
    hungry = site.submit("1:ncpus=1:mem=3gb", queue="express")
    assert site.states(victim, hungry) == "RQ"
    modest = site.submit("1:ncpus=1:mem=2gb", queue="express")
    assert site.states(victim, hungry, modest) == "SQR"
    site.finish(modest)
    assert site.states(victim) == "R"


@pytest.mark.parametrize(
    ("order", "wanted", "states"),
    [("SCR", "1:ngpus=1", "QR"), ("S", "1:ngpus=1", "RQ"), ("SCR", NODE, "SR")],
)
def test_a_gpu_is_freed_by_requeueing_and_not_by_suspension(order, wanted, states):
    site = express_site(preempt_order=order)
    site.node("n1", ncpus=4, ngpus=1)
    victim, urgent = run(site, "1:ncpus=1:ngpus=1"), site.submit(wanted, queue="express")
    site.cycle()
    if site.job(victim).run.stopping:
        site.let_go(victim)
    assert site.states(victim, urgent) == states


def test_a_job_waits_for_the_gpu_of_a_suspended_one():
    site = express_site()
    site.node("n1", ncpus=4, ngpus=1)
    victim, urgent = run(site, "1:ncpus=2:ngpus=1"), site.submit("1:ncpus=3", queue="express")
    assert site.states(victim, urgent, site.submit("1:ncpus=1:ngpus=1", queue="express")) == "SRQ"


@pytest.mark.parametrize(("enforced", "state"), [(True, "Q"), (False, "R")])
def test_resumption_can_be_enforced(enforced, state):
    site = express_site(sched_preempt_enforce_resumption=enforced)
    run(site, NODE, walltime=500)
    run(site, queue="express", walltime=100)
    assert site.states(site.submit(walltime=200)) == state


def test_a_resumed_job_is_expected_to_end_that_much_later():
    site = express_site(config="strict_ordering: true")
    run(site, NODE, walltime=101)
    urgent = run(site, NODE, queue="express")
    site.advance(50)
    site.finish(urgent)
    assert site.estimate(site.submit(NODE)) == 100


def test_a_job_that_a_user_suspended_frees_its_node_and_stays_suspended():
    site = express_site()
    job = site.job(run(site, NODE))
    site.put(replace(job, state="S", run=replace(job.run, suspended_by="user")))
    site.finish(run(site, NODE))
    assert site.states(job.id) == "S"


def test_a_job_that_the_server_will_not_preempt_is_not_asked_for_again():
    site = express_site(nodes=2, preempt_order="R")
    old, young = run(site, NODE), run(site, NODE)
    site.refusing = {young}
    site.submit(NODE, queue="express")
    assert site.job(old).run.stopping == "requeue"


class OneEach:
    @hookimpl
    def over_soft_limits(self, job, cluster):
        return ["server"] if sum(other.user == job.user for other in cluster.running.values()) > 1 else []


@pytest.mark.parametrize(("order", "state"), [("S", "S"), ("R", "Q")])
def test_whoever_is_over_a_soft_limit_gives_way_until_within_it(order, state):
    site = Site(2, policies={"one_each": OneEach})
    site.set_scheduler(preempt_prio="express_queue, normal_jobs, server_softlimits", preempt_order=order)
    greedy = run(site, NODE), run(site, NODE)
    modest = site.submit(NODE, user="bob"), site.submit(NODE, user="carol")
    if site.job(greedy[1]).run.stopping:
        site.let_go(greedy[1])
    assert site.states(*greedy, *modest) == f"R{state}RQ"


def soft_site(levels, **limits):
    site = Site(1, policies={"run_limits": run_limits})
    site.set_scheduler(preempt_prio=levels)
    site.queue("workq", **limits)
    return site


@pytest.mark.parametrize(("ncpus", "states"), [(2, "RRSSR"), (3, "RRRRQ")])
def test_no_more_jobs_give_way_than_are_over_the_soft_limit(ncpus, states):
    site = soft_site("normal_jobs, queue_softlimits", max_run_soft={"u:alice": 2})
    greedy = [run(site) for _ in range(4)]
    assert site.states(*greedy, site.submit(f"1:ncpus={ncpus}", user="bob")) == states


def test_a_job_does_not_give_way_if_it_would_then_outrank_the_other():
    site = soft_site("normal_jobs, server_softlimits, queue_softlimits", max_run_soft={"u:alice": 2})
    site.set_server(max_run_soft={"u:bob": 0})
    running = [run(site, user=user) for user in ("bob", "alice", "alice", "alice")]
    assert site.states(*running, site.submit(user="bob")) == "RRRRQ"


def test_a_soft_limit_on_a_resource_leaves_alone_the_jobs_that_do_not_ask_for_it():
    site = soft_site("normal_jobs, queue_softlimits", max_run_res_soft={"mem": {"u:alice": 0}})
    asking, other = run(site, "1:ncpus=2:mem=1gb"), run(site, "1:ncpus=2")
    assert site.states(asking, other, site.submit(user="bob")) == "SRR"


def test_preempt_order_goes_by_the_soft_walltime():
    site = express_site(preempt_order="D 10 S")
    victim = run(site, NODE, walltime=600, soft_walltime=45)
    site.advance(60)
    assert site.states(victim, site.submit(queue="express")) == "SR"


@pytest.mark.parametrize(
    ("config", "scheduler"),
    [("", {"sched_preempt_enforce_resumption": True}), ("strict_ordering: true", {})],
)
def test_a_job_that_was_already_waiting_does_not_delay_the_one_just_suspended(config, scheduler):
    site = express_site(config=config, **scheduler)
    big = run(site, NODE, walltime=50)
    long, short = site.submit(walltime=1000), site.submit(walltime=90)
    assert site.states(long, short) == "QQ"
    urgent = site.submit(queue="express", walltime=100)
    assert site.states(big, urgent, long, short) == "SRQR"
    site.finish(urgent, short)
    assert site.states(big, long) == "RQ"


def test_qrun_of_a_subjob_spares_the_rest_of_its_array():
    site = express_site()
    plain = run(site, "1:ncpus=2")
    site.submit("1:ncpus=2", indices="1-3")
    site.cycle()
    assert site.ask("run", "2[2].svr").start
    assert site.states(plain, "2[1].svr", "2[2].svr") == "SRR"


def test_time_spent_suspended_counts_neither_for_preempt_order_nor_for_soft_walltime():
    site = express_site(preempt_order="S 50 D")
    victim = run(site, NODE, walltime=100, soft_walltime=30)
    for _ in range(2):
        urgent = site.submit(NODE, queue="express")
        assert site.states(urgent, victim) == "RS"
        site.advance(70)
        site.finish(urgent)
        assert site.job(victim).estimated == {}
