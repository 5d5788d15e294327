"""One event that reaches many jobs: through dependencies, an array, a routing queue or the clock."""

import random
import time

from benchmarks import rig
from benchmarks.limits.measure import Meter, scenario
from benchmarks.limits.scenarios.store import numbered, stored_jobs, waiting
from pbspy.ifl import Client, protocol
from pbspy.model.record import replace

HELD = rig.QUIET | {"Hold_Types": "u"}


def submit_many(client: Client, count: int, attributes: dict[str, str]) -> list[str]:
    return [client.submit(attributes, rig.SCRIPT) for _ in range(count)]


def submit_array(client: Client, size: int, **attributes: str) -> str:
    rig.set_server(client, max_array_size=size)
    return client.submit(HELD | {"array_indices_submitted": f"1-{size}"} | attributes, rig.SCRIPT)


def until_queued(client: Client, count: int) -> None:
    rig.until("the jobs to be queued", lambda: rig.job_counts(client)["Queued"] == count)


@scenario("Fan-out: a chain whose first job is deleted", 20_000)
def chain(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    first = last = client.submit(HELD, rig.SCRIPT)
    for _ in range(size):
        last = client.submit(rig.QUIET | {"depend": f"afterok:{last}"}, rig.SCRIPT)
    with meter.running():
        client.delete_job(first)
        rig.drain(client)


@scenario("Fan-in: the jobs that one waits for end", 50_000)
def fan_in(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    rig.set_server(client, scheduling=False)
    targets = submit_many(client, size, HELD)
    with meter.running():
        client.submit(rig.QUIET | {"depend": "afterany:" + ":".join(targets)}, rig.SCRIPT)
        client.delete_jobs(targets)
        until_queued(client, 1)


@scenario("Fan-out: subjobs with a record are altered, released and deleted", 10_000)
def subjobs(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    rig.set_server(client, scheduling=False)
    array = submit_array(client, size)
    for index in range(1, size + 1):
        client.alter_job(array.replace("[]", f"[{index}]"), {"Priority": "1"})
    with meter.running():
        client.alter_job(array, {"Resource_List.walltime": "60"})
        client.release_job(array)
        client.delete_job(array)
        rig.drain(client)


@scenario("Fan-out: an aftercorr array loses scattered partners, and then all", 10_000)
def partners(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    first = submit_array(client, size)
    submit_array(client, size, depend=f"aftercorr:{first}")
    # These break each set of indices into thousands of ranges.
    scattered = random.Random(0).sample(range(1, size + 1), size // 2)
    with meter.running():
        client.delete_jobs([first.replace("[]", f"[{index}]") for index in scattered])
        client.delete_job(first)
        rig.drain(client)


@scenario("Fan-out: jobs leave a routing queue", 20_000)
def routing(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    rig.set_server(client, scheduling=False)
    settings = {"queue_type": "route", "route_destinations": "workq", "enabled": "true"}
    client.manage(protocol.VERB_CREATE, protocol.OBJECT_QUEUE, "entry", settings)
    rig.set_server(client, default_queue="entry")
    last = submit_many(client, size, rig.QUIET)[-1]
    with meter.running():
        client.manage(protocol.VERB_SET, protocol.OBJECT_QUEUE, "entry", {"started": "true"})
        rig.until(
            "the last job to be routed",
            lambda: client.status(protocol.STATUS_JOB, last)[0].as_dict()["queue"] == "workq",
        )


@scenario("Fan-out: jobs reach their start time together", 20_000)
def waking(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    # Submitting them one by one could outlast their start time on a busy machine.
    with stored_jobs(cluster, client) as (model, jobs):
        start = int(time.time()) + 15 + size // 1000
        early = replace(waiting(model), state="W", holds="", not_before=start)
        jobs += (numbered(early, number) for number in range(1, size + 1))
    rig.set_server(client, scheduling=False)
    rig.require("jobs that still wait for their time", rig.job_counts(client)["Waiting"], size)
    time.sleep(max(0, start - time.time() - 2))
    with meter.running():
        until_queued(client, size)
