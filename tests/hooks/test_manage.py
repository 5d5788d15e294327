"""Who may install a hook, and what a MOM's hooks may change."""

import pytest

from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import SET, Role
from pbspy.model.hook import Read
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.server.core.access import Caller
from pbspy.server.core.hooks import effects, manage
from pbspy.server.core.state import State
from pbspy.server.core.transact import transact
from pbspy.server.hooking.reads import PAGE, Reads

OFFLINE = [("state", "", "offline", SET)]


@pytest.fixture
def state():
    state = State("head", "pbs")
    for name in "ab":
        state.set("node", name, Node(name=name, mom=name, available={"host": name, "vnode": name}))
    return state


def test_only_root_or_the_owner_on_the_servers_host_touches_hooks(state):
    for user in "root", "pbs":
        manage.require_root(state, Caller(user, "head", Role.MANAGER))
    for user, host in ("alice", "head"), ("root", "login"):
        with pytest.raises(PbsError, match=f"{user}@{host} is unauthorized"):
            manage.require_root(state, Caller(user, host, Role.MANAGER))


@pytest.mark.parametrize("name", ["../x", "a b", "", "walltime_rules"])
def test_a_name_must_be_safe_and_free(state, name):
    with pytest.raises(PbsError):
        transact(state, 0, manage.create_hook, name, [], ["walltime_rules"])
    assert not state.hooks


def test_a_mom_changes_and_adds_only_its_own_nodes(state):
    transact(state, 0, effects.change_node, "a[0]", OFFLINE, "a")
    assert (state.nodes["a[0]"].mom, state.nodes["a[0]"].offline) == ("a", True)
    for name in "b", "", "@head":
        with pytest.raises(PbsError):
            transact(state, 0, effects.change_node, name, OFFLINE, "a")
    assert not state.nodes["b"].offline


def test_setting_a_node_to_what_it_is_changes_nothing(state):
    assert transact(state, 1, effects.change_node, "a", OFFLINE)[0].before
    assert not transact(state, 2, effects.change_node, "a", OFFLINE)[0].before
    assert state.nodes["a"].state_changed == 1


def test_a_long_listing_is_a_snapshot_in_pages(state):
    for number in range(PAGE + 1):
        state.set("job", f"{number}.head", Job(id=f"{number}.head", number=number))
    reads = Reads(state)
    first = reads.answer(Read("job"))
    state.set("job", f"{PAGE}.head", None)
    second = reads.answer(Read("job", after=first.more))
    assert (len(first.jobs), [job.number for job in second.jobs], second.more) == (PAGE, [PAGE], None)


def test_a_mom_cannot_read_the_variables_of_jobs_elsewhere(state):
    state.set("job", "1.head", Job(id="1.head", number=1, variables=b"TOKEN=secret"))
    question, variables = Read("job", "1", as_text=True), ("Variable_List", "", b"TOKEN=secret")
    assert variables in Reads(state).answer(question).texts["1.head"]
    assert variables not in Reads(state).answer(question, "a").texts["1.head"]
