"""kill -9 of each daemon, on both stores."""

import os
import signal
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from pbspy.ifl import Outage
from pbspy.tool.host.home import Home
from pbspy.tool.host.processes import processes_of
from tests.support.waiting import alive, until

MEGABYTES, EXIT_STATUS = 40, 7
WORKER = f"""
import os, sys, time
os.chdir(sys.argv[1])
print("started", file=open("starts", "a"), flush=True)
ballast = b"x" * ({MEGABYTES} << 20)
while time.process_time() < 1.1: pass
print(os.getpid(), file=open("ready", "w"), flush=True)
while not os.path.exists("go"): time.sleep(0.05)
print("the end")
sys.exit({EXIT_STATUS})
"""


@pytest.fixture
def cluster(cluster_on_each_store):
    return cluster_on_each_store


def start_worker(cluster, *options):
    (cluster.work / "worker.py").write_text(WORKER)
    job = cluster.submit(f"exec {sys.executable} {cluster.work}/worker.py {cluster.work}", *options)
    ready = cluster.work / "ready"
    return job, int(until(lambda: ready.exists() and ready.read_text(), "the job to get ready"))


def end_record(cluster, job):
    """The job ran once, and its usage was kept."""
    cluster.wait_for(job)
    records = cluster.accounting("QSRE", job)
    assert [record.kind for record in records] == list("QSE")
    assert (cluster.work / "starts").read_text() == "started\n"
    end = records[-1].fields
    assert "00:00:01" <= end["resources_used.cput"] <= "00:00:05"
    assert int(end["resources_used.mem"].removesuffix("kb")) >= MEGABYTES << 10
    return end


def test_a_job_outlives_every_daemon_and_ends_while_they_are_down(cluster):
    job, pid = start_worker(cluster)
    for daemon in "server", "node1":
        cluster.restart(daemon)
        assert alive(pid)
        assert cluster.job(job)["job_state"] == "R"

    cluster.kill("server", "scheduler", "node1")
    (cluster.work / "go").touch()
    until(lambda: not alive(pid))
    cluster.up()

    assert end_record(cluster, job)["Exit_status"] == str(EXIT_STATUS)
    assert "the end" in cluster.output(job)


def test_a_job_that_dies_with_its_node_keeps_its_usage_and_is_no_success(cluster):
    job, _ = start_worker(cluster, "-r", "n")
    until(lambda: cluster.job(job).get("resources_used.cput", "") >= "00:00:01", "usage to be saved")
    spared = cluster.pid("server"), cluster.pid("scheduler")
    node = [process.pid for process in processes_of(Home(cluster.home)) if process.pid not in spared]
    for number in signal.SIGSTOP, signal.SIGKILL:
        for pid in node:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    until(lambda: not any(map(alive, node)))
    cluster.up()

    assert end_record(cluster, job)["Exit_status"] != "0"


def test_each_acknowledged_job_runs_once_whichever_daemon_dies_under_load(cluster):
    trace, acknowledged = cluster.work / "ran", []
    # Two jobs never fit at once, so one that finds the folder there shares its cpus.
    script = f"cd {cluster.work}; mkdir busy || echo overlap >> ran; echo $PBS_JOBID >> ran; rmdir busy"
    attributes = {"Resource_List.ncpus": "3", "Shell_Path_List": "/bin/sh", "Join_Path": "oe"}
    attributes["Output_Path"] = "localhost:/dev/null"

    def submit_some(begun):
        with suppress(Outage), cluster.connect() as client:
            for _ in range(8):
                acknowledged.append(client.submit(attributes, script.encode(), patience=0))
                begun.set()

    for daemon in "server", "scheduler", "node1", "server":
        begun = threading.Event()
        with ThreadPoolExecutor() as pool:
            clients = [pool.submit(submit_some, begun) for _ in range(2)]
            assert begun.wait(60)
            cluster.kill(daemon)
        for client in clients:
            client.result()
        cluster.up()
    with cluster.connect() as client:
        until(lambda: not client.select_jobs(), "the queue to drain", 180)

    runs = Counter(trace.read_text().split())
    assert len(set(acknowledged)) == len(acknowledged)
    assert set(acknowledged) <= set(runs)
    assert set(runs.values()) == {1}
    for job in runs:
        assert [record.kind for record in cluster.accounting("QSRE", job)] == list("QSE")


def test_a_server_that_loses_its_database_exits_and_forgets_nothing(postgres, postgres_url, make_cluster):
    cluster = make_cluster(db=postgres_url)
    job = cluster.submit("true", "-h")
    database = postgres_url.partition("?")[0].rpartition("/")[2]
    postgres.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{database}'")

    with pytest.raises(Outage), cluster.connect() as client:
        client.release_job(job)
    until(lambda: not cluster.pid("server"), "the server to exit")
    assert "the store cannot be written: PostgreSQL" in cluster.log("server")
    assert "Traceback" not in cluster.log("server")

    cluster.up()
    assert cluster.job(job)["job_state"] == "H"
