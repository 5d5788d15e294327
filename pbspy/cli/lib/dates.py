"""PBS's way to write a moment: [[[[CC]YY]MM]DD]hhmm[.SS], in local time."""

import time

DATE_FORM = "[[[[CC]YY]MM]DD]hhmm[.SS]"
_LAST_SHOWN = 253_402_214_400  # the last day of the year 9999


def local_time(epoch: int) -> time.struct_time:
    """Jobs with absurd walltimes can put a start beyond any date."""
    return time.localtime(max(0, min(epoch, _LAST_SHOWN)))


def _epoch(year: int, month: int, day: int, clock: tuple[int, int, int]) -> int | None:
    """None for a day that does not exist, which mktime would move into the next month."""
    moment = time.mktime((year, month, day, *clock, 0, 0, -1))
    return int(moment) if time.localtime(moment)[:3] == (year, month, day) else None


def _days(digits: str, today: time.struct_time) -> list[tuple[int, int, int]]:
    """The days that the digits before hhmm can mean, the current one first."""
    year, month, day = today[:3]
    if not digits:
        tomorrow = time.localtime(time.mktime((year, month, day + 1, 12, 0, 0, 0, 0, -1)))
        return [(year, month, day), tomorrow[:3]]
    day = int(digits[-2:])
    if len(digits) == 2:
        return [(year + (month + n - 1) // 12, (month + n - 1) % 12 + 1, day) for n in range(3)]
    month = int(digits[-4:-2])
    if len(digits) == 4:
        return [(year + n, month, day) for n in range(9)]
    year = int(digits[:-4])
    if len(digits) == 6:
        year += 2000 if year < 69 else 1900
    return [(year, month, day)]


def parse_date(text: str, now: float, *, upcoming: bool = True) -> int | None:
    """Epoch seconds, or None. A date without a year is the next such one, if `upcoming`."""
    digits, dot, seconds = text.strip().partition(".")
    if not (text.isascii() and (digits + seconds).isdigit()):
        return None
    if len(digits) not in (4, 6, 8, 10, 12) or len(seconds) != (2 if dot else 0):
        return None
    clock = int(digits[-4:-2]), int(digits[-2:]), int(seconds or 0)
    if clock[0] > 23 or clock[1] > 59 or clock[2] > 59:
        return None
    for day in _days(digits[:-4], time.localtime(now)):
        moment = _epoch(*day, clock) if day[0] >= 1970 else None
        # The minute that is passing still counts as upcoming.
        if moment is not None and (len(digits) > 8 or not upcoming or moment + 60 > now):
            return moment
    return None
