"""pbs_release_nodes, with the rules and the scheduler."""

import pytest

from pbspy.ifl import errors
from pbspy.model.run import Phase
from pbspy.server.core.runs import release
from pbspy.server.core.site import nodes
from tests.server.reservations.scheduled import Site
from tests.server.sim import ALICE, ROOT, changes, refusal

GB = "mem=1048576kb"


@pytest.fixture
def site():
    """n2 has three vnodes, of which two have memory."""
    site = Site(node_count=4)
    site.set_server("resources_default.walltime=100")
    small = "resources_available.ncpus=1", "resources_available.mem=1gb"
    site.set_node("n2", *small)
    site.apply(nodes.create_node, ROOT, "n2[0]", changes("Mom=n2", *small))
    site.apply(nodes.create_node, ROOT, "n2[1]", changes("Mom=n2", small[0], "resources_available.mem=0"))
    site.moms["n2"].disconnect()
    site.moms["n2"].connect()
    yield site
    site.check()


def give_back(site, job, *names, keep=""):
    site.apply(release.release, ALICE, job, list(names), keep)


def shown(site, job, *names):
    return [site.shown(job).get(name) for name in names]


def cpus_assigned(site):
    on_nodes = {name: used["ncpus"] for name, used in site.state.ledger.on_node.items() if used.get("ncpus")}
    assert site.state.ledger.on_server["ncpus"] == sum(on_nodes.values())
    return on_nodes


def test_a_released_vnode_is_free_when_the_job_has_left_its_host(site):
    job = site.qsub(select="ncpus=4:host=n1+ncpus=3:mem=2gb:mpiprocs=3:host=n2")
    assert shown(site, job, "exec_host", "exec_vnode") == [
        "n1/0*4+n2/0*0",
        f"(n1:ncpus=4)+(n2:{GB}:ncpus=1+n2[0]:{GB}:ncpus=1+n2[1]:ncpus=1)",
    ]
    waiting = site.qsub(select="ncpus=1:host=n2")

    give_back(site, job, "n2", "n2[0]")
    site.schedule()
    assert shown(site, job, "exec_host", "exec_vnode", "schedselect", "Resource_List.mem") == [
        "n1/0*4+n2/0*0",
        "(n1:ncpus=4)+(n2[1]:ncpus=1)",
        "1:ncpus=4:host=n1+1:ncpus=1:mpiprocs=3:host=n2",
        None,
    ]
    site.restart_server()
    site.schedule()
    assert cpus_assigned(site) == {"n1": 4, "n2": 1, "n2[0]": 1, "n2[1]": 1}
    assert site.job(waiting).state == "Q"

    give_back(site, job, "n2[1]")
    assert len(cpus_assigned(site)) == 4, "its tasks there have not been stopped yet"
    site.settle()
    site.schedule()
    assert site.job(job).run_id not in site.moms["n2"].runs
    assert shown(site, waiting, "job_state", "exec_host") == ["R", "n2/1"]
    assert cpus_assigned(site) == {"n1": 4, "n2": 1}


def test_a_released_host_that_is_down_keeps_the_others_only_for_a_while(site):
    job = site.qsub(select="3:ncpus=4")
    site.moms["n3"].disconnect()
    give_back(site, job, "n3", "n4")
    site.settle()
    assert list(cpus_assigned(site)) == ["n1", "n3", "n4"]
    site.advance(10)
    assert list(cpus_assigned(site)) == ["n1"]
    assert site.job(job).state == "R"


@pytest.mark.parametrize(
    ("keep", "select", "hosts"),
    [
        ("1", "1:ncpus=1:host=n1+1:ncpus=4", "n1/0+n4/0*4"),
        ("2", "1:ncpus=1:host=n1+2:ncpus=4", "n1/0+n3/0*4+n4/0*4"),
        ("vnode=n3", "1:ncpus=1:host=n1+1:ncpus=4", "n1/0+n3/0*4"),
        ("mpiprocs=2", "1:ncpus=1:host=n1+1:ncpus=3:mpiprocs=3:host=n2", "n1/0+n2/0*0"),
    ],
)
def test_keep_is_for_the_chunks_after_the_first_and_takes_the_simplest(site, keep, select, hosts):
    job = site.qsub(select="ncpus=1:host=n1+ncpus=3:mpiprocs=3:host=n2+2:ncpus=4")
    give_back(site, job, keep=keep)
    assert shown(site, job, "Resource_List.select", "schedselect", "exec_host") == [select, select, hosts]


def test_keep_drops_the_vnodes_of_a_chunk_that_it_does_not_need(site):
    job = site.qsub(select="ncpus=1:host=n1+ncpus=3:host=n2")
    give_back(site, job, keep="ncpus=2")
    assert shown(site, job, "exec_vnode") == ["(n1:ncpus=1)+(n2:ncpus=1+n2[0]:ncpus=1)"]


def test_what_cannot_be_released_is_named(site):
    job = site.qsub(select="2:ncpus=4")
    assert refusal(give_back, site, job, "n3", "x", "n4").text.endswith("not part of the job: x n4")
    assert "cannot satisfy select=2" in refusal(give_back, site, job, keep="2").text
    array = site.submit("array_indices_submitted=1-2")
    assert refusal(give_back, site, array).code == errors.UNSUPPORTED
    assert site.kinds(job) == "QS"


@pytest.mark.parametrize(
    ("settings", "held", "records"),
    [
        ([], [], "QSE"),
        (["stageout=a@head:b"], ["n1", "n3"], "QSE"),
        (["stageout=a@head:b", "release_nodes_on_stageout=true"], ["n1"], "QSuceE"),
    ],
)
def test_a_job_keeps_its_nodes_while_it_stages_out(site, settings, held, records):
    job = site.submit("Resource_List.select=2:ncpus=4", *settings)
    site.start(job, "n1", "n3")
    site.exit(job, settle=False)
    while site.job(job).run.phases["n3"] < Phase.EXITED:
        site.moms["n3"].step() or site.moms["n1"].step()
    assert (site.job(job).state, list(cpus_assigned(site))) == ("E", held)
    site.settle()
    assert site.kinds(job) == records
