"""Requests, the passing of time, and accounting."""

import time

import pytest

from pbspy.ifl import errors
from pbspy.model.grammar import parse_placement
from pbspy.server.core.reservations import confirm, shares
from pbspy.server.core.site import definitions
from tests.server.reservations.scheduled import DAY, HOUR, Site
from tests.server.sim import ALICE, BOB, ROOT, changes, refusal

ALL = "3:ncpus=4"


def test_a_finished_period_has_an_f_record_and_no_k(site):
    name = site.reserve(start=60, duration=HOUR)
    site.wait(60)
    site.wait(HOUR)
    assert (site.kinds(name), site.exists(name)) == ("UYBF", False)


def test_the_k_record_of_a_denial_names_the_host_once(site):
    name = site.reserve(start=60, duration=HOUR, select="9:ncpus=4")
    assert site.accounting("K", name) == [{"requestor": "Server@head"}]
    assert "can never hold it" in site.denial()


def test_a_reservation_goes_with_its_last_job(site):
    name = site.reserve(start=0, duration=HOUR)
    job = site.qsub(name)
    site.rdel(name)
    assert site.rstat(name)["reserve_state"] == "7"
    site.settle()
    assert (site.exists(name), site.job(job).exit_status) == (False, 271)


@pytest.mark.parametrize(("end_first", "kinds"), [(True, "UYBF"), (False, "UYBk")])
def test_a_delete_that_races_with_the_end_leaves_one_last_record(site, end_first, kinds):
    name = site.reserve(start=0, duration=60)
    job = site.qsub(name)
    site.moms["n1"].disconnect()
    if end_first:
        site.advance(60)
    site.rdel(name)
    site.rdel(name, by=ROOT)
    site.advance(60)
    site.restart_server()
    assert (site.kinds(name), site.kinds(job), site.exists(name)) == (kinds, "QSDE", False)


def test_only_the_owner_and_operators_may_delete_or_alter(site):
    name = site.reserve(start=60, duration=60)
    assert refusal(site.rdel, name, by=BOB).code == errors.UNAUTHORIZED
    assert refusal(site.ralter, name, by=BOB, duration=30).code == errors.UNAUTHORIZED
    assert refusal(site.ralter, name, force=True, duration=90).code == errors.UNAUTHORIZED
    site.rdel(name, by=ROOT)
    assert site.kinds(name) == "UYK"


def test_what_fell_due_during_an_outage_happens_after_it(site):
    over = site.reserve(start=0, duration=HOUR)
    begun = site.reserve(start=HOUR, duration=DAY)
    hourly = site.reserve(start=HOUR, duration=600, rule="FREQ=HOURLY;COUNT=5", zone="UTC")
    killed, started = site.qsub(over), site.qsub(begun)
    site.now += 3 * HOUR + 60
    site.restart_server()
    site.wait(1)
    assert [site.kinds(name) for name in (over, begun, hourly)] == ["UYBF", "UYB", "UYFFB"]
    assert (site.job(killed).state, site.job(started).state) == ("F", "R")
    assert (site.rstat(hourly)["reserve_index"], site.rstat(hourly)["reserve_substate"]) == ("3", "5")


def test_a_share_counts_once_with_its_jobs_inside(site):
    name = site.reserve(start=0, duration=HOUR, select="1:ncpus=3")
    inside = site.qsub(name, "1:ncpus=2")
    assert shares.assigned_on(site.state, "n1")["ncpus"] == 3
    outside = [site.qsub(select="1:ncpus=1:vnode=n1", walltime=60) for _ in range(2)]
    assert [site.job(each).state for each in (inside, *outside)] == ["R", "R", "Q"]
    assert shares.assigned_on_server(site.state)["ncpus"] == 4
    assert "reserved by" in refusal(site.start, outside[1], "n1").hint
    assert "not in reservation" in refusal(site.start, site.qsub(name, decide=False), "n2").hint


def test_a_job_without_a_walltime_gets_the_time_that_is_left(site):
    name = site.reserve(start=0, duration=HOUR, select="1:ncpus=2")
    site.wait(600)
    open_ended, timed = site.qsub(name), site.qsub(name, walltime=3000)
    assert site.job(open_ended).walltime == 3000
    site.ralter(name, duration=2 * HOUR)
    assert (site.job(open_ended).walltime, site.job(timed).walltime) == (6600, 3000)


