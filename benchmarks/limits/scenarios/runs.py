"""Large jobs on a node, and MOMs with many nodes or runs."""

import os
import socket
import threading
from contextlib import suppress
from typing import BinaryIO

import msgspec

from benchmarks import rig
from benchmarks.limits.measure import Meter, scenario
from benchmarks.limits.scenarios.attributes import (
    CLOSE,
    MIB,
    OPEN,
    joined,
    list_in_each_form,
    names,
    repeated,
)
from pbspy.ifl import Client, protocol
from pbspy.model import orders
from pbspy.model.job_attributes import MAX_STAGED
from pbspy.model.record import Message
from pbspy.model.run import Phase, RunId

HELD = rig.QUIET | {"Hold_Types": "u"}
SLEEP = b"exec sleep 600"


class PretendMom:
    """Runs nothing, so it can have more runs than this machine could."""

    name = "big"

    def __init__(self, cluster: rig.Cluster) -> None:
        self._path = cluster.home.path / "daemons/server.sock"
        self.runs: dict[RunId, orders.Report] = {}

    def connect(self) -> None:
        self._link = socket.socket(socket.AF_UNIX)
        self._link.connect(os.fspath(self._path))
        self._link.sendall(b"pbspy1 mom\n")
        self._send(orders.Hello(self.name, "", "spool", {}, tuple(self.runs.values())))
        self._thread = threading.Thread(target=self._obey, args=[self._link.makefile("rb")], daemon=True)
        self._thread.start()

    def disconnect(self) -> None:
        self._link.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._link.close()

    def end_all(self) -> None:
        """While it is away."""
        self.runs = {run: orders.Report(run, Phase.DELIVERED, exit_status=0) for run in self.runs}

    def _send(self, message: Message) -> None:
        body = msgspec.msgpack.encode(message)
        self._link.sendall(len(body).to_bytes(4) + body)

    def _report(self, run: RunId, phase: Phase, status: int | None = None) -> None:
        self.runs[run] = orders.Report(run, phase, exit_status=status)
        self._send(self.runs[run])

    def _obey(self, stream: BinaryIO) -> None:
        decode = msgspec.msgpack.Decoder(orders.Order).decode
        with stream, suppress(OSError, msgspec.DecodeError):
            while header := stream.read(4):
                match decode(stream.read(int.from_bytes(header))):
                    case orders.Start(job=job):
                        self._report(job.run_id, Phase.RUNNING)
                    case orders.Stop(run=run):
                        self._report(run, Phase.EXITED, 271)
                    case orders.Deliver(run=run):
                        self._report(run, Phase.DELIVERED, 271)
                    case orders.Forget(run=run):
                        self.runs.pop(run, None)


def add_pretend_mom(cluster: rig.Cluster, client: Client, nodes: int, ncpus: int) -> PretendMom:
    settings = {"Mom": PretendMom.name, "resources_available.ncpus": str(ncpus)}
    for number in range(nodes):
        client.manage(protocol.VERB_CREATE, protocol.OBJECT_NODE, f"v{number}", settings)
    mom = PretendMom(cluster)
    mom.connect()
    until_state(client, f"v{nodes - 1}", "free")
    return mom


def until_state(client: Client, node: str, state: str) -> None:
    def has_it() -> bool:
        return state in client.status(protocol.STATUS_NODE, node, ["state"])[0].as_dict()["state"]

    rig.until(f"{node} to be {state}", has_it)


def until_begun(client: Client, job_id: str) -> None:
    rig.until("the start", lambda: next(client.job_columns(job_id, ["substate"]))[1] == "42", pause=0.2)


def fill_with_runs(cluster: rig.Cluster, client: Client, size: int) -> tuple[PretendMom, str]:
    mom = add_pretend_mom(cluster, client, 1, size)
    request = {"array_indices_submitted": f"1-{size}", "Resource_List.select": f"host={mom.name}:ncpus=1"}
    array = client.submit(rig.QUIET | request, rig.SCRIPT)
    rig.until("the starts", lambda: len(mom.runs) == size)
    rig.set_server(client, scheduling=False)
    return mom, array


def run_to_its_end(client: Client, meter: Meter, request: dict[str, str], script: bytes) -> None:
    """Submitting it is another scenario's matter."""
    job_id = client.submit(HELD | request, script)
    with meter.running():
        client.release_job(job_id)
        rig.drain(client)


