"""`pbspy reboot`, as the server carries it out."""

import pytest

from pbspy.ifl import errors
from pbspy.model import orders
from pbspy.model.attributes import Role
from pbspy.model.node import Enforcement
from pbspy.server.core.access import Caller
from pbspy.server.core.hooks import effects
from pbspy.server.core.runs import reconcile
from pbspy.server.core.site import nodes, reboots
from pbspy.server.requests.reboots import row_of
from pbspy.tool.admin.nodes.reboot import is_settled, words_for
from tests.server.conftest import CheckedSite
from tests.server.sim import ROOT, Mom, changes, refusal


class Host(Mom):
    """It goes down when it is told to, and comes back when the test says."""

    def __init__(self, site, name):
        super().__init__(site, name)
        self.boots, self.commands = 1, 0
        self.can_reboot, self.complaint, self.unfit = True, "", ""
        self.on_check = lambda: ""

    @property
    def boot(self):
        return f"{self.name}.{self.boots}"

    def connect(self):
        self.disconnect()
        self.connected = True
        setup = orders.MomSetup(
            enforcement=Enforcement(unfit=self.unfit), boot=self.boot, can_reboot=self.can_reboot
        )
        hello = orders.Hello(self.name, "", "0", {}, tuple(self.runs.values()), setup=setup)
        assert self.site.apply(reconcile.on_hello, hello) is None

    def come_back(self):
        self.boots += 1
        self.connect()
        self.site.settle()
        self.site.advance(1)

    def obey(self, order):
        if not isinstance(order, orders.Reboot):
            super().obey(order)
        elif order.boot == self.boot and not self.complaint:
            assert not self.runs
            self.commands += 1
            self.disconnect()
        else:
            problem = self.complaint or self.on_check() or ""
            self.site.apply(
                reboots.on_rebooted, self.name, orders.Rebooted(order.boot, order.ordered, problem)
            )


@pytest.fixture
def site():
    site = CheckedSite(node_count=3)
    site.moms = {name: Host(site, name) for name in site.moms}
    for host in site.moms.values():
        host.connect()
    yield site
    site.check()


def ask(site, *names, at_most=None, by=ROOT):
    moms = reboots.moms_of(site.state, by, names)
    reboots.check(site.state, moms)
    site.apply(reboots.ask, by, moms, reboots.batch_for(site.state, moms), at_most, 600)
    go_on(site)


def go_on(site):
    site.advance(1)
    site.advance(1)


def shown(site):
    return [words_for(row_of(site.state, name)) for name in site.moms]


def condition(site, name):
    node = site.state.nodes[name]
    return node.offline, node.comment


def set_node(site, name, *settings):
    site.apply(nodes.set_nodes, ROOT, name, changes(*settings))


def test_a_node_is_drained_rebooted_and_resumed_with_its_comment(site):
    job = site.submit()
    site.start(job, "n1")
    set_node(site, "n1", "comment=rack 4")
    ask(site, "n1")
    assert shown(site) == ["draining, with 1 job left", "no reboot is pending", "no reboot is pending"]
    assert condition(site, "n1") == (True, "rack 4; reboot asked for by root@head")
    site.exit(job)
    go_on(site)
    assert shown(site)[0] == "rebooting"
    site.moms["n1"].come_back()
    assert shown(site)[0] == "rebooted"
    assert condition(site, "n1") == (False, "rack 4")
    assert site.moms["n1"].commands == 1


@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_an_admins_offline_stands(site, when):
    if when == "meanwhile":
        ask(site, "n1")
    set_node(site, "n1", "comment=bad fan", "state=offline")
    ask(site, "n1")
    site.moms["n1"].come_back()
    assert shown(site)[0] == "rebooted, and stays offline: bad fan"
    assert condition(site, "n1") == (True, "bad fan")


