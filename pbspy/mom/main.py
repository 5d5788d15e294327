"""`pbs_mom`: runs jobs on one node."""

import argparse
import asyncio
import logging
import os
import resource
import signal
import socket
import sys
from pathlib import Path

from pbspy.ifl.conf import load_conf
from pbspy.ifl.errors import PbsError
from pbspy.link.daemon import hold_lock, run_until_stopped, start_log
from pbspy.link.network import Network, has_many_hosts
from pbspy.link.options import IN_PBS_CONF, daemon_parser
from pbspy.model.record import replace
from pbspy.mom import config_folder
from pbspy.mom.config import MomConfig, read_config
from pbspy.mom.daemon import MomDaemon
from pbspy.mom.home import Identity, MomHome, UnusableHome
from pbspy.mom.logins import Logins
from pbspy.mom.planning import MomContext
from pbspy.mom.tm import port
from pbspy.mom.tm.server import TmServer

log = logging.getLogger(__name__)


def _configure(context: MomContext, default_events: int) -> None:
    context.config, problems = read_config(context.home.path, context.config_file)
    context.journal.events = default_events
    for problem in problems:
        log.warning("%s", problem)
    if context.config.logevent is not None:
        context.journal.events = context.config.logevent


def _open_tm_port(context: MomContext) -> tuple[Identity, socket.socket]:
    home = context.home
    identity = home.identity()
    in_use = any(home.runs.glob("*.run"))
    tm_socket = port.bind(identity.tm_port, reserved=has_many_hosts(context.conf), in_use=in_use)
    context.tm_port = tm_socket.getsockname()[1]
    if context.tm_port != identity.tm_port:
        if in_use:
            log.warning("port %d is taken, so running jobs cannot start tasks with libpbs", identity.tm_port)
        identity = replace(identity, tm_port=context.tm_port)
        home.save(identity)
    # For `pbs_attach`, which is run from outside any job, and for jobs that know an earlier port.
    port_file = home.path / "aux/.tm_port"
    port_file.write_text(f"{context.tm_port}\n")
    port_file.chmod(0o644)
    return identity, tm_socket


async def _serve(context: MomContext, *, kill_jobs: bool) -> None:
    network = Network(context.conf, "mom")
    events = context.journal.events
    _configure(context, events)
    # Each run takes a descriptor.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    identity, tm_socket = _open_tm_port(context)
    daemon = MomDaemon(context, identity, network)
    daemon.recover(kill=kill_jobs)
    address, for_sisters = await network.listen_for_sisters(context.name, daemon.sisters.serve)
    for_logins = await Logins(context, daemon.runs.values()).listen()
    listeners = port.TmPort(tm_socket, TmServer(daemon.runs, daemon.sisters).answer), for_sisters, for_logins

    def reconfigure() -> None:
        context.journal.reopen()
        _configure(context, events)
        daemon.reconfigure()

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reconfigure)
    log.info("%s started, with %d runs recovered", context.name, len(daemon.runs))
    try:
        await daemon.serve(address)
    finally:
        daemon.hooks.close()
        for listener in listeners:
            listener.close()


def _options() -> argparse.Namespace:
    refused = dict.fromkeys("MRS", IN_PBS_CONF) | {
        "a": "a MOM answers no queries",
        "C": "there are no checkpoints",
        "n": "its jobs would inherit the priority",
    }
    parser = daemon_parser("pbs_mom", "Run jobs on one node. Stopping it stops no job.", refused)
    parser.add_argument("--name", help="default: PBS_MOM_NODE_NAME, else the host's name")
    parser.add_argument("--home", "-d", type=Path, help="the folder of mom_priv and spool; default: PBS_HOME")
    parser.add_argument("-c", metavar="FILE", help="read this in place of mom_priv/config")
    jobs = parser.add_mutually_exclusive_group()
    jobs.add_argument(
        "-p", action="store_true", help="let the jobs that it finds go on, which is the default"
    )
    jobs.add_argument("-r", action="store_true", help="kill them; those that are rerunnable are queued again")
    jobs.add_argument("-s", nargs="+", metavar="WORD", help=f"vnode definition files: {config_folder.USAGE}")
    return parser.parse_args()


def main() -> None:
    options = _options()
    sys.setswitchinterval(0.001)  # the loop waits this long for a busy thread, at each call that it makes
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a configuration to read again
    try:
        conf = load_conf()
        if "PBS_HOME" not in conf:
            raise UnusableHome(f"{conf['PBS_CONF_FILE']} does not set PBS_HOME")
        home = MomHome((options.home or Path(conf["PBS_HOME"])).absolute())
        os.umask(0o022)
        if options.s:
            _manage_files(home, options.s)
            return
        home.create()
        if options.c:
            (home.private / options.c).read_bytes()  # unlike the usual file, it must be there
        hold_lock(home.private / "mom.lock")
        name = options.name or conf.get("PBS_MOM_NODE_NAME") or os.uname().nodename.partition(".")[0]
        journal = start_log(home.logs, "pbs_mom", conf)
        context = MomContext(name, home, conf, MomConfig(), journal, options.c or "config")
        run_until_stopped(_serve(context, kill_jobs=options.r))
    except PbsError as error:
        sys.exit(f"pbs_mom: {error.text}")
    except (UnusableHome, OSError) as error:
        sys.exit(f"pbs_mom: {error}")


def _manage_files(home: MomHome, words: list[str]) -> None:
    try:
        config_folder.manage(home, words)
    except ValueError as error:
        sys.exit(f"pbs_mom: {error}")
