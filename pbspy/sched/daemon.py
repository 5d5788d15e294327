"""The shell around the core: the link to the server, the clock, signals and threads."""

import asyncio
import gc
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pbspy.ifl.conf import load_conf
from pbspy.ifl.errors import PbsError
from pbspy.link.channel import Channel
from pbspy.link.daemon import DailyLog, hold_lock, run_until_stopped, start_log
from pbspy.link.network import Network
from pbspy.model.decisions import Changes, Decision, Decisions, Hurry, Preempt, Query, StartJob
from pbspy.model.reservation import Confirm
from pbspy.sched.config import DISABLED, Config, read_config
from pbspy.sched.core import Core
from pbspy.sched.plugins import load_policies, site_files

# Decisions gather for this long, so that the server can commit many at once.
BATCH_SECONDS = 0.005

log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, home: Path, network: Network, daily_log: DailyLog) -> None:
        self._network, self._folder, self._log = network, home / "sched_priv", daily_log
        self._config: Config | None = None
        self._channel: Channel | None = None
        self._quit = False
        self._load()

    def _load(self) -> None:
        """Start afresh: new instances of the policies, and an empty mirror."""
        self._reread = False  # before any file is read, or a SIGHUP meanwhile would be lost
        self._sources = self._read_sources()
        self._policies = load_policies(self._folder)
        self._core = Core(self._policies, self._read_config(), self._folder)

    def _read_sources(self) -> dict[Path, bytes]:
        sources = {}
        for path in site_files(self._folder):
            with suppress(OSError):
                sources[path] = path.read_bytes()
        return sources

    def _read_config(self) -> Config:
        self._config = read_config(self._folder, self._policies.declared, previous=self._config)
        for problem in self._config.problems:
            log.error("%s", problem)
        return self._config

    async def run(self) -> None:
        # Not through the loop, which could first handle a job that was submitted after the signal.
        signal.signal(signal.SIGHUP, partial(self._hang_up, asyncio.get_running_loop()))
        # Until now SIGHUP was ignored.
        self._core.configure(self._read_config())
        if self._read_sources() != self._sources:
            self._load()
        async for channel in self._network.server_connections():
            self._channel = channel
            try:
                await self._serve(channel)
            except Exception:
                log.exception("starting afresh after an internal error")
                await asyncio.sleep(1)
            finally:
                self._channel = None
                self._core.shut_down()
            if self._quit:
                return
            self._load()

    def _hang_up(self, loop: asyncio.AbstractEventLoop, *_: object) -> None:
        self._reread = True
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self._hurry)

    def _hurry(self) -> None:
        """Have the server answer now. Its answer comes first, so that no cycle works on old news."""
        if self._channel:
            self._channel.send(Hurry())

    async def _serve(self, channel: Channel) -> None:
        core, timer = self._core, None
        channel.send(Query(problems=core.problems))
        try:
            async for changes in channel.messages(Changes):
                if changes.quit:
                    self._quit = True
                    return
                if timer:
                    timer.cancel()
                if self._reread and not self._reconfigure():
                    return
                core.apply(changes, int(time.time()))
                self._log.events = core.mirror.scheduler.log_events
                self._cycle(channel)
                self._start_background(core)
                channel.send(Query(problems=core.problems))
                delay = min(core.next_wake - time.time(), 3600) + 0.002
                timer = asyncio.get_running_loop().call_later(max(delay, 0.002), self._hurry)
        finally:
            if timer:
                timer.cancel()

    def _reconfigure(self) -> bool:
        """False if the policies themselves have changed, and must be shown everything anew."""
        log.info("reading sched_priv again")
        self._reread = False
        disabled = self._core.view.config.value(DISABLED)
        if self._read_sources() != self._sources or self._read_config().value(DISABLED) != disabled:
            return False
        assert self._config
        self._policies.forget_failures()
        self._core.configure(self._config)
        return True

    def _cycle(self, channel: Channel) -> None:
        batch: list[Decision] = []
        began = sent = time.monotonic()
        deadline = began + self._core.mirror.scheduler.sched_cycle_length
        for decision in self._core.cycle(int(time.time()), lambda: time.monotonic() > deadline):
            batch.append(decision)
            if isinstance(decision, Preempt):
                log.info("Job preempted: %s", decision.how, extra={"job": decision.job_id})
            elif isinstance(decision, StartJob):
                log.debug("Job run", extra={"job": decision.job_id})
            # Someone waits for a reservation's verdict, and planning around it comes next.
            if (now := time.monotonic()) - sent > BATCH_SECONDS or isinstance(decision, Confirm):
                channel.send(Decisions(tuple(batch)))
                batch, sent = [], now
        if batch:
            channel.send(Decisions(tuple(batch)))
        if time.monotonic() > deadline:
            log.warning("a cycle was cut short at sched_cycle_length")

    def _start_background(self, core: Core) -> None:
        """In daemon threads: work that hangs must not keep the process from stopping."""
        loop = asyncio.get_running_loop()

        def finish(outcome: Future[Any], done: Callable[[Any], None]) -> None:
            if core is self._core:
                core.finish_background(outcome.result, done)
                self._hurry()

        def perform(work: Callable[[], Any], done: Callable[[Any], None]) -> None:
            outcome: Future[Any] = Future()
            try:
                outcome.set_result(work())
            except (Exception, SystemExit) as error:
                outcome.set_exception(error)
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(finish, outcome, done)

        while core.view.background:
            threading.Thread(target=perform, args=core.view.background.pop(0), daemon=True).start()


def serve() -> int:
    try:
        conf = load_conf()
        home, network = Path(conf["PBS_HOME"]), Network(conf, "sched")
        (home / "sched_priv").mkdir(0o750, exist_ok=True)
        hold_lock(home / "sched_priv" / "sched.lock")
        daily_log = start_log(home / "sched_logs", "pbs_sched")
    except KeyError:
        sys.exit("pbs_sched: pbs.conf does not set PBS_HOME")
    except (PbsError, OSError) as error:
        sys.exit(f"pbs_sched: {error}")
    daemon = Daemon(home, network, daily_log)
    gc.freeze()
    log.info("started")
    run_until_stopped(daemon.run())
    log.info("stopped")
    return 0
