"""pbs_ralter."""

from pbspy.ifl import errors
from pbspy.server.core.reservations import shares
from tests.server.reservations.scheduled import DAY, HOUR
from tests.server.sim import ROOT, refusal

HOURLY = {"start": 60, "duration": 600, "zone": "UTC"}


def test_a_refused_change_leaves_no_trace_though_the_server_dies_in_the_middle(site):
    site.reserve(start=2 * HOUR, duration=HOUR, select="3:ncpus=4")
    name = site.reserve(start=60, duration=HOUR, select="2:ncpus=4")
    before, queues = site.rstat(name), dict(site.state.queues)
    site.now += 5
    site.ralter(name, duration=3 * HOUR, select="1:ncpus=4", Reserve_Name="longer", decide=False)
    site.decisions()
    site.restart_server()
    shown = site.rstat(name)
    assert (shown["reserve_state"], shown["resv_nodes"]) == ("11", before["resv_nodes"])
    assert (shown["reserve_duration"], shown["Resource_List.ncpus"]) == (str(3 * HOUR), "4")
    site.schedule()
    assert (site.rstat(name), site.state.queues, site.kinds(name)) == (before, queues, "UY")


def test_a_new_duration_moves_the_end_and_counts_the_nodes_once(site):
    name = site.reserve(start=0, duration=HOUR, select="1:ncpus=2")
    site.ralter(name, duration=600, Reserve_Name="shorter")
    assert shares.assigned_on(site.state, "n1")["ncpus"] == 2
    assert site.rstat(name)["Reserve_Name"] == "shorter"
    site.wait(600)
    assert (site.exists(name), shares.assigned_on(site.state, "n1")) == (False, {})


def test_altering_a_later_occurrence_keeps_the_count(site):
    name = site.reserve(rule="FREQ=HOURLY;COUNT=2", **HOURLY)
    site.wait(60)
    site.wait(600)
    site.ralter(name, start=10, duration=60)
    assert (site.rstat(name)["reserve_index"], site.rstat(name)["reserve_count"]) == ("2", "2")
    site.wait(10)
    site.wait(60)
    assert (site.exists(name), site.kinds(name)) == (False, "UYBFYBF")


def test_a_skip_moves_on_by_one_period_whatever_was_altered(site):
    name = site.reserve(rule="FREQ=DAILY;COUNT=3", select="2:ncpus=4", **HOURLY)
    site.ralter(name, start=HOUR, duration=60, select="1:ncpus=4")
    site.skip(name)
    shown = site.rstat(name)
    assert (int(shown["reserve_start"]), shown["reserve_index"]) == (site.now + 60 + DAY, "2")
    assert (shown["reserve_duration"], shown["Resource_List.ncpus"]) == ("600", "8")
    assert site.exists(site.reserve(start=HOUR, duration=60, select="3:ncpus=4"))


def test_skipping_a_running_occurrence_ends_its_jobs_and_the_last_ends_it_all(site):
    name = site.reserve(rule="FREQ=DAILY;COUNT=2", **HOURLY)
    site.wait(60)
    running, waiting = site.qsub(name), site.qsub(name)
    site.skip(name)
    site.schedule()
    assert (site.job(running).state, site.job(waiting).state) == ("F", "Q")
    site.skip(name)
    assert (site.exists(name), site.kinds(name)) == (False, "UYBFYk")
    assert refusal(site.skip, site.reserve(start=60, duration=60)).code == errors.INVALID_REQUEST


def test_shrinking_keeps_enough_chunks_for_the_jobs_on_each_node(site):
    name = site.reserve(start=0, duration=HOUR, select="4:ncpus=2")
    site.qsub(name, "1:ncpus=3:vnode=n2")
    site.ralter(name, select="1:ncpus=2")
    assert "n2" in site.denial()
    site.ralter(name, select="2:ncpus=2")
    assert site.nodes_of(name) == ["n2+n2"]


def test_a_job_that_starts_first_keeps_its_chunk(site):
    name = site.reserve(start=0, duration=HOUR, select="2:ncpus=4")
    job = site.qsub(name, "1:ncpus=1:vnode=n2", decide=False)
    site.set_queue(name, "started=false")
    site.ralter(name, select="1:ncpus=4", decide=False)
    proposed = site.decisions()
    site.start(job, "n2")
    site.act_on(proposed)
    site.schedule()
    assert site.nodes_of(name) == ["n2"]


def test_force_does_not_take_a_node_under_maintenance(site):
    site.reserve(start=2 * HOUR, duration=HOUR, hosts=["n1"])
    name = site.reserve(start=60, duration=HOUR, select="1:ncpus=4")
    site.ralter(name, by=ROOT, force=True, duration=3 * HOUR)
    assert site.nodes_of(name) == ["n2"]


def test_no_job_takes_the_nodes_that_an_overtaken_alteration_would_have_freed(site):
    name = site.reserve(start=600, duration=HOUR, select="3:ncpus=4")
    job = site.qsub(walltime=HOUR)
    site.ralter(name, start=DAY, duration=HOUR, decide=False)
    proposed = site.decisions()
    site.ralter(name, duration=600, decide=False)
    site.act_on(proposed)
    assert name in site.untold.refused[job]
    site.schedule()
    assert (site.job(job).state, site.rstat(name)["reserve_duration"]) == ("Q", "600")


def test_an_unconfirmed_request_is_changed_at_once_and_decided_as_a_whole(site):
    name = site.reserve(start=600, duration=60, select="4:ncpus=4", decide=False)
    stale = site.decisions()
    site.ralter(name, start=300, select="2:ncpus=4", interactive=5, decide=False)
    site.act_on(stale)
    assert (site.rstat(name)["reserve_state"], site.rstat(name)["reserve_substate"]) == ("11", "1")
    site.schedule()
    shown = site.rstat(name)
    assert (shown["reserve_duration"], shown["interactive"], site.nodes_of(name)) == ("360", "5", ["n1+n2"])
    assert site.kinds(name) == "UY"


def test_force_changes_an_unconfirmed_request_but_does_not_confirm_it(site):
    name = site.reserve(start=600, duration=60, select="4:ncpus=4", decide=False)
    site.ralter(name, ROOT, force=True, start=300, decide=False)
    assert (site.rstat(name)["reserve_state"], site.rstat(name)["reserve_duration"]) == ("1", "360")
    site.schedule()
    assert not site.exists(name)


def test_a_duration_that_is_already_up_ends_a_reservation_unless_it_has_jobs(site):
    idle, busy = (site.reserve(start=0, duration=HOUR) for _ in range(2))
    site.qsub(busy)
    site.wait(120)
    assert refusal(site.ralter, busy, duration=60).code == errors.BAD_TIME
    site.ralter(idle, duration=60)
    assert (site.exists(idle), site.kinds(idle)) == (False, "UYBYF")


def test_a_running_reservation_with_jobs_takes_no_start_at_all(site):
    name = site.reserve(start=0, duration=HOUR)
    site.qsub(name)
    for start in 0, 2 * HOUR:
        assert refusal(site.ralter, name, start=start).code == errors.RESERVATION_NOT_EMPTY


def test_a_forced_change_is_accounted_to_the_scheduler_and_logged_with_its_author(site):
    name = site.reserve(start=600, duration=60)
    site.ralter(name, ROOT, force=True, duration=120)
    assert site.accounting("Y", name)[-1]["requestor"].startswith("Scheduler@")
    assert any(notice.text.endswith(f" forced by {ROOT}") for notice in site.notices)
