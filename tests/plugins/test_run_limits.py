import random
from collections import Counter

import pytest

from pbspy.model.values import parse_size
from pbspy.sched.testing import Site
from pbspy_plugins import run_limits


@pytest.fixture
def site():
    return Site(policies={"run_limits": run_limits})


@pytest.mark.parametrize(
    ("limit", "at_server", "in_queue"),
    [
        (
            {"max_running": 1},
            "Server job limit has been reached.",
            "Queue workq job limit has been reached.",
        ),
        (
            {"max_user_run": 1},
            "User has reached server running job limit.",
            "User has reached queue workq running job limit.",
        ),
        (
            {"max_group_run": 1},
            "Group has reached server running limit.",
            "Group has reached queue workq running limit.",
        ),
        (
            {"max_run": {"p:PBS_GENERIC": 1}},
            "Project has reached server running limit.",
            "Project has reached queue workq's running limit.",
        ),
        (
            {"max_run": {"u:alice": 1}},
            "Server job limit reached for user alice",
            "Queue workq job limit reached for user alice",
        ),
        (
            {"max_user_res": {"ncpus": 1}},
            "Server per-user limit reached on resource ncpus",
            "Queue workq per-user limit reached on resource ncpus",
        ),
        (
            {"max_run_res": {"mem": {"g:staff": parse_size("1536mb")}}},
            "would exceed group staff's limit on resource mem in complex",
            "would exceed group staff's limit on resource mem in queue workq",
        ),
        (
            {"max_run_res": {"ncpus": {"o:PBS_ALL": 1}}},
            "would exceed overall limit on resource ncpus in complex",
            "would exceed overall limit on resource ncpus in queue workq",
        ),
    ],
)
def test_each_limit_holds_a_job_back_in_pbs_s_words(site, limit, at_server, in_queue):
    first = site.submit("1:ncpus=1:mem=1gb")
    assert site.states(first) == "R"
    site.queue("workq", **limit)
    second = site.submit("1:ncpus=1:mem=1gb")
    assert site.comment(second) == f"Not Running: {in_queue}"
    site.set_server(**limit)
    assert site.comment(second) == f"Not Running: {at_server}"
    site.finish(first)
    assert site.states(second) == "R"


def test_a_named_limit_replaces_the_generic_one_and_holds_up_nobody_else(site):
    site.set_server(max_run={"u:PBS_GENERIC": 1, "u:bob": 2})
    jobs = [site.submit(user=user) for user in ("alice", "alice", "bob", "bob", "bob", "carol")]
    assert site.states(*jobs) == "RQRRQR"


def test_a_job_that_does_not_ask_for_a_resource_passes_its_limit(site):
    assert site.states(site.submit("1:ncpus=1:mem=2gb")) == "R"
    site.set_server(max_user_res={"mem": parse_size("1gb")})
    assert site.states(site.submit()) == "R"


def test_subjobs_count_one_by_one(site):
    site.set_server(max_user_run=3)
    site.submit(indices="1-10")
    site.cycle()
    assert len(site.running()) == 3


def test_whoever_is_over_a_soft_limit_runs_until_another_needs_the_nodes(site):
    site.set_scheduler(preempt_prio="express_queue, normal_jobs, server_softlimits")
    site.set_server(max_user_run_soft=2)
    site.configure("preemptive_sched: true")
    greedy = [site.submit("1:ncpus=4") for _ in range(3)]
    assert site.states(*greedy) == "RRR"
    assert site.states(site.submit("1:ncpus=4", user="bob"), site.submit("1:ncpus=4", user="bob")) == "RQ"
    assert sorted(site.states(*greedy)) == ["R", "R", "S"]


def test_limits_are_met_exactly_through_any_history(site):
    chance = random.Random(5)
    site.set_server(max_run_res={"ncpus": {"u:PBS_GENERIC": 3}})
    for _ in range(300):
        action = chance.random()
        if action < 0.5:
            site.submit(user=chance.choice("abc"))
        elif action < 0.9 and site.running():
            site.finish(chance.choice(site.running()).id)
        elif action < 0.95:
            site.queue("workq", priority=chance.randrange(9))
        else:
            site.restart()
        site.cycle()
        live = Counter(job.user for job in site.jobs.values() if not job.finished)
        assert Counter(job.user for job in site.running()) == {user: min(3, n) for user, n in live.items()}
