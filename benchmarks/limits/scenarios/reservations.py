"""Many reservations, long rules, large ones, and those with many jobs."""

import time
from collections.abc import Mapping

from benchmarks import rig
from benchmarks.limits.measure import Meter, scenario
from pbspy.ifl import Client, protocol

HOUR = 3600


def reserve(client: Client, start: int, select: str, more: Mapping[str, str] = {}) -> str:
    """For ten minutes, from `start` seconds after now."""
    times = {"reserve_start": str(int(time.time()) + start), "reserve_duration": "600"}
    answer = client.submit_reservation(
        {**times, "Resource_List.select": select, "interactive": "600", **more}
    )
    name, verdict = answer.split()
    rig.require(f"the verdict on {name}", verdict, "CONFIRMED")
    return name


def hourly(count: int) -> dict[str, str]:
    return {"reserve_rrule": f"FREQ=HOURLY;COUNT={count}", "reserve_timezone": "UTC"}


def use_the_calendar(client: Client, count: int) -> None:
    """List it, and run a job whose walltime reaches over all of it."""
    rig.require("reservations", len(client.status(protocol.STATUS_RESV, "", [])), count)
    client.submit(rig.QUIET, rig.SCRIPT)
    rig.drain(client)


@scenario("Reservations of one user", 1_000)
def many_reservations(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with meter.running():
        names = [reserve(client, HOUR * (1 + at), "1:ncpus=1") for at in range(size)]
        use_the_calendar(client, size)
        for name in names:
            client.delete_reservation(name)


@scenario("Reservations: occurrences of one user, in two rules", 20_000)
def many_occurrences(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with meter.running():
        names = [reserve(client, HOUR, "1:ncpus=1", hourly(size // 2)) for _ in range(2)]
        use_the_calendar(client, 2)
        for name in names:
            client.alter_reservation(name, {"reserve_duration": "900", "interactive": "600"})
            client.alter_reservation(name, {}, "skip")
            client.delete_reservation(name)


@scenario("Reservations: chunks of one user, in two of them", 200_000)
def many_chunks(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with meter.running():
        names = [reserve(client, HOUR, f"{size // 2}:ncpus=0:mem=1kb") for _ in range(2)]
        use_the_calendar(client, 2)
        for name in names:
            client.alter_reservation(name, {"reserve_duration": "900", "interactive": "600"})
            client.delete_reservation(name)


@scenario("Reservations: waiting jobs of one that is deleted", 20_000)
def many_jobs(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    name = reserve(client, HOUR, "1:ncpus=1")
    for _ in range(size):
        client.submit(rig.QUIET | {"Mail_Points": "n"}, rig.SCRIPT, name.partition(".")[0])
    with meter.running():
        client.delete_reservation(name)
        rig.drain(client)
