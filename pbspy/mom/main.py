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
from pbspy.model.record import replace
from pbspy.mom import machine
from pbspy.mom.config import MomConfig, read_config
from pbspy.mom.daemon import MomDaemon
from pbspy.mom.home import Identity, MomHome, UnusableHome
from pbspy.mom.planning import MomContext
from pbspy.mom.tm import port
from pbspy.mom.tm.server import TmServer

log = logging.getLogger(__name__)


def _configure(context: MomContext, default_events: int) -> None:
    context.config, problems = read_config(context.home.path)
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


async def _serve(context: MomContext) -> None:
    network = Network(context.conf, "mom")
    events = context.journal.events
    _configure(context, events)
    context.cgroup, context.cgroup_limits = machine.cgroup_root(context.config.cgroup)
    context.gpus = machine.find_gpus() if context.config.gpus is None else context.config.gpus

    identity, tm_socket = _open_tm_port(context)
    daemon = MomDaemon(context, identity, network)
    # Each run takes a descriptor. The zygote has started, so jobs keep the usual limit.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    daemon.recover()
    address, for_sisters = await network.listen_for_sisters(context.name, daemon.sisters.serve)
    listeners = port.TmPort(tm_socket, TmServer(daemon.runs, daemon.sisters).answer), for_sisters

    def reconfigure() -> None:
        context.journal.reopen()
        _configure(context, events)
        daemon.hooks.start_over()

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reconfigure)
    log.info("%s started, with %d runs recovered", context.name, len(daemon.runs))
    try:
        await daemon.serve(address)
    finally:
        daemon.hooks.close()
        for listener in listeners:
            listener.close()


def main() -> None:
    parser = argparse.ArgumentParser("pbs_mom", description="Run jobs on one node. Stopping it stops no job.")
    parser.add_argument("--name", help="default: PBS_MOM_NODE_NAME, else the host's name")
    parser.add_argument("--home", type=Path, help="the folder of mom_priv and spool; default: PBS_HOME")
    options = parser.parse_args()
    sys.setswitchinterval(0.001)  # the loop waits this long for a busy thread, at each call that it makes
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a configuration to read again
    try:
        conf = load_conf()
        if "PBS_HOME" not in conf:
            raise UnusableHome(f"{conf['PBS_CONF_FILE']} does not set PBS_HOME")
        home = MomHome((options.home or Path(conf["PBS_HOME"])).absolute())
        os.umask(0o022)
        home.create()
        hold_lock(home.private / "mom.lock")
        name = options.name or conf.get("PBS_MOM_NODE_NAME") or os.uname().nodename.partition(".")[0]
        run_until_stopped(
            _serve(MomContext(name, home, conf, MomConfig(), start_log(home.logs, "pbs_mom", conf)))
        )
    except PbsError as error:
        sys.exit(f"pbs_mom: {error.text}")
    except (UnusableHome, OSError) as error:
        sys.exit(f"pbs_mom: {error}")
