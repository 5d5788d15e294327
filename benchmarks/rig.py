"""What the benchmarks share: throw-away clusters and databases, and what their daemons use."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pbspy.ifl import Client, protocol
from pbspy.tool.host.daemons import daemons_of
from pbspy.tool.host.home import Home

HERE = Path(__file__).resolve().parent
SCRIPTS = Path(sysconfig.get_path("scripts"))
# For pbsbench's --daemons, so that another installation's are left out.
DAEMONS = f"(?<={re.escape(str(SCRIPTS))}/)pbs_(server|sched|mom)"
QUIET = {"Output_Path": "localhost:/dev/null", "Join_Path": "oe"}
SCRIPT = b"#!/bin/sh\n/bin/true && echo ok\n"


class Usage(NamedTuple):
    rss_mb: float
    peak_mb: float
    descriptors: int
    cpu_s: float


def usage_of(pid: int) -> Usage:
    proc = Path(f"/proc/{pid}")
    sizes = dict(re.findall(r"(Vm\w+):\s+(\d+)", (proc / "status").read_text()))
    ticks = sum(map(int, (proc / "stat").read_text().rpartition(")")[2].split()[11:13]))
    return Usage(
        int(sizes["VmRSS"]) / 1024,
        int(sizes["VmHWM"]) / 1024,
        len(os.listdir(proc / "fd")),
        ticks / os.sysconf("SC_CLK_TCK"),
    )


def until(what: str, done: Callable[[], object], pause: float = 0.02, patience: float = 600) -> None:
    deadline = time.monotonic() + patience
    while not done():
        if time.monotonic() > deadline:
            sys.exit(f"timed out waiting for {what}")
        time.sleep(pause)


def require(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        sys.exit(f"{what}: got {got}, wanted {wanted}")


def job_counts(client: Client) -> dict[str, int]:
    """Unfinished jobs by state."""
    text = client.status_server(["state_count"]).as_dict()["state_count"]
    return {state: int(count) for state, count in re.findall(r"(\w+):(\d+)", text)}


def drain(client: Client, pause: float = 0.02) -> None:
    until("the jobs to end", lambda: not any(job_counts(client).values()), pause)


def set_server(client: Client, **values: object) -> None:
    settings = {name: str(value) for name, value in values.items()}
    client.manage(protocol.VERB_SET, protocol.OBJECT_SERVER, "", settings)


def markdown_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder, self.home = folder, Home(folder / "pbs")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PBS_")}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.env |= {"PBS_CONF_FILE": str(self.home.conf_file), "PATH": f"{SCRIPTS}:{os.environ['PATH']}"}

    def run(self, *argv: object) -> str:
        return subprocess.check_output(list(map(str, argv)), env=self.env, cwd=self.folder, text=True)

    def up(self, *options: object) -> None:
        self.run("pbspy", "up", "--home", self.home.path, *options)

    def down(self) -> None:
        self.run("pbspy", "down", "--home", self.home.path)

    def connect(self) -> Client:
        return self.home.connect(600)

    def pids(self) -> dict[str, int]:
        """Of those that run: `server`, `scheduler`, `node1`..."""
        daemons = daemons_of(self.home, self.home.settings().wanted)
        return {daemon.name: pid for daemon in daemons if (pid := daemon.pid())}

    def usage(self, daemon: str) -> Usage:
        return usage_of(self.pids()[daemon])

    def configure_scheduler(self, line: str) -> None:
        with (self.home.path / "sched_priv/sched_config").open("a") as config:
            print(line, file=config)
        os.kill(self.pids()["scheduler"], signal.SIGHUP)

    def restart_command(self) -> str:
        """For a shell. It stops the server, waits until its lock is free, and starts it."""
        lock = self.home.server_priv / "server.lock"
        return f"kill $(cat {lock}) && flock {lock} true && pbspy up --home {self.home.path}"


@contextmanager
def scratch() -> Iterator[Path]:
    """Under TMPDIR, which must be on a real disk for commits to cost what they should."""
    with tempfile.TemporaryDirectory(prefix="pbspy-bench.") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@contextmanager
def cluster(*options: object) -> Iterator[Cluster]:
    """`options` are those of `pbspy up`."""
    with scratch() as folder:
        made = Cluster(folder)
        made.up("--port", 0, *options)
        try:
            yield made
        finally:
            made.down()


@contextmanager
def postgres(binaries: Path) -> Iterator[str]:
    """The URL of a new server with default settings, so with fsync. Not for root."""
    with scratch() as folder:

        def run(program: str, *arguments: object) -> None:
            argv = [binaries / program, "-D", folder / "data", *arguments]
            subprocess.run(list(map(str, argv)), cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "pbspy", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "start", "-w", "-l", folder / "log", "-o", f"-k {folder} -c listen_addresses=")
        try:
            yield f"postgresql://pbspy@/postgres?host={folder}"
        finally:
            run("pg_ctl", "stop", "-w", "-m", "immediate")
