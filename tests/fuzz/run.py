"""A real server and scheduler under seeded requests: `python -m tests.fuzz.run [SEEDS [REQUESTS [FIRST]]]`.

The MOMs are pretend ones, so no job that the fuzzer makes up is ever executed.
"""

import asyncio
import json
import os
import random
import re
import socket
import sys
import tempfile
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from types import SimpleNamespace

from pbspy.ifl import PbsError, errors, protocol
from pbspy.ifl.authenticate import vouch
from pbspy.ifl.channel import greet, open_tcp, open_unix
from pbspy.ifl.dis import DisError
from pbspy.link import channel
from pbspy.link.daemon import server_address
from pbspy.model import orders
from pbspy.model.attributes import Role
from pbspy.model.run import Phase
from pbspy.model.site_attributes import SCHEDULER_ATTRIBUTES, SERVER_ATTRIBUTES
from pbspy.tool.host.home import Home
from tests.fuzz.packets import STATUS_OF, Packets
from tests.server.sim import Mom
from tests.support.accounts import acting_as
from tests.support.cluster import Cluster
from tests.support.waiting import until

PATIENCE = 120
NODES = "node1", "node2"
SPARE = "spare"  # a node and a queue that no request of the fuzzer names
RUNS_KEPT = 3
REPAIRED_AFTER = 100
# These may wait for as long as they like, so the caller hangs up, and the server must then do so too.
_WAITING_CALLS = "wait", "events"
_FAULT_IN_A_LOG = re.compile(r"Traceback \(most|aside after")
_USABLE = [
    (
        protocol.VERB_UNSET,
        protocol.OBJECT_SERVER,
        "",
        dict.fromkeys(["acl_user_enable", "jobscript_max_size"], ""),
    ),
    (protocol.VERB_CREATE, protocol.OBJECT_QUEUE, "workq", {"queue_type": "Execution"}),
    (protocol.VERB_CREATE, protocol.OBJECT_QUEUE, "fast", {"queue_type": "Execution"}),
    *(
        (protocol.VERB_SET, protocol.OBJECT_QUEUE, name, {"enabled": "True", "started": "True"})
        for name in ("workq", "fast")
    ),
    (protocol.VERB_SET, protocol.OBJECT_SERVER, "", {"default_queue": "workq", "scheduling": "True"}),
    (
        protocol.VERB_SET,
        protocol.OBJECT_SERVER,
        "",
        {"job_history_enable": "True", "job_requeue_timeout": "1"},
    ),
    (protocol.VERB_DELETE, protocol.OBJECT_HOOK, "foo", {}),
    *((protocol.VERB_CREATE, protocol.OBJECT_NODE, name, {}) for name in NODES),
    *((protocol.VERB_SET, protocol.OBJECT_NODE, name, {"state": "free"}) for name in NODES),
]


async def _pretend_mom(home, name):
    mom = Mom(SimpleNamespace(executed=[]), name)
    mom.connected = True
    async for link in channel.connections(server_address(home), "mom"):
        link.send(orders.Hello(name, "", name, {"ncpus": 4}, tuple(mom.runs.values())))
        async for order in link.messages(orders.Order):
            if isinstance(order, orders.ReadOutput):
                link.send(orders.Excerpt(order.number))
            mom.obey(order)
            for run in list(mom.runs)[:-RUNS_KEPT]:
                mom.report(run, Phase.EXITED, exit_status=len(mom.site.executed) % 2)
            while mom.outbox:
                link.send(mom.outbox.popleft())


@contextmanager
def _pretend_moms(home, names):
    async def serve():
        moms = [asyncio.create_task(_pretend_mom(home, name)) for name in names]
        while not over.is_set() and not any(mom.done() for mom in moms):
            await asyncio.sleep(0.05)
        for mom in moms:
            mom.result() if mom.done() else mom.cancel()

    over = threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _decoded(packet):
    """None if the server can make nothing of it, or will wait for more."""
    with suppress(DisError, PbsError):
        if protocol.read_header(packet)[1] == len(packet) - protocol.HEADER_SIZE:
            return protocol.decode_request(packet[protocol.HEADER_SIZE :])
    return None


