"""Jobs that wait for other jobs."""

from benchmarks import rig
from benchmarks.limits.measure import Meter, scenario
from pbspy.ifl import Client

HELD = rig.QUIET | {"Hold_Types": "u"}


@scenario("Dependants of a job that fails", 20_000)
def failure_with_dependants(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    first = client.submit(HELD, b"exit 1")
    for _ in range(size):
        client.submit(rig.QUIET | {"depend": f"afterok:{first}"}, rig.SCRIPT)
    with meter.running():
        client.release_job(first)
        rig.drain(client)
