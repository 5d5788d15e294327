"""Crowds of connections, and clients that would hang a shutdown."""

import os
import resource
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from pbspy.ifl import protocol
from pbspy.ifl.channel import open_unix
from pbspy.tool.host.home import Home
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
