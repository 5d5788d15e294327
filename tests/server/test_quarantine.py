"""An unexpected error about one record sets that one aside."""

from types import SimpleNamespace

import pytest

from pbspy.ifl import errors
from pbspy.model.attributes import SET
from pbspy.model.record import replace
from pbspy.server.core import quarantine
from pbspy.server.core.jobs import accounting, delete, depend
from pbspy.server.core.reservations import periods
from pbspy.server.core.site import nodes
from pbspy.server.core.stored import recovery
from pbspy.server.core.txn import PORTION
from pbspy.server.requests.quarantine import problems
from pbspy.server.status.reservation_view import reservation_view
from tests.server.reservations import scheduled
from tests.server.sim import ALICE, BOB, ROOT, changes, refusal


def test_only_the_work_on_the_failing_job_is_undone(site):
    first, bad, last = (site.submit() for _ in range(3))

    def delete_all(txn):
        for job_id in first, bad, last:
            with quarantine.contained(txn, "job", job_id):
                delete.delete(txn, ROOT, job_id)
                if job_id == bad:
                    raise ZeroDivisionError("division by zero")

    site.apply(delete_all)

    assert [site.kinds(job) for job in (first, bad, last)] == ["QD", "Q", "QD"]
    assert site.shown(bad)["Hold_Types"] == "s"
    assert site.shown(bad)["comment"] == "Set aside: internal error: ZeroDivisionError: division by zero"
    assert site.faults.pop().key == bad


def test_a_record_that_cannot_be_indexed_leaves_the_indexes_whole(site):
    job_id = site.submit()
    site.start(job_id)
    job = site.job(job_id)

    def spoil(txn):
        with quarantine.contained(txn, "job", job_id):
            txn.put(replace(job, resources={"unheard_of": 1}, run=replace(job.run, suspended_by="user")))

    site.apply(spoil)

    assert site.job(job_id).state == "R"
    assert isinstance(site.faults.pop().error, KeyError)


def test_a_transaction_takes_on_one_portion_and_says_that_more_is_left(site):
    assert len(site.apply(lambda txn: list(txn.portion(range(PORTION))))) == PORTION
    assert not site.work_left
    assert len(site.apply(lambda txn: list(txn.portion(range(PORTION + 1))))) == PORTION
    assert site.work_left


def fails(*_, **__):
    raise ZeroDivisionError("division by zero")


def set_aside(site, kind, key):
    site.apply(quarantine.set_aside, kind, key, "a bug")
    return site.state.quarantine_of(kind, key)


def test_an_error_about_a_pending_subjob_sets_its_array_aside(site):
    array = site.submit("array_indices_submitted=1-1000")
    set_aside(site, "job", array.replace("[]", "[7]"))
    assert list(site.state.quarantined) == [f"job {array}"]
    assert site.job(array).state == "H"


def test_an_error_in_what_follows_an_end_leaves_the_end_standing_and_no_dependant_in_the_dark(
    site, monkeypatch
):
    first = site.submit()
    waiting = [site.submit(f"depend=afterok:{first}") for _ in range(2)]
    with monkeypatch.context() as broken:
        broken.setattr(depend, "add_fanout", fails)
        site.run(first)

    assert site.kinds(first) == "QSE"
    assert all(site.shown(job)["comment"].startswith("Set aside: internal error") for job in waiting)
    assert isinstance(site.faults.pop().error, ZeroDivisionError)


def test_qrls_ends_the_quarantine_but_not_the_dependencies(site):
    first = site.submit()
    second = site.submit(f"depend=afterok:{first}")
    set_aside(site, "job", second)
    assert site.shown(second)["comment"] == "Set aside: a bug"
    assert refusal(site.apply, recovery.release_holds, ALICE, second, "s").code == errors.UNAUTHORIZED

    site.apply(recovery.release_holds, ROOT, second.partition(".")[0], "s")

    assert not site.state.quarantined
    assert "Waiting for" in site.shown(second)["comment"]
    site.run(first)
    assert site.job(second).state == "Q"


