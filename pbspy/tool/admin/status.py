"""`pbspy status`: which daemons run, and what the server says of the cluster."""

import argparse
from pathlib import Path

from pbspy.ifl import Outage, connect
from pbspy.ifl.calls.admin import HEALTH, HealthAnswer
from pbspy.ifl.conf import find_conf, read_conf
from pbspy.link.network import has_many_hosts, server_hosts
from pbspy.tool.host.daemons import Daemon, daemons_of, last_words
from pbspy.tool.host.home import Home, add_home_option, find_home
from pbspy.tool.host.releases import releases_in, upgrade_advice

_PATIENCE = 15
_AT_WORK = {"server": "the leader", "standby": "the standby", "scheduler": "the working scheduler"}


def _site_conf(home: Home, is_named: bool) -> dict[str, str]:
    """Empty unless this host belongs to a site, and no personal cluster is meant."""
    path = home.conf_file if is_named else Path(find_conf())
    if home.settings_file.exists() or not path.exists():
        return {}
    conf = read_conf(str(path))
    return conf | {"PBS_CONF_FILE": str(path)} if has_many_hosts(conf) and "PBS_HOME" in conf else {}


def _site_daemons(home: Home, conf: dict[str, str]) -> list[Daemon]:
    """Those of this host. A login host has none, whichever pbs.conf it was given."""
    names = {"server": "server", "sched": "scheduler", "mom": conf.get("PBS_MOM_NODE_NAME", "")}
    return [
        Daemon(name, (f"pbs_{kind}",), home.path / f"{kind}_priv/{kind}.lock", home.path / f"{kind}_logs")
        for kind, name in names.items()
        if name and (home.path / f"{kind}_priv").is_dir()
    ]


def _health(conf: dict[str, str]) -> tuple[HealthAnswer | None, list[str]]:
    """The server's report, if it answers, and the problems."""
    try:
        with connect(conf.get("PBS_SERVER", ""), conf=conf, timeout=_PATIENCE) as client:
            health = HEALTH.make(client, None)
    except Outage as outage:
        return None, [f"the server does not answer: {outage.reason}"]
    return health, health["problems"]


def _describe(home: Home, daemon: Daemon, is_site: bool) -> tuple[str, list[str]]:
    """The state of a daemon's process, and its problems."""
    try:
        if pid := daemon.pid():
            return f"running, pid {pid}", []
        words = last_words(home, daemon)
    except PermissionError:
        return "hidden from this user", []
    start = f"systemctl start {daemon.command[0].replace('pbs_', 'pbspy-')}" if is_site else "pbspy up"
    return "not running", [f"{daemon.name} is not running; `{start}` starts it", *words.splitlines()[-1:]]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pbspy status",
        description="Show the daemons, nodes, jobs and problems. The exit status is 1 if there is a problem.",
    )
    add_home_option(parser)
    option = parser.parse_args(argv).home
    home = find_home(option)
    if conf := _site_conf(home, bool(option)):
        home = Home(Path(conf["PBS_HOME"]))
        is_site = True
        daemons = _site_daemons(home, conf)
        hosts = server_hosts(conf)
    else:
        daemons = daemons_of(home, home.settings().wanted)
        conf = home.conf()
        is_site = False
        hosts = [conf.get("PBSPY_LISTEN", "0.0.0.0")]
    health, problems = _health(conf)
    nodes = health["nodes"] if health else {}
    lacks_scheduler = health is not None and not health["scheduler"]
    address = ", ".join(f"{host}:{conf.get('PBS_BATCH_SERVICE_PORT')}" for host in hosts)
    rows = {"home": str(home.path), "address": address}
    for daemon in daemons:
        state, own_problems = _describe(home, daemon, is_site)
        if daemon.name == "scheduler" and not own_problems and lacks_scheduler:
            own_problems = [f"the scheduler is not connected to the server; see {daemon.logs}"]
        rows[daemon.name] = f"{state}; {nodes[daemon.name]}" if daemon.name in nodes else state
        problems += own_problems
    if lacks_scheduler and all(daemon.name != "scheduler" for daemon in daemons):
        problems.append("no scheduler is connected; start pbs_sched on a server's host")
    rows |= {name: state for name, state in nodes.items() if name not in rows}
    releases = releases_in(health) if health else {}
    if len(hosts) > 1 and releases:
        # This host's own server and scheduler may be the ones that wait.
        known = {words: releases.pop(name) for name, words in _AT_WORK.items() if name in releases}
        rows["servers"] = "; ".join(f"{words} is pbspy {release}" for words, release in known.items())
    for name, release in releases.items():
        rows[name] = f"{rows.get(name, 'connected')}; pbspy {release}"
    if health:
        rows["store"] = health["store"]
        rows["jobs"] = ", ".join(f"{n} {state}" for state, n in health["jobs"].items() if n) or "none"
        if advice := upgrade_advice(health, is_site=is_site):
            rows["upgrade"] = advice
        if stalls := health.get("stalls"):
            rows["stalls"] = "; ".join(
                f"{who}: {n}, the longest {longest:.2f} s" for who, n, longest in stalls
            )
    width = max(map(len, rows))
    for name, text in [*rows.items(), *(("problem", problem) for problem in problems)]:
        print(f"{name:{width}}  {text}")
    return 1 if problems else 0
