"""What a request costs everybody else.

A bystander keeps greeting the server, and calling at the MOM's task port. Neither waits for a commit, so
the longest wait for an answer is the longest stall of the loop. So that other programs' load does not count,
the time in which the daemon's threads or the bystander only waited for a core is taken off.
"""

import multiprocessing
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from benchmarks import rig
from pbspy.ifl import Client, channel

PAUSE = 0.01


@dataclass
class Cost:
    server_stall: float = 0
    mom_stall: float = 0
    cpu: float = 0  # of the server and the MOM together


class Meter:
    """Only what a scenario does `with meter.running():` counts. It may do that several times."""

    def __init__(self, cluster: rig.Cluster) -> None:
        self._cluster = cluster
        self.cost = Cost()

    @contextmanager
    def running(self) -> Iterator[None]:
        home, pids = self._cluster.home.path, self._cluster.pids()
        server, mom = pids["server"], pids["node1"]
        before = _cpu_seconds(server) + _cpu_seconds(mom)
        with _bystander(server, partial(_greeter, home)) as of_server:
            with _bystander(mom, partial(_knocker, home)) as of_mom:
                yield
                self.cost.mom_stall = max(self.cost.mom_stall, of_mom())
            self.cost.server_stall = max(self.cost.server_stall, of_server())
        self.cost.cpu += _cpu_seconds(server) + _cpu_seconds(mom) - before


Run = Callable[[rig.Cluster, Client, int, Meter], None]


class Scenario(NamedTuple):
    title: str
    limit: int
    run: Run


SCENARIOS: list[Scenario] = []


def scenario(title: str, limit: int) -> Callable[[Run], Run]:
    """The function gets a new cluster with one node of 4 cpus, a manager's client, a size and a meter."""

    def register(run: Run) -> Run:
        SCENARIOS.append(Scenario(title, limit, run))
        return run

    return register


def until_resting(cluster: rig.Cluster) -> None:
    """Not while the meter runs, whose bystander keeps the server awake."""

    def is_resting() -> bool:
        before = cluster.usage("server").cpu_s
        time.sleep(2)
        return cluster.usage("server").cpu_s - before < 0.05

    rig.until("the server to rest", is_resting, pause=0)


def _cpu_seconds(pid: int) -> float:
    # The clock of a whole process, as clock_getcpuclockid(3) names it.
    return time.clock_gettime((~pid << 3) | 2)


class ThreadTimes(NamedTuple):
    running: float
    queued: float  # for a core


def _thread_times(pid: int) -> dict[int, ThreadTimes]:
    found = {}
    for thread in os.listdir(f"/proc/{pid}/task"):
        with suppress(OSError), open(f"/proc/{pid}/task/{thread}/schedstat", "rb", buffering=0) as file:
            running, queued, _ = file.read().split()
            found[int(thread)] = ThreadTimes(int(running) / 1e9, int(queued) / 1e9)
    return found


def _stall_during(ask: Callable[[], object], pid: int) -> float:
    own = os.getpid()
    own_before, before, began = _thread_times(own)[own], _thread_times(pid), time.monotonic()
    ask()
    waited, after, own_after = time.monotonic() - began, _thread_times(pid), _thread_times(own)[own]
    # Any thread counts, since one that waits for a core may hold the interpreter's lock.
    new = ThreadTimes(0, 0)
    queued = sum(times.queued - before.get(thread, new).queued for thread, times in after.items())
    # Threads that wait together are counted twice, but what the loop has computed is a stall in any case.
    computed = after[pid].running - before[pid].running
    return max(waited - queued, min(computed, waited)) - (own_after.queued - own_before.queued)


def _greeter(home: Path) -> Callable[[], object]:
    return partial(channel.greet, channel.open_unix(str(home), "server.sock", None), "bystander")


def _knocker(home: Path) -> Callable[[], object]:
    port = int((home / "aux/.tm_port").read_text())

    def knock() -> None:
        with socket.create_connection(("127.0.0.1", port)) as caller:
            caller.shutdown(socket.SHUT_WR)
            caller.recv(1)

    return knock


def _stand_by(pid: int, prepare: Callable[[], Callable[[], object]], parent: Connection) -> None:
    ask, longest = prepare(), 0.0
    parent.send(None)
    while not parent.poll(PAUSE):
        longest = max(longest, _stall_during(ask, pid))
    parent.send(longest)


@contextmanager
def _bystander(pid: int, prepare: Callable[[], Callable[[], object]]) -> Iterator[Callable[[], float]]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_stand_by, args=(pid, prepare, theirs))
    process.start()
    theirs.close()

    def longest_wait() -> float:
        ours.send(None)
        return float(ours.recv())

    try:
        ours.recv()
        yield longest_wait
    finally:
        process.kill()
        process.join()