def test_a_rolling_reboot_survives_restarts_and_repeats(site):
    job = site.submit()
    site.start(job, "n1")
    ask(site, "n1", "n2", "n3", at_most=1)
    assert shown(site) == ["waits for its turn", "rebooting", "waits for its turn"]
    assert not site.state.nodes["n1"].offline
    site.exit(job)
    for name in "n2", "n1", "n3":
        site.restart_server(reconnect=False)
        for other in site.moms.values():
            if other.name != name:
                other.connect()
        ask(site, "n1", "n2", "n3", at_most=1)
        assert [each for each, node in site.state.nodes.items() if node.offline] == [name]
        site.moms[name].come_back()
        go_on(site)
    assert shown(site) == ["rebooted"] * 3
    assert [host.commands for host in site.moms.values()] == [1, 1, 1]
    ask(site, "n1")
    assert site.moms["n1"].commands == 2


def test_an_order_that_is_lost_is_sent_again(site):
    site.apply(reboots.ask, ROOT, ["n1"], 1, None, 600)
    site.apply(reboots.review)
    site.apply(reboots.review)
    assert site.moms["n1"].inbox
    site.restart_server()
    assert site.moms["n1"].commands == 1


def test_a_sick_node_stops_the_roll_until_it_is_well(site):
    site.moms["n1"].on_check = lambda: site.apply(effects.take_offline, "n1", "no /home")
    ask(site, "n1", "n2", at_most=1)
    site.moms["n1"].come_back()
    assert shown(site)[:2] == ["failed: no /home", "waits for its turn"]
    assert is_settled([row_of(site.state, name) for name in ("n1", "n2")], 1)
    assert "the reboot of n1 failed: no /home" in next(reboots.problems(site.state))
    site.apply(effects.bring_back, "n1")
    go_on(site)
    assert condition(site, "n1") == (False, None)
    assert shown(site)[1] == "rebooting"


def test_a_node_that_cannot_hold_jobs_afterwards_has_failed(site):
    ask(site, "n1")
    site.moms["n1"].unfit = "no cgroup"
    site.moms["n1"].come_back()
    assert condition(site, "n1") == (True, "reboot failed: no cgroup")


def test_a_command_that_fails_can_be_tried_again(site):
    host = site.moms["n1"]
    host.complaint = "status 1:\nno"
    ask(site, "n1")
    assert condition(site, "n1") == (True, "reboot failed: status 1: no")
    host.complaint = ""
    host.connect()
    go_on(site)
    assert host.commands == 0
    ask(site, "n1")
    host.come_back()
    assert condition(site, "n1") == (False, None)


def test_a_host_that_is_late_fails_and_is_checked_when_it_comes(site):
    ask(site, "n1")
    site.advance(600)
    assert shown(site)[0] == "failed: it did not come back in 600 s"
    site.moms["n1"].come_back()
    assert condition(site, "n1") == (False, None)


def test_only_cancelling_ends_a_drain(site):
    site.start(site.submit(), "n1")
    ask(site, "n1", "n2")
    set_node(site, "n1", "state=free")
    assert site.state.nodes["n1"].offline and "--cancel" in site.hints[0]
    site.apply(reboots.cancel, ROOT, ["n1", "n2"])
    assert shown(site)[:2] == ["no reboot is pending", "rebooting"]
    assert condition(site, "n1") == (False, None)


def test_a_request_is_refused_whole(site):
    operator = Caller("olga", "head", Role.OPERATOR)
    assert refusal(ask, site, "n1", by=operator).code == errors.UNAUTHORIZED
    assert refusal(ask, site, "n1", "n9").code == errors.UNKNOWN_NODE
    site.moms["n2"].can_reboot = False
    site.moms["n2"].connect()
    assert "$reboot_command" in refusal(ask, site, "n1", "n2").hint
    site.apply(reboots.on_setup, "n3", orders.MomSetup(boot=site.moms["n1"].boot))
    assert refusal(ask, site, "n1").hint == "its host also runs the MOM n3"
    assert not site.state.rebooting_moms
