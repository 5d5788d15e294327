"""A manager's own PreemptJobs request goes by `preempt_order`, as the scheduler does."""

import pytest

from pbspy.model.record import replace
from pbspy.server.core.runs import suspend
from tests.server.sim import ROOT


@pytest.mark.parametrize(("elapsed", "letter"), [(10, "Q"), (60, "S"), (95, "D")])
def test_the_method_goes_by_the_walltime_that_is_left(site, elapsed, letter):
    site.apply(lambda txn: txn.put(replace(txn.state.scheduler, preempt_order="R 50 S 10 D")))
    job = site.submit("Resource_List.walltime=100")
    site.start(job)
    site.advance(elapsed)
    assert site.apply(suspend.preempt_in_order, ROOT, site.job(job)) == letter


def test_each_suspension_and_resumption_has_one_accounting_record(site):
    job = site.submit("Resource_List.ncpus=2")
    site.start(job)
    site.use(job, cput=61)
    site.signal(job, "suspend")
    site.signal(job, "resume")
    assert site.kinds(job) == "QSz"
    site.apply(suspend.resume, site.job(job))
    site.set_server("restrict_res_to_release_on_suspend=ncpus")
    site.signal(job, "admin-suspend")
    site.signal(job, "admin-resume")

    first, second = site.accounting("z", job)
    assert site.kinds(job) == "QSzrzr"
    assert first["resources_used.cput"] == "00:01:01" and "resources_released" not in first
    assert second["resources_released"] == "(n1:ncpus=2)"
