"""`pbs_server`: put the parts together and serve."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import sys
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pbspy.ifl.conf import DEFAULT_PORT, load_conf
from pbspy.ifl.errors import PbsError
from pbspy.link import channel, daemon, network
from pbspy.link.acceptor import Acceptor
from pbspy.link.options import IN_PBS_CONF, daemon_parser
from pbspy.server import housekeeping
from pbspy.server.commits import loading
from pbspy.server.commits.halt import halt
from pbspy.server.core.jobs import submit
from pbspy.server.core.site import members
from pbspy.server.core.stored import earlier_format, startup
from pbspy.server.hooking.service import Hooking
from pbspy.server.names.users import Accounts, user_name
from pbspy.server.notify import job_log
from pbspy.server.notify.accrual_log import AccrualLog
from pbspy.server.notify.endings import Endings
from pbspy.server.notify.mail import Mail
from pbspy.server.peers.mom_links import MomLinks
from pbspy.server.peers.scheduler_link import SchedulerLink
from pbspy.server.reservation_news import ReservationNews
from pbspy.server.serving.clients import Clients
from pbspy.server.session import Services
from pbspy.server.site import Site
from pbspy.server.store import Store, StoreError, open_store
from pbspy.server.store.usage import mark_used
from pbspy.server.tickets import Tickets

if TYPE_CHECKING:
    from pbspy.server.commits.failover import Election
    from pbspy.server.serving.gate import Gate

STOP_SECONDS = 15
_REFUSED_OPTIONS = dict.fromkeys("dp", IN_PBS_CONF) | {
    "a": "set the server's attribute scheduling with qmgr",
    "A": "accounting records are in server_priv/accounting",
    "e": "set the server's attribute log_events with qmgr",
    "F": "a standby takes over when the leader's lease ends",
    "M": "MOMs call the server",
    "R": "MOMs call the server",
}

log = logging.getLogger(__name__)


def main() -> None:
    parser = daemon_parser(
        "pbs_server", "Run the batch server of the cluster in pbs.conf, in the foreground.", _REFUSED_OPTIONS
    )
    parser.add_argument("-t", choices=("warm", "hot"), help="keep all jobs and settings, as it always does")
    parser.parse_args()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # The writer thread waits this long for the interpreter after each call into the database.
    sys.setswitchinterval(0.0005)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 20), most))
    try:
        conf = load_conf()
        for key in "PBS_HOME", "PBS_SERVER":
            if key not in conf:
                halt(f"pbs.conf does not set {key}")
        home = Path(conf["PBS_HOME"])
        daemon.hold_lock(home / "server_priv" / "server.lock")
        daemon.run_until_stopped(_serve(conf, home))
    except (PbsError, StoreError, OSError) as error:
        halt(str(error))
    except Exception as error:
        halt(f"internal error: {error!r}; the server's log has the details", error)


async def _serve(conf: dict[str, str], home: Path) -> None:
    handler = daemon.start_log(home / "server_logs", f"Server@{conf['PBS_SERVER']}", conf)
    url_file = home / "server_priv" / "db_url"
    url = url_file.read_text().strip() if url_file.exists() else None
    gate = election = None
    with ExitStack() as stack:
        stack.callback(_limit_stopping)
        port = stack.enter_context(_hold_port(conf))
        # A cluster on one host does not pay for importing cryptography or psycopg.
        if network.has_many_hosts(conf):
            from pbspy.server.serving.gate import Gate

            gate = Gate(conf, home, url)
            renewing = asyncio.create_task(gate.keep_renewed())
            renewing.add_done_callback(_log_failure)
            stack.callback(renewing.cancel)
            stack.callback((await gate.listen()).close)
        if conf.get("PBS_SECONDARY"):
            from pbspy.server.commits.failover import Election

            if not gate:
                raise StoreError("PBS_SECONDARY is set, but only a cluster from `pbspy init` has a standby")
            election = Election(conf, home / "server_priv", url)
        opening = election.win() if election else asyncio.to_thread(open_store, home / "server_priv", url)
        store = await opening
        await _lead(conf, port, store, "PostgreSQL" if url else "SQLite", handler, gate, election)


def _hold_port(conf: dict[str, str]) -> socket.socket:
    """Bound but not listening: a standby refuses commands, and no user of its host can answer them."""
    host = conf.get("PBSPY_LISTEN", "0.0.0.0")
    port = network.port_in(conf, "PBS_BATCH_SERVICE_PORT", DEFAULT_PORT)
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind((host, port))
    except OSError as error:
        holder.close()
        raise OSError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    return holder


def _log_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("this host's certificates are not renewed until the server starts again", exc_info=error)


def _halt_if_failed(task: asyncio.Task[None]) -> None:
    """For work that the server cannot do without. A new start begins it again."""
    if not task.cancelled() and (error := task.exception()):
        halt(f"internal error: {error!r}", error)


def _limit_stopping() -> None:
    """A name service or a database may hang. The server is built to be killed at any moment."""
    timer = threading.Timer(STOP_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


async def _lead(
    conf: dict[str, str],
    port: socket.socket,
    store: Store,
    kind: str,
    handler: daemon.DailyLog,
    gate: "Gate | None",
    election: "Election | None",
) -> None:
    home = Path(conf["PBS_HOME"])
    state = loading.load_state(store.load(), conf["PBS_SERVER"], user_name(os.geteuid()), store.last_number())
    site = Site(home, state, store)
    site.state.server_hosts = tuple(network.server_hosts(conf)) if gate else ()
    is_new = not site.state.tables["server"]
    if election:
        site.spawn(election.lead(store)).add_done_callback(_halt_if_failed)
    hooks = Hooking(site)
    moms = MomLinks(site, hooks)
    scheduler = SchedulerLink(site, hooks)
    accounts = Accounts()
    services = Services(
        site,
        accounts,
        hooks,
        moms,
        scheduler,
        Endings(site, accounts),
        Mail(site),
        Tickets(site),
        asyncio.Event(),
        kind,
        lambda: election.standby_release if election else None,
    )
    site.on_durable.append(partial(job_log.write_events, handler))
    site.on_change.append(AccrualLog(handler).follow)
    if site.committer.keeps_earlier_format:
        site.apply(earlier_format.on_start)
    site.apply(startup.on_start)
    if is_new and gate:
        site.apply(members.set_up_cluster)
    await site.durable()
    mark_used(home / "server_priv")
    site.disk.refill()
    await hooks.start()
    ReservationNews(services).start()
    asyncio.get_running_loop().add_signal_handler(
        signal.SIGHUP, lambda: site.spawn(_reload(services, handler))
    )
    clients = Clients(services, conf, gate, election.confirmed if election else None)
    listeners = _listen(port, home, clients)
    if gate:
        gate.open(services)
    else:
        listeners.append(await _listen_for_daemons(services))
    site.spawn(housekeeping.each_second(site, clients.drop_overdue))
    site.spawn(site.timings.stalls.watch())
    site.spawn(housekeeping.run_timed_rules(site))
    site.spawn(housekeeping.keep_in_touch(site))
    site.spawn(housekeeping.keep_history_short(site))
    gc.freeze()
    log.info(
        "started with %d job(s) and %d node(s), on %s", len(site.state.jobs), len(site.state.nodes), kind
    )
    try:
        await services.stop.wait()
    finally:
        _limit_stopping()
        for listener in listeners:
            listener.close()
        if election:
            election.resign()
        site.apply(submit.return_numbers)
        hooks.close()
        await site.close()
        log.info("stopped")


async def _listen_for_daemons(services: Services) -> asyncio.AbstractServer:
    async def serve(link: channel.Channel) -> None:
        await (services.scheduler if link.role == "sched" else services.moms).serve(link)
        services.site.mismatches.note(link)

    return await channel.listen(daemon.server_address(services.site.home), serve)


def _listen(port: socket.socket, home: Path, clients: Clients) -> list[Acceptor | asyncio.AbstractServer]:
    port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # an earlier server's connections may linger
    local = channel.bind_unix(home / "server.sock", 0o777)
    return [Acceptor(port, clients.accept), Acceptor(local, clients.accept)]


async def _reload(services: Services, handler: daemon.DailyLog) -> None:
    handler.reopen()
    log.info("reloading the hooks after SIGHUP")
    services.hooks.reload()
    await services.hooks.ready()
    services.moms.configure_all()
