import pytest

from pbspy.sched.testing import Site


@pytest.fixture
def site():
    return Site()


@pytest.fixture
def sockets():
    """Two hosts of two vnodes."""
    site = Site(nodes=0)
    for name in "a0", "a1", "b0", "b1":
        site.node(name, host=name[0])
    return site


@pytest.mark.parametrize(
    ("select", "place", "nodes"),
    [
        ("3:ncpus=2", "free", "n1 n1 n2"),
        ("2:ncpus=2", "pack", "n1 n1"),
        ("3:ncpus=1", "scatter", "n1 n2 n3"),
        ("2:ncpus=1", "vscatter", "n1 n2"),
        ("1:ncpus=3+2:ncpus=2+1:ncpus=1", "free", "n1 n2 n2 n1"),
        ("1:ncpus=1:vnode=n3+1:ncpus=1:mem=1gb", "free", "n3 n1"),
        ("3:ncpus=1:mem=5gb", "free", "n1 n2 n3"),
        ("3:ncpus=0", "free", "n1 n1 n1"),
        ("1:ncpus=1+1:ncpus=1:host=N1", "scatter", "n2 n1"),
        ("1:ncpus=1:ngpus=0:mpiprocs=9:ompthreads=9", "free", "n1"),
    ],
)
def test_chunks_are_arranged_as_asked(site, select, place, nodes):
    assert site.where(site.submit(select, place)) == nodes


def test_pack_looks_for_a_host_with_room_for_everything(site):
    site.submit()
    assert site.where(site.submit("2:ncpus=2", "pack")) == "n2 n2"
    assert site.where(site.submit("2:ncpus=2")) == "n1 n3"


@pytest.mark.parametrize(
    ("select", "place", "reason"),
    [
        ("1:ncpus=5", "free", "Insufficient amount of resource: ncpus (R: 5 A: 4 T: 4)"),
        ("1:ncpus=64", "free", "Insufficient amount of resource: ncpus (R: 64 A: 12 T: 12)"),
        ("4:ncpus=4", "free", "Insufficient amount of resource: ncpus (R: 16 A: 12 T: 12)"),
        ("4:ncpus=3", "free", "Insufficient amount of resource: ncpus"),
        ("1:mem=9gb", "free", "Insufficient amount of resource: mem (R: 9gb A: 8gb T: 8gb)"),
        ("1:host=nowhere", "free", "Insufficient amount of resource: host (nowhere != n1,n2,n3)"),
        ("1:arch=abacus", "free", "Insufficient amount of resource: arch (abacus != unset)"),
        ("1:ngpus=1", "free", "Insufficient amount of resource: ngpus (R: 1 A: 0 T: 0)"),
        ("4:ncpus=1", "scatter", "Not enough total nodes available"),
        ("2:ncpus=3", "pack", "Insufficient amount of resource: ncpus (R: 6 A: 4 T: 4)"),
    ],
)
def test_a_job_that_an_empty_cluster_could_not_hold_is_told_so(site, select, place, reason):
    job = site.submit(select, place)
    assert site.comment(job) == f"Can Never Run: {reason}"
    assert site.ask("never", job).text == reason


def test_a_job_that_was_too_big_runs_once_a_node_grows(site):
    job = site.submit("1:ncpus=5")
    assert site.states(job) == "Q"
    site.node("n2", ncpus=5)
    assert site.where(job) == "n2"


def test_a_job_runs_when_a_node_comes_back():
    site = Site(nodes=1)
    site.node("n1", offline=True)
    job = site.submit()
    assert site.comment(job) == "Not Running: Not enough free nodes available"
    assert site.ask("never", job).text == ""
    site.node("n1", offline=False)
    assert site.where(job) == "n1"


def test_an_exclusive_job_needs_an_empty_node_and_keeps_it(site):
    site.submit()
    alone = site.submit(place="excl")
    assert site.where(alone) == "n2"
    assert site.where(site.submit("2:ncpus=3")) == "n1 n3"
    another = site.submit(place="excl")
    assert site.comment(another) == "Not Running: No available resources on nodes"
    site.finish(alone)
    assert site.where(another) == "n2"


