"""A resource stays defined for as long as anything can still name it."""

import pytest

from pbspy.ifl import errors
from pbspy.model.chunks import Share
from pbspy.server.core.jobs import submit
from pbspy.server.core.runs import release, start
from pbspy.server.core.site import definitions, nodes
from tests.server.reservations.scheduled import ACCOUNT, HOUR, Site
from tests.server.sim import ALICE, ROOT, changes, refusal


@pytest.fixture
def site():
    site = Site()
    site.apply(definitions.create_resource, ROOT, "foo", changes("type=long", "flag=nh"))
    site.apply(definitions.create_resource, ROOT, "rack", changes("type=string", "flag=h"))
    site.set_node("n2", "resources_available.foo=1")
    return site


def busy(site, name="foo"):
    deleting = refusal(site.apply, definitions.delete_resource, ROOT, name)
    changing = refusal(site.apply, definitions.set_resource, ROOT, name, changes("type=size"))
    return deleting.code == changing.code == errors.RESOURCE_BUSY


def test_a_job_that_released_the_node_may_ask_for_it_again(site):
    job = site.submit("Resource_List.select=1:ncpus=1+1:ncpus=1:foo=1")
    site.start(job, "n1", "n2")
    site.apply(release.release, ALICE, job, ["n2"])
    assert "foo" not in site.job(job).resources
    assert busy(site)

    site.delete(job)
    site.apply(definitions.delete_resource, ROOT, "foo")
    assert "foo" not in site.state.nodes["n2"].available


def test_a_run_may_hold_what_its_job_did_not_ask_for(site):
    job = site.submit()
    site.apply(start.start, job, None, ((Share("n2", {"ncpus": 1, "foo": 1}),),))
    assert busy(site)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("rack", "select=1:RACK=a"),
        ("rack", "place=group=rack"),
        ("foo", "preempt_targets=Resource_List.Foo=1"),
    ],
)
def test_a_statement_of_a_job_or_of_a_default_names_it(site, name, setting):
    job = site.submit("Resource_List.select=1", f"Resource_List.{setting}")
    assert busy(site, name)
    site.delete(job)
    site.set_queue("workq", f"resources_default.{setting}")
    assert busy(site, name)


def test_a_reservation_names_it(site):
    site.reserve(start=HOUR, duration=HOUR, select="1:ncpus=1:foo=1")
    assert busy(site)


def test_deleting_it_unsets_it_in_any_letter_case(site):
    site.set_server("node_group_key=RACK", "default_chunk.rack=a", "resources_max.rack=a")
    site.apply(definitions.delete_resource, ROOT, "rack")
    server = site.state.server
    assert (server.node_group_key, server.default_chunk, server.resources_max) == ((), {"ncpus": 1}, {})


def test_a_job_that_is_half_submitted_is_refused_if_its_resource_goes(site):
    draft = submit.draft(site.state, ALICE, changes("Resource_List.foo=1"))
    site.apply(definitions.delete_resource, ROOT, "foo")
    assert refusal(submit.prepare, site.state, draft, "", ACCOUNT).code == errors.UNKNOWN_RESOURCE
    site.apply(definitions.create_resource, ROOT, "foo", changes("type=size", "flag=nh"))
    assert refusal(submit.prepare, site.state, draft, "", ACCOUNT).code == errors.UNKNOWN_RESOURCE


def test_many_nodes_lose_it_a_portion_at_a_time(site):
    for number in range(definitions.NODES_AT_ONCE + 5):
        site.apply(nodes.create_node, ROOT, f"v{number}", changes("Mom=n1", "resources_available.foo=1"))
    assert site.apply(definitions.clear_some_nodes, ROOT, "foo")
    assert not site.apply(definitions.clear_some_nodes, ROOT, "foo")
    site.apply(definitions.delete_resource, ROOT, "foo")
    assert not any("foo" in node.available for node in site.state.nodes.values())
