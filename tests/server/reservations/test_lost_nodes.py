"""Degraded reservations, and maintenance."""

from pbspy.ifl import errors
from pbspy.model.attributes import Role
from pbspy.server.core.access import Caller
from pbspy.server.core.reservations import periods, submit
from pbspy.server.core.site import nodes
from tests.server.reservations.scheduled import DAY, HOUR
from tests.server.sim import ALICE, ROOT, changes, refusal

DAILY = {"start": HOUR, "duration": HOUR, "rule": "FREQ=DAILY;COUNT=3", "zone": "UTC"}


def test_maintenance_on_one_of_two_hosts_takes_only_that_chunk(site):
    name = site.reserve(start=HOUR, duration=HOUR, select="2:ncpus=4")
    site.reserve(start=HOUR, duration=60, hosts=["n1"], decide=False)
    assert (site.rstat(name)["resv_nodes"], site.rstat(name)["reserve_substate"]) == ("(n2:ncpus=4)", "12")
    site.schedule()
    assert site.rstat(name)["resv_nodes"] == "(n3:ncpus=4)+(n2:ncpus=4)"


def test_a_conflict_is_retried_on_time_with_nothing_else_to_start_a_cycle(site):
    site.set_server("reserve_retry_time=30")
    name = site.reserve(start=HOUR, duration=HOUR, select="3:ncpus=4")
    site.reserve(start=HOUR, duration=60, hosts=["n1"])
    for _ in range(3):
        assert site.core.next_wake == int(site.rstat(name)["reserve_retry"]) == site.now + 30
        site.wait(30)


def test_reserve_retry_goes_once_it_is_confirmed_again(site):
    name = site.reserve(start=HOUR, duration=HOUR)
    site.moms["n1"].disconnect()
    assert "reserve_retry" in site.rstat(name)
    site.wait(60)
    assert "reserve_retry" not in site.rstat(name)
    assert (site.nodes_of(name), site.kinds(name)) == (["n2"], "UYY")


def test_occurrences_that_lost_no_node_stay_where_they_are(site):
    blocker = site.reserve(start=HOUR + DAY, duration=2 * DAY, select="1:ncpus=4+1:ncpus=4")
    name = site.reserve(select="1:ncpus=4", **DAILY)
    site.rdel(blocker)
    assert site.nodes_of(name) == ["n1", "n3", "n3"]
    site.set_node("n1", "state=offline")
    site.wait(60)
    assert site.nodes_of(name) == ["n2", "n3", "n3"]


def test_a_replacement_obeys_place(site):
    name = site.reserve(start=HOUR, duration=HOUR, select="2:ncpus=1", place="scatter")
    site.apply(nodes.delete_nodes, ROOT, "n2")
    site.wait(60)
    assert site.nodes_of(name) == ["n1+n3"]


def test_a_restart_of_the_server_moves_nothing(site):
    name = site.reserve(select="1:ncpus=4", **DAILY)
    site.restart_server(reconnect=False)
    site.moms["n2"].connect()
    site.wait(5)
    site.moms["n1"].connect()
    site.wait(HOUR - 10)
    assert (site.nodes_of(name), site.kinds(name)) == (["n1"] * 3, "UY")


def test_recurring_maintenance_moves_just_the_occurrences_that_it_meets(site):
    name = site.reserve(select="1:ncpus=4", **DAILY)
    window = site.reserve(hosts=["n1"], **DAILY | {"rule": "FREQ=DAILY;INTERVAL=2;COUNT=10"})
    assert (window[0], site.rstat(window)["reserve_count"]) == ("M", "10")
    assert site.nodes_of(name) == ["n2", "n1", "n2"]
    assert not site.exists(site.reserve(start=HOUR + 18 * DAY, duration=60, select="1:vnode=n1"))
    assert window in site.denial()


def test_a_job_on_a_node_that_maintenance_took_still_counts(site):
    name = site.reserve(start=0, duration=2 * HOUR, select="1:ncpus=4:vnode=n1")
    site.qsub(name, "1:ncpus=4")
    site.reserve(start=HOUR, duration=HOUR, hosts=["n1"])
    job = site.qsub(select="1:ncpus=4", walltime=60)
    assert site.shown(job)["exec_vnode"] == "(n2:ncpus=4)"


def test_maintenance_takes_an_operator(site):
    terms = site.draft(start=60, duration=60, hosts=["n1"])[1]
    assert (
        refusal(submit.prepare, site.state, site.now, ALICE, terms, None, hosts=True).code
        == errors.UNAUTHORIZED
    )


def test_maintenance_lists_each_vnode_that_has_processors_on_its_own(site):
    site.set_node("n1", "resources_available.ncpus=0")
    for name in "n1[0]", "n1[1]":
        site.apply(nodes.create_node, ROOT, name, changes("Mom=n1", "resources_available.ncpus=2"))
    name = site.reserve(start=60, duration=60, hosts=["n1"])
    assert site.rstat(name)["resv_nodes"] == "(n1[0]:ncpus=2)+(n1[1]:ncpus=2)"


def test_maintenance_is_not_in_the_hands_of_an_owner_who_is_no_longer_an_operator(site):
    window = site.reserve(hosts=["n1"], **DAILY)
    demoted = Caller(ROOT.user, ROOT.host, Role.USER)
    for rule in periods.cancel, periods.skip:
        assert refusal(site.apply, rule, demoted, window).code == errors.UNAUTHORIZED


def test_an_alteration_of_a_degraded_reservation_needs_nodes_that_work(site):
    name = site.reserve(start=HOUR, duration=HOUR, select="2:ncpus=4")
    for node in "n1", "n3":
        site.set_node(node, "state=offline")
    site.ralter(name, duration=600)
    assert site.rstat(name)["reserve_duration"] == str(HOUR)
    site.set_node("n3", "state=free")
    site.ralter(name, duration=600)
    assert (site.nodes_of(name), site.rstat(name)["reserve_duration"]) == (["n2+n3"], "600")


def test_a_chunk_over_several_vnodes_keeps_those_that_still_work(site):
    for node in "n2", "n3":
        site.set_node(node, "resources_available.host=n1")
    name = site.reserve(select="1:ncpus=8", **DAILY)
    site.set_node("n2", "state=offline")
    site.wait(60)
    assert (site.rstat(name)["resv_nodes"], site.rstat(name)["reserve_state"]) == (
        "(n1:ncpus=4+n3:ncpus=4)",
        "2",
    )
