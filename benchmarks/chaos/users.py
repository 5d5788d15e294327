"""The cluster's users: a process that submits the workload, watches usage, and writes down each answer.

Each line of its standard input says how many jobs may have been submitted by now. At the end of the input
it submits the rest, waits for the queue to drain and lists the history.
"""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from benchmarks.chaos.workload import Job, plan_jobs, request_for
from pbspy.ifl import Client, Outage, connect

SUBMITTERS = 3
PATIENCE = 180
_WATCHED = ["run_count", "resources_used.walltime", "resources_used.cput", "resources_used.mem"]
_FINAL = ["job_state", "Exit_status", "comment"]

T = TypeVar("T")


class Users:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._journal = (folder / "answers").open("ab", buffering=0)
        self._local = threading.local()
        self.done = threading.Event()

    def submit(self, job: Job) -> None:
        def attempt(client: Client) -> None:
            try:
                job_id = client.submit(*request_for(job, self._folder), patience=PATIENCE)
            except Outage as outage:
                if "may have been accepted" not in outage.reason:
                    raise
                self._write("unsure", job.name)
            else:
                self._write("acknowledged", job.name, job_id)

        self._through_outages(attempt)

    def watch_usage(self) -> None:
        while not self.done.wait(0.5):
            for row in self._through_outages(partial(_table, names=_WATCHED, letters="")):
                if row[2]:
                    self._write("usage", *row)

    def wait_for_drain(self) -> None:
        """Gives up once nothing has ended for a long time. The checks then name what is left."""
        left, deadline = -1, 0.0
        while left and (left < 0 or time.monotonic() < deadline):
            time.sleep(0.3)
            found = len(self._through_outages(partial(_table, names=["job_state"], letters="t")))
            if found != left:
                left, deadline = found, time.monotonic() + PATIENCE

    def list_history(self) -> None:
        for row in self._through_outages(partial(_table, names=_FINAL, letters="xt")):
            self._write("final", *row)

    def _through_outages(self, request: Callable[[Client], T]) -> T:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                if not hasattr(self._local, "client"):
                    self._local.client = connect(timeout=60)
                return request(self._local.client)
            except Outage:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def _write(self, *words: str) -> None:
        self._journal.write(json.dumps(words).encode() + b"\n")


def _table(client: Client, names: list[str], letters: str) -> list[list[str]]:
    cells = [cell for part in client.job_columns("", names, letters) for cell in part]
    return [cells[start : start + len(names) + 1] for start in range(0, len(cells), len(names) + 1)]


def _as_allowed(jobs: list[Job]) -> Iterator[Job]:
    given = allowed = 0
    for job in jobs:
        while given >= allowed and (line := sys.stdin.readline()):
            allowed = int(line)
        given += job.size
        yield job


def main(folder: Path, seed: int, count: int) -> None:
    users = Users(folder)
    with ThreadPoolExecutor(1) as watcher, ThreadPoolExecutor(SUBMITTERS) as submitters:
        watching = watcher.submit(users.watch_usage)
        try:
            list(submitters.map(users.submit, _as_allowed(plan_jobs(seed, count))))
            users.wait_for_drain()
            users.list_history()
        finally:
            users.done.set()
        watching.result()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
