#!/usr/bin/env python3
"""Submit and delete arrays of a thousand and of a million subjobs, with the commands.

Scheduling is on. Each array is deleted once its first subjobs run, and the time ends when it is gone.
"""

import statistics

import rig
from pbsbench import timed

CPUS, REPEATS = 4, 5


def submit_and_delete(cluster: rig.Cluster, subjobs: int) -> tuple[float, float]:
    ids = []
    qsub = "qsub", "-j", "oe", "-o", "/dev/null", "-J", f"1-{subjobs}", "--", "/bin/sleep", 600
    submitting = timed(lambda: ids.append(cluster.run(*qsub).strip()))
    with cluster.connect() as client:

        def running() -> bool:
            [[array]] = filter(None, client.status_jobs(ids[0], ["array_state_count"]))
            return f"Running:{CPUS}" in array.as_dict()["array_state_count"]

        rig.until("subjobs to start", running)
        return submitting, timed(cluster.run, "qdel", ids[0]) + timed(rig.drain, client, 0.002)


def main() -> None:
    print("| Subjobs | qsub | qdel | Server's peak RSS | Scheduler's |\n|---|---|---|---|---|")
    with rig.cluster("--ncpus", CPUS) as cluster:
        cluster.run("qmgr", "-c", "set server max_array_size = 1000000")
        for subjobs in 1000, 1_000_000:
            trials = [submit_and_delete(cluster, subjobs) for _ in range(REPEATS)]
            times = [f"{1000 * statistics.median(column):.0f} ms" for column in zip(*trials, strict=True)]
            memory = [f"{cluster.usage(daemon).peak_mb:.1f} MB" for daemon in ("server", "scheduler")]
            print(rig.markdown_row(f"{subjobs:,}", *times, *memory))


if __name__ == "__main__":
    main()
