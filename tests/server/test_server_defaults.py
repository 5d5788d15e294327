from pbspy.model.attributes import UNSET
from pbspy.server.core.site import manage
from tests.server.sim import ROOT, changes


def test_unsetting_brings_back_the_defaults_that_pbs_restores(site):
    before = site.state.server
    site.set_server("max_array_size=5", "resources_default.ncpus=2", "pbs_license_min=3")
    names = [("max_array_size", ""), ("resources_default", "ncpus"), ("PBS_license_min", "")]
    site.apply(manage.set_server, ROOT, [(name, resource, "", UNSET) for name, resource in names])
    assert site.state.server == before


def test_log_events_takes_minus_one_for_every_bit(site):
    site.set_server("log_events=-1")
    assert site.reloaded().server.log_events & 4095 == 4095


def test_a_script_can_reset_all_that_the_scheduler_lists(site):
    before = site.state.scheduler
    site.apply(manage.set_scheduler, ROOT, changes("preempt_order=R"))
    names = "partition", "sched_priv", "sched_log", "preempt_order"
    site.apply(manage.set_scheduler, ROOT, [(name, "", "", UNSET) for name in names])
    assert site.state.scheduler == before