def _stops_the_server(packet):
    """Also when the header is too short, and the rest is taken for another packet."""
    with suppress(DisError, PbsError):
        request = protocol.decode_request(packet[protocol.HEADER_SIZE :])
        return request.type == protocol.SHUTDOWN and request.body[0] < 0x40
    return False


def _may_wait(request):
    if request.type == protocol.CALL:
        return request.body[0] in _WAITING_CALLS
    is_about_reservation = request.type in (protocol.SUBMIT_RESV, protocol.MODIFY_RESV)
    return is_about_reservation and any(name.lower() == "interactive" for name, *_ in request.body[2])


class Caller:
    """A connection that is opened again whenever it has ended."""

    def __init__(self, cluster, user, way):
        self.user, self._cluster, self._way, self._channel = user, cluster, way, None
        self._port = int(Home(cluster.home).conf()["PBS_BATCH_SERVICE_PORT"])

    def _open(self):
        if self._way == "unix":
            with acting_as(self.user) if self.user == "nobody" else nullcontext():
                return open_unix(str(self._cluster.home), "server.sock", PATIENCE)
        opened = open_tcp("127.0.0.1", self._port, PATIENCE)
        if self._way == "tcp":
            greet(opened, self.user)
            vouch(opened.socket.getpeername(), opened.socket.getsockname(), self.user)
        return opened

    def exchange(self, packet, request):
        """The last reply, or None if the server has closed without one. A hang raises TimeoutError."""
        self._channel = self._channel or self._open()
        hangs_up = request is None or _may_wait(request) or self._way == "stranger"
        reply = None
        try:
            self._channel.send(packet)
            if hangs_up:
                self._channel.socket.shutdown(socket.SHUT_WR)
            elif request.type in protocol.UNANSWERED:
                self._channel.send(protocol.encode_request(protocol.CONNECT, self.user))
            while hangs_up or reply is None or reply.more:
                reply = protocol.decode_reply(self._channel.receive()[1])
            if request.type == protocol.CALL and request.body[0] == "bearer":
                self.close()  # or all that follows would be refused
            elif reply.code:
                greet(self._channel, self.user)  # fails if the refusal was the last word
        except TimeoutError:
            raise
        except OSError:
            self.close()
        return reply

    def close(self):
        if self._channel:
            self._channel.close()
        self._channel = None


def _make_usable(cluster):
    with cluster.connect() as client:
        for directive in _USABLE:
            with suppress(PbsError):
                client.manage(*directive)


def _learn(packets, request, reply):
    if reply.choice == protocol.REPLY_QUEUED:
        packets.draft = reply.body
    elif reply.choice == protocol.REPLY_COMMITTED:
        packets.jobs.append(reply.body)
    elif request.type == protocol.SUBMIT_RESV and not reply.code:
        packets.reservations.append(reply.body.split()[0])


def _callers(cluster):
    """Each is there as often as it is to be picked."""
    owner = cluster.env["USER"]
    callers = [Caller(cluster, owner, "unix")] * 8 + [Caller(cluster, owner, "stranger")]
    if os.getuid() == 0:
        callers += [Caller(cluster, "nobody", "unix")] * 6 + [Caller(cluster, "daemon", "tcp")] * 2
    return callers


