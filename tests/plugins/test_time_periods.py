from datetime import datetime

import pytest

from pbspy.sched.api import hookimpl
from pbspy.sched.testing import Site
from pbspy_plugins import dedicated_time, job_order, prime_time

HOUR = 3600
WEDNESDAY_NOON = int(datetime(2026, 6, 10, 12).timestamp())
OFFICE_HOURS = "YEAR 2026\nweekday 0600 1730\nsaturday none all\nsunday none all\n"


@pytest.fixture
def make_site(tmp_path):
    def make(config="", **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        policies = {"dedicated_time": dedicated_time, "prime_time": prime_time, "job_order": job_order}
        site = Site(config=config, policies=policies, folder=tmp_path, now=WEDNESDAY_NOON)
        site.set_server(scheduler_iteration=10**7)
        for name in ("dedq", "p_day", "np_night"):
            site.queue(name)
        return site

    return make


def hours_until_start(site, job):
    site.advance(10 * 24 * HOUR)
    run = site.job(job).run
    return run and (run.started - WEDNESDAY_NOON) / HOUR


@pytest.mark.parametrize(
    ("queue", "walltime", "start"),
    [("workq", 1, 0), ("workq", 2, 4), ("workq", 21, 26), ("dedq", 3, 1), ("dedq", 4, None)],
)
def test_a_job_starts_when_it_fits_inside_or_outside_dedicated_time(make_site, queue, walltime, start):
    periods = (
        "\ufeff6/11/26 12:00\t6/11/26 14:00\r\n\r\n"
        "06/10/2026 13:00 06/10/2026 15:00\n06/10/2026 14:30 06/10/2026 16:00 # new disks\n"
    )
    site = make_site(dedicated_time=periods)
    assert hours_until_start(site, site.submit(queue=queue, walltime=walltime * HOUR)) == start


def test_a_soft_walltime_lets_a_job_start_before_dedicated_time(make_site):
    site = make_site(dedicated_time="06/10/2026 13:00 06/10/2026 15:00")
    jobs = [site.submit(walltime=3 * HOUR, soft_walltime=soft) for soft in (HOUR, HOUR + 1)]
    assert site.states(*jobs) == "RQ"


@pytest.mark.parametrize(
    ("holidays", "config", "queue", "walltime", "start"),
    [
        ("", "", "p_day", 99, 0),
        ("", "", "np_night", 1, None),
        (OFFICE_HOURS, "", "p_day", 99, 0),
        (OFFICE_HOURS, "", "np_night", 99, 5.5),
        (OFFICE_HOURS + "* comment\n161 Jun 10 Founders' Day", "", "p_day", 1, 18),
        (OFFICE_HOURS + "Wednesday 2200 0400 # late", "", "p_day", 1, 10),
        (OFFICE_HOURS, "backfill_prime: true", "p_day", 6, 18),
        (OFFICE_HOURS, "backfill_prime: true\nprime_spill: 0:30:00", "p_day", 6, 0),
        (OFFICE_HOURS, "backfill_prime: true", "np_night", 13, 53.5),
        (OFFICE_HOURS, "backfill_prime: true", "workq", 6, 5.5),
        (OFFICE_HOURS, "backfill_prime: true\nprime_exempt_anytime_queues: true", "workq", 6, 0),
        (OFFICE_HOURS, "nonprimetime_prefix: work", "workq", 1, 5.5),
    ],
)
def test_a_job_starts_in_the_first_period_that_suits_it(make_site, holidays, config, queue, walltime, start):
    site = make_site(config, holidays=holidays)
    assert hours_until_start(site, site.submit(queue=queue, walltime=walltime * HOUR)) == start


def test_settings_change_with_the_period(make_site):
    site = make_site('job_sort_key: "walltime HIGH" non_prime', holidays=OFFICE_HOURS)
    first, short, middle, long = (site.submit("3:ncpus=4", walltime=n * HOUR) for n in (9, 1, 2, 3))
    site.advance(6 * HOUR)
    site.finish(first)
    assert site.states(short, middle, long) == "QQR"


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("dedicated_time", "# x\n25/12/2026 10:00 26/12/2026 10:00", "line 2: month must be in 1..12"),
        ("dedicated_time", "2026-12-25 10:00 2026-12-26 10:00", "line 1: write a period as MM/DD/YYYY"),
        ("dedicated_time", "1/2/2026 10:00 1/1/2026 10:00", "line 1: the period must end after it starts"),
        ("holidays", "weekday 0600 1730", "line 1: this counts only in a file with a line like `YEAR"),
        ("holidays", "YEAR 2026\nweekday 0600 2500", "line 2: give when prime and non-prime time start"),
        ("holidays", "YEAR 2026\nweekend none all", "line 2: expected a line like"),
        ("holidays", "YEAR 2020\n1 Jan 1", "holidays: the file is for 2020"),
    ],
)
def test_a_mistake_is_reported_and_jobs_still_run(make_site, name, text, problem):
    site = make_site(**{name: text})
    assert site.states(site.submit()) == "R"
    assert problem in site.core.problems[0]


def test_a_waiting_job_causes_no_cycles_where_a_site_policy_says_when_prime_time_is():
    class Never:
        @hookimpl
        def is_prime(self):
            return False

    site = Site(1, policies={"prime_time": prime_time, "never": Never})
    assert site.states(site.submit("1:ncpus=4"), site.submit("1:ncpus=4")) == "RQ"
    assert site.core.next_wake == site.now + site.server.scheduler_iteration
