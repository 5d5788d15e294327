"""What a job's status shows of the scheduler's work."""

import pytest

from pbspy.ifl import errors
from pbspy.link.daemon import DailyLog
from pbspy.model.attributes import UNSET, Role
from pbspy.model.decisions import Estimate
from pbspy.server.core.access import Caller
from pbspy.server.core.runs import decisions
from pbspy.server.core.site import manage
from pbspy.server.notify.accrual_log import AccrualLog
from tests.server.sim import ALICE, ROOT, changes, refusal


def test_topjob_says_whether_a_job_has_a_plan_or_has_lost_it(site):
    job = site.submit()
    assert "topjob" not in site.shown(job)
    site.apply(decisions.estimate, Estimate(job, {"start_time": site.now + 60}))
    assert site.shown(job)["topjob"] == "True"
    site.apply(decisions.estimate, Estimate(job, {}))
    assert site.shown(job)["topjob"] == "False" and "estimated.start_time" in site.shown(job)
    site.run(job)
    assert not site.state.explanations.former_top_jobs


def test_a_former_top_jobs_estimate_goes_where_the_site_asks_for_that(site):
    before, after = site.submit(), site.submit()
    for job in before, after:
        site.apply(decisions.estimate, Estimate(job, {"start_time": site.now + 60}))
    site.apply(decisions.estimate, Estimate(before, {}))
    site.set_server("clear_topjob_estimates_enable=true")
    assert "estimated.start_time" in site.shown(after)
    site.apply(decisions.estimate, Estimate(after, {}))
    for job in before, after:
        assert site.shown(job)["topjob"] == "False" and "estimated.start_time" not in site.shown(job)


@pytest.mark.parametrize(
    ("setting", "shown"),
    [
        ("throughput_mode=false", {"job_run_wait": "execjob_hook", "throughput_mode": "False"}),
        ("job_run_wait=execjob_hook", {"job_run_wait": "execjob_hook", "throughput_mode": "False"}),
        ("job_run_wait=none", {"job_run_wait": "none"}),
    ],
)
def test_throughput_mode_and_job_run_wait_are_one_setting(site, setting, shown):
    site.apply(manage.set_scheduler, ROOT, changes(setting))
    assert site.state.scheduler.inert == shown
    site.apply(manage.set_scheduler, ROOT, [(setting.partition("=")[0], "", "", UNSET)])
    assert site.state.scheduler.inert == {"job_run_wait": "runjob_hook", "throughput_mode": "True"}
    assert refusal(site.apply, manage.set_scheduler, ROOT, changes("job_run_wait=0")).code == errors.BAD_VALUE


def test_an_operator_may_set_a_soft_walltime(site):
    operator = Caller("olga", ROOT.host, Role.OPERATOR)
    site.apply(manage.set_server, operator, changes("resources_default.soft_walltime=10"))
    assert site.job(site.submit()).resources["soft_walltime"] == 10


def test_changes_of_accrue_type_are_logged_on_request(site, tmp_path, monkeypatch):
    log = AccrualLog(DailyLog(tmp_path, "Server"))
    commit = site.commit
    monkeypatch.setattr(site, "commit", lambda txn: (log.follow(txn), commit(txn)))
    site.set_server("eligible_time_enable=true")
    site.start(site.submit())
    site.set_server("log_events=2047")
    job = site.submit()
    site.advance(70)
    site.start(job)
    [line] = next(tmp_path.iterdir()).read_text().splitlines()
    assert line.endswith(
        f";0400;Server;Job;{job};Accrue type has changed to run_time, "
        "previous accrue type was eligible_time for 70 secs, total eligible_time=00:01:10"
    )


def test_the_last_soft_walltime_stays_in_the_history(site):
    job = site.submit()
    site.start(job)
    site.apply(decisions.estimate, Estimate(job, {"soft_walltime": 16}))
    site.delete(job)
    site.settle()
    assert (site.job(job).state, site.job(job).estimated) == ("F", {"soft_walltime": 16})
    assert not site.state.explanations.estimates


def test_a_suspended_job_shows_managers_what_it_has_freed_where_that_is_restricted(site):
    site.set_server("restrict_res_to_release_on_suspend=ncpus")
    job = site.submit("Resource_List.select=1:ncpus=0:mem=1mb+1:ncpus=2:mem=1mb")
    site.start(job, "n1", "n2")
    assert "resources_released" not in site.shown(job)
    site.signal(job, "suspend")
    shown = site.shown(job)
    assert shown["resources_released"] == "(n1:ncpus=0)+(n2:ncpus=2)"
    assert [name for name in shown if name.startswith("resource_released_list")] == [
        "resource_released_list.ncpus"
    ]
    assert "resources_released" not in site.shown(job, ALICE)


def test_the_memory_that_a_suspended_job_has_freed_is_in_kb(site):
    site.set_server("restrict_res_to_release_on_suspend=ncpus,mem")
    job = site.submit("Resource_List.select=1:ncpus=1:mem=2mb")
    site.start(job)
    site.signal(job, "suspend")
    assert site.shown(job)["resource_released_list.mem"] == "2048kb"


def test_an_array_stops_accruing_eligible_time_when_its_last_subjob_starts(site):
    site.set_server("eligible_time_enable=true")
    array = site.submit("array_indices_submitted=1-2")
    for index, accrue_type in ("[1]", "2"), ("[2]", "1"):
        site.advance(10)
        site.start(array.replace("[]", index))
        assert site.shown(array)["accrue_type"] == accrue_type
    site.advance(10)
    assert site.job(array).eligible_time(site.now) == 20
