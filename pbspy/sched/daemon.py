"""The shell around the core: the link to the server, the clock, signals and threads."""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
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
from pbspy.link.stalls import Stalls
from pbspy.model.decisions import (
    Decision,
    Decisions,
    Explain,
    Hurry,
    Query,
)
from pbspy.model.reservation import Confirm
from pbspy.sched.core import Core
from pbspy.sched.cycle.cycle import JOINED_AT_ONCE
from pbspy.sched.cycle_log import CycleLog
from pbspy.sched.faults import describe
from pbspy.sched.policies.config import DISABLED, SchedConfig, read_config
from pbspy.sched.policies.loader import Policies, load_policies, site_files
from pbspy.sched.reception import whole_changes
from pbspy.sched.watchdog import Watchdog
from pbspy.sched.why import answer_inquiries

# Decisions gather for this long, so that the server can commit many at once.
BATCH_SECONDS = 0.005
SIGN_OF_LIFE_SECONDS = 2
LONG_CYCLE_SECONDS = 5
LONGEST_PAUSE = 10  # after an internal error
_CUT_SHORT = (
    "the scheduler's cycles are cut short at sched_cycle_length, so the last jobs in line get no turn"
)

log = logging.getLogger(__name__)


class SchedulerDaemon:
    def __init__(self, home: Path, network: Network, daily_log: DailyLog, conf: Mapping[str, str]) -> None:
        self._network = network
        self._wrong_user = _wrong_user(conf)
        self._folder = home / "sched_priv"
        self._log = daily_log
        self._cycle_log = CycleLog(daily_log)
        self._config: SchedConfig | None = None
        self._channel: Channel | None = None
        self._quit = False
        self._crash: str | None = None  # the last, until SIGHUP
        self._crashes = 0
        self._cut_short: str | None = None
        self._policies = Policies({})
        self._watchdog = Watchdog(lambda module: self._policies.policy_in(module))
        self._watchdog.start()
        self._load()

    def _load(self) -> None:
        """Start afresh: new instances of the policies, and an empty mirror."""
        self._reread = False  # before any file is read, or a SIGHUP meanwhile would be lost
        self._sources = self._read_sources()
        self._policies = load_policies(self._folder)
        self._core = Core(self._policies, self._read_config(), self._folder, time.thread_time)

    def _read_sources(self) -> dict[Path, bytes]:
        sources = {}
        for path in site_files(self._folder):
            with suppress(OSError):
                sources[path] = path.read_bytes()
        return sources

    def _read_config(self) -> SchedConfig:
        self._config = read_config(self._folder, self._policies.declared, previous=self._config)
        for problem in self._config.problems:
            log.error("%s", problem)
        return self._config

    async def run(self) -> None:
        # Not through the loop, which could first handle a job that was submitted after the signal.
        signal.signal(signal.SIGHUP, partial(self._hang_up, asyncio.get_running_loop()))
        stalls = asyncio.create_task(Stalls(tick=1, least=LONG_CYCLE_SECONDS).watch())
        # Until now SIGHUP was ignored.
        self._core.configure(self._read_config())
        if self._read_sources() != self._sources:
            self._load()
        try:
            async for channel in self._network.server_connections():
                await self._stay_connected(channel)
                if self._quit:
                    return
                self._load()
        finally:
            stalls.cancel()

    async def _stay_connected(self, channel: Channel) -> None:
        self._channel = channel
        pause = 0
        try:
            await self._serve(channel)
            channel.send(Query(leaving=True))
        except asyncio.CancelledError:
            channel.send(Query(leaving=True))
            raise
        except Exception as error:
            pause = self._note_crash(error)
        finally:
            self._channel = None
            channel.close()
            self._core.shut_down()
        await asyncio.sleep(pause)

    def _note_crash(self, error: Exception) -> int:
        """For an error that no one record is to blame for. Returns how long to pause."""
        problem = f"the scheduler started afresh after an internal error: {describe(error)}"
        if problem != self._crash:
            self._crash = problem
            self._crashes = 0
            log.error("starting afresh after an internal error", exc_info=error)
        self._crashes += 1
        return min(self._crashes, LONGEST_PAUSE)

    def _hang_up(self, loop: asyncio.AbstractEventLoop, *_: object) -> None:
        self._reread = True
        self._log.reopen()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self._hurry)

    def _hurry(self) -> None:
        """Have the server answer now. Its answer comes first, so that no cycle works on old news."""
        if self._channel:
            self._channel.send(Hurry())

    async def _serve(self, channel: Channel) -> None:
        core = self._core
        timer = None
        channel.send(self._query())
        try:
            async for changes in whole_changes(channel, core.view.faults):
                if changes.quit:
                    self._quit = True
                    return
                if timer:
                    timer.cancel()
                with self._watchdog.lending(channel):
                    if self._reread and not self._reconfigure():
                        return
                    core.apply(changes, int(time.time()))
                    self._log.events = core.mirror.scheduler.log_events
                    self._cycle()
                    answer_inquiries(core)
                self._start_background(core)
                channel.send(self._query())
                delay = min(core.next_wake - time.time(), 3600) + 0.002
                timer = asyncio.get_running_loop().call_later(max(delay, 0.002), self._hurry)
        finally:
            if timer:
                timer.cancel()

    def _query(self) -> Query:
        set_aside = self._core.view.faults.take()
        problems = (*filter(None, (self._crash, self._cut_short, self._wrong_user)), *self._core.problems)
        return Query(problems, set_aside)

    def _reconfigure(self) -> bool:
        """False if the policies themselves have changed, and must be shown everything anew."""
        self._cycle_log.note_reconfiguring()
        self._reread = False
        self._crash = None
        disabled = self._core.view.config.value(DISABLED)
        if self._read_sources() != self._sources or self._read_config().value(DISABLED) != disabled:
            return False
        assert self._config
        self._policies.forget_failures()
        self._core.configure(self._config)
        return True

    def _cycle(self) -> None:
        cycle_log = self._cycle_log
        batch: list[Decision] = []
        began = sent = time.monotonic()
        length = self._core.mirror.scheduler.sched_cycle_length
        is_cut_short = False

        def flush() -> None:
            nonlocal sent
            self._watchdog.send(Decisions(tuple(batch)))
            batch.clear()
            sent = time.monotonic()

        def out_of_time() -> bool:
            """Called after each turn, so that no decision waits for the turns that decide nothing."""
            nonlocal is_cut_short
            now = time.monotonic()
            if now - sent > (BATCH_SECONDS if batch else SIGN_OF_LIFE_SECONDS):
                flush()
                cycle_log.flush()
            is_cut_short = now - began > length
            return is_cut_short

        now = int(time.time())
        schedules = self._core.will_schedule(now)
        if schedules:
            cycle_log.note_start()
        for decision in self._core.cycle(now, out_of_time, cycle_log.note_turn):
            batch.append(decision)
            cycle_log.note_decision(decision)
            # Someone waits for a reservation's verdict, and planning around it comes next.
            is_awaited = isinstance(decision, Confirm)
            is_large = isinstance(decision, Explain) and len(decision.joined) >= JOINED_AT_ONCE
            if is_awaited or is_large or time.monotonic() - sent > BATCH_SECONDS:
                flush()
                cycle_log.flush()
        if batch:
            flush()
        if schedules:
            cycle_log.note_end(self._core.mirror.known_jobs.backlog.shapes.values())
        cycle_log.flush()
        if is_cut_short and not self._cut_short:
            log.warning("a cycle was cut short at sched_cycle_length")
        self._cut_short = _CUT_SHORT if is_cut_short else None

    def _start_background(self, core: Core) -> None:
        """In daemon threads: work that hangs must not keep the process from stopping."""
        loop = asyncio.get_running_loop()

        def finish(outcome: Future[Any], done: Callable[[Any], None]) -> None:
            if core is self._core:
                with self._watchdog.lending(self._channel):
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


def _wrong_user(conf: Mapping[str, str]) -> str | None:
    if conf.get("PBS_DAEMON_SERVICE_USER", "root") in ("", "root") or os.geteuid() != 0:
        return None
    return "PBS_DAEMON_SERVICE_USER in pbs.conf is ignored: the scheduler runs as root, like the server"


def serve() -> int:
    try:
        conf = load_conf()
        home = Path(conf["PBS_HOME"])
        network = Network(conf, "sched")
        (home / "sched_priv").mkdir(0o750, exist_ok=True)
        hold_lock(home / "sched_priv" / "sched.lock")
        daily_log = start_log(home / "sched_logs", "pbs_sched", conf)
    except KeyError:
        sys.exit("pbs_sched: pbs.conf does not set PBS_HOME")
    except (PbsError, OSError) as error:
        sys.exit(f"pbs_sched: {error}")
    daemon = SchedulerDaemon(home, network, daily_log, conf)
    gc.freeze()
    log.info("started")
    run_until_stopped(daemon.run())
    log.info("stopped")
    return 0
