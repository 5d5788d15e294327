"""The scheduler's link, and the calls that explain or sum up a cluster."""

import json
import os
import signal
from contextlib import closing

import msgspec

from benchmarks import rig
from benchmarks.limits.measure import Meter, scenario
from pbspy.ifl import Client, protocol
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.server.core.state import Numbers
from pbspy.server.store import Batch, open_store

TOO_BIG = rig.QUIET | {"Resource_List.select": "1:ncpus=99"}


def _fill(cluster: rig.Cluster, *, jobs: int = 0, nodes: int = 0) -> str:
    """Put copies of a job that cannot run, and of a node, into the store. Returns the last job."""
    with cluster.connect() as client:
        client.submit(TOO_BIG, rig.SCRIPT)
    cluster.down()
    encode, batch = msgspec.msgpack.encode, Batch()
    with closing(open_store(cluster.home.server_priv, None)) as store:
        bodies = {kind: body for kind, _, body in store.load()}
        job = msgspec.msgpack.decode(bodies["job"], type=Job)
        node = msgspec.msgpack.decode(bodies["node"], type=Node)
        for number in range(1, jobs):
            job = replace(job, id=f"{number}.{job.server}", number=number, rank=job.rank + 1)
            batch.records["job", job.id] = encode(job)
            batch.scripts[number] = rig.SCRIPT
        for position in range(1, nodes):
            name = f"v{position}"
            available = node.available | {"host": name, "vnode": name}
            batch.records["node", name] = encode(
                replace(node, name=name, position=position, available=available)
            )
        batch.records["numbers", Numbers().name] = encode(Numbers(reserved=jobs + 1))
        store.commit(batch)
    cluster.up()
    return job.id


def _await_comment(client: Client, job: str, words: str) -> None:
    def comment() -> str:
        return client.status(protocol.STATUS_JOB, job, ["comment"])[0].as_dict().get("comment", "")

    rig.until(f"the comment {words!r}", lambda: words in comment(), pause=0.2)


def _await_a_cycle(client: Client) -> None:
    """The first comment of a new job comes after all else that the scheduler has to say."""
    _await_comment(client, client.submit(TOO_BIG, rig.SCRIPT), "ncpus")


@scenario("Jobs, and a tenth as many nodes, when the scheduler connects", 200_000)
def scheduler_connects(cluster: rig.Cluster, _: Client, size: int, meter: Meter) -> None:
    _fill(cluster, jobs=size, nodes=size // 10)
    with cluster.connect() as client:
        _await_a_cycle(client)
        with meter.running():
            (cluster.home.path / "sched_priv/plugins/new.py").touch()
            os.kill(cluster.pids()["scheduler"], signal.SIGHUP)
            _await_a_cycle(client)


@scenario("Jobs whose eligible time one reason of the scheduler stops", 200_000)
def one_reason_for_all(cluster: rig.Cluster, _: Client, size: int, meter: Meter) -> None:
    last = _fill(cluster, jobs=size)
    with cluster.connect() as client:
        _await_a_cycle(client)
        with meter.running():
            rig.set_server(client, max_user_run=0)
            _await_comment(client, last, "limit")
        rig.set_server(client, eligible_time_enable=True)
        _await_comment(client, client.submit(TOO_BIG, rig.SCRIPT), "limit")
        with meter.running():
            client.manage(protocol.VERB_UNSET, protocol.OBJECT_SERVER, "", {"max_user_run": ""})
            _await_a_cycle(client)
            _await_a_cycle(client)


@scenario("Nodes, for health, metrics and overview", 20_000)
def summaries(cluster: rig.Cluster, _: Client, size: int, meter: Meter) -> None:
    _fill(cluster, nodes=size)
    with cluster.connect() as client:
        _await_a_cycle(client)
        with meter.running():
            client.call("health")
            client.call("metrics")
            client.call("overview", json.dumps({"nodes": 2000}))


@scenario("Bytes of select, for why", 65_536)
def why_with_many_chunks(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    select = "+".join(f"ncpus=1:mem={number}mb" for number in range(1, size // 19))
    _ask_why(client, meter, {"Resource_List.select": select})


@scenario("Bytes of a job's list, for why", 1 << 20)
def why_with_a_long_list(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    users = ",".join(f"u{number:07}@elsewhere" for number in range(size // 20))
    _ask_why(client, meter, {"User_List": users})


@scenario("Dependencies of one job, for why", 50_000)
def why_with_many_dependencies(cluster: rig.Cluster, _: Client, size: int, meter: Meter) -> None:
    _fill(cluster, jobs=size)
    with cluster.connect() as client:
        _ask_why(client, meter, {"depend": "afterok:" + ":".join(map(str, range(size)))})


def _ask_why(client: Client, meter: Meter, attributes: dict[str, str]) -> None:
    job = client.submit(TOO_BIG | attributes, rig.SCRIPT)
    _await_a_cycle(client)
    with meter.running():
        client.call("why", json.dumps({"job": job}))
