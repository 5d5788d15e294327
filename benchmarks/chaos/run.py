"""One run: the users submit, and each fault is dealt when its share of the jobs has started."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks.chaos.cluster import NODE_FAIL_REQUEUE, PATIENCE, SHARED, Cluster
from benchmarks.chaos.evidence import Blow
from benchmarks.chaos.faults import Fault, plan_faults, targets
from benchmarks.chaos.workload import SCRIPT
from tests.site.hosts import USERS, Network

USER = "alice"
BACKLOG = 60  # jobs submitted ahead of the next fault

T = TypeVar("T")


class Plan(NamedTuple):
    seed: int
    jobs: int
    faults: int
    longest_fault: float


class Stalled(Exception):
    pass


class Progress:
    """Counts the jobs and subjobs that have a start record."""

    def __init__(self, accounting: Path) -> None:
        self._accounting = accounting
        self._read: dict[Path, int] = {}
        self._started: set[bytes] = set()

    def started(self) -> int:
        for path in self._accounting.glob("[0-9]*"):
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                lines = b"".join(file.read().rpartition(b"\n")[:2])
            self._read[path] = self._read.get(path, 0) + len(lines)
            self._started.update(re.findall(rb";S;([^;]+);.* exec_host=", lines))
        return len(self._started)


def run(network: Network, plan: Plan, say: Callable[[str], None]) -> None:
    """Leaves the evidence in the network's folder."""
    cluster, folder = Cluster(network), network.folder
    faults = plan_faults(plan.seed, plan.faults, plan.jobs, "standby" in network.hosts, plan.longest_fault)
    blows, mishaps = list[Blow](), list[str]()
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    _lay_out(folder)
    with cluster.running(), _start_users(network, plan) as users:
        began = time.monotonic()
        try:
            _deal(cluster, faults, users, blows, say)
        except Stalled as stall:
            mishaps.append(str(stall))
        if complaint := users.communicate()[1].strip():
            mishaps.append(f"the users gave up: {complaint.splitlines()[-1]}")
    facts = plan._asdict() | {"node_fail_requeue": NODE_FAIL_REQUEUE, "booted": booted, "blows": blows}
    facts |= {"mishaps": [*mishaps, *cluster.crashes()], "seconds": time.monotonic() - began}
    (folder / "run.json").write_text(json.dumps(facts, indent=1))


def _lay_out(folder: Path) -> None:
    shutil.copyfile(SCRIPT, folder / SCRIPT.name)
    (folder / "output").mkdir()
    for name in "trace", "answers":
        (folder / name).touch()
    for name in "output", "trace", "answers", SCRIPT.name:
        (folder / name).chmod(0o755)
    for name in "output", "trace", "answers":
        shutil.chown(folder / name, USERS[USER])


def _start_users(network: Network, plan: Plan) -> "subprocess.Popen[str]":
    program = [sys.executable, "-m", "benchmarks.chaos.users", str(SHARED), str(plan.seed), str(plan.jobs)]
    script = f"cd {shlex.quote(str(Path(__file__).resolve().parents[2]))}; exec {shlex.join(program)}"
    command = network.hosts["login"].command(script, USER)
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def _deal(
    cluster: Cluster,
    faults: list[Fault],
    users: "subprocess.Popen[str]",
    blows: list[Blow],
    say: Callable[[str], None],
) -> None:
    """Faults overlap, but a host suffers one at a time."""
    progress, latest = Progress(cluster.folder / "accounting"), dict[str, Future[None]]()

    def strike(fault: Fault, host: str) -> None:
        began = time.time()
        fault.kind.strike(cluster, host, fault.seconds)
        blows.append(Blow(fault.kind.name, host, began, time.time(), fault.kind.destroys_runs))

    def victims(fault: Fault) -> list[str]:
        if progress.started() < fault.after:
            return []
        return [host for host in targets(cluster, fault.kind) if host not in latest or latest[host].done()]

    with ThreadPoolExecutor(len(cluster.network.hosts)) as pool:
        for number, fault in enumerate(faults, 1):
            with suppress(BrokenPipeError):
                print(fault.after + BACKLOG, file=users.stdin, flush=True)
            hosts = _wait(partial(victims, fault), f"fault {number}, after {fault.after} jobs")
            host = hosts[fault.pick % len(hosts)]
            if host in latest:
                latest[host].result()
            say(f"{number:4} at job {fault.after:5}: {fault.kind.name} ({host}, {fault.seconds:.1f} s)")
            latest[host] = pool.submit(strike, fault, host)
        for each in latest.values():
            each.result()


def _wait(condition: Callable[[], T], what: str) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Stalled(f"the cluster stalled for {PATIENCE} s before {what}")
        time.sleep(0.03)
    return value