def test_an_exclusive_job_needs_an_exclusive_reservation(site):
    name = site.reserve(start=0, duration=HOUR)
    assert refusal(site.qsub, name, place="excl").code == errors.RESERVATION_MISMATCH


def test_an_array_loses_its_running_subjobs_to_the_end_of_an_occurrence(site):
    name = site.reserve(start=0, duration=60, rule="FREQ=HOURLY;COUNT=2", zone="UTC")
    array = site.submit("array_indices_submitted=1-5", queue=name)
    site.schedule()
    site.wait(60)
    assert str(site.job(array).array.pending) == "2-5"
    site.wait(HOUR - 60)
    site.wait(60)
    assert (site.job(array).state, site.exists(name)) == ("F", False)


def test_a_denial_names_what_is_in_the_way(site):
    job = site.qsub(select="1:ncpus=4", walltime=2 * HOUR)
    other = site.reserve(start=HOUR, duration=HOUR, select="1:ncpus=4")
    assert not site.exists(site.reserve(start=HOUR, duration=60, select="2:ncpus=4"))
    assert site.denial().endswith(f"in the way: reservation {other}, job {job}")


def test_a_denial_keeps_other_users_jobs_hidden_if_the_site_wants(site):
    site.set_server("query_other_jobs=false")
    job = site.qsub(select=ALL, walltime=2 * HOUR)
    site.reserve(start=HOUR, duration=60)
    assert site.denial().endswith(f"in the way: job {job}")
    site.reserve(by=BOB, start=HOUR, duration=60)
    assert site.denial().endswith("in the way: other users' jobs")
    assert site.dry_run(by=BOB, start=HOUR, duration=60).text == site.denial()
    # The server's own check, which a proposal meets if the scheduler had not yet seen the job.
    where = parse_placement("(n1:ncpus=1)", site.state.catalog)
    for place, words in ("free", "beside"), ("excl", "cannot be shared with"):
        name = site.reserve(by=BOB, start=HOUR, duration=60, place=place, decide=False)
        assert (
            f"{words} another user's job at"
            in refusal(site.apply, confirm.by_hand, ROOT, name, where, 0).hint
        )


def test_a_job_counts_from_its_real_start(site):
    job = site.qsub(select=ALL, walltime=HOUR, decide=False)
    decisions = site.decisions()
    site.advance(5)
    site.act_on(decisions)
    assert site.dry_run(start=0, duration=60).schedule.first.start == site.job(job).run.started + HOUR


def test_a_dry_run_finds_the_earliest_window_and_books_nothing(site):
    site.qsub(select="1:ncpus=4", walltime=HOUR)
    other = site.reserve(start=HOUR + 30, duration=HOUR, select=ALL)
    answer = site.dry_run(start=0, duration=60, select=ALL)
    assert answer.schedule.first[:2] == (site.now + 2 * HOUR + 30, site.now + 2 * HOUR + 90)
    assert site.dry_run(start=HOUR, duration=30, select=ALL).text == ""
    assert list(site.state.reservations) == [other]


@pytest.mark.parametrize("duration, start", [(HOUR, 6030), (HOUR + 1, 21600)])
def test_a_dry_run_finds_the_first_gap_among_many_occurrences(site, duration, start):
    for first, count in (60, 100), (6030 + HOUR, 200):
        site.reserve(start=first, duration=30, select="1:ncpus=4", rule=f"FREQ=MINUTELY;COUNT={count}")
    assert site.dry_run(start=0, duration=duration, select=ALL).schedule.first.start == site.now + start


def test_the_server_refuses_to_book_twice_whoever_asks(site):
    first = site.reserve(start=DAY + 60, duration=HOUR, select="1:ncpus=3")
    job = site.qsub(select="1:ncpus=4:vnode=n2", walltime=HOUR)
    daily = {"start": 60, "duration": 60, "rule": "FREQ=DAILY;COUNT=3", "zone": "UTC"}
    name = site.reserve(select="1:ncpus=2", decide=False, **daily)

    def confirm_on(where, by=ROOT):
        site.apply(confirm.by_hand, by, name, parse_placement(where, site.state.catalog), 0)

    assert first in refusal(confirm_on, "(n1:ncpus=2)").hint
    assert job in refusal(confirm_on, "(n2:ncpus=2)").hint
    assert refusal(confirm_on, "(n3:ncpus=1)").code == errors.BAD_VALUE
    assert refusal(confirm_on, "(n3)", ALICE).code == errors.UNAUTHORIZED
    confirm_on("(n3)")
    assert site.nodes_of(name) == ["n3"] * 3


