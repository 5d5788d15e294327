"""What happens because time passes. Every deadline follows from stored records."""

import asyncio
import time
from collections.abc import Callable

from pbspy.server.core import quarantine
from pbspy.server.core.jobs import alter, route
from pbspy.server.core.jobs.fanouts import working
from pbspy.server.core.reservations import periods
from pbspy.server.core.runs import progress, reconcile, setbacks
from pbspy.server.core.site import conditions, reboots
from pbspy.server.health.faults import name_of
from pbspy.server.site import Site

DEFAULT_HISTORY_SECONDS = 14 * 86400
PURGED_AT_ONCE = 500
PING_SECONDS = 2

TIMED_RULES = (
    periods.keep_time,
    alter.wake_waiting,
    route.retry,
    working.carry_on,
    reconcile.record_absent,
    reconcile.give_up_on_absent,
    reconcile.hear_again,
    progress.go_on_stopping,
    setbacks.review,
    reboots.review,
    conditions.catch_up,
)


async def each_second(site: Site, also: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(1.001 - time.time() % 1)
        site.work_left.set()
        for chore in site.store_watch.tick, site.disk.refill, also:
            with site.faults.survived(name_of(chore)):
                chore()


async def run_timed_rules(site: Site) -> None:
    """Each second, and for as long as a long task has portions left."""
    while True:
        await site.work_left.wait()
        site.work_left.clear()
        for rule in TIMED_RULES:
            with site.faults.survived(name_of(rule)):
                site.apply(rule)
            await site.committer.keep_pace()


async def keep_in_touch(site: Site) -> None:
    while True:
        await asyncio.sleep(PING_SECONDS)
        with site.faults.survived("asking the database whether it is there"):
            await site.committer.ping()


async def keep_history_short(site: Site) -> None:
    store = site.archive.store
    waited = 0
    while True:
        await asyncio.sleep(1)
        waited += 1
        is_due = waited >= min(60, _history_seconds(site) or 0) and any(store.history_counts.values())
        if is_due or store.erasing:
            waited = 0
            with site.faults.survived("purging the history"):
                await purge_history(site)


async def purge_history(site: Site) -> None:
    """In small batches, between other commits."""
    while True:
        kept = _history_seconds(site)
        cutoff = 2**40 if kept is None else int(time.time()) - kept
        if not await site.committer.purge(cutoff, PURGED_AT_ONCE):
            break
    if site.state.quarantined:
        await _forget_purged(site)


async def _forget_purged(site: Site) -> None:
    """A damaged row is set aside for as long as the history has it."""
    for aside in [each for each in site.state.quarantined.values() if each.kind == quarantine.HISTORY]:
        if (key := quarantine.history_key(aside)) and not await site.archive.has_row(key):
            site.apply(quarantine.lift, aside)


def _history_seconds(site: Site) -> int | None:
    server = site.state.server
    if not server.job_history_enable:
        return None
    return DEFAULT_HISTORY_SECONDS if server.job_history_duration is None else server.job_history_duration
