"""`pbspy up`: lay out a home, start the daemons that are not running, and wait until they serve."""

import argparse
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from pbspy.ifl import Client, Outage, PbsError, errors, protocol
from pbspy.ifl.calls.admin import FINALISE, HEALTH
from pbspy.ifl.conf import DEFAULT_PORT, find_conf
from pbspy.server.store.usage import mark_used, was_used
from pbspy.tool.failure import SubcommandFailure
from pbspy.tool.host.daemons import Daemon, daemons_of, last_words, start
from pbspy.tool.host.home import (
    FORMAT,
    Home,
    HomeSettings,
    Nodes,
    add_home_option,
    find_home,
    make_folder,
    scripts_folder,
)
from pbspy.tool.host.releases import upgrade_advice
from pbspy.tool.onehost.port import reserve_port

MAX_NODES = 256
# Long, because a server loads all its jobs before it answers. A daemon that exits is noticed at once.
_PATIENCE = 120
_POLL_INTERVAL = 0.02
_LOOPBACK = "127.0.0.1"

Started = dict[Daemon, subprocess.Popen[bytes]]


def _number(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 12 and lowest <= int(text) <= highest):
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {lowest} to {highest}")
        return int(text)

    return parse


def _size(text: str) -> str:
    from pbspy.model.values import parse_size

    try:
        parse_size(text)
    except PbsError as error:
        raise argparse.ArgumentTypeError(error.hint) from None
    return text.strip().lower()


def database_url(text: str) -> str:
    if not text.startswith(("postgresql://", "postgres://")):
        raise argparse.ArgumentTypeError("write it like postgresql://USER@HOST/DATABASE")
    return text.strip()


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pbspy up",
        description="Start a cluster on this host. On an existing home, start whichever daemon is not "
        "running, with the earlier settings.",
    )
    add_home_option(parser)
    add = parser.add_argument
    add("--nodes", type=_number(1, MAX_NODES), metavar="N", help="how many nodes (default: 1)")
    add("--ncpus", type=_number(1, 1 << 20), metavar="N", help="cpus of each node (default: this host's)")
    add("--mem", type=_size, metavar="SIZE", help="memory of each node, such as 8gb (default: this host's)")
    add("--port", type=_number(0, 65535), metavar="P", help=f"0 picks a free one (default: {DEFAULT_PORT})")
    add("--db", type=database_url, metavar="URL", help="postgresql://... (default: SQLite, in the home)")
    add("--no-finalise", action="store_true", help="after an upgrade, keep the way back to the last release")
    return parser.parse_args(argv)


def _earlier_settings(home: Home) -> HomeSettings:
    if home.settings_file.exists() or home.conf_file.exists() or home.server_priv.exists():
        return home.settings()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return HomeSettings(Nodes(1, len(os.sched_getaffinity(0)), f"{memory >> 10}kb"), None, any_port=False)


def _merge(home: Home, earlier: HomeSettings, options: argparse.Namespace) -> HomeSettings:
    old = earlier.wanted
    nodes = Nodes(options.nodes or old.number, options.ncpus or old.ncpus, options.mem or old.mem)
    if earlier.created and nodes.number < old.number:
        raise SubcommandFailure(
            f"--nodes {nodes.number}: this cluster has {old.number} nodes, and `up` only adds more; "
            "take one out of use with `pbsnodes -o`"
        )
    if earlier.created and options.db and options.db != home.database_url():
        raise SubcommandFailure(
            "--db: this cluster keeps its jobs in another database; "
            "move them with `pbspy backup` and `pbspy restore --db`"
        )
    return HomeSettings(
        nodes, earlier.created, earlier.any_port if options.port is None else options.port == 0
    )


def _write_conf(home: Home, port: int) -> None:
    if not home.conf_file.exists():
        home.update_conf(
            {
                "PBSPY_FORMAT": str(FORMAT),
                "PBS_SERVER": socket.gethostname().partition(".")[0],
                "PBS_AUTH_METHOD": "resvport",
                "PBS_SUPPORTED_AUTH_METHODS": "resvport",
                "PBSPY_LISTEN": _LOOPBACK,
            }
        )
    places = {"PBS_HOME": str(home.path), "PBS_EXEC": str(scripts_folder().parent)}
    home.update_conf(places | {"PBS_BATCH_SERVICE_PORT": str(port)})


def _choose_port(home: Home, settings: HomeSettings, asked: int | None, held: ExitStack) -> int:
    conf = home.conf() if home.conf_file.exists() else {}
    try:
        earlier = _number(1, 65535)(conf["PBS_BATCH_SERVICE_PORT"])
    except KeyError:
        earlier = 0 if settings.any_port else DEFAULT_PORT
    except argparse.ArgumentTypeError as error:
        raise SubcommandFailure(f"{home.conf_file}: PBS_BATCH_SERVICE_PORT: {error}") from None
    if daemons_of(home, settings.wanted)[0].pid():
        if asked and asked != earlier:
            raise SubcommandFailure(
                f"--port {asked}: the server is running on port {earlier}; run `pbspy down` first"
            )
        return earlier
    holder = reserve_port(conf.get("PBSPY_LISTEN", _LOOPBACK), asked or earlier, or_any=settings.any_port)
    return int(held.enter_context(holder).getsockname()[1])


def _create(client: Client, kind: int, name: str, attributes: dict[str, str]) -> None:
    try:
        client.manage(protocol.VERB_CREATE, kind, name, attributes)
    except PbsError as error:
        # An interrupted run, or the admin, may have come first.
        if error.code not in (errors.QUEUE_EXISTS, errors.NODE_EXISTS):
            raise
        client.manage(protocol.VERB_SET, kind, name, attributes)