@scenario("Run: mpiprocs", 10_000_000)
def many_ranks(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    count = cluster.folder / "count"
    request = {"Resource_List.select": f"1:ncpus=1:mpiprocs={size}"}
    run_to_its_end(client, meter, request, f"wc -l < $PBS_NODEFILE > {count}".encode())
    rig.require("lines in the node file", int(count.read_text()), size)


@scenario("Run: bytes of a script", 100 * MIB)
def long_script(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    count = cluster.folder / "count"
    run_to_its_end(client, meter, {}, f'wc -c < "$0" > {count}; exit\n'.encode().ljust(size, b"\xff"))
    rig.require("bytes in the script", int(count.read_text()), size)


@scenario("Run: bytes of variables and of arguments", 4 * MIB)
def long_variables(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    for variables, arguments in (
        (repeated("\\,", size, "A="), repeated("&amp;", size, OPEN, CLOSE)),
        (repeated("\udcff", size, "A="), repeated("\udcff", size, OPEN, CLOSE)),
        (joined((f"{name}={'x' * 36}" for name in names()), size), repeated(OPEN + CLOSE, size)),
    ):
        run_to_its_end(client, meter, {"Variable_List": variables, "argument_list": arguments}, rig.SCRIPT)


@scenario("Run: files staged in and as many out, with a fifth as many shells", MAX_STAGED)
def staged_files(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    """They are listed, stored and sent to a pretend MOM. A real one leaves the copying to a supervisor."""
    mom = add_pretend_mom(cluster, client, 1, 1)
    files = ",".join(f"file{number}@localhost:/data/{number}" for number in range(size))
    request = {
        "stagein": files,
        "stageout": files,
        "Shell_Path_List": ",".join(f"/bin/sh@host{number}" for number in range(size // 5)),
        "Resource_List.select": f"host={mom.name}",
    }
    with meter.running():
        job_id = client.submit(rig.QUIET | request, rig.SCRIPT)
        until_begun(client, job_id)
        list_in_each_form(client, job_id)
        client.delete_job(job_id)
        rig.drain(client)


@scenario("Run: chunks of a job that is altered and requeued", 100_000)
def many_chunks(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    job_id = client.submit(HELD | {"Resource_List.select": f"{size}:ncpus=0:mem=64kb"}, SLEEP)
    with meter.running():
        client.release_job(job_id)
        until_begun(client, job_id)
        rig.set_server(client, scheduling=False)
        client.alter_job(job_id, {"Resource_List.walltime": "1:00:00"})
        client.rerun_job(job_id)


@scenario("Run: chunks of a job that releases half of them", 100_000)
def releasing_chunks(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    add_pretend_mom(cluster, client, 1, size)
    select = f"{size // 2}:ncpus=0:mem=64kb:host=node1+{size // 2}:ncpus=1:host={PretendMom.name}"
    job_id = client.submit(rig.QUIET | {"Resource_List.select": select}, SLEEP)
    until_begun(client, job_id)
    with meter.running():
        client.release_nodes(job_id)
        client.delete_job(job_id)
        rig.drain(client)


@scenario("Run: real runs that start and are deleted on one MOM", 1000)
def many_real_runs(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    client.manage(protocol.VERB_SET, protocol.OBJECT_NODE, "node1", {"resources_available.ncpus": str(size)})
    request = {"array_indices_submitted": f"1-{size}", "Shell_Path_List": "/bin/sh"}
    with meter.running():
        array = client.submit(rig.QUIET | request, SLEEP)
        until_begun(client, array.replace("[]", f"[{size}]"))
        client.delete_job(array)
        rig.drain(client)


@scenario("Run: nodes of a MOM that goes, returns and is set offline", 20_000)
def many_nodes(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    mom, last = add_pretend_mom(cluster, client, size, 1), f"v{size - 1}"
    with meter.running():
        mom.disconnect()
        until_state(client, last, "down")
        mom.connect()
        until_state(client, last, "free")
        client.manage(protocol.VERB_SET, protocol.OBJECT_HOST, mom.name, {"state": "offline"})


@scenario("Run: runs of a MOM that returns, and again when they have ended", 10_000)
def many_runs_in_hello(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    mom, _ = fill_with_runs(cluster, client, size)
    with meter.running():
        mom.disconnect()
        until_state(client, "v0", "down")
        mom.connect()
        until_state(client, "v0", "job-busy")
        mom.disconnect()
        mom.end_all()
        mom.connect()
        rig.drain(client)


@scenario("Run: runs of a MOM that is given up", 10_000)
def many_runs_lost(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    mom, _ = fill_with_runs(cluster, client, size)
    rig.set_server(client, node_fail_requeue=1)
    with meter.running():
        mom.disconnect()
        rig.until("the requeue", lambda: not rig.job_counts(client)["Running"], pause=0.1)


@scenario("Run: running subjobs of a qrerun", 10_000)
def rerun_of_an_array(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    mom, array = fill_with_runs(cluster, client, size)
    with meter.running():
        client.rerun_job(array)
        rig.until("the runs to be forgotten", lambda: not mom.runs)


@scenario("Run: running jobs at qterm", 10_000)
def shutdown(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    mom, _ = fill_with_runs(cluster, client, size)
    # The server must outlive the measurement, so it is kept waiting for a job that ignores TERM.
    rig.set_server(client, scheduling=True)
    client.manage(protocol.VERB_SET, protocol.OBJECT_QUEUE, "workq", {"kill_delay": "600"})
    trapped, done = cluster.folder / "trapped", cluster.folder / "done"
    script = f"trap '' TERM; touch {trapped}; until [ -e {done} ]; do sleep 0.2; done"
    client.submit(rig.QUIET | {"Resource_List.select": "host=node1"}, script.encode())
    rig.until("the start", trapped.exists)
    asker = threading.Thread(target=client.shutdown, args=[protocol.SHUTDOWN_IMMEDIATE])
    with meter.running():
        asker.start()
        rig.until("the runs to be forgotten", lambda: not mom.runs)
    done.touch()
    asker.join()