def test_a_release_keeps_a_hold_or_a_drain_that_was_there_before(site):
    job = site.submit("Hold_Types=s", by=ROOT)
    site.apply(nodes.set_nodes, ROOT, "n1", changes("state=offline", "comment=new disk"))
    for kind, key in ("job", job), ("node", "n1"), ("node", "n2"):
        site.apply(recovery.release, ROOT, set_aside(site, kind, key))

    assert site.job(job).holds == "s"
    found = [(node.offline, node.comment) for node in site.state.nodes.values()]
    assert found == [(True, "new disk"), (False, None)]
    assert not site.state.quarantined


def test_pbsnodes_r_releases_a_node(site):
    set_aside(site, "node", "n1")
    site.apply(nodes.set_nodes, ROOT, "n1", changes("state=free"))
    assert not site.state.quarantined
    assert site.state.nodes["n1"].comment is None


def test_a_quarantine_outlasts_a_restart_and_goes_with_its_record(site):
    job = site.submit()
    set_aside(site, "job", job)
    set_aside(site, "node", "n2")
    site.restart_server()
    assert len(site.state.quarantined) == 2

    site.delete(job)
    site.apply(nodes.delete_nodes, ROOT, "n2")

    assert not site.reloaded().quarantined


@pytest.mark.parametrize("indices", [None, "1-5"])
def test_a_job_is_removed_although_ending_it_raises_again(site, monkeypatch, indices):
    job = site.submit(f"array_indices_submitted={indices}") if indices else site.submit()
    running = job.replace("[]", "[2]")
    anyway, if_ok = (site.submit(f"depend={kind}:{job}") for kind in ("afterany", "afterok"))
    site.start(running)
    aside = set_aside(site, "job", job)
    assert refusal(site.apply, recovery.remove, BOB, aside).code == errors.UNAUTHORIZED

    with monkeypatch.context() as broken:
        broken.setattr(accounting, "ended", fails)
        broken.setattr(delete, "delete", fails)
        site.apply(recovery.remove, ALICE, aside)
    site.settle()

    assert site.kinds(running)[-3:] == "SDE"
    assert not (site.state.quarantined or site.state.ledger.claims or site.moms["n1"].runs)
    assert [site.job(each).state for each in (job, anyway, if_ok)] == ["F", "Q", "F"]
    assert site.shown(job)["comment"] == "Removed by alice@head after it was set aside"


def test_a_reservation_is_removed_although_deleting_it_raises_again(monkeypatch):
    site = scheduled.Site()
    reservation = site.reserve(start=60, duration=600)
    job = site.qsub(reservation.partition(".")[0])
    set_aside(site, "reservation", reservation)
    assert ("comment", "", "Set aside: a bug", SET) in reservation_view(site.state, ALICE).show(
        site.state.reservations[reservation]
    )
    monkeypatch.setattr(periods, "cancel", fails)

    site.apply(
        recovery.remove, ALICE, recovery.find(site.state, "reservation", reservation.partition(".")[0])
    )
    site.wait(1)

    assert not (site.state.reservations or site.state.quarantined)
    assert list(site.state.queues) == ["workq"]
    assert (site.job(job).state, site.kinds(reservation)[-1]) == ("F", "k")
    site.check()


def test_a_node_that_has_jobs_is_not_removed(site):
    site.start(site.submit())
    assert refusal(site.apply, recovery.remove, ROOT, set_aside(site, "node", "n1")).code == errors.BUSY


def test_status_tells_a_user_only_of_the_jobs_that_the_user_may_see(site):
    site.set_server("query_other_jobs=false")
    job = site.submit()
    for place in ("job", job), ("node", "n1"), ("history", "7"):
        set_aside(site, *place)

    def named(caller):
        session = SimpleNamespace(state=site.state, site=site, caller=caller)
        return [line.partition(" is set aside")[0] for line in problems(session)]

    assert named(ROOT) == [f"job {job}", "node n1", "history 7"]
    assert named(ALICE) == [f"job {job}", "node n1"]
    assert named(BOB) == ["node n1"]