def _resources(nodes: Nodes) -> dict[str, str]:
    return {"resources_available.ncpus": str(nodes.ncpus), "resources_available.mem": nodes.mem}


def _configure(client: Client, wanted: Nodes, created: Nodes | None) -> None:
    """Tell the server only what is new, so that the admin's own changes last."""
    if created is None:
        queue = {"queue_type": "Execution", "enabled": "True", "started": "True"}
        _create(client, protocol.OBJECT_QUEUE, "workq", queue)
        client.manage(protocol.VERB_SET, protocol.OBJECT_SERVER, "", {"default_queue": "workq"})
    elif resized := dict(_resources(wanted).items() - _resources(created).items()):
        for name in HEALTH.make(client, None)["nodes"].keys() & created.names:
            client.manage(protocol.VERB_SET, protocol.OBJECT_NODE, name, resized)
    for name in wanted.names[created.number if created else 0 :]:
        _create(client, protocol.OBJECT_NODE, name, _resources(wanted))


def _absent(client: Client, daemons: list[Daemon]) -> list[str]:
    health = HEALTH.make(client, None)
    connected = {
        name: not {"down", "state-unknown"} & set(s.split(",")) for name, s in health["nodes"].items()
    }
    # It names its release a moment after it has connected. A server of 0.1.0 does not report that.
    connected["scheduler"] = bool(health.get("scheduler_release", health["scheduler"]))
    # The MOM of a node that the admin has deleted is not waited for.
    return [daemon.name for daemon in daemons if not (connected.get(daemon.name, True) and daemon.pid())]


def _check_alive(home: Home, started: Started) -> None:
    for daemon, process in started.items():
        if process.poll() is not None:
            reason = last_words(home, daemon) or f"exit status {process.returncode}; see {daemon.logs}"
            raise SubcommandFailure(f"{daemon.name} did not start: {reason}")


def _await_service(home: Home, settings: HomeSettings, started: Started) -> None:
    daemons = daemons_of(home, settings.wanted)
    absent = ["server"]
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        _check_alive(home, started)
        with suppress(Outage), home.connect(_PATIENCE) as client:
            if settings.created != settings.wanted:
                _configure(client, settings.wanted, settings.created)
                settings = settings._replace(created=settings.wanted)
                home.remember(settings)
            if not (absent := _absent(client, daemons)):
                return
        time.sleep(_POLL_INTERVAL)
    logs = next(daemon.logs for daemon in daemons if daemon.name == absent[0])
    raise SubcommandFailure(f"no answer from {', '.join(absent)} in {_PATIENCE} s; see {logs}")


def _start_missing(home: Home, settings: HomeSettings) -> Started:
    started: Started = {}
    try:
        for daemon in daemons_of(home, settings.wanted):
            if not daemon.pid():
                started[daemon] = start(home, daemon)
        _await_service(home, settings, started)
    except BaseException:
        # Daemons are built to be killed at any moment, and jobs outlive them.
        for process in started.values():
            process.kill()
            process.wait()
        raise
    return started


def _report(home: Home, nodes: Nodes, started: Started) -> None:
    conf = home.conf()
    print(
        f"Started {', '.join(daemon.name for daemon in started)}." if started else "All daemons are running."
    )
    noun = "nodes" if nodes.number > 1 else "node"
    print(
        f"Cluster {conf['PBS_SERVER']} is up in {home.path}, on port {conf['PBS_BATCH_SERVICE_PORT']}, with "
        f"{nodes.number} {noun} of {nodes.ncpus} cpus and {nodes.mem}."
    )
    if Path(find_conf()).resolve() != home.conf_file:
        print(f"To use it: export PBS_CONF_FILE={shlex.quote(str(home.conf_file))}")


def _finalise(home: Home, client: Client, release: str) -> None:
    from pbspy.tool.host.copy import copy_home  # It loads the database drivers.

    backup = home.backups / f"before-{release}-{time.strftime('%Y%m%d-%H%M%S')}"
    try:
        copy_home(home, backup, None, 0o700)
    except (SubcommandFailure, OSError) as error:
        print(f"pbspy up: the upgrade is not finalised, because its backup failed: {error}", file=sys.stderr)
        return
    FINALISE.make(client, {"force": False})
    print(f"Finalised the upgrade to {release}. The previous release can still restore {backup}.")


def _go_on_upgrading(home: Home, may_finalise: bool) -> None:
    with home.connect(_PATIENCE) as client:
        health = HEALTH.make(client, None)
        upgrade = health.get("upgrade")
        if upgrade and not upgrade["waits_for"] and may_finalise:
            _finalise(home, client, health["release"])
        elif advice := upgrade_advice(health, is_site=False):
            print(f"{advice[0].upper()}{advice[1:]}.")


def main(argv: list[str]) -> int:
    options = _parse(argv)
    home = find_home(options.home)
    if not str(home.path).isprintable():
        raise SubcommandFailure(f"pbs.conf cannot hold the path {str(home.path)!r}; choose another --home")
    make_folder(home.path, 0o755)
    with home.locked(), ExitStack() as held:
        settings = _merge(home, _earlier_settings(home), options)
        port = _choose_port(home, settings, options.port, held)
        home.remember(settings)
        home.lay_out()
        if settings.created:
            mark_used(home.server_priv)
        _write_conf(home, port)
        if options.db:
            home.set_database_url(options.db)
        try:
            started = _start_missing(home, settings)
        except SubcommandFailure:
            # A database that never worked must not bind the next attempt.
            if options.db and not was_used(home.server_priv):
                (home.server_priv / "db_url").unlink()
            raise
        _report(home, settings.wanted, started)
        _go_on_upgrading(home, not options.no_finalise)
    return 0
