"""Crowds of connections, and clients that would hang a shutdown."""

import os
import resource
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from pbspy.ifl import PbsError, errors, protocol
from pbspy.ifl.channel import greet, open_unix
from pbspy.local.home import Home
from pbspy.server.clients import MAX_CONNECTIONS_PER_USER, MAX_STRANGERS_PER_HOST
from tests.support.machine import unavailable
from tests.support.waiting import alive, until

STALLS = b"", b"PKT", protocol.packet(b"x" * 100)[:50], protocol.encode_request(protocol.CONNECT, "me", ())


@pytest.fixture
def held():
    """Closes many sockets, for which it first makes room."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 5000:
        unavailable("the limit on open files is below 5,000")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 5000), limits[1]))
    with ExitStack() as stack:
        yield stack
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def dial(cluster, held):
    port = int(Home(cluster.home).conf()["PBS_BATCH_SERVICE_PORT"])
    return held.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))


def dial_locally(cluster, held):
    channel = open_unix(str(cluster.home), "server.sock", 60)
    held.callback(channel.close)
    return channel


def test_2000_stalled_connections_and_50_pollers_do_not_stop_a_submission(cluster, held):
    for stall in STALLS * 250:
        dial(cluster, held).sendall(stall)
        dial_locally(cluster, held).send(stall)
    polling, done = threading.Barrier(51, timeout=60), threading.Event()

    def poll():
        with cluster.connect() as client:
            client.status(protocol.STATUS_JOB)
            polling.wait()
            while not done.wait(0.05):
                client.status(protocol.STATUS_JOB)

    with ThreadPoolExecutor(50) as pool:
        pollers = [pool.submit(poll) for _ in range(50)]
        try:
            polling.wait()
            assert cluster.run("qsub", "-W", "block=true", input="exit 3", check=False).returncode == 3
        finally:
            done.set()
    assert not any(poller.exception() for poller in pollers)


def test_the_oldest_stranger_makes_room_for_a_new_one(cluster, held):
    oldest = dial(cluster, held)
    for _ in range(MAX_STRANGERS_PER_HOST):
        newest = dial(cluster, held)
    newest.sendall(STALLS[-1])
    assert newest.recv(3) == b"PKT"
    assert oldest.recv(1) == b""


def test_a_user_has_only_so_many_connections(cluster, held):
    channels = [dial_locally(cluster, held) for _ in range(MAX_CONNECTIONS_PER_USER)]
    assert not any(greet(channel, "me").code for channel in channels)
    with pytest.raises(PbsError) as refusal, cluster.connect() as client:
        client.status_server()
    assert refusal.value.code == errors.TOO_MANY_CONNECTIONS
    channels[0].close()
    until(lambda: cluster.run("qstat", "-B", check=False).returncode == 0, "a place")


def test_no_client_can_hang_a_shutdown(cluster, held):
    job = cluster.submit("true", "-h", "-v", "LONG=" + "x" * 100_000)
    deaf, waiting = dial_locally(cluster, held), dial_locally(cluster, held)
    deaf.send(protocol.encode_request(protocol.STATUS_JOB, "me", ("", [])) * 200)
    waiting.send(protocol.encode_request(protocol.CALL, "me", ("wait", job)))
    for stall in STALLS:
        dial(cluster, held).sendall(stall)
    cluster.job(job)
    os.kill(pid := cluster.pid("server"), signal.SIGTERM)
    until(lambda: not alive(pid), "the server to stop")
    assert ";stopped\n" in cluster.log("server")
