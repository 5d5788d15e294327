#!/usr/bin/env python3
"""large_requests.py [NODES]: the scheduler's cpu time for one job or reservation at the limits.

Nobody else's job starts meanwhile. There is no server, and each request meets a fresh copy of the scheduler.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import count

from pbspy.model.decisions import Explain
from pbspy.model.grammar import parse_place, parse_select
from pbspy.model.record import replace
from pbspy.model.reservation import Confirm, Extent, Occurrence, Reservation, Schedule, Terms
from pbspy.model.values import MAX_TEXT
from pbspy.sched.testing import Site

RUNNING = 500
OCCURRENCES = 10_000


def longest_select(chunk: str) -> str:
    """Each chunk gets another number in place of `{}`."""
    select = chunk.format(1)
    for number in count(2):
        more = "+" + chunk.format(number)
        if len(select) + len(more) > MAX_TEXT:
            break
        select += more
    return select


UNLIKE = longest_select("ncpus=1:mem={}mb")
REQUESTS = {
    "100,000 equal chunks": ("100000:ncpus=1", "free"),
    "unlike chunks": (UNLIKE, "free"),
    "unlike chunks, scattered": (UNLIKE, "scatter"),
    "unlike chunks, packed": (longest_select("ncpus=0:mem={}gb"), "pack"),
    "unlike chunks, in one rack": (UNLIKE, "group=rack"),
    "unlike chunks, grouped by host": (UNLIKE, "group=host"),
    "unknown hosts": (longest_select("host=x{}"), "free"),
    "unlike speeds": (longest_select("speed={}"), "free"),
}


def make_site(nodes: int, vnodes_per_host: int, *, busy: bool) -> Site:
    site = Site(nodes=0, config="strict_ordering: true")
    site.resource("rack", "string", "h")
    site.resource("speed", "long", "h")
    for at in range(nodes):
        site.node(f"n{at}", ncpus=64, mem="256gb", rack=at // 40, speed=at, host=f"h{at // vnodes_per_host}")
    if busy:
        for at in range(RUNNING):
            site.submit(f"{max(1, nodes // RUNNING)}:ncpus=64", walltime=1000 + 60 * at)
    site.core.apply(site.changes(), site.now)
    list(site.core.cycle(site.now))
    site.core.view.effort.clock = time.process_time
    return site


def job(site: Site, select: str, place: str) -> tuple[Reservation, ...]:
    site.submit(select, place, walltime=100)
    return ()


def hourly_reservation(site: Site, select: str, place: str) -> tuple[Reservation, ...]:
    starts = range(site.now + 86400, site.now + 86400 + 3600 * OCCURRENCES, 3600)
    reservation = Reservation(
        id="S1.svr",
        owner="alice",
        owner_host="svr",
        terms=Terms(),
        place=parse_place(place, site.catalog),
        extent=Extent({}, parse_select(select, site.catalog)),
        schedule=Schedule.of(Occurrence(start, start + 600) for start in starts),
        count=OCCURRENCES,
    )
    return (reservation,)


def measure(title: str, site: Site, ask: Callable[[], tuple[Reservation, ...]]) -> None:
    if os.fork():
        os.wait()
        return
    reservations = ask()
    began = time.process_time()
    site.core.apply(replace(site.changes(), reservations=reservations), site.now)
    *_, last = site.core.cycle(site.now)
    outcome = last.comment if isinstance(last, Explain) else last.reason if isinstance(last, Confirm) else ""
    print(f"{time.process_time() - began:6.2f} s  {title}: {outcome[:50] or 'placed'}", flush=True)
    os._exit(0)


def main() -> None:
    nodes = int(sys.argv[1]) if sys.argv[1:] else 20_000
    for vnodes_per_host, busy in (1, False), (1, True), (2, False), (2, True):
        print(f"{nodes} {'busy' if busy else 'idle'} vnodes, {vnodes_per_host} on each host", flush=True)
        site = make_site(nodes, vnodes_per_host, busy=busy)
        for title, request in REQUESTS.items():
            measure(f"a job of {title}", site, partial(job, site, *request))
        for title in "100,000 equal chunks", "unlike chunks":
            ask = partial(hourly_reservation, site, *REQUESTS[title])
            measure(f"{OCCURRENCES:,} occurrences of {title}", site, ask)


main()
