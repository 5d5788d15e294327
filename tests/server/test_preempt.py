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
