"""Finding and ending the processes of one cluster."""

import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pbspy import linux
from pbspy.tool.host.daemons import MARK
from pbspy.tool.host.home import Home


class Process(NamedTuple):
    pid: int
    parent: int
    began: bytes  # with the pid, it tells this process from a later one


def look_up(pid: int) -> Process | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    # A process shows as a zombie while its other threads still hold its files and locks.
    has_ended = fields[0] == b"Z" and fields[17] == b"1"
    return None if has_ended else Process(pid, int(fields[1]), fields[19])


def _belongs_to(home: Home, pid: int) -> bool:
    try:
        variables = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except OSError:
        return False
    # A user's own shell may have PBS_CONF_FILE too, but no node file in this home.
    node_file = f"PBS_NODEFILE={home.path}/"
    in_job = f"PBS_CONF_FILE={home.conf_file}" in variables and any(
        v.startswith(node_file) for v in variables
    )
    return in_job or f"{MARK}={home.path}" in variables


def processes_of(home: Home) -> list[Process]:
    """Daemons, workers, supervisors, jobs and all their descendants, except the caller."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()]
    found: list[Process] = []
    others: dict[int, list[Process]] = {}
    for process in filter(None, map(look_up, pids)):
        (found if _belongs_to(home, process.pid) else others.setdefault(process.parent, [])).append(process)
    for process in found:
        found += others.pop(process.pid, [])
    return found


def send(process: Process, number: signal.Signals, patience: float = 0) -> None:
    """Signal a process if it still exists, and wait up to `patience` seconds for its end."""

    def exists() -> bool:
        now = look_up(process.pid)
        return now is not None and now.began == process.began

    linux.send_signal(process.pid, number, exists)
    linux.poll_until(lambda: not exists(), patience)


def end(processes: Iterable[Process], number: signal.Signals, patience: float) -> None:
    processes = list(processes)
    deadline = time.monotonic() + patience
    for process in processes:
        send(process, number)
    for process in processes:
        send(process, signal.SIGCONT, deadline - time.monotonic())


def kill_all(home: Home, patience: float) -> list[Process]:
    """Kill what is left of a cluster, and return whatever would not die."""
    # Freeze them first: then none forks away, and no supervisor mistakes this for its job's own end.
    frozen: set[Process] = set()
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline and (new := [p for p in processes_of(home) if p not in frozen]):
        for process in new:
            send(process, signal.SIGSTOP)
        frozen.update(new)
    end(frozen, signal.SIGKILL, patience)
    return processes_of(home) if frozen else []
