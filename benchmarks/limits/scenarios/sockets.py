"""What a job can ask of its MOM through TM, and the server's calls to blocking qsubs."""

import os
import resource
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from benchmarks import rig
from benchmarks.limits.measure import Meter, scenario
from pbspy.ifl import Client, dis, protocol, tm
from pbspy.ifl.channel import open_tcp
from pbspy.mom.tm import port as tm_port
from pbspy.mom.tm import server

SCRIPT = "echo $PBS_MOMPORT $PBS_JOBCOOKIE > {0}.new; mv {0}.new {0}; exec sleep 9999"


class RunningJob:
    def __init__(self, job_id: str, port: int, cookie: str) -> None:
        self.id, self.port, self.cookie = job_id, port, cookie
        self.session = tm.TmSession(port, job_id, cookie, 1)

    def packet(self, command: int, body: bytes = b"") -> bytes:
        opening = tm.PREAMBLE + dis.string(self.id) + dis.string(self.cookie)
        return protocol.packet(opening + b"".join(map(dis.integer, (command, 1, 1))) + body)

    def spawn(self, *arguments: str) -> int:
        return self.session.wait(self.session.spawn(0, arguments, {})).unsigned()

    def hear_all(self) -> None:
        for _ in self.session.results():
            pass


@contextmanager
def running_job(cluster: rig.Cluster, client: Client, ranks: int = 1) -> Iterator[RunningJob]:
    note = cluster.home.path / "tm"
    select = {"Resource_List.select": f"1:ncpus=1:mpiprocs={ranks}"}
    job_id = client.submit(rig.QUIET | select, SCRIPT.format(note).encode())
    while not note.exists():
        time.sleep(0.05)
    port, cookie = note.read_text().split()
    yield RunningJob(job_id, int(port), cookie)


@scenario("TM: ranks in the reply to init", 10_000_000)
def init(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with running_job(cluster, client, size) as job, meter.running():
        assert len(job.session.nodes()) == size
        job.session.wait(job.session.spawn(size - 1, ["true"], {}))


@scenario("TM: tasks started, waited for and listed", 100_000)
def tasks(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with running_job(cluster, client) as job, meter.running():
        spawns = {job.session.spawn(0, ["/bin/true"], {}) for _ in range(size)}
        for event, reply in job.session.results():
            assert isinstance(reply, dis.Reader)
            if event in spawns:
                job.session.obit(0, reply.unsigned())
        with socket.create_connection(("127.0.0.1", job.port)) as caller:
            caller.sendall(job.packet(tm.TASKS, dis.integer(0)))
            caller.recv(1)


@scenario("TM: running tasks that end at once", 5_000)
def tasks_ending(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with running_job(cluster, client) as job:
        for task in [job.spawn("/bin/sleep", "9999") for _ in range(size)]:
            job.session.obit(0, task)
        with meter.running():
            job.session.signal(0, 1, 0)
            time.sleep(2)
            client.delete_job(job.id)
            job.hear_all()


@scenario("TM: unanswered requests on a connection", tm_port.MAX_OPEN_REQUESTS - 1)
def obits(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with running_job(cluster, client) as job, meter.running():
        task = job.spawn("/bin/sleep", "9999")
        for _ in range(size):
            job.session.obit(0, task)
        job.session.signal(0, task, signal.SIGKILL)
        job.hear_all()


@scenario("TM: arguments and variables of a task", server.MAX_STRINGS)
def strings(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with running_job(cluster, client) as job, meter.running():
        for _ in range(8):
            job.session.spawn(0, ["/bin/true"], {f"V{n}": "x" for n in range(size - 1)})
        job.hear_all()


@scenario("TM: bytes in a request", tm_port.MAX_REQUEST)
def request_size(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with running_job(cluster, client) as job, meter.running():
        for _ in range(8):
            job.session.spawn(0, ["/bin/true", os.fsdecode(b"\xff" * (size - 200))], {})
        job.hear_all()


@scenario("TM: bytes published and fetched", tm_port.MAX_REQUEST - 200)
def published(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with running_job(cluster, client) as job, meter.running():
        channel = open_tcp("127.0.0.1", job.port, None)
        for byte in b"\xff", b"\0":  # these grow most in JSON
            channel.send(job.packet(tm.PUBLISH, dis.string("name") + dis.blob(byte * size)))
            channel.send(4 * job.packet(tm.SUBSCRIBE, dis.integer(0) + dis.integer(1) + dis.string("name")))
            assert min([len(channel.receive()[1]) for _ in range(5)][1:]) > size


@scenario("TM: bytes that a job has published in all", 16 << 20)
def all_published(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    count = size // 1200  # each costs about 100 bytes more than it holds
    with running_job(cluster, client) as job, meter.running():
        channel = open_tcp("127.0.0.1", job.port, None)
        for number in range(count):
            channel.send(job.packet(tm.PUBLISH, dis.string(f"name{number}") + dis.blob(b"x" * 1024)))
            channel.receive()


@scenario("TM: bytes of replies that are not read", tm_port.MAX_KEPT)
def unread_replies(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    piece = 1 << 16
    count = size // (piece + 4096)
    with running_job(cluster, client) as job, meter.running():
        channel = open_tcp("127.0.0.1", job.port, None)
        channel.send(job.packet(tm.PUBLISH, dis.string("name") + dis.blob(b"x" * piece)))
        channel.receive()
        channel.send(count * job.packet(tm.SUBSCRIBE, dis.integer(0) + dis.integer(1) + dis.string("name")))
        time.sleep(2)
        assert min(len(channel.receive()[1]) for _ in range(count)) > piece


@scenario("TM: connections of one user", tm_port.MAX_CONNECTIONS - 8)
def connections(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with running_job(cluster, client) as job, meter.running(), ExitStack() as stack:
        address = "127.0.0.1", job.port
        callers = []
        # One by one, or the bystander would measure the kernel's queue of calls.
        for _ in range(size):
            callers.append(stack.enter_context(socket.create_connection(address)))
            callers[-1].sendall(job.packet(tm.INIT))
            callers[-1].recv(4096)
        for _ in range(2):
            for caller in callers:
                caller.sendall(job.packet(tm.INIT))
            for caller in callers:
                assert caller.recv(4096)
        stack.close()
        job.session.nodes()


@scenario("Blocking jobs of OpenPBS's qsub that end at once", 10_000)
def call_backs(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as qsub:
        blocking = rig.QUIET | {"Hold_Types": "u", "block": str(qsub.getsockname()[1])}
        jobs = [client.submit(blocking, rig.SCRIPT) for _ in range(size)]
        with meter.running():
            client.delete_jobs(jobs)
            for _ in jobs:
                qsub.accept()[0].close()
