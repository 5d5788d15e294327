"""What one user cannot take from the others at the server's port. The server has 256 descriptors."""

import json
import os
import select
import signal
import socket
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from pbspy.ifl import PbsError, errors, protocol
from pbspy.ifl.channel import greet, open_unix
from pbspy.server.core.txn import PORTION
from pbspy.server.port.commons import MIN_MEMORY_PER_USER
from pbspy.server.port.connection import MAX_PACKET
from pbspy.server.requests.payload import MAX_TEXTS, parsed
from pbspy.tool.host.home import Home
from tests.support.accounts import acting_as
from tests.support.waiting import until

TOTAL, EACH = 127, 63
HELD = {"Hold_Types": "u"}


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    cluster = make_module_cluster(start=False)
    up = "sh", "-c", f"ulimit -n 256; pbspy up --home {cluster.home} --ncpus 4 --port 0"
    cluster.run(*up)
    # Again, so that the node is there when the server first divides its descriptors.
    cluster.kill("server")
    cluster.run(*up)
    return cluster


class Callers:
    def __init__(self, cluster, stack):
        self._cluster, self._stack = cluster, stack

    def dial(self, user):
        with acting_as(user):
            channel = open_unix(str(self._cluster.home), "server.sock", 60)
        self._stack.callback(channel.close)
        return channel

    def dial_tcp(self, user, source="127.0.0.1"):
        port = int(Home(self._cluster.home).conf()["PBS_BATCH_SERVICE_PORT"])
        with acting_as(user):
            return self._stack.enter_context(socket.create_connection(("127.0.0.1", port), 60, (source, 0)))

    def client(self, user):
        with acting_as(user):
            return self._stack.enter_context(self._cluster.connect())

    def admitted(self, user):
        channel = self.dial(user)
        try:
            return channel if greet(channel, user).code == 0 else None
        except OSError:
            return None

    def all_that_are_admitted(self, user):
        return list(filter(None, (self.admitted(user) for _ in range(EACH + 5))))


@pytest.fixture
def callers(cluster):
    def sockets():
        return sum(path.is_socket() for path in descriptors.iterdir())

    descriptors = Path(f"/proc/{cluster.pid('server')}/fd")
    before = sockets()
    with ExitStack() as stack:
        yield Callers(cluster, stack)
    until(lambda: sockets() <= before, "the server to close them all")


def is_open(channel):
    try:
        return greet(channel, "me").code == 0
    except OSError:
        return False


def test_a_user_has_a_share_of_the_descriptors_and_is_told_when_it_is_used_up(cluster, callers):
    channels = callers.all_that_are_admitted("nobody")
    assert len(channels) == EACH
    with pytest.raises(PbsError) as refusal:
        callers.client("nobody").status_server()
    assert refusal.value.code == errors.TOO_MANY_CONNECTIONS
    assert callers.admitted("daemon")
    channels[0].close()
    until(lambda: callers.admitted("nobody"), "a place")


def test_many_users_together_shut_out_nobody_and_leave_the_server_its_files(cluster, callers):
    channels = {user: callers.all_that_are_admitted(user) for user in ("nobody", "daemon", "bin")}
    counts = [sum(map(is_open, each)) for each in channels.values()]
    assert sum(counts) <= TOTAL
    assert min(counts) >= TOTAL // 3 - 2
    assert cluster.run("qsub", "-W", "block=true", input="exit 3", check=False).returncode == 3
    assert cluster.accounting("E")


def test_a_users_silent_connections_displace_only_her_own_whatever_address_she_takes(callers):
    others = callers.dial_tcp("daemon")
    oldest, *_, newest = [callers.dial_tcp("nobody", f"127.0.1.{n}") for n in range(1, 250)]
    for caller in newest, others:
        caller.sendall(protocol.encode_request(protocol.CONNECT, "me"))
        assert caller.recv(3) == b"PKT"
    assert oldest.recv(1) == b""


def test_a_user_whose_waits_are_used_up_can_still_end_them(callers):
    client = callers.client("daemon")
    job = client.submit(HELD, b"true")
    wait = protocol.encode_request(protocol.CALL, "daemon", ("wait", job))
    channels = []
    for _ in range(EACH + 1):
        channels.append(until(lambda: callers.admitted("daemon"), "a place"))
        channels[-1].send(wait)
    select.select([channel.socket for channel in channels], [], [], 60)
    client.delete_job(job)
    codes = Counter(protocol.decode_reply(channel.receive()[1]).code for channel in channels)
    assert codes == {0: EACH, errors.TOO_MANY_CONNECTIONS: 1}


def begin_long_request(callers, user):
    channel = callers.admitted(user)
    channel.send(protocol.packet(b"")[:-4] + MAX_PACKET.to_bytes(4))
    return channel


