"""What a MOM's files and load do to its nodes."""

import pytest

from pbspy.ifl import errors
from pbspy.model import orders
from pbspy.model.attributes import UNSET
from pbspy.model.values import parse_size
from pbspy.server.core.runs import reconcile
from pbspy.server.core.site import nodes, vnodes
from pbspy.server.status.site_view import node_state
from tests.server.sim import ROOT, Mom, changes, refusal

MACHINE = {"arch": "linux", "mem": parse_size("8gb"), "ncpus": 8}
NCPUS = "resources_available.ncpus"
DIVIDED = {"big": {NCPUS: "0"}, "big[0]": {NCPUS: "4", "priority": "5"}, "big[1]": {NCPUS: "4"}}


def hello(site, definitions, mom="big", **fields):
    message = orders.Hello(mom, "", "spool", MACHINE, (), setup=orders.MomSetup(definitions), **fields)
    reunion = site.apply(reconcile.on_hello, message)
    while reunion:
        reunion = site.apply(reconcile.reconcile, reunion)
    site.advance(0)


def shown(site, *names):
    found = [site.state.nodes[name] for name in names]
    return [(",".join(node_state(site.state, node)), node.available.get("ncpus")) for node in found]


@pytest.fixture
def big(site):
    """A machine that has been in service whole."""
    site.apply(nodes.create_node, ROOT, "big", [])
    hello(site, {})
    return site


def test_vnodes_come_go_stale_and_return(big):
    hello(big, DIVIDED)
    assert shown(big, "big", "big[0]", "big[1]") == [("free", 0), ("free", 4), ("free", 4)]
    assert big.state.nodes["big[1]"].available == {
        "arch": "linux",
        "host": "big",
        "ncpus": 4,
        "vnode": "big[1]",
    }
    big.restart_server()
    hello(big, {})
    assert shown(big, "big", "big[0]", "big[1]") == [("free", 8), ("Stale", 4), ("Stale", 4)]
    assert refusal(big.start, big.submit(), "big[0]").code == errors.RESOURCES_UNAVAILABLE
    hello(big, {"big": {NCPUS: "0"}, "big[0]": {NCPUS: "8"}})
    assert shown(big, "big", "big[0]", "big[1]") == [("free", 0), ("free", 8), ("Stale", 4)]
    assert big.state.nodes["big[0]"].priority is None


def test_what_qmgr_has_set_wins_until_it_is_unset(big):
    hello(big, DIVIDED)
    for name in "big", "big[0]":
        big.apply(nodes.set_nodes, ROOT, name, changes(f"{NCPUS}=7"))
    hello(big, DIVIDED)
    assert shown(big, "big", "big[0]") == [("free", 7), ("free", 7)]
    [problem] = vnodes.problems(big.state)
    assert problem.startswith(f"on big: `big: {NCPUS} = 0` is ignored: qmgr has set it")
    for name in "big", "big[0]":
        big.apply(nodes.set_nodes, ROOT, name, [("resources_available", "ncpus", "", UNSET)])
    hello(big, DIVIDED)
    assert shown(big, "big", "big[0]") == [("free", 0), ("free", 4)]
    assert not list(vnodes.problems(big.state))


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("n1", {NCPUS: "99"}, "belongs to n1"),
        ("a b", {NCPUS: "1"}, "a node's name has"),
        ("big[2]", {"resources_available.rack": "r1"}, "no resource 'rack'"),
        ("big[2]", {"resources_available.mem": "@nowhere"}, "no node 'nowhere'"),
        ("big[2]", {NCPUS: "many"}, "many"),
        ("big[2]", {"mom": "n1"}, "a file cannot set it"),
        ("big[2]", {"colour": "red"}, "no attribute 'colour'"),
    ],
)
def test_a_bad_line_is_named_and_costs_only_itself(big, name, settings, words):
    hello(big, {name: settings} | DIVIDED)
    [problem] = vnodes.problems(big.state)
    assert words in problem
    assert shown(big, "n1", "big[1]") == [("free", 4), ("free", 4)]


def test_more_vnodes_than_one_portion(big):
    hello(big, {f"big[{n}]": {NCPUS: "1"} for n in range(600)})
    assert shown(big, "big[0]", "big[599]") == [("free", 1), ("free", 1)]


def test_a_moms_only_node_gets_the_machines_resources_under_any_name(site):
    site.apply(nodes.create_node, ROOT, "10.0.0.7", changes("Mom=lone"))
    hello(site, {}, "lone")
    assert shown(site, "10.0.0.7") == [("free", 8)]
    site.moms["lone"] = Mom(site, "lone")
    job = site.submit()
    site.start(job, "10.0.0.7")
    assert site.shown(job)["exec_host"] == "10.0.0.7/0"


def test_a_busy_node_starts_nothing_but_stays_in_service(site):
    job = site.submit()
    site.apply(vnodes.set_busy, "n1", True)
    assert shown(site, "n1") == [("busy", 4)] and site.state.nodes["n1"].in_service
    assert "busy" in refusal(site.start, job, "n1").hint
    site.apply(vnodes.set_busy, "n1", False)
    site.start(job, "n1")
