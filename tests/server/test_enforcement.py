"""What a MOM says that it can enforce, and what that does to its nodes and their jobs."""

import pytest

from pbspy.model import orders
from pbspy.model.node import Enforcement
from pbspy.model.values import parse_size
from pbspy.server.core.runs.whole_nodes import whole_cpus
from pbspy.server.core.site import nodes, vnodes
from tests.server.sim import ROOT, changes

MACHINE = {"mem": parse_size("8gb"), "ncpus": 4, "ngpus": 2}
LOST = "no GPU job can start, because nvidia-smi fails"


def tell(site, definitions=None, **enforcement):
    setup = orders.MomSetup(definitions or {}, enforcement=Enforcement(**enforcement))
    update = vnodes.plan(site.state, "n1", setup, MACHINE)
    while not site.apply(vnodes.carry_out, update):
        pass
    site.advance(0)


def has(site, name, node="n1"):
    return site.state.nodes[node].available[name]


def set_node(site, *settings, node="n1"):
    site.apply(nodes.set_nodes, ROOT, node, changes(*settings))


def test_a_node_offers_no_more_than_its_ceilings_and_then_gets_its_own_back(site):
    set_node(site, "resources_available.ncpus=6")
    tell(site, ceilings={"ncpus": 3, "mem": parse_size("7gb"), "ngpus": 4, "host": 0})
    assert [has(site, name) for name in ("ncpus", "mem", "ngpus")] == [3, parse_size("7gb"), 2]
    site.restart_server(reconnect=False)
    tell(site, ceilings={"ncpus": 2, "mem": parse_size("7gb")})
    set_node(site, "resources_available.mem=5gb")
    assert has(site, "ncpus") == 2
    tell(site)
    assert (has(site, "ncpus"), has(site, "mem")) == (6, parse_size("5gb"))


def test_no_vnode_offers_gpus_that_have_vanished_and_the_cause_is_named(site):
    files = {"n1[0]": {"resources_available.ngpus": "1"}}
    site.apply(nodes.create_node, ROOT, "by-hand", changes("Mom=n1", "resources_available.ngpus=3"))
    names = "n1", "n1[0]", "by-hand"
    for _ in range(2):
        tell(site, files, ceilings={"ngpus": 0}, gpu_fault=LOST)
        assert [has(site, "ngpus", name) for name in names] == [0, 0, 0]
        assert list(vnodes.problems(site.state)) == [f"on n1: {LOST}"]
    tell(site, files)
    assert [has(site, "ngpus", name) for name in names] == [2, 1, 3]
    assert not list(vnodes.problems(site.state))


def test_a_failing_nvidia_smi_is_no_problem_on_a_node_without_gpus(site):
    set_node(site, "resources_available.ngpus=0")
    tell(site, ceilings={"ngpus": 0}, gpu_fault=LOST)
    assert not list(vnodes.problems(site.state))


def test_an_unfit_node_stays_offline_until_its_mom_says_otherwise(site):
    tell(site, unfit="$strict is set, and jobs are not pinned")
    set_node(site, "state=free")
    node = site.state.nodes["n1"]
    assert (node.offline, node.comment) == (
        True,
        "cannot start jobs: $strict is set, and jobs are not pinned",
    )
    tell(site, enforces=("mem", "cores"))
    node = site.state.nodes["n1"]
    assert (node.offline, node.comment, site.state.moms["n1"].limits) == (False, None, "cgroup")


@pytest.mark.parametrize(
    ("place", "sharing", "cpus"),
    [
        ("free", "default_shared", {}),
        ("excl", "default_shared", {"n1": 4}),
        ("exclhost", "default_shared", {"n1": 6}),
        ("free", "force_excl", {"n1": 4}),
        ("excl", "ignore_excl", {}),
    ],
)
def test_a_mom_is_told_of_the_nodes_that_a_job_has_to_itself(site, place, sharing, cpus):
    tell(site, {"n1": {"sharing": sharing}, "n1[0]": {"resources_available.ncpus": "2"}})
    job = site.submit("Resource_List.select=1:ncpus=1", f"Resource_List.place={place}")
    site.start(job, "n1", settle=False)
    assert whole_cpus(site.state, site.job(job)) == cpus
    site.settle()
