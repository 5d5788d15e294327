"""What a job's status shows of the scheduler's work."""

from pbspy.model.decisions import Estimate
from pbspy.server.core.runs import decisions
from tests.server.sim import ALICE


def test_topjob_says_whether_a_job_has_a_plan_or_has_lost_it(site):
    job = site.submit()
    assert "topjob" not in site.shown(job)
    site.apply(decisions.estimate, Estimate(job, {"start_time": site.now + 60}))
    assert site.shown(job)["topjob"] == "True"
    site.apply(decisions.estimate, Estimate(job, {}))
    assert site.shown(job)["topjob"] == "False" and "estimated.start_time" not in site.shown(job)
    site.run(job)
    assert not site.state.explanations.former_top_jobs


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


def test_an_array_stops_accruing_eligible_time_when_its_last_subjob_starts(site):
    site.set_server("eligible_time_enable=true")
    array = site.submit("array_indices_submitted=1-2")
    for index, accrue_type in ("[1]", "2"), ("[2]", "1"):
        site.advance(10)
        site.start(array.replace("[]", index))
        assert site.shown(array)["accrue_type"] == accrue_type
    site.advance(10)
    assert site.job(array).eligible_time(site.now) == 20
