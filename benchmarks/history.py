#!/usr/bin/env python3
"""`pbspy history` on a million finished jobs, and what it costs other clients meanwhile.

It starts a cluster of its own, and fills its store with copies of one real job, spread over ten days.
"""

import argparse
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import msgspec

from pbspy.model.record import replace
from pbspy.server.commits.archive import decode_job
from pbspy.server.core.state import Numbers
from pbspy.server.store import NO_INDEX, Batch, Finished, open_store
from pbspy.tool.host.home import Home

SPAN = 10 * 86400
QUERIES = (
    "--since 7d",
    "--since 7d --failed",
    "--since 7d -u user7",
    "--since 7d -P project3 -q workq",
    "--until 9d",
)


def fill(home: Path, url: str | None, count: int) -> None:
    with closing(open_store(home / "server_priv", url)) as store:
        model, now = decode_job(store.history((-1, NO_INDEX), 1, subjobs=False)[0][1]), int(time.time())
        for first in range(0, count, 5000):
            batch = Batch()
            for at in range(first, min(count, first + 5000)):
                number, ended, status = 10**7 + at, now - SPAN + SPAN * at // count, int(at % 50 == 0)
                job = replace(
                    model, id=f"{number}.{model.server}", number=number, ended=ended, exit_status=status
                )
                job = replace(job, owner=f"user{at % 200}", project=f"project{at % 20}")
                body = msgspec.msgpack.encode(job)
                batch.history[job.key] = Finished(job.owner, job.project, job.queue, ended, status, body)
            store.commit(batch)
        numbers = Numbers(reserved=10**7 + count)
        store.commit(Batch({("numbers", numbers.name): msgspec.msgpack.encode(numbers)}))


def first_page(query: str) -> float:
    """From starting the command to its first row."""
    began = time.perf_counter()
    with subprocess.Popen(["pbspy", "history", *query.split()], stdout=subprocess.PIPE) as command:
        assert command.stdout and command.stdout.readline() and command.stdout.readline()
        command.kill()
        return time.perf_counter() - began


def latency(action: Callable[[], object], seconds: float) -> str:
    times, until = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < until:
        action()
        times.append(1000 * (time.perf_counter() - began))
        time.sleep(0.005)
    return f"median {statistics.median(times):.1f} ms, p99 {statistics.quantiles(times, n=100)[-1]:.1f} ms"


def others(home: Path, when: str) -> None:
    with Home(home).connect(60) as client:
        print(f"server status, {when}: {latency(client.status_server, 2)}")
        print(f"submission, {when}: {latency(lambda: client.submit({'Hold_Types': 'u'}, b'true'), 2)}")


def measure(home: Path) -> None:
    for query in QUERIES:
        print(f"first page of {query}: {statistics.median(first_page(query) for _ in range(5)):.2f} s")
    others(home, "alone")
    began = time.perf_counter()
    with subprocess.Popen(["pbspy", "history", "--totals"], stdout=subprocess.DEVNULL):
        others(home, "while all of the history is read")
    print(f"totals over all of it: {time.perf_counter() - began:.0f} s")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--db", metavar="URL", help="an empty PostgreSQL database, in place of SQLite")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "pbs")
        os.environ["PBS_CONF_FILE"] = str(home / "pbs.conf")

        def pbspy(*words: str) -> None:
            subprocess.run(["pbspy", *words, "--home", str(home)], check=True, stdout=subprocess.DEVNULL)

        pbspy("up", "--port", "0", *(["--db", options.db] if options.db else []))
        try:
            subprocess.run(["qsub", "-z", "-W", "block=true", "--", "true"], check=True, cwd=folder)
            pbspy("down")
            fill(home, options.db, options.jobs)
            pbspy("up")
            measure(home)
        finally:
            pbspy("down")


if __name__ == "__main__":
    main()
