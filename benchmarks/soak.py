#!/usr/bin/env python3
"""Keep a cluster at mixed work, and fail if a daemon's memory or descriptors grow.

The work comes in rounds, each of which ends with no job left. Daemons are sampled between rounds, and the
last quarter is compared with the third. A burst beforehand fills the server's bounded caches.
"""

import argparse
import itertools
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import rig

from pbspy.ifl import Client, protocol
from pbspy.server import feed

# Python's allocator takes memory from the system a megabyte at a time.
SLACK_MB = 1.0
BATCH = 20


def fill_caches(cluster: rig.Cluster) -> None:
    """The largest is that of recent events, to which each of these jobs adds two. Few exist at a time."""

    def come_and_go(batch: int) -> None:
        with cluster.connect() as client:
            sizes = ({"Resource_List.mem": f"{batch * BATCH + n + 1}kb"} for n in range(BATCH))
            client.delete_jobs([client.submit({"Hold_Types": "u"} | size, rig.SCRIPT) for size in sizes])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(come_and_go, range(feed.REMEMBERED // (2 * BATCH))))


def one_round(cluster: rig.Cluster, client: Client, number: int) -> int:
    """Returns the number of jobs. Names and sizes differ each round, so a cache without a bound shows."""

    def submit(script: bytes = rig.SCRIPT, **attributes: str) -> str:
        own = {"Job_Name": f"soak{number}", "Resource_List.walltime": str(600 + number)}
        return client.submit(rig.QUIET | own | attributes, script)

    first = submit(**{"Resource_List.select": f"1:ncpus=1:mem={100 + number % 7000}mb"})
    submit(depend=f"afterok:{first}")
    submit(b"exit 3")
    submit(array_indices_submitted="1-4")
    submit(**{"Resource_List.select": "2:ncpus=1", "Resource_List.place": "scatter"})
    held, sleeper = submit(Hold_Types="u"), submit(b"sleep 500")
    too_big = submit(**{"Resource_List.select": f"1:ncpus={100 + number}"})
    client.alter_job(held, {"Priority": "5"})
    client.release_job(held)
    rig.until("a job to start", lambda: state_of(client, sleeper) == "R", 0.05)
    client.status(protocol.STATUS_NODE)
    client.status(protocol.STATUS_JOB)
    if number % 10 == 0:
        cluster.run("qstat", "-xf")
        client.call("why", json.dumps({"job": too_big}))
    client.delete_jobs([sleeper, too_big])
    rig.drain(client, 0.05)
    return 11


def state_of(client: Client, job_id: str) -> str:
    return client.status(protocol.STATUS_JOB, job_id, ["job_state"])[0].as_dict()["job_state"]


def report(daemon: str, samples: list[rig.Usage]) -> bool:
    """Returns whether it grew."""
    ends = [len(samples) * quarter // 4 for quarter in range(5)]
    quarters = [samples[start:end] for start, end in itertools.pairwise(ends)]
    memory = [statistics.median(sample.rss_mb for sample in quarter) for quarter in quarters]
    descriptors = [statistics.median_low(sample.descriptors for sample in quarter) for quarter in quarters]
    grew = memory[3] > memory[2] + SLACK_MB or descriptors[3] > max(descriptors[:3])
    shown = ", ".join(f"{mb:.1f}" for mb in memory), ", ".join(map(str, descriptors))
    print(rig.markdown_row(daemon, *shown, "GREW" if grew else "steady"))
    return grew


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--pause", type=float, default=0.5, metavar="SECONDS", help="between rounds")
    options = parser.parse_args()
    samples: list[dict[str, rig.Usage]] = []
    jobs = 0
    with rig.cluster("--nodes", 2, "--ncpus", 4, "--mem", "8gb") as cluster:
        with cluster.connect() as client:
            rig.set_server(client, job_history_enable=True, job_history_duration=60)
        fill_caches(cluster)
        pids, deadline = cluster.pids(), time.monotonic() + 60 * options.minutes
        while time.monotonic() < deadline or len(samples) < 4:
            with cluster.connect() as client:
                jobs += one_round(cluster, client, len(samples))
            time.sleep(options.pause)
            samples.append({daemon: rig.usage_of(pid) for daemon, pid in pids.items()})
    print(f"{jobs} jobs in {len(samples)} rounds; medians of each quarter\n")
    print("| Daemon | RSS, MB | Descriptors | |\n|---|---|---|---|")
    grown = [daemon for daemon in pids if report(daemon, [sample[daemon] for sample in samples])]
    sys.exit(f"grew: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    main()
