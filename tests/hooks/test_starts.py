"""A slow runjob hook holds up its own start only, and keeps what was set aside for it."""

import subprocess

import pytest

from pbspy.ifl import PbsError, protocol
from tests.support.waiting import until

# It waits while a file is named after the job, and then rejects if another one says so.
GATE = """import os, pbs, time
job = pbs.event().job
with open(f"{WORK}/asked", "a") as asked:
    print(job.id, file=asked)
while os.path.exists(f"{WORK}/wait.{job.id}"):
    time.sleep(0.02)
if os.path.exists(f"{WORK}/reject.{job.id}"):
    pbs.event().reject("not this one")
"""


class Gate:
    def __init__(self, cluster, client):
        self.cluster, self.client = cluster, client

    def submit(self, ncpus=1, **attributes):
        quiet = {"Output_Path": "localhost:/dev/null", "Join_Path": "oe"}
        return self.client.submit(quiet | {"Resource_List.ncpus": str(ncpus)} | attributes, b"exec sleep 600")

    def stuck(self, ncpus=1, index=None, **attributes):
        """A job, or one subjob, whose hook has begun and will not end by itself."""
        whole = self.submit(ncpus, Hold_Types="u", **attributes)
        job = whole.replace("[]", f"[{index}]")
        self.shut(job)
        self.client.release_job(whole)
        until(lambda: self.times_asked(job))
        return job

    def shut(self, job):
        (self.cluster.work / f"wait.{job}").touch()

    def open(self, job, reject=False):
        if reject:
            (self.cluster.work / f"reject.{job}").touch()
        (self.cluster.work / f"wait.{job}").unlink()

    def times_asked(self, job):
        return (self.cluster.work / "asked").read_text().split().count(job)

    def passed_over(self, job):
        until(lambda: "Not Running" in self.cluster.job(job).get("comment", ""), f"a comment on {job}")

    def states(self, *jobs):
        return "".join(self.cluster.job(job)["job_state"] for job in jobs)


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    cluster = make_module_cluster()
    (cluster.work / "asked").touch()
    (cluster.work / "gate.py").write_text(f"WORK = {str(cluster.work)!r}\n{GATE}")
    cluster.qmgr(
        "set node node1 resources_available.ncpus=4",
        "create queue express queue_type=e,enabled=true,started=true,priority=200",
        "create hook gate event=runjob,alarm=600",
        "import hook gate application/x-python default gate.py",
    )
    return cluster


@pytest.fixture
def gate(cluster):
    with cluster.connect() as client:
        yield Gate(cluster, client)
        if jobs := client.select_jobs():
            client.delete_jobs(jobs)
        for path in cluster.work.glob("wait.*"):
            path.unlink()
        until(lambda: not client.select_jobs())
    assert "internal error" not in cluster.log("server") + cluster.log("scheduler")


def test_other_jobs_start_and_none_is_given_what_the_slow_one_was(gate, cluster):
    slow = gate.stuck(ncpus=3)
    too_big, small = gate.submit(ncpus=2), gate.submit(**{"Resource_List.walltime": "600"})
    cluster.wait_for(small, "R")
    gate.passed_over(too_big)
    assert gate.states(slow, too_big) == "QQ"
    with pytest.raises(PbsError, match="invalid for state"):
        gate.client.run_job(slow)
    gate.open(slow)
    cluster.wait_for(slow, "R")
    assert (gate.times_asked(slow), gate.times_asked(too_big)) == (1, 0)


def test_a_rejection_frees_what_was_set_aside(gate, cluster):
    slow, waiting = gate.stuck(ncpus=4), gate.submit(ncpus=4)
    gate.passed_over(waiting)
    gate.open(slow, reject=True)
    cluster.wait_for(waiting, "R")
    assert gate.states(slow) == "Q"


