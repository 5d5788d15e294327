#!/usr/bin/env python3
"""pbsbench's workloads at its full size and at ten times that, with a history of finished jobs.

Ten times the size is 100,000 queued jobs, 20,000 nodes and 1,000,000 finished jobs. To save time the backlog
comes through `pbspy.ifl`, and the history is one real job's record, written to the store under many numbers.
"""

import argparse
import os
import shlex
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing

import msgspec
import pbsbench
import rig

from pbspy.ifl import Client
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.server.core.state import Numbers
from pbspy.server.store import NO_INDEX, Batch, Finished, open_store

WORKLOADS = ("qstat", "restart", "cycle", "resv", "qdel")
FINISHED_PER_QUEUED = 10
ROWS_AT_ONCE = 10_000


class Bench(pbsbench.Bench):
    def __init__(self, cluster: rig.Cluster, options: argparse.Namespace, undo: ExitStack) -> None:
        self._cluster, self._clients = cluster, dict[int, Client]()
        super().__init__(options, undo)

    def qsub(self, *args: str, queue: str = pbsbench.RUN, out: object = None) -> str:
        if queue != pbsbench.WAIT or args[-1] != self.quick:
            return super().qsub(*args, queue=queue, out=out)
        if (thread := threading.get_ident()) not in self._clients:
            self._clients[thread] = self.undo.enter_context(self._cluster.connect())
        asked = dict(f"Resource_List.{word}".split("=", 1) for word in args[1:-1:2])
        # The number alone, so that all the ids fit on qdel's command line.
        return self._clients[thread].submit(rig.QUIET | asked, rig.SCRIPT, queue).partition(".")[0]

    def history(self, finished: int) -> None:
        queries = {
            "one": ("qstat", "-xf", str(finished // 2)),
            "page": ("pbspy", "history", "--since", "30d", "--limit", "50"),
        }
        for name, argv in queries.items():
            with self.measure(f"history.{name}") as figures:
                figures |= pbsbench.spread([pbsbench.timed(self.run, *argv) for _ in range(3)])


def fill_history(cluster: rig.Cluster, count: int) -> None:
    with cluster.connect() as client:
        rig.set_server(client, job_history_enable=True)
        client.wait(client.submit(rig.QUIET, rig.SCRIPT))
    cluster.down()
    encode, began = msgspec.msgpack.encode, int(time.time()) - count
    with closing(open_store(cluster.home.server_priv, None)) as store:
        [(_, body)] = store.history((-1, NO_INDEX), 1, subjobs=False)
        model = msgspec.msgpack.decode(body, type=Job)
        server = model.id.partition(".")[2]
        for first in range(0, count, ROWS_AT_ONCE):
            batch = Batch()
            for number in range(first, min(count, first + ROWS_AT_ONCE)):
                job = replace(model, id=f"{number}.{server}", number=number, ended=began + number)
                row = Finished(job.owner, job.project, job.queue, began + number, 0, encode(job))
                batch.history[job.key], batch.scripts[number] = row, rig.SCRIPT
            store.commit(batch)
        store.commit(Batch(records={("numbers", Numbers().name): encode(Numbers(reserved=count))}))
    cluster.up()


def summary(results: dict[str, pbsbench.Figures]) -> Iterator[tuple[str, float]]:
    for name, figures in results.items():
        yield f"`{name}`, ms", figures.get("median_ms") or 1000 * figures["wall_s"]
    waits = [figures["bystander"]["max_ms"] for figures in results.values() if "bystander" in figures]
    yield "Worst wait of a bystander, ms", max(waits)
    for daemon in "pbs_server", "pbs_sched":
        yield f"Largest RSS of `{daemon}`, MB", max(row["daemon_rss_mb"][daemon] for row in results.values())


def measure(factor: float) -> dict[str, float]:
    full = pbsbench.SIZES["full"]
    backlog, nodes = int(full.backlog * factor), int(full.nodes * factor)
    pbsbench.SIZES["scaled"] = pbsbench.Size(full.repeats, full.jobs, backlog, nodes, full.daily, full.hourly)
    with rig.cluster() as cluster, ExitStack() as undo:
        fill_history(cluster, FINISHED_PER_QUEUED * backlog)
        cluster.configure_scheduler("strict_ordering: true all")
        os.environ.clear()
        os.environ.update(cluster.env)
        options = argparse.Namespace(
            size="scaled",
            workdir=cluster.folder,
            admin_prefix="",
            make_nodes=f"{shlex.quote(str(rig.HERE / 'make_nodes'))} {{n}}",
            restart=cluster.restart_command(),
            daemons=rig.DAEMONS,
            timeout=600,
        )
        bench = Bench(cluster, options, undo)
        bench.history(FINISHED_PER_QUEUED * backlog)
        for workload in WORKLOADS:
            getattr(bench, workload)()
    return dict(summary(bench.results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", type=float, default=1, help="the smaller size, as a multiple of the full")
    base = parser.parse_args().base
    try:
        usual, tenfold = measure(base), measure(10 * base)
    except pbsbench.BenchError as error:
        sys.exit(str(error))
    print("| Row | Usual size | Ten times | Growth | |\n|---|---|---|---|---|")
    for name, small in usual.items():
        growth, most = tenfold[name] / small, 2 if "cycle.new_job" in name else 12
        verdict = "met" if growth <= most else "**missed**"
        print(rig.markdown_row(name, f"{small:,.0f}", f"{tenfold[name]:,.0f}", f"{growth:.1f}", verdict))


if __name__ == "__main__":
    main()
