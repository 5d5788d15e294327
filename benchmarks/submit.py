#!/usr/bin/env python3
"""Submissions a second to pbspy, through `pbspy.ifl` and through OpenPBS's own qsub, on each store.

Scheduling is off, as in pbsbench's `submit`. Each job is durable before its id is returned.
"""

import argparse
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import rig

from pbspy.tool.host.home import Home


def submit_many(home: Home, jobs: int) -> None:
    with home.connect(600) as client:
        for _ in range(jobs):
            client.submit(rig.QUIET, rig.SCRIPT)


def queued(cluster: rig.Cluster) -> int:
    with cluster.connect() as client:
        rig.set_server(client, scheduling=False)
        return rig.job_counts(client)["Queued"]


def through_api(cluster: rig.Cluster, clients: int, jobs: int) -> float:
    """Each client is a process with one connection, and waits for each id."""
    each = jobs // clients
    with ProcessPoolExecutor(clients) as pool:
        before = queued(cluster)
        began = time.perf_counter()
        list(pool.map(submit_many, [cluster.home] * clients, [each] * clients))
        took = time.perf_counter() - began
    rig.require("jobs queued", queued(cluster) - before, each * clients)
    return each * clients / took


def through_stock_qsub(cluster: rig.Cluster, installed: Path, clients: int, jobs: int) -> float:
    script = cluster.folder / "job.sh"
    script.write_bytes(rig.SCRIPT)
    # qsub leaves a background process that holds its connection, and finds it through PBS_TMPDIR.
    env = cluster.env | {"PBS_EXEC": str(installed), "PBS_TMPDIR": str(cluster.folder)}

    def qsub(_: int) -> None:
        argv = [installed / "bin/qsub", "-j", "oe", "-o", "/dev/null", script]
        subprocess.run(argv, env=env, cwd=cluster.folder, check=True, stdout=subprocess.DEVNULL)

    queued(cluster)
    qsub(0)
    before = queued(cluster)
    with ThreadPoolExecutor(clients) as pool:
        began = time.perf_counter()
        list(pool.map(qsub, range(jobs)))
        took = time.perf_counter() - began
    rig.require("jobs queued", queued(cluster) - before, jobs)
    return jobs / took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--jobs", type=int, default=10000, help="through the API; a tenth as many through qsub")
    add("--pbs-exec", type=Path, metavar="DIR", help="an installed OpenPBS, such as /opt/pbs")
    add("--postgres", type=Path, metavar="DIR", help="the folder of initdb and pg_ctl")
    options = parser.parse_args()
    print("| Jobs/s | API, 1 client | API, 8 | Stock qsub, 1 | Stock qsub, 8 |\n|---|---|---|---|---|")
    for store in ["SQLite", "PostgreSQL"] if options.postgres else ["SQLite"]:
        with ExitStack() as stack:
            flags = [] if store == "SQLite" else ["--db", stack.enter_context(rig.postgres(options.postgres))]
            cluster = stack.enter_context(rig.cluster(*flags))
            rates = [f"{through_api(cluster, clients, options.jobs):,.0f}" for clients in (1, 8)]
            for clients in 1, 8:
                stock = options.pbs_exec
                rate = stock and through_stock_qsub(cluster, stock, clients, options.jobs // 10)
                rates.append(f"{rate:,.0f}" if rate else "-")
            print(rig.markdown_row(store, *rates))


if __name__ == "__main__":
    main()
