"""The occurrences of an iCalendar rule (RFC 5545). Import this late: dateutil and pytz are slow to load."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import pytz
from dateutil.rrule import rrulestr

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError

MAX_OCCURRENCES = 10_000
MAX_YEARS = 10
MAX_LISTED = 12  # times within an hour, and positions
LAST_YEAR = 2037  # pytz knows of no change of the clocks after it

_PERIODS = {
    "SECONDLY": (1, "1 second", 15132),
    "MINUTELY": (60, "1 minute", 15131),
    "HOURLY": (3600, "1 hour", 15130),
    "DAILY": (86400, "24 hours", 15129),
    "WEEKLY": (7 * 86400, "1 week", 15128),
    "MONTHLY": (31 * 86400, "1 month", 15127),
    "YEARLY": (366 * 86400, "1 year", 15126),
}
_DAY = "(MO|TU|WE|TH|FR|SA|SU)"
_UNDER_60 = r"[0-5]?\d"
# What one value of each part looks like. The BY parts take a list.
_PARTS = {
    "FREQ": "|".join(_PERIODS),
    "COUNT": r"0*[1-9]\d{0,17}",
    "UNTIL": r"\d{8}(T\d{6}Z?)?",
    "INTERVAL": r"0*[1-9]\d{0,5}",
    "WKST": _DAY,
    "BYDAY": rf"([-+]?[1-5])?{_DAY}",
    "BYHOUR": r"[01]?\d|2[0-3]",
    "BYMINUTE": _UNDER_60,
    "BYSECOND": _UNDER_60,
    "BYMONTH": r"0?[1-9]|1[0-2]",
    "BYMONTHDAY": r"[-+]?(0?[1-9]|[12]\d|3[01])",
    "BYSETPOS": r"[-+]?[1-9]\d?",
}


class _Clock(NamedTuple):
    """The wall clock of a zone, or of this host."""

    zone: pytz.BaseTzInfo | None

    def reading(self, moment: int) -> datetime:
        return datetime.fromtimestamp(moment, self.zone).replace(tzinfo=None)

    def moment(self, reading: datetime) -> tuple[int, bool]:
        """And whether the clock skips that reading. As in RFC 5545, a repeated one means the first,
        and a skipped one is taken by the offset before the change."""
        if self.zone is None:
            moment = int(reading.timestamp())
            return moment, self.reading(moment) != reading
        try:
            return int(self.zone.localize(reading, is_dst=None).timestamp()), False
        except pytz.InvalidTimeError as error:
            both = [int(self.zone.localize(reading, is_dst=dst).timestamp()) for dst in (False, True)]
            skipped = isinstance(error, pytz.NonExistentTimeError)
            return max(both) if skipped else min(both), skipped


def expand(rule: str, zone: str | None, start: int, duration: int) -> list[int]:
    """The starts of the occurrences from `start` on, which keep their time on the wall clock of `zone`."""
    clock = _clock(zone)
    parts = _parse(rule)
    _check_duration(parts, duration)
    count = int(parts.pop("COUNT", 0))
    until = _until(parts.pop("UNTIL", ""), clock)
    first = clock.reading(start)
    last_year = min(first.year + MAX_YEARS, LAST_YEAR)
    if count > MAX_OCCURRENCES or first.year > last_year:
        raise _too_many(last_year)
    found: list[tuple[int, bool]] = []
    for reading in _readings(parts, first):
        moment, skipped = clock.moment(reading)
        # The clock may show the first reading twice.
        moment = start if reading == first else moment
        if until is not None and moment > until and not skipped:
            break
        if until is None or moment <= until:
            _append(found, moment, skipped, duration, clock)
        if reading.year > last_year or len(found) > MAX_OCCURRENCES:
            raise _too_many(last_year)
        if count and len(found) == count:
            break
    else:
        if found and until is None:
            raise _too_many(last_year)
    if not found:
        raise PbsError(errors.BAD_TIME, hint="the rule has no occurrence from the start on")
    return [moment for moment, _ in found]


def _append(found: list[tuple[int, bool]], moment: int, skipped: bool, duration: int, clock: _Clock) -> None:
    # An occurrence that a change of the clocks has pushed onto another gives way.
    while found and found[-1][1] and not skipped and found[-1][0] + duration > moment:
        found.pop()
    if not found or found[-1][0] + duration <= moment:
        found.append((moment, skipped))
    elif not skipped:
        one = clock.reading(found[-1][0])
        other = clock.reading(moment)
        hint = f"the occurrences of {one} and {other} would overlap: they are {moment - found[-1][0]} s apart"
        raise PbsError(errors.BAD_TIME, hint=hint)


def _readings(parts: dict[str, str], first: datetime) -> Iterator[datetime]:
    """dateutil looks for an occurrence up to the year 9999, which for 30 February takes half a minute.
    So it is asked about the last run of years that has the same calendar."""
    new_year = date(first.year, 1, 1)
    twin = next(
        year
        for year in range(date.max.year - MAX_YEARS - 2, 0, -1)
        if year % 4 == first.year % 4 and date(year, 1, 1).weekday() == new_year.weekday()
    )
    shift = date(twin, 1, 1) - new_year
    text = ";".join(f"{name}={value}" for name, value in parts.items())
    # Raised where INTERVAL never meets BYHOUR, and at the end of the calendar.
    with suppress(ValueError):
        for reading in rrulestr(text, dtstart=first + shift):
            yield reading - shift


def _clock(zone: str | None) -> _Clock:
    try:
        return _Clock(pytz.timezone(zone) if zone else None)
    except pytz.UnknownTimeZoneError:
        raise PbsError(errors.BAD_TIME_ZONE, hint=f"{zone!r} is not a zone like Europe/Paris") from None


def _parse(rule: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(None, "".join(rule.upper().split()).removeprefix("RRULE:").split(";")):
        name, _, text = part.partition("=")
        if name not in _PARTS or name in parts:
            raise _malformed(f"{name!r} is given twice, or is not one of {', '.join(_PARTS)}")
        values = text.split(",") if name.startswith("BY") else [text]
        if not all(re.fullmatch(_PARTS[name], value, re.ASCII) for value in values):
            raise _malformed(f"{text!r} is not a value for {name}")
        parts[name] = text
    if "FREQ" not in parts:
        raise _malformed("FREQ is missing")
    _check_combination(parts)
    if "COUNT" not in parts and "UNTIL" not in parts:
        raise PbsError(errors.ENDLESS_RULE, hint=f"a rule may have up to {MAX_OCCURRENCES} occurrences")
    if re.search(r"\d", parts.get("BYDAY", "")):
        parts["BYDAY"] = _all_numbered(parts)
    return parts


def _all_numbered(parts: dict[str, str]) -> str:
    """BYDAY is the union of its values, but dateutil takes only the days that match both a plain one
    and a numbered one. So MO is spelled out as 1MO, 2MO and so on."""
    weeks = 53 if parts["FREQ"] == "YEARLY" and "BYMONTH" not in parts else 5
    days: list[str] = []
    for day in dict.fromkeys(parts["BYDAY"].split(",")):
        days += [f"{week}{day}" for week in range(1, weeks + 1)] if day.isalpha() else [day]
    return ",".join(days)


def _check_combination(parts: dict[str, str]) -> None:
    """The search for an occurrence of these could take hours."""
    frequency = parts["FREQ"]
    if frequency in ("SECONDLY", "MINUTELY") and any(name.startswith("BY") for name in parts):
        raise _malformed(f"FREQ={frequency} takes no BY part; use FREQ=HOURLY with BYMINUTE")
    by_position = "BYSETPOS" in parts or re.search(r"\d", parts.get("BYDAY", ""))
    if by_position and frequency not in ("MONTHLY", "YEARLY"):
        raise _malformed("BYSETPOS and a number in BYDAY need FREQ=MONTHLY or FREQ=YEARLY")
    listed = {name: parts.get(name, "").count(",") + 1 for name in ("BYMINUTE", "BYSECOND", "BYSETPOS")}
    if max(listed["BYMINUTE"] * listed["BYSECOND"], listed["BYSETPOS"]) > MAX_LISTED:
        raise _malformed(f"a rule may list {MAX_LISTED} times within an hour, and as many positions")


def _check_duration(parts: dict[str, str], duration: int) -> None:
    seconds, words, code = _PERIODS[parts["FREQ"]]
    if duration > seconds * int(parts.get("INTERVAL", 1)):
        raise PbsError(code, f"{parts['FREQ']} recurrence duration cannot exceed {words}")


def _until(text: str, clock: _Clock) -> int | None:
    if not text:
        return None
    try:
        reading = datetime.strptime(text.rstrip("Z") if "T" in text else f"{text}T235959", "%Y%m%dT%H%M%S")
    except ValueError:
        raise _malformed(f"UNTIL={text} is not a date") from None
    reading = max(datetime(1971, 1, 1), min(reading, datetime.max - timedelta(days=2)))
    return int(reading.replace(tzinfo=UTC).timestamp()) if text.endswith("Z") else clock.moment(reading)[0]


def _malformed(cause: str) -> PbsError:
    return PbsError(errors.BAD_RULE, hint=f"{cause}; a rule looks like FREQ=WEEKLY;BYDAY=MO,TH;COUNT=10")


def _too_many(last_year: int) -> PbsError:
    text = f"A rule may have {MAX_OCCURRENCES} occurrences at most, and none after the year {last_year}"
    return PbsError(errors.BAD_TIME, text)
