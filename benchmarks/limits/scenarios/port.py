"""The server's port for commands: long requests, and one user's crowds."""

import json
import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from benchmarks import rig
from benchmarks.limits.measure import Meter, scenario, until_resting
from benchmarks.limits.scenarios.store import HELD, numbered, stored_jobs, waiting
from pbspy.ifl import Client, PbsError, dis, protocol
from pbspy.ifl.channel import PacketChannel, greet, open_tcp, open_unix
from pbspy.server.port.commons import MAX_CONNECTIONS_PER_USER
from pbspy.server.port.connection import MAX_PACKET
from pbspy.server.requests.calls import CALLS

ROOM = MAX_PACKET - 1000
NOBODY = 65534


def attempt(client: Client, kind: int, body: tuple[object, ...], extension: str = "") -> None:
    """Whether it is refused does not matter here."""
    with suppress(PbsError):
        list(client.connection.parts(kind, body, extension))
    client.close()


def allow_many_files() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextmanager
def crowd(cluster: rig.Cluster, size: int) -> Iterator[list[PacketChannel]]:
    """Of another user than the bystander, where this account can be one."""
    allow_many_files()
    own = os.geteuid()
    with ExitStack() as stack:
        os.seteuid(NOBODY if own == 0 else own)
        try:
            channels = [open_unix(str(cluster.home.path), "server.sock", 600) for _ in range(size)]
        finally:
            os.seteuid(own)
        for channel in channels:
            stack.callback(channel.close)
            rig.require("a greeting's code", greet(channel, "crowd").code, 0)
        yield channels


def last_part(channel: PacketChannel) -> None:
    while protocol.decode_reply(channel.receive()[1]).more:
        pass