def test_a_proposal_that_maintenance_overtook_is_made_again(site):
    name = site.reserve(start=HOUR, duration=HOUR, select="1:ncpus=4", decide=False)
    proposed = site.decisions()
    site.reserve(start=HOUR, duration=HOUR, hosts=["n1"], decide=False)
    site.act_on(proposed)
    site.schedule()
    assert (site.nodes_of(name), site.kinds(name)) == (["n2"], "UY")


def test_a_negative_wait_runs_out_across_a_restart(site):
    name = site.reserve(start=HOUR, duration=60, interactive=-5, decide=False)
    site.restart_server()
    site.advance(5)
    assert (site.exists(name), site.kinds(name)) == (False, "UK")


def test_an_asap_reservation_does_not_jump_the_top_job(site):
    site.qsub(select=ALL, walltime=HOUR)
    site.qsub(select=ALL, walltime=HOUR)
    job = site.qsub(select=ALL, walltime=600)
    name = site.reserve(qmove=job)
    assert int(site.rstat(name)["reserve_start"]) == site.now + 2 * HOUR
    assert site.job(job).queue == name.partition(".")[0]


def test_an_array_gets_no_asap_reservation(site):
    array = site.submit("array_indices_submitted=1-2", "Resource_List.walltime=60")
    assert refusal(site.reserve, qmove=array).code == errors.RESERVATION_FROM_ARRAY


def test_select_and_a_job_wide_resource_do_not_go_together(site):
    asked = {"select": "1:mem=1gb", "Resource_List.ncpus": 2}
    assert refusal(site.reserve, start=60, duration=60, **asked).code == errors.NOT_A_JOB_RESOURCE


def test_dedicated_time_cannot_be_reserved(tmp_path):
    site = Site(folder=tmp_path)
    edges = (time.strftime("%m/%d/%Y %H:%M", time.localtime(site.now + h * HOUR)) for h in (2, 4))
    (tmp_path / "dedicated_time").write_text(" ".join(edges))
    site.restart_scheduler()
    assert not site.exists(site.reserve(start=HOUR, duration=2 * HOUR))
    assert "Dedicated time" in site.denial()
    assert site.dry_run(start=HOUR, duration=2 * HOUR).schedule.first.start == site.now + 4 * HOUR
    assert site.exists(site.reserve(start=HOUR, duration=HOUR))


@pytest.mark.parametrize(
    ("setting", "asked"),
    [
        ("resv_max_duration=1:00:00", {"duration": HOUR + 1}),
        ("resv_max_resources.ncpus=4", {"duration": 60, "select": "5:ncpus=1"}),
        ("resv_max_occurrences=3", {"duration": 60, "rule": "FREQ=DAILY;COUNT=4"}),
    ],
)
def test_caps_bind_users_and_not_managers(site, setting, asked):
    site.set_server(setting)
    assert setting.partition("=")[0] in refusal(site.reserve, start=60, **asked).text
    assert site.exists(site.reserve(by=ROOT, start=60, **asked))


def test_a_cap_cannot_be_passed_by_an_alteration(site):
    site.set_server("resv_max_duration=1:00:00")
    name = site.reserve(start=60, duration=HOUR)
    assert refusal(site.ralter, name, duration=HOUR + 1).code == errors.EXCEEDS_LIMITS


@pytest.mark.parametrize("place", ["scatter:excl", "scatter:exclhost"])
def test_a_node_that_is_held_exclusively_counts_whole_against_a_cap(site, place):
    site.set_server("resv_max_resources.ncpus=4")
    asked = {"start": 60, "duration": 60, "select": "2:ncpus=1", "place": place}
    assert not site.exists(site.reserve(**asked))
    assert "resv_max_resources.ncpus of 4" in site.denial() and "takes ncpus=8" in site.denial()
    assert site.exists(site.reserve(by=ROOT, **asked))
    assert site.exists(site.reserve(**asked | {"select": "1:ncpus=1"}))


