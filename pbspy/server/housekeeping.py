"""What happens because time passes. Every deadline follows from stored records."""

import asyncio
import logging
import time
from collections.abc import Callable

from pbspy.server.core import alter, moms, route
from pbspy.server.core.reservations import periods
from pbspy.server.site import Site

DEFAULT_HISTORY_SECONDS = 14 * 86400
PURGED_AT_ONCE = 500

log = logging.getLogger(__name__)

TIMED_RULES = (periods.keep_time, alter.wake_waiting, route.retry, moms.record_absent, moms.give_up_on_absent)


async def each_second(site: Site, also: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(1.001 - time.time() % 1)
        site.work_left.set()
        site.disk.refill()
        also()


async def run_timed_rules(site: Site) -> None:
    """Each second, and for as long as a long task has portions left."""
    while True:
        await site.work_left.wait()
        site.work_left.clear()
        for rule in TIMED_RULES:
            try:
                site.apply(rule)
            except Exception:
                log.exception("internal error in %s", rule.__name__)
            await site.committer.keep_pace()


async def keep_history_short(site: Site) -> None:
    waited = 0
    while True:
        await asyncio.sleep(1)
        waited += 1
        if waited >= min(60, _history_seconds(site) or 0) and any(site.archive.store.history_counts.values()):
            waited = 0
            await purge_history(site)


async def purge_history(site: Site) -> None:
    """In small batches, between other commits."""
    while True:
        kept = _history_seconds(site)
        cutoff = 2**40 if kept is None else int(time.time()) - kept
        if await site.committer.purge(cutoff, PURGED_AT_ONCE) < PURGED_AT_ONCE:
            return


def _history_seconds(site: Site) -> int | None:
    server = site.state.server
    if not server.job_history_enable:
        return None
    return DEFAULT_HISTORY_SECONDS if server.job_history_duration is None else server.job_history_duration
