"""`resources_available.NAME=@TARGET` on a vnode."""

import pytest

from pbspy.ifl import errors
from pbspy.model.attributes import ADD, UNSET
from pbspy.server.core.site import definitions, nodes
from pbspy.server.status.site_view import node_view
from tests.server.sim import ROOT, changes, refusal
from tests.server.test_vnodes import hello

SEATS = "resources_available.seats"
UNSET_SEATS = [("resources_available", "seats", "", UNSET)]


@pytest.fixture
def shared(site):
    """n2 shares the 10 seats of n1."""
    site.apply(definitions.create_resource, ROOT, "seats", changes("type=long", "flag=nh"))
    site.apply(nodes.create_node, ROOT, "n3", [])
    site.apply(nodes.set_nodes, ROOT, "n1", changes(f"{SEATS}=10"))
    site.apply(nodes.set_nodes, ROOT, "n2", changes(f"{SEATS}=@n1"))
    return site


def shown(site, node, resource="seats"):
    found = node_view(site.state, ROOT, []).show(site.state.nodes[node])
    return [text for _, name, text, _ in found if name == resource]


def test_a_job_is_charged_to_the_target(shared):
    first, second = (shared.submit("Resource_List.select=1:ncpus=1:seats=6") for _ in range(2))
    shared.start(first, "n2")
    shared.restart_server()
    assert shown(shared, "n1") == ["10", "6"]
    assert shown(shared, "n2") == ["@n1", "@n1"]
    for node in "n1", "n2":
        assert "n1 does not have seats=6 free" in refusal(shared.start, second, node).hint
    shared.exit(first)
    shared.start(second, "n1")
    assert shown(shared, "n1") == ["10", "6"]


@pytest.mark.parametrize(
    ("node", "setting", "code"),
    [
        ("n3", changes(f"{SEATS}=@nowhere"), errors.UNKNOWN_NODE),
        ("n3", changes(f"{SEATS}=@"), errors.UNKNOWN_NODE),
        ("n3", changes(f"{SEATS}=@n3"), errors.INDIRECT_CHAIN),
        ("n3", changes(f"{SEATS}=@n2"), errors.INDIRECT_CHAIN),
        ("n1", changes(f"{SEATS}=@n3"), errors.INDIRECT_CHAIN),
        ("n2", changes(f"{SEATS}=@n3"), errors.INDIRECT_UNSET),
        ("n3", changes("resources_available.ncpus=@n1"), errors.BAD_VALUE),
        ("n2", [("resources_available", "seats", "1", ADD)], errors.BAD_VALUE),
        ("n1", UNSET_SEATS, errors.BUSY),
    ],
)
def test_refusals(shared, node, setting, code):
    assert refusal(shared.apply, nodes.set_nodes, ROOT, node, setting).code == code


def test_it_stays_while_a_job_is_charged(shared):
    job = shared.submit("Resource_List.select=1:ncpus=1:seats=6")
    shared.start(job, "n2")
    for setting in changes(f"{SEATS}=3"), UNSET_SEATS:
        assert refusal(shared.apply, nodes.set_nodes, ROOT, "n2", setting).code == errors.BUSY
    assert refusal(shared.apply, nodes.delete_nodes, ROOT, "n1").code == errors.BUSY
    shared.exit(job)
    shared.apply(nodes.set_nodes, ROOT, "n2", changes(f"{SEATS}=3"))
    assert shown(shared, "n2") == ["3"]
    shared.apply(nodes.set_nodes, ROOT, "n1", UNSET_SEATS)


def test_it_goes_with_its_resource(shared):
    shared.apply(definitions.delete_resource, ROOT, "seats")
    assert shown(shared, "n2") == []


def test_a_moms_file_sets_and_withdraws_it(site):
    site.apply(nodes.create_node, ROOT, "big", [])
    hello(site, {"big[0]": {"resources_available.mem": "@big"}})
    hello(site, {"big[0]": {"resources_available.mem": "@big"}})
    assert shown(site, "big[0]", "mem") == ["@big", "@big"]
    hello(site, {"big[0]": {}})
    assert shown(site, "big[0]", "mem") == ["0kb"]


def test_a_mom_does_not_put_its_own_memory_back(site):
    site.apply(nodes.create_node, ROOT, "big", [])
    site.apply(nodes.set_nodes, ROOT, "n1", changes("resources_available.mem=1gb"))
    site.apply(nodes.set_nodes, ROOT, "big", changes("resources_available.mem=@n1"))
    hello(site, {})
    assert "mem" not in site.state.nodes["big"].available