def test_a_cap_counts_the_whole_nodes_of_a_running_job(site):
    site.set_server("resv_max_resources.ncpus=3")
    job = site.qsub(place="excl", walltime=HOUR)
    assert "takes ncpus=4" in refusal(site.reserve, reserve_job=job).hint


def test_an_alteration_takes_no_more_whole_nodes_than_the_cap_or_than_it_had(site):
    site.set_node("n1", "resources_available.ncpus=2")
    site.reserve(start=2 * HOUR, duration=HOUR, select="1:ncpus=1:vnode=n1")
    name = site.reserve(start=HOUR, duration=120, select="1:ncpus=1", place="excl")
    site.set_server("resv_max_resources.ncpus=1")
    assert refusal(site.ralter, name, duration=180).code == errors.EXCEEDS_LIMITS
    site.ralter(name, duration=60)
    site.ralter(name, start=2 * HOUR, duration=60)
    assert "takes ncpus=4" in site.denial()
    assert site.state.reservations[name].schedule.first[:2] == (site.now + HOUR, site.now + HOUR + 60)
    site.ralter(name, by=ROOT, start=2 * HOUR, duration=60)
    assert site.nodes_of(name) == ["n2"]


def test_what_the_server_counts_is_set_aside(site):
    site.apply(definitions.create_resource, ROOT, "seats", changes("type=long", "flag=q"))
    site.set_server("resources_available.seats=3")
    holder = site.reserve(start=0, duration=HOUR, **{"Resource_List.seats": 2})
    other = site.reserve(start=0, duration=HOUR)
    assert refusal(site.qsub, other, seats=1).code == errors.EXCEEDS_LIMITS
    assert refusal(site.apply, definitions.delete_resource, ROOT, "seats").code == errors.RESOURCE_BUSY
    outside = site.qsub(seats=2, walltime=60)
    assert "seats" in refusal(site.start, outside, "n3").hint
    assert site.job(site.qsub(holder, seats=2)).state == "R"


def test_each_occurrence_meets_the_jobs_and_reservations_of_its_own_time(site):
    site.qsub(select="1:ncpus=4", walltime=3 * HOUR + 1)
    site.qsub(select="1:ncpus=4", walltime=2 * HOUR)
    site.reserve(start=2 * HOUR - 5, duration=60, select="1:ncpus=4:vnode=n3")
    site.reserve(start=4 * HOUR + 5, duration=60, select="1:ncpus=4:vnode=n2")
    name = site.reserve(start=HOUR, duration=60, select="1:ncpus=4", rule="FREQ=HOURLY;COUNT=5", zone="UTC")
    assert site.nodes_of(name) == ["n3", "n2", "n2", "n1", "n1"]


def test_an_alteration_gets_a_new_default_of_the_server_only_if_there_is_room(site):
    site.apply(definitions.create_resource, ROOT, "seats", changes("type=long", "flag=q"))
    site.set_server("resources_available.seats=1")
    name = site.reserve(start=600, duration=HOUR, select="1:ncpus=2")
    site.set_server("resources_default.seats=1")
    assert site.job(site.qsub(walltime=2 * HOUR)).state == "R"
    site.ralter(name, select="1:ncpus=2", duration=600)
    assert "seats" in site.denial()
    assert "Resource_List.seats" not in site.rstat(name)


def test_a_job_fails_with_an_occurrence_and_is_terminated_with_the_reservation(site):
    name = site.reserve(start=60, duration=600, rule="FREQ=HOURLY;COUNT=2", zone="UTC")
    first, last = site.qsub(name, walltime=HOUR), site.qsub(name, walltime=HOUR)
    for seconds in 60, 600, HOUR - 600, 600:
        site.wait(seconds)
    assert (site.job(first).substate, site.job(last).substate) == (93, 91)


def test_only_a_start_that_was_given_may_be_a_moment_ago(site):
    assert site.exists(site.reserve(start=-5, duration=20))
    assert refusal(site.reserve, end=15, duration=20).code == errors.BAD_TIME
