"""What qselect's criteria match, and what a queue counts."""

import pytest

from pbspy.ifl import protocol
from pbspy.server.status import selection, site_view
from tests.server.sim import ROOT


@pytest.mark.parametrize(
    ("op", "matches"),
    [(protocol.OP_LT, False), (protocol.OP_NE, True), (protocol.OP_EQ, False), (protocol.OP_GE, False)],
)
def test_a_resource_that_is_unset_is_only_unequal(site, op, matches):
    job = site.job(site.submit())
    [test] = selection.tests_of(site.state, ROOT, [("Resource_List", "walltime", "60", op)])
    assert test(job) == matches


def test_a_queue_does_not_count_its_finished_jobs(site):
    site.submit()
    site.delete(site.submit())
    view = site_view.queue_view(site.state, ROOT, [("total_jobs", "", "", 0)])
    assert view.show(site.state.queues["workq"]) == [("total_jobs", "", "1", 0)]