@pytest.mark.parametrize(
    ("sharing", "place", "next_job_on"),
    [
        ("default_shared", "free", "a0"),
        ("default_shared", "excl", "a1"),
        ("default_shared", "exclhost", "b0"),
        ("default_excl", "free", "a1"),
        ("default_exclhost", "free", "b0"),
        ("ignore_excl", "excl", "a0"),
        ("force_excl", "shared", "a1"),
        ("force_exclhost", "shared", "b0"),
        ("default_excl", "shared", "a0"),
    ],
)
def test_the_sharing_attribute_has_its_say(sockets, sharing, place, next_job_on):
    for name in sockets.nodes:
        sockets.node(name, sharing=sharing)
    assert sockets.where(sockets.submit(place=place)) == "a0"
    assert sockets.where(sockets.submit(place="shared")) == next_job_on


def test_exclhost_avoids_a_host_of_which_any_vnode_is_in_use(sockets):
    sockets.submit()
    assert sockets.where(sockets.submit(place="exclhost")) == "b0"


@pytest.mark.parametrize(
    ("select", "place", "nodes"),
    [
        ("2:ncpus=1", "scatter", "a0 b0"),
        ("3:ncpus=1", "vscatter", "a0 a1 b0"),
        ("2:ncpus=4", "pack", "a0 a1"),
        ("3:ncpus=4", "pack", None),
        ("3:ncpus=1", "scatter", None),
        ("1:ncpus=5", "vscatter", None),
        ("1:ncpus=9", "free", None),
        ("1:ncpus=1+1:ncpus=2", "scatter", "a0 b0"),
    ],
)
def test_hosts_of_several_vnodes(sockets, select, place, nodes):
    assert sockets.where(sockets.submit(select, place)) == nodes


def test_a_chunk_spreads_over_the_vnodes_of_one_host(sockets):
    job = sockets.submit("1:ncpus=6:mem=1gb")
    assert sockets.exec_vnode(job) == "(a0:mem=1048576kb:ncpus=4+a1:ncpus=2)"
    assert sockets.where(sockets.submit("1:ncpus=3")) == "b0"
    assert sockets.where(sockets.submit("1:ncpus=2")) == "a1"


@pytest.mark.parametrize(
    ("select", "nodes"),
    [
        ("1:ncpus=1:model=new", "n3"),
        ("1:ncpus=1:fast=true", "n2"),
        ("2:ncpus=4:fast=false", "n1 n3"),
        ("2:ncpus=4:apps=cfd", "n2 n3"),
        ("1:ncpus=1:apps=md", "n3"),
        ("1:ncpus=1:speed=3", "n3"),
        ("3:share=0.1", "n2 n2 n2"),
        ("4:share=0.1", None),
    ],
)
def test_a_sites_own_resources_choose_nodes(site, select, nodes):
    for name, kind in ("model", "string"), ("fast", "boolean"), ("apps", "string_array"), ("speed", "long"):
        site.resource(name, kind, "h")
    site.resource("share", "float", "nh")
    site.node("n2", model="old", fast=True, apps="cad,cfd", speed=2, share=0.3)
    site.node("n3", model="new", apps="cfd,md", speed=4)
    assert site.where(site.submit(select)) == nodes


def test_with_a_resources_line_the_others_are_not_scheduled():
    site = Site(config='resources: "ncpus, host"')
    site.resource("cards")
    assert site.where(site.submit("1:ncpus=1:cards=9:arch=abacus")) == "n1"


def test_a_boolean_is_scheduled_though_it_is_not_listed():
    site = Site(config='resources: "ncpus, host"')
    site.resource("big", "boolean", "h")
    site.node("n2", big=True)
    assert site.where(site.submit("1:ncpus=1:big=true")) == "n2"


