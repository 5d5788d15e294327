"""node_sort, placement_sets and node_limits."""

import pytest

from pbspy.sched.testing import Site


def test_nodes_are_tried_by_priority_unless_a_key_says_otherwise():
    site = Site()
    site.node("n1", mem="4gb")
    site.node("n2", priority=10)
    site.node("n3", priority=20, mem="6gb")
    assert site.where(site.submit("3:ncpus=1", "scatter")) == "n3 n2 n1"
    site.configure('node_sort_key: "mem LOW"')
    assert site.where(site.submit("4:ncpus=1")) == "n1 n1 n1 n3"


def test_keys_that_follow_the_load_change_within_a_cycle():
    site = Site(config='node_sort_key: "ncpus HIGH unused"\nnode_sort_key: "mem HIGH"')
    site.node("n1", mem="4gb")
    site.node("n3", mem="6gb")
    jobs = [site.submit(f"1:ncpus={ncpus}") for ncpus in (2, 3, 1, 1)]
    assert [site.where(job) for job in jobs] == ["n2", "n3", "n1", "n1"]
    site.configure('node_sort_key: "ncpus HIGH assigned"')
    assert site.where(site.submit()) == "n3"


def test_a_key_that_is_no_resource_is_reported():
    site = Site(config='node_sort_key: "ncpu HIGH unused"')
    assert site.where(site.submit()) == "n1"
    assert site.core.problems == ("sched_config, line 1: node_sort_key: ncpu is no numeric resource",)


@pytest.fixture
def racks():
    site = Site()
    site.resource("rack", "string_array", "h")
    for name, rack in ("n1", "left"), ("n2", "left"), ("n3", "right"):
        site.node(name, rack=rack)
    return site


def test_a_grouped_job_waits_for_its_set_and_is_planned_there(racks):
    racks.configure("strict_ordering: true")
    busy, job = racks.submit("1:ncpus=4", walltime=100), racks.submit("2:ncpus=4", "group=rack")
    assert racks.comment(job) == "Not Running: Placement set rack=left has too few free resources"
    assert racks.estimate(job) == 100
    racks.finish(busy)
    assert racks.where(job) == "n1 n2"


def test_node_group_key_chooses_the_smallest_set_that_fits(racks):
    racks.set_server(node_group_key=("rack",), node_group_enable=True)
    assert racks.where(racks.submit()) == "n3"
    assert racks.where(racks.submit("2:ncpus=3")) == "n1 n2"


def test_a_job_too_big_for_any_set_spans_them_unless_forbidden(racks):
    racks.set_scheduler(do_not_span_psets=True)
    job = racks.submit("3:ncpus=4", "group=rack")
    assert racks.comment(job) == "Can Never Run: can't fit in the largest placement set, and can't span psets"
    racks.set_scheduler(do_not_span_psets=False)
    assert racks.where(job) == "n1 n2 n3"


@pytest.mark.parametrize(("only_explicit", "nodes"), [(False, "n4"), (True, None)])
def test_nodes_without_the_resource_are_a_set_of_their_own(racks, only_explicit, nodes):
    racks.node("n4")
    racks.set_scheduler(only_explicit_psets=only_explicit)
    racks.submit("3:ncpus=4")
    assert racks.where(racks.submit(place="group=rack")) == nodes


@pytest.mark.parametrize(
    ("limit", "reason", "states"),
    [("max_running", "job", "RQQQ"), ("max_user_run", "user", "RQRR"), ("max_group_run", "group", "RQQR")],
)
def test_a_node_limits_the_jobs_that_run_on_it(limit, reason, states):
    site = Site(nodes=1)
    site.node("n1", **{limit: 1})
    jobs = site.submit(), site.submit(), site.submit(user="bob"), site.submit(user="eve", group="guests")
    assert site.states(*jobs) == states
    assert site.comment(jobs[1]) == f"Not Running: Node has reached {reason} run limit"
    site.finish(jobs[0])
    assert site.states(jobs[1]) == "R"


def test_preemption_makes_room_under_a_nodes_limit():
    site = Site(nodes=1)
    site.queue("express", priority=200)
    normal = site.job(site.submit()).id
    site.node("n1", max_running=1)
    urgent = site.submit(queue="express")
    assert site.states(normal, urgent) == "SR"
    site.finish(urgent)
    assert site.states(normal) == "R"


def test_no_multinode_jobs_keeps_a_node_for_single_ones():
    site = Site()
    site.node("n1", no_multinode_jobs=True)
    assert site.where(site.submit("2:ncpus=1", "scatter")) == "n2 n3"
    assert site.where(site.submit("2:ncpus=1", "pack")) == "n1 n1"


def test_an_image_goes_where_it_is_loaded_and_else_where_it_may_be():
    site = Site()
    site.node("n1", aoe="old,new", current_aoe="old")
    site.node("n2", aoe="old,new", provision_enable=True)
    site.node("n3", aoe="old,new", current_aoe="new")
    assert [site.where(site.submit("1:ncpus=4:aoe=new")) for _ in range(3)] == ["n3", "n2", None]
