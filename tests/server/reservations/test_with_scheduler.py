"""The server and the scheduler keep one picture of a job, whatever is refused or restarted."""

import pytest

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.record import replace
from pbspy.server.status.site_view import node_view
from tests.server.sim import ROOT, changes


def test_a_change_that_is_undone_leaves_the_schedulers_comment(site):
    job = site.qsub(select="4:ncpus=4")
    comment = site.shown(job)["comment"]

    def hold_and_refuse(txn):
        txn.put(replace(txn.state.jobs[job], state="H", holds="u"))
        raise PbsError(errors.BAD_STATE)

    with pytest.raises(PbsError):
        site.apply(hold_and_refuse)
    site.schedule()
    assert site.shown(job)["comment"] == comment


def job_with_a_pause(site, select):
    """Of its 1,000 seconds, 900 are left."""
    job = site.qsub(select=select, walltime=1000)
    site.wait(100)
    site.signal(job, "suspend")
    site.wait(600)
    site.signal(job, "resume")
    site.schedule()
    assert site.job(job).state == "R"
    return job


def test_a_new_scheduler_knows_that_a_suspension_puts_off_a_jobs_end(site):
    job = job_with_a_pause(site, "3:ncpus=4")
    site.restart_scheduler()
    assert not site.exists(site.reserve(start=500, duration=100, select="1:ncpus=1"))
    assert f"in the way: job {job}" in site.denial()
    assert site.exists(site.reserve(start=900, duration=100, select="1:ncpus=1"))
    site.exit(job)


def test_a_suspension_puts_off_the_time_when_a_node_is_drained(site):
    job = job_with_a_pause(site, "1:ncpus=1")
    name = site.job(job).run.placement[0][0].node
    site.set_node(name, "state=offline")
    shown = node_view(site.state, ROOT, changes("drained_at")).show(site.state.nodes[name])
    assert [text for _, _, text, _ in shown] == [str(site.now + 900)]


def test_an_array_whose_subjobs_were_all_altered_points_to_their_comments(site):
    array = site.submit("array_indices_submitted=1-2", "Resource_List.select=4:ncpus=4")
    for index in 1, 2:
        site.alter(array.replace("[]", f"[{index}]"), "Priority=5")
    site.schedule()
    assert site.shown(array)["comment"] == "Not Running: Each subjob has a comment of its own"
    assert site.shown(array.replace("[]", "[1]"))["comment"].startswith("Can Never Run")


def test_a_suspended_job_keeps_what_it_kept_when_the_setting_changes(site):
    site.set_node("n1", "resources_available.mem=8gb")
    site.set_server("restrict_res_to_release_on_suspend=ncpus")
    suspended = site.qsub(select="1:ncpus=1:mem=6gb:vnode=n1", walltime=3600)
    site.signal(suspended, "suspend")
    site.set_server("restrict_res_to_release_on_suspend=mem")
    hungry = site.qsub(select="1:ncpus=1:mem=6gb:vnode=n1", walltime=3600)
    assert "Insufficient amount of resource: mem" in site.shown(hungry)["comment"]
    assert site.shown(suspended)["resources_released"] == "(n1:ncpus=1)"
    site.signal(suspended, "resume")
    site.schedule()
    assert (site.job(suspended).state, site.job(hungry).state) == ("R", "Q")
