"""`pbspy status`: which daemons run, and what the server says of the cluster."""

import argparse
import json
from typing import Any

from pbspy.ifl import Outage
from pbspy.local.daemons import Daemon, daemons_of, last_words
from pbspy.local.home import Home, add_home_option, find_home

_PATIENCE = 5


def _health(home: Home) -> dict[str, Any]:
    try:
        with home.connect(_PATIENCE) as client:
            return dict(json.loads(client.call("health")))
    except Outage as outage:
        return {"problems": [f"the server does not answer: {outage.reason}"]}


def _describe(home: Home, daemon: Daemon) -> tuple[str, list[str]]:
    """The state of a daemon's process, and its problems."""
    try:
        if pid := daemon.pid():
            return f"running, pid {pid}", []
        words = last_words(home, daemon)
    except PermissionError:
        return "hidden from this user", []
    return "not running", [f"{daemon.name} is not running; `pbspy up` starts it", *words.splitlines()[-1:]]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pbspy status",
        description="Show the daemons, nodes, jobs and problems. The exit status is 1 if there is a problem.",
    )
    add_home_option(parser)
    home = find_home(parser.parse_args(argv).home)
    daemons = daemons_of(home, home.settings().wanted)
    health, conf = _health(home), home.conf()
    nodes: dict[str, str] = health.get("nodes", {})
    problems: list[str] = health["problems"]
    address = f"{conf.get('PBSPY_LISTEN', '0.0.0.0')}:{conf.get('PBS_BATCH_SERVICE_PORT')}"
    rows = {"home": str(home.path), "address": address}
    for daemon in daemons:
        state, own_problems = _describe(home, daemon)
        if daemon.name == "scheduler" and not own_problems and health.get("scheduler") is False:
            own_problems = [f"the scheduler is not connected to the server; see {daemon.logs}"]
        rows[daemon.name] = f"{state}; {nodes[daemon.name]}" if daemon.name in nodes else state
        problems += own_problems
    rows |= {name: state for name, state in nodes.items() if name not in rows}
    if "store" in health:
        rows["store"] = health["store"]
        rows["jobs"] = ", ".join(f"{n} {state}" for state, n in health["jobs"].items() if n) or "none"
    width = max(map(len, rows))
    for name, text in [*rows.items(), *(("problem", problem) for problem in problems)]:
        print(f"{name:{width}}  {text}")
    return 1 if problems else 0
