"""A store with a damaged or missing row opens, names the row, and lets nothing through that it should not."""

import random

import msgspec
import pytest

from pbspy.ifl import errors
from pbspy.model.record import replace
from pbspy.model.values import amount
from pbspy.server.core.access import identify
from pbspy.server.core.hooks import manage as hooks
from pbspy.server.core.site import definitions, tokens
from pbspy.server.core.stored import recovery
from tests.server.reservations import scheduled
from tests.server.sim import ALICE, ROOT, changes, refusal


def restart_with(site, kind, key, body=b"\xc1"):
    """None deletes the row."""
    site.rows.pop((kind, key))
    if body is not None:
        site.rows[kind, key] = body
    site.restart_server()
    site.faults.clear()
    return site.state.quarantine_of(kind, key)


def busy_site():
    site = scheduled.Site()
    site.apply(definitions.create_resource, ROOT, "seats", changes("type=long", "flag=q"))
    site.set_server("resources_available.seats=2")
    site.apply(hooks.create_hook, "guard", [], [])
    site.apply(tokens.issue, ALICE, "t1", "secret", 600, "")
    reservation = site.reserve(start=10, duration=3600)
    site.wait(10)
    site.qsub(reservation.partition(".")[0], walltime=600)
    running = site.qsub(seats=1)
    site.submit(f"depend=afterany:{running}", "Resource_List.seats=1")
    array = site.submit("array_indices_submitted=1-3", "Resource_List.ncpus=4")
    site.submit(f"depend=afterany:{array}")
    site.schedule()
    return site


@pytest.mark.parametrize("place", list(busy_site().rows), ids=" ".join)
def test_whichever_row_is_damaged_the_rest_opens_and_the_admin_can_clear_it_away(place):
    site = busy_site()
    others = site.state.jobs.keys() - {place[1]}
    body = site.rows[place]
    site.rows[place] = random.Random(len(body)).choice([body[: len(body) // 2], b"", "text"])

    site.restart_server()

    assert [fault[:2] for fault in site.faults] == [place]
    assert site.state.jobs.keys() == others
    assert site.state.quarantine_of(*place) or place[0] == "mom"
    site.faults.clear()
    site.restart_server()
    assert not site.faults, "it is logged once"

    for job in list(site.state.jobs.values()):
        if job.run:
            site.exit(job.id)
            assert site.kinds(job.id)[-1] == "E"
    if place[1].endswith("[].head"):  # whose subjobs have just ended without it
        site.faults.clear()
    while aside := next(iter(site.state.quarantined.values()), None):
        if aside.kind == "numbers":
            site.apply(recovery.go_on_from, ROOT, aside, 5000)
        elif aside.unreadable or aside.kind == "job":
            site.apply(recovery.remove, ROOT, aside)
        else:
            site.apply(recovery.release, ROOT, aside)
    site.restart_server()
    assert not (site.state.quarantined or site.faults)
    assert all(each.target in site.state.jobs for job in site.state.jobs.values() for each in job.depend)


@pytest.mark.parametrize("body", [b"\xc1", None])
def test_without_its_own_record_the_server_lets_only_root_in_and_starts_nothing(site, body):
    job = site.submit()
    aside = restart_with(site, "server", "head", body)

    assert job in site.state.jobs
    assert refusal(identify, site.state, "alice", "head").code == errors.UNAUTHORIZED
    assert identify(site.state, "root", "head") == ROOT
    assert not site.state.server.scheduling
    assert refusal(site.apply, recovery.remove, ROOT, aside).code == errors.BAD_STATE


@pytest.mark.parametrize("body", [b"\xc1", b"\x80", None])
def test_without_its_count_the_server_gives_out_no_number_until_it_is_told_the_next(site, body):
    site.submit()
    aside = restart_with(site, "numbers", "jobs", body)

    assert "job numbers" in refusal(site.submit).text
    assert refusal(site.apply, recovery.release, ROOT, aside).code == errors.BAD_VALUE
    assert refusal(site.apply, recovery.go_on_from, ROOT, aside, 0).code == errors.BAD_VALUE
    site.apply(recovery.go_on_from, ROOT, aside, 7000)
    assert site.submit() == "7000.head"


@pytest.mark.parametrize("body", [b"\xc1", None])
def test_a_job_on_a_lost_node_runs_on_and_is_counted(site, body):
    site.is_damaged = True
    job = site.submit("Resource_List.ncpus=3")
    site.start(job, "n2")
    aside = restart_with(site, "node", "n2", body)

    assert aside.is_stand_in
    assert site.state.nodes["n2"].offline
    assert amount(site.state.ledger.on_node["n2"]["ncpus"]) == 3
    site.exit(job)
    assert site.job(job).exit_status == 0
    site.apply(recovery.remove, ROOT, aside)


def test_a_lost_resource_is_still_counted_and_users_cannot_ask_for_it():
    site = busy_site()
    restart_with(site, "resource", "seats")

    assert site.state.ledger.on_server["seats"] == 1
    assert refusal(site.submit, "Resource_List.seats=1")
    assert site.job(site.qsub(walltime=60)).state in "QR"


def test_no_job_starts_beside_a_running_one_that_cannot_be_read(site):
    job = site.submit()
    site.start(job, "n2")
    aside = restart_with(site, "job", job)
    assert [node.usable for node in site.state.nodes.values()] == [True, False]

    site.apply(recovery.remove, ROOT, aside)
    site.advance(1)

    assert site.state.nodes["n2"].usable
    assert not (site.moms["n2"].runs or site.state.quarantined)


def test_a_lost_queue_keeps_its_jobs_and_takes_no_more(site):
    job = site.submit()
    restart_with(site, "queue", "workq")

    assert site.job(job).state == "Q"
    assert not site.state.queues["workq"].started
    assert "not enabled" in refusal(site.submit).text


def test_a_damaged_subjob_does_not_pass_for_a_success(site):
    array = site.submit("array_indices_submitted=1-2")
    lost, good = (array.replace("[]", f"[{index}]") for index in (1, 2))
    if_ok = site.submit(f"depend=afterok:{array}")
    site.start(lost, "n2")
    restart_with(site, "job", lost)
    site.run(good)

    assert site.job(array).exit_status == 1
    assert site.job(if_ok).state == "F"


def test_a_row_that_has_been_repaired_is_no_longer_set_aside(site):
    job = site.submit()
    body = site.rows["job", job]
    assert restart_with(site, "job", job).unreadable
    assert not restart_with(site, "job", job, body)
    assert site.job(job).state == "Q"


def test_a_row_that_holds_another_record_is_damaged(site):
    one, other = site.submit(), site.submit("Job_Name=other")
    assert restart_with(site, "job", one, site.rows["job", other]).unreadable


def test_a_waiting_job_past_the_bounds_is_held_and_a_running_one_goes_on(site):
    running, waiting, usual = site.submit(), site.submit(), site.submit()
    site.start(running)
    for job in running, waiting:
        site.rows["job", job] = msgspec.msgpack.encode(replace(site.job(job), project="p" * 5000))
    site.restart_server()

    assert [site.job(job).state for job in (running, waiting, usual)] == ["R", "H", "Q"]
    assert site.shown(waiting)["comment"].startswith("Set aside: project: ")
    site.alter(waiting, "project=short")
    site.apply(recovery.release_holds, ROOT, waiting, "s")
    site.restart_server()
    assert site.job(waiting).state == "Q"
