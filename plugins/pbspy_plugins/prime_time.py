"""The `holidays` file divides time into prime and non-prime. A queue's name can tie it to one of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Any

from pbspy.model.values import parse_boolean, parse_duration
from pbspy.sched.api import FOREVER, Closure, Cluster, ConfigFile, JobShape, Mistake, Setting, hookimpl

# From each time of day on, whether it is prime time. The first is midnight.
Day = tuple[tuple[time, bool], ...]
_PRIME_DAY: Day = ((time(), True),)
_NON_PRIME_DAY: Day = ((time(), False),)
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS = {"weekday": range(5), **{name: range(day, day + 1) for day, name in enumerate(_DAY_NAMES)}}
_CLOCK = re.compile(r"([01]?\d|2[0-3]):?([0-5]\d)", re.ASCII)
_LAST_TIME = 2**37  # `datetime` ends soon after


@dataclass(frozen=True)
class PrimeCalendar:
    year: int = 0
    week: tuple[Day, ...] = (_PRIME_DAY,) * 7
    holidays: frozenset[int] = frozenset()  # days of the year

    def period_at(self, moment: int) -> tuple[bool, int]:
        """Whether it is prime time, and until when."""
        prime = True
        for start, becomes in self._edges_from(date.fromtimestamp(min(moment, _LAST_TIME))):
            if start <= moment:
                prime = becomes
            elif becomes != prime:
                return prime, start
        return prime, FOREVER

    def _edges_from(self, first: date) -> Iterator[tuple[int, bool]]:
        for offset in range(375 if self.holidays else 9):
            day = first + timedelta(offset)
            is_holiday = day.timetuple().tm_yday in self.holidays
            edges = _NON_PRIME_DAY if is_holiday else self.week[day.weekday()]
            for clock, prime in edges:
                yield int(datetime.combine(day, clock).timestamp()), prime


def _parse_calendar(lines: Sequence[tuple[int, str]]) -> PrimeCalendar:
    year = None
    week = [_PRIME_DAY] * 7
    holidays = set()
    entries = [(number, text) for number, text in lines if not text.upper().startswith(("*", "HOLIDAYFILE_"))]
    for number, text in entries:
        match text.partition("#")[0].lower().split():
            case ["year", digits] if re.fullmatch("[0-9]{1,4}", digits):
                year = int(digits)
            case [name, prime, non_prime] if name in _DAYS:
                for day in _DAYS[name]:
                    week[day] = _parse_day(number, prime, non_prime)
            case [digits, *_] if re.fullmatch("[0-9]{1,3}", digits) and 1 <= int(digits) <= 366:
                holidays.add(int(digits))
            case _:
                examples = (
                    "`YEAR 2030`, `weekday 0600 1730` or a day of the year, as in `359 Dec 25 Christmas`"
                )
                raise Mistake(number, f"expected a line like {examples}")
    if entries and year is None:
        raise Mistake(entries[0][0], "this counts only in a file with a line like `YEAR 2030`")
    return PrimeCalendar(year, tuple(week), frozenset(holidays)) if year else PrimeCalendar()


def _parse_day(number: int, prime: str, non_prime: str) -> Day:
    if {prime, non_prime} <= {"all", "none"}:
        return _NON_PRIME_DAY if (prime, non_prime) == ("none", "all") else _PRIME_DAY
    first = _CLOCK.fullmatch(prime)
    second = _CLOCK.fullmatch(non_prime)
    if not (first and second):
        raise Mistake(
            number, "give when prime and non-prime time start: `0600 1730`, `all none` or `none all`"
        )
    start = time(int(first[1]), int(first[2]))
    end = time(int(second[1]), int(second[2]))
    if start == end:
        raise Mistake(number, "prime and non-prime time cannot start together")
    return tuple(sorted({time(): end < start, start: True, end: False}.items()))


CALENDAR = ConfigFile("holidays", _parse_calendar)
PRIME_PREFIX = Setting("primetime_prefix", str, "p_")
NON_PRIME_PREFIX = Setting("nonprimetime_prefix", str, "np_")
BACKFILL_PRIME = Setting("backfill_prime", parse_boolean, False)
EXEMPT_ANYTIME = Setting("prime_exempt_anytime_queues", parse_boolean, False)
SPILL = Setting("prime_spill", parse_duration, 0)
_NAMES = {True: "primetime", False: "nonprimetime"}


class PrimeTime:
    def __init__(self) -> None:
        self._period_at = lru_cache(maxsize=256)(PrimeCalendar().period_at)
        self._prime = True
        self._since = 0
        self._until = 0
        self._prefixes: dict[str, bool] = {}

    @hookimpl
    def settings(self) -> list[Setting[Any] | ConfigFile[Any]]:
        return [CALENDAR, PRIME_PREFIX, NON_PRIME_PREFIX, BACKFILL_PRIME, EXEMPT_ANYTIME, SPILL]

    @hookimpl
    def configured(self, cluster: Cluster) -> None:
        self._period_at = lru_cache(maxsize=256)(cluster.file(CALENDAR).period_at)
        self._until = 0
        prefixes = {cluster.setting(PRIME_PREFIX): True, cluster.setting(NON_PRIME_PREFIX): False}
        self._prefixes = {prefix: prime for prefix, prime in prefixes.items() if prefix}

    @hookimpl
    def is_prime(self, cluster: Cluster) -> bool:
        self._catch_up(cluster)
        return self._prime

    @hookimpl
    def begin_cycle(self, cluster: Cluster) -> None:
        # `is_prime` is not asked where a site's policy answers first.
        self._catch_up(cluster)

    def _catch_up(self, cluster: Cluster) -> None:
        if not self._since <= cluster.now < self._until:
            self._since = cluster.now
            self._prime, self._until = self._period_at(cluster.now)
            calendar = cluster.file(CALENDAR)
            old = calendar.holidays and calendar.year < date.fromtimestamp(cluster.now).year
            cluster.report("holidays", f"holidays: the file is for {calendar.year}" if old else None)

    @hookimpl
    def end_cycle(self, cluster: Cluster) -> None:
        if self._until != FOREVER and cluster.shapes:
            cluster.wake_at(self._until)

    @hookimpl
    def steady(self) -> bool:
        return True

    @hookimpl
    def next_closure(self, shape: JobShape, after: int, cluster: Cluster) -> Closure | None:
        for prefix, prime in self._prefixes.items():
            if shape.queue.name.startswith(prefix):
                return self._next_other_period(prime, after, cluster)
        if self._until == FOREVER or not cluster.setting(BACKFILL_PRIME) or cluster.setting(EXEMPT_ANYTIME):
            return None
        # Other queues run in both periods, but not across the boundary.
        prime, end = self._period(after)
        reason = f"Job will cross into {_NAMES[not prime]}"
        return Closure(end, end, reason, reason, cluster.setting(SPILL))

    def _next_other_period(self, allowed: bool, after: int, cluster: Cluster) -> Closure | None:
        prime, end = self._period(after)
        if prime == allowed and end == FOREVER:
            return None
        if prime == allowed:
            start = end
            _, end = self._period(start)
        else:
            start = after
        inside = f"Job will run in {_NAMES[allowed]} only"
        crossing = f"Job will cross into {_NAMES[not allowed]}"
        spill = cluster.setting(SPILL) if cluster.setting(BACKFILL_PRIME) else FOREVER
        return Closure(start, end, inside, crossing, spill)

    def _period(self, moment: int) -> tuple[bool, int]:
        return (self._prime, self._until) if self._since <= moment < self._until else self._period_at(moment)