def test_half_sent_requests_and_scripts_use_up_only_their_senders_memory(callers):
    drafter = callers.client("nobody").connection
    drafter.ask(protocol.QUEUE_JOB, ("", "", []))
    drafter.ask(protocol.JOB_SCRIPT, (0, 0, 0, "", b"#" * 1_000_000))
    channels = [begin_long_request(callers, "nobody") for _ in range(MIN_MEMORY_PER_USER // MAX_PACKET)]
    [refused], _, _ = select.select([channel.socket for channel in channels], [], [], 60)
    assert b"256 MiB" in refused.recv(1000)
    assert callers.client("nobody").status_server().name
    assert callers.client("daemon").submit(HELD | {"Variable_List": "A=" + "x" * 100_000}, b"#" * 200_000)


def test_a_token_counts_as_its_user_and_not_as_whoever_passes_it_on(callers):
    token = json.loads(callers.client("nobody").call("issue_token", '{"lifetime": 600}'))["token"]
    callers.all_that_are_admitted("nobody")
    with pytest.raises(PbsError) as refusal:
        callers.client("daemon").call("bearer", token)
    assert refusal.value.code == errors.TOO_MANY_CONNECTIONS


def test_a_ticket_is_its_users_alone(callers):
    mine, others = callers.client("daemon"), callers.client("nobody")
    held = [("Hold_Types", "", "u", protocol.OP_SET)]
    assert others.call("ticket", "[77, 0]") == ""
    job = mine.connection.ask(protocol.SUBMIT_JOB, (77, "", held, b"true")).body
    assert (mine.call("ticket", "[77, 0]"), others.call("ticket", "[77, 0]")) == (job, "")


def test_requests_that_are_sent_ahead_do_not_go_before_another_users(cluster, callers):
    """The server is stopped until both have sent theirs, and the numbers of the jobs tell the order."""
    flooder, other = callers.admitted("nobody"), callers.admitted("daemon")
    unanswered = protocol.encode_request(protocol.ASYNC_RUN_JOB, "me", ("1", "", 0))
    submission = protocol.encode_request(protocol.QUEUE_JOB, "me", ("", "", []))
    for channel in flooder, other:
        channel.send(submission)
        channel.receive()
    os.kill(pid := cluster.pid("server"), signal.SIGSTOP)
    try:
        flooder.send(unanswered * 3000 + submission)
        other.send(submission)
    finally:
        os.kill(pid, signal.SIGCONT)
    ids = [protocol.decode_reply(channel.receive()[1]).body for channel in (other, flooder)]
    assert int(ids[0].partition(".")[0]) < int(ids[1].partition(".")[0])


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (protocol.STATUS_JOB, ("", [("a", "", "", 0)] * (protocol.MAX_ATTRIBUTES + 1))),
        (protocol.SUBMIT_JOB, (5, "", [("a", "", "", 0)] * (protocol.MAX_ATTRIBUTES + 1), b"")),
        (protocol.DELETE_JOB_LIST, ([""] * (protocol.MAX_STRINGS + 1),)),
        (protocol.PY_SPAWN, ("1", ["a"] * (protocol.MAX_ATTRIBUTES + 1), [])),
        (protocol.RELEASE_NODES, ("1", "+".join("a" * (protocol.MAX_STRINGS + 1)))),
    ],
    ids=["attributes", "flat", "ids", "arguments", "nodes"],
)
def test_a_list_past_its_limit_is_refused_with_the_limit(cluster, kind, body):
    with cluster.connect() as client, pytest.raises(PbsError, match=r"may have at most (4096|250000) "):
        client.connection.ask(kind, body)


@pytest.mark.parametrize(
    ("name", "payload", "limit"),
    [
        ("revoke", ["a"] * (MAX_TEXTS + 1), "100000 strings"),
        ("try_reservation", {"attributes": dict.fromkeys(range(4097), "")}, "4096 attributes"),
    ],
    ids=["strings", "attributes"],
)
def test_a_call_past_its_limit_is_refused_with_the_limit(cluster, name, payload, limit):
    with cluster.connect() as client, pytest.raises(PbsError, match=f"at most {limit}"):
        client.call(name, json.dumps(payload))


def test_a_search_through_the_largest_array_is_refused_at_once(cluster):
    cluster.qmgr("set server max_array_size = 2147483647")
    with cluster.connect() as client:
        array = client.submit({"Hold_Types": "u", "array_indices_submitted": "1-2147483647"}, b"true")
        criteria = [("Hold_Types", "", "u", protocol.OP_EQ)]
        assert array in client.select_jobs(criteria)
        with pytest.raises(PbsError, match="too many to search"):
            client.select_jobs([("Priority", "", "7", protocol.OP_EQ)], "T")
        client.delete_job(array)


def test_quotes_inside_a_string_do_not_count_against_a_call():
    text = '"' * 3 * MAX_TEXTS
    assert parsed(json.dumps(text), str) == text


def test_one_bad_name_among_many_hosts_refuses_them_all(cluster):
    names = [f"host{number}" for number in range(3 * PORTION)]
    invitation = {"role": "mom", "digest": "00", "seconds": 60}
    with cluster.connect() as client:
        with pytest.raises(PbsError):
            client.call("invite", json.dumps(invitation | {"names": [*names, "a b"]}))
        with pytest.raises(PbsError):
            client.call("revoke", json.dumps(names[:1]))

        client.call("invite", json.dumps(invitation | {"names": names}))
        with pytest.raises(PbsError):
            client.call("revoke", json.dumps([*names, "other"]))
        assert client.call("revoke", json.dumps(names)) == "[]"
        with pytest.raises(PbsError):
            client.call("revoke", json.dumps(names[-1:]))
