"""Daemons of different releases meet. The other side is played here, frame by frame."""

import socket
import tomllib
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from pbspy.link.daemon import server_address
from pbspy.model.software import PREVIOUS_RELEASE, RELEASE, THIS_SOFTWARE, Software, mismatch
from tests.support.waiting import until
from tests.upgrade import previous

NEXT = {"release": "99.1.0", "oldest_peer": RELEASE, "capabilities": ["time-travel"], "colour": "red"}
FAR_AHEAD = {"release": "99.1.0", "oldest_peer": "99.0.0"}
TOO_FAR = f"pbspy 99.1.0 needs 99.0.0 or later, not {RELEASE}"
HELLO = {"type": "Hello", "name": "node1", "address": "", "spool_id": "s", "resources": {}, "runs": []}


class Player:
    def __init__(self, connection):
        connection.settimeout(60)
        self.connection, self.file = connection, connection.makefile("rb")

    def send(self, **message):
        body = msgspec.msgpack.encode(message)
        self.connection.sendall(len(body).to_bytes(4) + body)

    def receive(self):
        header = self.file.read(4)
        return msgspec.msgpack.decode(self.file.read(int.from_bytes(header))) if header else None

    def close(self):
        self.file.close()
        self.connection.close()


def call(cluster, greeting):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(server_address(cluster.home))
    connection.sendall(f"{greeting}\n".encode())
    return closing(Player(connection))


@pytest.fixture(scope="module")
def lone_server(make_module_cluster):
    cluster = make_module_cluster()
    previous.stop(cluster, "scheduler", "node1")
    return cluster


def test_the_release_is_that_of_the_package():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert (project["version"], previous.RELEASE) == (RELEASE, PREVIOUS_RELEASE)


def test_releases_are_compared_as_numbers_and_alike_on_both_sides():
    newer = Software("0.10.0", "0.9.0")
    assert mismatch(newer, Software("0.9.1")) is None
    assert mismatch(newer, Software("0.8.12")) == mismatch(Software("0.8.12"), newer) is not None
    assert mismatch(THIS_SOFTWARE, Software()) is None


def test_a_later_mom_is_served_and_its_unknown_messages_are_passed_over(lone_server):
    with call(lone_server, "pbspy1 mom") as mom:
        mom.send(**HELLO, software=NEXT)
        assert msgspec.convert(mom.receive()["software"], Software) == THIS_SOFTWARE
        for _ in range(3):
            mom.send(type="Weather", wind=7)
        mom.send(type="Supervising", earlier={"98.0.0": 2})
        shown = "pbspy 99.1.0, 2 job(s) still under 98.0.0"
        until(lambda: shown in lone_server.run("pbspy", "status", check=False).stdout, "the link to go on")
    assert lone_server.log("server").count("passed over the unknown message 'Weather'") == 1


@pytest.mark.parametrize("role", ["mom", "sched"])
def test_the_server_names_a_mismatch_before_it_reads_the_message(lone_server, role):
    with call(lone_server, f"pbspy1 {role}") as daemon:
        daemon.send(type="Hello", name=["of", "another", "shape"], software=FAR_AHEAD)
        verdict = daemon.receive()
        assert (verdict["refusal"], verdict["software"]["release"]) == (TOO_FAR, RELEASE)
        assert daemon.receive() is None
    problem = f"the server turns away a {role} on this host: {TOO_FAR}"
    until(lambda: problem in lone_server.run("pbspy", "status", check=False).stdout, "the problem")
    assert f"cannot work with a {role} on this host (pbspy 99.1.0): {TOO_FAR}" in lone_server.log("server")


def test_a_caller_with_another_greeting_is_told_why_it_is_dropped(lone_server):
    with call(lone_server, "pbspy9 mom") as mom:
        assert mom.receive()["refusal"] == f"pbspy {RELEASE} speaks pbspy1, not 'pbspy9'"


@pytest.mark.parametrize("software", [{"release": "1.0.0\nproblem"}, {"capabilities": ["x" * 100]}, 7])
def test_a_senseless_introduction_ends_the_link(lone_server, software):
    with call(lone_server, "pbspy1 mom") as mom:
        mom.send(**HELLO, software=software)
        assert mom.receive() is None


def test_a_mom_and_a_scheduler_pass_over_the_unknown_and_name_a_mismatch(cluster):
    previous.stop(cluster, "server")
    Path(server_address(cluster.home)).unlink(missing_ok=True)
    with socket.create_server(server_address(cluster.home), family=socket.AF_UNIX) as listener:
        listener.settimeout(60)
        linked = [Player(listener.accept()[0]) for _ in range(2)]
        for daemon in linked:
            daemon.send(type="Weather", wind=7, software=NEXT)
            daemon.send(type="Tide")
        for name in "node1", "scheduler":
            until(lambda name=name: "unknown message 'Tide' from the server" in cluster.log(name), name)
        for daemon in linked:
            daemon.close()

        for _ in range(2):
            with closing(Player(listener.accept()[0])) as daemon:
                assert daemon.file.readline() in (b"pbspy1 mom\n", b"pbspy1 sched\n")
                assert daemon.receive()["software"]["release"] == RELEASE
                daemon.send(type="Verdict", epoch=0, refusal=TOO_FAR, software=FAR_AHEAD)
                assert daemon.receive()["refusal"] == TOO_FAR
    for name in "node1", "scheduler":
        assert f"cannot work with the server (pbspy 99.1.0): {TOO_FAR}" in cluster.log(name)
