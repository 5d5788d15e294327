"""`pbspy down`: take the running jobs off the nodes, stop the daemons, and leave no process behind."""

import argparse
import signal
import time
from contextlib import suppress

from pbspy.ifl import Client, Outage, PbsError, protocol
from pbspy.tool.failure import SubcommandFailure
from pbspy.tool.host.daemons import Daemon, daemons_of
from pbspy.tool.host.home import Home, add_home_option, find_home
from pbspy.tool.host.processes import end, kill_all, look_up

_PATIENCE = 15  # longer than the default kill_delay
_POLL_INTERVAL = 0.05


def _stop(daemons: list[Daemon]) -> None:
    for number in signal.SIGTERM, signal.SIGKILL:
        pids = filter(None, (daemon.pid() for daemon in daemons))
        end(filter(None, map(look_up, pids)), number, _PATIENCE)


def _on_nodes(client: Client, states: str) -> list[str]:
    jobs = client.select_jobs([("job_state", "", states, protocol.OP_EQ)], "T")
    return [job for job in jobs if "[]" not in job]


def _requeue_or_delete(client: Client, job: str) -> str:
    try:
        client.rerun_job(job)
    except Outage:
        raise
    except PbsError:
        client.delete_job(job)
        return "Deleted"
    return "Requeued"


def _clear_nodes(home: Home) -> None:
    # What the server cannot end is killed later, and counts at the next start as lost with its node.
    with suppress(PbsError), home.connect(_PATIENCE) as client:
        for job in _on_nodes(client, "RSU"):
            try:
                print(f"{_requeue_or_delete(client, job)} {job}.")
            except Outage:
                raise
            except PbsError:
                continue  # It ended by itself meanwhile.
        deadline = time.monotonic() + _PATIENCE
        while _on_nodes(client, "RSUE") and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pbspy down",
        description="Stop a cluster. Running jobs are requeued, or deleted if they are not rerunnable.",
    )
    add_home_option(parser)
    parser.add_argument("--keep-jobs", action="store_true", help="stop only the daemons; running jobs go on")
    options = parser.parse_args(argv)
    home = find_home(options.home)
    home.settings()
    with home.locked():
        server, scheduler, *moms = daemons_of(home, home.settings().wanted)
        _stop([scheduler])
        if not options.keep_jobs and server.pid() and any(mom.pid() for mom in moms):
            _clear_nodes(home)
        _stop([server, *moms])
        if not options.keep_jobs and (left := kill_all(home, _PATIENCE)):
            raise SubcommandFailure(f"these processes would not die: {' '.join(str(p.pid) for p in left)}")
    print(f"The cluster in {home.path} is down.")
    return 0
