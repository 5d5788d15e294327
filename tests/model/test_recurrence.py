import subprocess
import sys
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.recurrence import expand

NEW_YORK = ZoneInfo("America/New_York")


def starts(rule, first="2027-06-07 12:00", duration=600, zone=NEW_YORK.key):
    start = int(datetime.fromisoformat(first).replace(tzinfo=NEW_YORK).timestamp())
    return [
        f"{datetime.fromtimestamp(at, NEW_YORK):%m-%d %R %Z}" for at in expand(rule, zone, start, duration)
    ]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("FREQ=DAILY;BYHOUR=9;COUNT=2", ["06-08 09:00", "06-09 09:00"]),
        ("rrule:freq=weekly; byday=we,fr; count=2;", ["06-09 12:00", "06-11 12:00"]),
        ("FREQ=MONTHLY;BYDAY=-1FR;COUNT=2", ["06-25 12:00", "07-30 12:00"]),
        ("FREQ=DAILY;UNTIL=20270608", ["06-07 12:00", "06-08 12:00"]),
        ("FREQ=DAILY;UNTIL=20270608T155959Z", ["06-07 12:00"]),
        ("FREQ=DAILY;COUNT=1;UNTIL=99991231T235959", ["06-07 12:00"]),
        ("FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=29;COUNT=2", ["02-29 12:00"] * 2),
    ],
)
def test_rules(rule, expected):
    assert [each[:11] for each in starts(rule)] == expected


def test_a_repeated_hour_has_one_occurrence_and_it_is_the_first():
    assert starts("FREQ=HOURLY;COUNT=3", "2027-11-07 00:30") == [
        "11-07 00:30 EDT",
        "11-07 01:30 EDT",
        "11-07 02:30 EST",
    ]


def test_a_skipped_hour_does_not_double_the_next():
    assert starts("FREQ=HOURLY;COUNT=4", "2027-03-14 01:30") == [
        "03-14 01:30 EST",
        "03-14 03:30 EDT",
        "03-14 04:30 EDT",
        "03-14 05:30 EDT",
    ]


def test_an_overlap_that_only_the_short_day_has_is_found():
    assert len(starts("FREQ=DAILY;COUNT=3", "2027-03-16 12:00", 86400)) == 3
    with pytest.raises(PbsError) as refused:
        starts("FREQ=DAILY;COUNT=3", "2027-03-12 12:00", 86400)
    assert "2027-03-13 12:00:00 and 2027-03-14 12:00:00 would overlap" in refused.value.hint


def test_without_a_zone_the_hosts_own_counts(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        found = starts("FREQ=DAILY;COUNT=3", "2027-03-13 02:30", zone=None)
    time.tzset()
    assert found == ["03-13 02:30 EST", "03-14 03:30 EDT", "03-15 02:30 EDT"]


@pytest.mark.parametrize(
    ("rule", "code", "words"),
    [
        ("FREQ=DAILY", errors.ENDLESS_RULE, "10000"),
        ("FREQ=HOURLY;COUNT=999999999999", errors.BAD_TIME, "10000"),
        ("FREQ=SECONDLY;UNTIL=20990101", errors.BAD_TIME, "10000"),
        ("FREQ=YEARLY;COUNT=50", errors.BAD_TIME, "2037"),
        ("FREQ=YEARLY;INTERVAL=9000;COUNT=2", errors.BAD_TIME, "2037"),
        ("FREQ=HOURLY;BYMONTH=2;BYMONTHDAY=30;COUNT=2", errors.BAD_TIME, "no occurrence"),
        ("FREQ=DAILY;INTERVAL=7;BYDAY=TU;COUNT=2", errors.BAD_TIME, "no occurrence"),
        ("FREQ=HOURLY;INTERVAL=2;BYHOUR=1;COUNT=2", errors.BAD_TIME, "no occurrence"),
        ("FREQ=SECONDLY;BYSETPOS=2;COUNT=2", errors.BAD_RULE, "no BY part"),
        ("FREQ=YEARLY;BYMINUTE=1,2,3,4;BYSECOND=1,2,3,4;COUNT=2", errors.BAD_RULE, "12 times"),
        ("FREQ=DAILY;INTERVAL=0;COUNT=2", errors.BAD_RULE, "INTERVAL"),
        ("FREQ=DAILY;BYHOUR=24;COUNT=2", errors.BAD_RULE, "BYHOUR"),
        ("FREQ=DAILY;UNTIL=20270231", errors.BAD_RULE, "not a date"),
        ("FREQ=DAILY;COUNT=2;COUNT=3", errors.BAD_RULE, "twice"),
    ],
)
def test_endless_and_absurd_rules_are_refused_with_the_reason(rule, code, words):
    with pytest.raises(PbsError) as refused:
        starts(rule, duration=1)
    assert refused.value.code == code
    assert words in refused.value.text + refused.value.hint


def test_the_daemons_start_without_dateutil_and_pytz():
    program = (
        "import sys, pbspy.server.main, pbspy.sched.daemon; print({'dateutil', 'pytz'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
