"""A year of occurrences on a fake clock, checked against the system's own zone database."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest


@pytest.mark.parametrize(
    ("zone", "clock", "pushed"),
    [
        ("America/New_York", "02:30", {"2027-03-14 03:30"}),
        ("Europe/Berlin", "02:30", {"2027-03-28 03:30"}),
        ("Australia/Lord_Howe", "02:15", {"2027-10-03 02:45"}),  # its clocks move by half an hour
    ],
)
def test_a_daily_reservation_keeps_its_time_on_the_wall_clock(site, zone, clock, pushed):
    first = datetime.fromisoformat(f"2027-01-20 {clock}").replace(tzinfo=ZoneInfo(zone))
    starts = [int((first + timedelta(days=day)).timestamp()) for day in range(365)]
    name = site.reserve(start=starts[0] - site.now, duration=900, rule="FREQ=DAILY;COUNT=365", zone=zone)
    for day, start in enumerate(starts):
        job = site.qsub(name) if day % 30 == 0 else None
        site.advance(start - 1 - site.now)
        assert site.rstat(name)["reserve_state"] == "2"
        site.advance(1)
        assert (site.rstat(name)["reserve_state"], site.rstat(name)["reserve_index"]) == ("5", str(day + 1))
        if job:
            site.schedule()
            site.restart_server()
            assert site.job(job).state == "R"
        site.advance(900)
        assert not site.state.jobs
    assert (site.kinds(name), site.exists(name)) == ("UY" + "BF" * 365, False)
    begun = [datetime.fromtimestamp(int(each["start"]), first.tzinfo) for each in site.accounting("B", name)]
    assert {f"{each:%F %R}" for each in begun if f"{each:%R}" != clock} == pushed
