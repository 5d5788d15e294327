"""The daemons of a home: whether they run, and starting them."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from pbspy.link.locks import holder
from pbspy.tool.host.home import Home, Nodes, make_folder, scripts_folder

# In the environment of the daemons, and so of their workers and supervisors. `pbspy down` looks for it.
MARK = "PBSPY_DAEMON_OF"


class Daemon(NamedTuple):
    name: str
    command: tuple[str, ...]
    lock: Path
    logs: Path

    def pid(self) -> int | None:
        return holder(self.lock)


def _mom(home: Home, node: str) -> Daemon:
    folder = home.path if node == "node1" else home.path / "nodes" / node
    command = "pbs_mom", "--name", node, "--home", str(folder)
    return Daemon(node, command, folder / "mom_priv/mom.lock", folder / "mom_logs")


def daemons_of(home: Home, nodes: Nodes) -> list[Daemon]:
    """The server, the scheduler, and then the MOMs."""
    return [
        Daemon("server", ("pbs_server",), home.server_priv / "server.lock", home.path / "server_logs"),
        Daemon("scheduler", ("pbs_sched",), home.path / "sched_priv/sched.lock", home.path / "sched_logs"),
        *(_mom(home, node) for node in nodes.names),
    ]


def _output_file(home: Home, daemon: Daemon) -> Path:
    return home.path / "daemons" / f"{daemon.name}.out"


def start(home: Home, daemon: Daemon) -> subprocess.Popen[bytes]:
    make_folder(daemon.logs, 0o755)
    make_folder(daemon.lock.parent, 0o750)
    # PBS variables would override pbs.conf, and may come from another cluster or from a job.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PBS_")}
    environment |= {"PBS_CONF_FILE": str(home.conf_file), MARK: str(home.path)}
    environment.pop("PBSPY_LISTEN", None)
    output_file = _output_file(home, daemon)
    output_file.unlink(missing_ok=True)
    output_file.touch(0o600)
    with output_file.open("ab") as output:
        return subprocess.Popen(
            [scripts_folder() / daemon.command[0], *daemon.command[1:]],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=home.path,
            env=environment,
            umask=0o022,
            start_new_session=True,
        )


def last_words(home: Home, daemon: Daemon) -> str:
    """What the daemon printed since it was last started; of a traceback, only the error."""
    path = _output_file(home, daemon)
    lines = path.read_text(errors="replace").strip().splitlines() if path.exists() else []
    if any(line.startswith("Traceback") for line in lines):
        return f"{lines[-1]} (details in {path})"
    return "\n".join(lines[-5:])