@scenario("Port: bytes of tiny items in a list, in request 1001 too", ROOM)
def tiny_items(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    def repeated(item: bytes) -> bytes:
        return dis.integer(size // len(item)) + item * (size // len(item))

    bodies = {
        protocol.STATUS_JOB: b"+0" + repeated(b"+0+0+0+0+0"),
        protocol.DELETE_JOB_LIST: repeated(b"+0"),
        protocol.PY_SPAWN: b"+0" + b"+1a" * (size // 3),
        protocol.SUBMIT_JOB: b"+1+0" + dis.blob(b"\0\0\0000\0" * (size // 5)) + b"+0",
    }
    with meter.running():
        for kind, body in bodies.items():
            with crowd(cluster, 1) as [channel]:
                channel.send(protocol.packet(b"+2+2" + dis.integer(kind) + b"+0" + body + b"+0"))
                channel.receive()


@scenario("Port: attributes in a request, with every number at its longest", protocol.MAX_ATTRIBUTES)
def long_numbers(cluster: rig.Cluster, _: Client, size: int, meter: Meter) -> None:
    zero, one = b"220+" + b"0" * 20, b"220+" + b"1".zfill(20)
    body = b"+0" + dis.integer(size) + (zero + one + b"a" + one + one + b"b" + zero + zero) * size
    with crowd(cluster, 1) as [channel], meter.running():
        channel.send(protocol.packet(b"+2+2" + dis.integer(protocol.STATUS_JOB) + b"+0" + body + b"+0"))
        channel.receive()


@scenario("Port: unknown job ids in one request", protocol.MAX_STRINGS)
def many_ids(_: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    ids = [str(number) for number in range(1000, 1000 + size)]
    with meter.running():
        rig.require("refusals", len(client.delete_jobs(ids)), size)
        attempt(client, protocol.STATUS_JOB, (",".join(ids), []))
        attempt(client, protocol.PREEMPT_JOBS, (ids,))


@scenario("Port: bytes in any one text of any request", ROOM)
def long_texts(_: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    job = client.submit(HELD, rig.SCRIPT)
    plain = {"U": 0, "I": 0, "S": job, "B": b"", "O": "", "L": "", "N": [], "Z": [], "A": [], "F": []}
    with meter.running():
        for text in "1," * (size // 2), "a+" * (size // 2):
            for kind, layout in protocol.LAYOUTS.items():
                body = [plain[letter] for letter in layout]
                if kind in (protocol.SHUTDOWN, *protocol.UNANSWERED):
                    continue
                for at in (at for at, letter in enumerate(layout) if letter == "S"):
                    attempt(client, kind, (*body[:at], text, *body[at + 1 :]))
                attempt(client, kind, tuple(body), text)


@scenario("Port: bytes in the payload of any call", ROOM)
def long_payloads(_: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    pairs = {str(number): "" for number in range(size // 16)}
    payloads = json.dumps(["a"] * (size // 5)), json.dumps({"attributes": pairs})
    with meter.running():
        for name in CALLS:
            for payload in payloads:
                attempt(client, protocol.CALL, (name, payload))


@scenario("Port: live jobs among which a ticket is sought", 200_000)
def lost_ticket(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with stored_jobs(cluster, client) as (model, jobs):
        jobs += (numbered(waiting(model), number) for number in range(1, size + 1))
    until_resting(cluster)
    with meter.running():
        rig.require("the job of an unknown ticket", client.call("ticket", "[1, 60]"), "")


@scenario("Port: requests sent ahead on one connection", 100_000)
def pipelined(cluster: rig.Cluster, _: Client, size: int, meter: Meter) -> None:
    requests = protocol.encode_request(protocol.ASYNC_RUN_JOB, "crowd", ("1", "", 0)) * size
    with crowd(cluster, 1) as [channel], meter.running():
        channel.send(requests)
        greet(channel, "crowd")


@scenario("Port: bytes in one user's unfinished requests", 256 << 20)
def unfinished_requests(cluster: rig.Cluster, _: Client, size: int, meter: Meter) -> None:
    request = protocol.encode_request(protocol.JOB_SCRIPT, "crowd", (0, 0, 0, "", bytes(1 << 20)))
    with crowd(cluster, size // (len(request) + (512 << 10))) as channels, meter.running():
        for part in request[:-1], request[-1:]:
            for channel in channels:
                channel.send(part)
        for channel in channels:
            last_part(channel)


@scenario("Port: connections that do not authenticate, and close together", MAX_CONNECTIONS_PER_USER)
def strangers(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    allow_many_files()
    port = int(cluster.home.conf()["PBS_BATCH_SERVICE_PORT"])
    with meter.running():
        with ExitStack() as stack:
            for _ in range(size):
                channel = open_tcp("127.0.0.1", port, 600)
                stack.callback(channel.close)
                greet(channel, "stranger")
        client.submit(HELD, rig.SCRIPT)


@scenario("Port: connections of one user that each list 500 jobs", MAX_CONNECTIONS_PER_USER)
def listings(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    rig.set_server(client, query_other_jobs=True)
    for _ in range(500):
        client.submit(HELD, rig.SCRIPT)
    request = protocol.encode_request(protocol.STATUS_JOB, "crowd", ("", [("job_state", "", "", 0)]), "C")
    with meter.running(), crowd(cluster, size) as channels:
        for channel in channels:
            channel.send(request)
        for channel in channels:
            last_part(channel)


@scenario("Port: waits of one user for the next event", MAX_CONNECTIONS_PER_USER)
def followers(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    rig.set_server(client, query_other_jobs=True)
    jobs = [client.submit(HELD, rig.SCRIPT) for _ in range(50)]
    now = json.loads(client.call("events"))
    position = json.dumps({"epoch": now["epoch"], "number": now["number"]})
    with crowd(cluster, size) as channels:
        with meter.running():
            for channel in channels:
                channel.send(protocol.encode_request(protocol.CALL, "crowd", ("events", position)))
        until_resting(cluster)
        with meter.running():
            client.delete_jobs(jobs)
            for channel in channels:
                last_part(channel)