def test_an_unlisted_resource_is_not_asked_of_a_node_where_the_server_would_refuse_it():
    site = Site(config='resources: "ncpus, host"')
    site.resource("cards")
    site.node("n1", cards=0)
    assert site.where(site.submit("1:ncpus=1:cards=1")) == "n2"
    assert [site.where(site.submit("1:ncpus=1:mem=5gb")) for _ in range(2)] == ["n1", "n2"]


def test_a_queue_with_nodes_of_its_own_has_them_alone(site):
    site.queue("own")
    site.node("n2", queue="own")
    assert site.where(site.submit("1:ncpus=4", queue="own")) == "n2"
    assert site.comment(site.submit(queue="own")) == "Not Running: Not enough free nodes available"
    assert site.where(site.submit("2:ncpus=4")) == "n1 n3"


@pytest.mark.parametrize("owner", ["server", "queue"])
def test_licences_are_used_up_but_a_request_for_none_never_blocks(site, owner):
    site.resource("seats", "long", "q")

    def offer(seats):
        available = {"resources_available": {"seats": seats}}
        site.set_server(**available) if owner == "server" else site.queue("workq", **available)

    offer(3)
    first, second = site.submit(seats=2), site.submit(seats=2)
    assert (
        site.comment(second)
        == f"Not Running: Insufficient amount of {owner} resource: seats (R: 2 A: 1 T: 3)"
    )
    offer(0)
    assert site.states(site.submit(seats=0)) == "R"
    assert site.comment(second).startswith("Can Never Run")
    offer(2)
    site.finish(first)
    assert site.states(second) == "R"


def test_a_server_resource_that_is_not_used_up_is_compared(site):
    site.resource("level", "long", "")
    site.set_server(resources_available={"level": 2, "software": "cad"})
    assert site.states(site.submit(level=2), site.submit(level=2), site.submit(software="cad")) == "RRR"
    assert site.states(site.submit(level=3), site.submit(software="cfd")) == "QQ"


def test_vmem_counts_only_on_nodes_that_say_how_much_they_have(site):
    assert site.where(site.submit("1:ncpus=1:vmem=2gb")) == "n1"
    site.node("n1", vmem="3gb")
    assert site.where(site.submit("2:ncpus=1:vmem=2gb")) == "n2 n2"
    assert site.where(site.submit("1:ncpus=1:vmem=1gb")) == "n1"


def test_a_resource_with_flag_f_is_used_up_by_the_first_chunk_only(site):
    site.resource("key", "long", "fh")
    site.node("n2", key=1)
    site.node("n3", key=1)
    assert site.where(site.submit("3:ncpus=2:key=1")) == "n2 n2 n3"
    site.restart()
    assert site.where(site.submit("1:ncpus=1:key=1")) == "n3"
    assert site.states(site.submit("1:ncpus=1:key=1")) == "Q"


def test_unlike_chunks_are_packed_where_first_fit_leaves_gaps():
    site = Site(nodes=2)
    for name in "n1", "n2":
        site.node(name, ncpus=7)
    assert site.where(site.submit("2:ncpus=3+4:ncpus=2")) == "n1 n2 n1 n1 n2 n2"


def test_a_scattered_chunk_leaves_to_another_the_node_that_it_needs():
    site = Site(nodes=3)
    site.resource("apps", "string_array", "h")
    for name, apps in ("n1", "a,b,c"), ("n2", "b,c"), ("n3", "a"):
        site.node(name, apps=apps)
    assert (
        site.where(site.submit("1:ncpus=1:apps=a+1:ncpus=1:apps=b+1:ncpus=1:apps=c", "scatter")) == "n3 n1 n2"
    )


def test_a_job_whose_host_is_busy_is_told_that_while_others_are_free():
    site = Site(nodes=2)
    site.submit("1:ncpus=4:host=n2")
    assert (
        site.comment(site.submit("1:ncpus=1:host=n2")) == "Not Running: Insufficient amount of resource: host"
    )