def _send_requests(cluster, rng, count):
    packets, callers, counts, faults = Packets(rng), _callers(cluster), Counter(), []
    for number in range(count):
        if number % REPAIRED_AFTER == 0:
            _make_usable(cluster)
        if not packets.draft:
            caller = rng.choice(callers)
        while _stops_the_server(packet := packets.next(caller.user)):
            pass
        request = _decoded(packet)
        if request is None or request.type not in (protocol.JOB_SCRIPT, protocol.READY_TO_COMMIT):
            packets.draft = ""
        try:
            reply = caller.exchange(packet, request)
        except (OSError, DisError) as error:
            faults.append(f"{error!r} at request {number}: {packet[:1000]}")
            break
        counts["malformed" if request is None else request.type] += 1
        counts["closed" if reply is None else "refused" if reply.code else "accepted"] += 1
        if request and request.type == protocol.CALL:
            counts["call", request.body[0]] += 1
        if reply and reply.code == errors.INTERNAL:
            faults.append(f"an internal error at request {number}: {packet[:1000]}")
        if request and reply:
            _learn(packets, request, reply)
    for caller in callers:
        caller.close()
    return counts, faults


def _list_everything(cluster):
    with cluster.connect() as client:
        client.status(protocol.STATUS_JOB, extension="xt")
        for kind in protocol.STATUS_RESV, *STATUS_OF:
            client.status(kind)
        return json.loads(client.call("quarantined"))["records"]


def _start_a_job(cluster):
    """Among whatever jobs and reservations there are, but with none of the fuzzer's settings."""
    with cluster.connect() as client:
        for about, name, table in (
            (protocol.OBJECT_SERVER, "", SERVER_ATTRIBUTES),
            (protocol.OBJECT_SCHED, "default", SCHEDULER_ATTRIBUTES),
        ):
            for row in table.attributes:
                if row.write < Role.SERVER and row.name != "mail_from":
                    with suppress(PbsError):
                        client.manage(protocol.VERB_UNSET, about, name, {row.name: ""})
    _make_usable(cluster)
    cluster.qmgr(
        f"create queue {SPARE} queue_type=Execution,enabled=True,started=True",
        f"create node {SPARE} queue={SPARE}",
    )
    with _pretend_moms(cluster.home, [SPARE]):
        job = cluster.submit("true", "-q", SPARE)
        until(lambda: cluster.accounting("S", job), f"{job} to start after the fuzzing")


def _faults_in_logs(cluster):
    for daemon in "server", "scheduler":
        log = cluster.log(daemon)
        if found := list(_FAULT_IN_A_LOG.finditer(log)):
            yield f"{len(found)} fault(s) of the {daemon}: {log[max(0, found[0].start() - 300) :][:5000]}"


def fuzz(cluster, seed, count):
    """Returns how often each type, call and outcome was seen, and the faults that were found."""
    cluster.up("--nodes", 1, "--ncpus", 4, "--mem", "8gb", "--port", 0)
    cluster.kill("node1")
    cluster.qmgr("set server mail_from = never")
    pids = cluster.pid("server"), cluster.pid("scheduler")
    with _pretend_moms(cluster.home, NODES):
        counts, faults = _send_requests(cluster, random.Random(seed), count)
    counts["jobs started"] = len(cluster.accounting("S"))
    try:
        assert pids == (cluster.pid("server"), cluster.pid("scheduler")), "a daemon has died"
        assert not (aside := _list_everything(cluster)), f"set aside: {aside}"
        _start_a_job(cluster)
        cluster.restart("server")
        assert not (aside := _list_everything(cluster)), f"set aside at a restart: {aside}"
    except (AssertionError, OSError, PbsError) as error:
        faults.append(f"afterwards: {error!r}")
    return counts, [*faults, *_faults_in_logs(cluster)]


def main(seeds=40, count=5000, first=1):
    totals, failed = Counter(), []
    for seed in range(first, first + seeds):
        with tempfile.TemporaryDirectory(prefix="pbspy-fuzz-") as folder:
            os.chmod(folder, 0o755)
            cluster = Cluster(folder)
            try:
                counts, faults = fuzz(cluster, seed, count)
            finally:
                cluster.down()
        totals += counts
        print(f"seed {seed}:", "\n".join(faults) or "ok", flush=True)
        if faults:
            failed.append(seed)
    print(", ".join(f"{count:,} {name}" for name, count in totals.items() if isinstance(name, str)))
    sys.exit(f"faults with the seeds {failed}" if failed else 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
