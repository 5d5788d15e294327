"""An unexpected error about one record sets that one aside."""

from pbspy.model.record import replace
from pbspy.server.core import delete, quarantine
from pbspy.server.core.txn import PORTION
from tests.server.sim import ROOT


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