@pytest.mark.parametrize("undo", ["delete_job", "hold_job"])
@pytest.mark.parametrize("array", [{}, {"index": 1, "array_indices_submitted": "1-2"}])
def test_a_job_that_is_taken_back_frees_it_before_its_hook_ends(gate, cluster, undo, array):
    slow, waiting = gate.stuck(ncpus=4, **array), gate.submit(ncpus=4)
    gate.passed_over(waiting)
    getattr(gate.client, undo)(slow.replace("[1]", "[]"))
    cluster.wait_for(waiting, "R")


@pytest.mark.parametrize("part", ["[1]", "[1-2]"])
def test_a_subjob_that_is_deleted_from_its_array_frees_it_too(gate, cluster, part):
    slow, waiting = gate.stuck(ncpus=4, index=1, array_indices_submitted="1-3"), gate.submit(ncpus=4)
    gate.passed_over(waiting)
    gate.client.delete_job(slow.replace("[1]", part))
    until(
        lambda: gate.times_asked(slow.replace("[1]", "[2]")) or gate.times_asked(slow.replace("[1]", "[3]"))
    )


def test_a_slow_subjob_holds_up_neither_its_array_nor_its_limit(gate, cluster):
    slow = gate.stuck(index=1, array_indices_submitted="1-3", max_run_subjobs="2")
    second, third = (slow.replace("[1]", f"[{index}]") for index in (2, 3))
    cluster.wait_for(second, "R")
    cluster.wait_for(gate.submit(), "R")
    assert gate.states(slow, third) == "QQ" and gate.times_asked(slow) == 1
    gate.open(slow, reject=True)
    cluster.wait_for(gate.submit(ncpus=2), "R")


def test_a_new_scheduler_learns_of_the_starts_under_way(gate, cluster):
    slow = gate.stuck(ncpus=4)
    cluster.restart("scheduler")
    gate.passed_over(gate.submit())
    gate.open(slow)
    cluster.wait_for(slow, "R")
    assert gate.times_asked(slow) == 1


def test_an_express_job_takes_the_place_of_one_that_has_yet_to_start(gate, cluster):
    slow, express = gate.stuck(ncpus=4), gate.submit(ncpus=4, Hold_Types="u")
    gate.client.move_job(express, "express")
    gate.client.release_job(express)
    cluster.wait_for(express, "R")
    gate.open(slow)
    gate.passed_over(slow)
    gate.client.delete_job(express)
    assert cluster.wait_for(slow, "R")["run_count"] == "1"


def test_what_qrun_takes_meanwhile_is_not_handed_out_again(gate, cluster):
    slow, forced = gate.stuck(ncpus=4), gate.submit(ncpus=4)
    cluster.run("qrun", "-H", "(node1:ncpus=4)", forced)
    gate.open(slow)
    gate.passed_over(slow)
    assert gate.states(slow, forced) == "QR"


def test_the_scheduler_goes_on_while_qrun_waits_for_the_hook(gate, cluster):
    gate.client.manage(protocol.VERB_SET, protocol.OBJECT_SERVER, "", {"scheduling": "false"})
    gate.shut(slow := gate.submit(ncpus=3))
    with subprocess.Popen(["qrun", slow], env=cluster.env) as qrun:
        try:
            until(lambda: gate.times_asked(slow))
            gate.client.manage(protocol.VERB_SET, protocol.OBJECT_SERVER, "", {"scheduling": "true"})
            small, too_big = gate.submit(), gate.submit()
            cluster.wait_for(small, "R")
            gate.passed_over(too_big)
        finally:
            gate.open(slow)
    assert qrun.returncode == 0 and gate.states(slow) == "R" and gate.times_asked(slow) == 1


def test_a_waiting_start_is_given_up_with_its_node(gate, cluster):
    cluster.qmgr("create node spare Mom=node1,resources_available.ncpus=8")
    slow = gate.stuck(ncpus=8)
    cluster.qmgr("delete node spare")
    cluster.wait_for(gate.submit(), "R")
    gate.open(slow)
    until(lambda: "Can Never Run" in cluster.job(slow).get("comment", ""))
