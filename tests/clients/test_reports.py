"""What users of other PBS variants have reported, where it takes a whole cluster to show it."""

import json
import os
import signal
import subprocess

import pytest

from pbspy.tool.host.home import Home
from tests.support.waiting import until

LONG_NAME = "a-head-node-whose-name-is-wider-than-any-column"
HINTS = {"PBS_HINTS": "1"}


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster()


def test_names_that_scripts_reuse_are_whole_or_accepted_cut(make_cluster):
    cluster = make_cluster(start=False)
    # The first start that succeeds fixes the server's name; one that fails leaves a pbs.conf to edit.
    assert cluster.up("--port", 0, "--db", f"postgresql:///none?host={cluster.work}", check=False).returncode
    Home(cluster.home).update_conf({"PBS_SERVER": LONG_NAME})
    cluster.up("--port", 0)
    job = cluster.submit("true", "-h")
    assert job == f"0.{LONG_NAME}"
    assert list(json.loads(cluster.run("qstat", "-F", "json").stdout)["Jobs"]) == [job]
    for command in ["qselect"], ["qstat", "-w"], ["qstat", "-f"], ["qstat", "-F", "dsv"]:
        assert job in cluster.run(*command).stdout
    server = cluster.run("qstat", "-B").stdout.splitlines()[-1].split()[0]
    assert server == LONG_NAME
    for table in ["qstat"], ["qstat", "-a"]:
        cut = cluster.run(*table, f"@{server}").stdout.splitlines()[-1].split()[0]
        assert cut != job
        assert f"Job Id: {job}\n" in cluster.run("qstat", "-f", cut).stdout


def test_several_limits_make_one_json_key(cluster):
    cluster.qmgr("set queue workq max_run += [u:ann=1]", "set queue workq max_run += [u:bob=2]")
    text = cluster.run("qstat", "-Qf", "-F", "json").stdout
    assert text.count('"max_run"') == 1
    assert json.loads(text)["Queue"]["workq"]["max_run"] == "[u:ann=1],[u:bob=2]"


def test_a_listing_of_large_environments_that_nobody_reads_holds_up_no_job(cluster):
    with cluster.connect() as client:
        large = {"Hold_Types": "u", "Variable_List": "BIG=" + "x" * 100_000}
        held = [client.submit(large, b"true\n") for _ in range(40)]
    with subprocess.Popen(["qstat", "-f"], env=cluster.env, stdout=subprocess.PIPE) as listing:
        try:
            assert listing.stdout.read(7) == b"Job Id:"
            os.kill(listing.pid, signal.SIGSTOP)
            assert cluster.output(cluster.submit("echo served")) == "served\n"
        finally:
            listing.kill()
    cluster.run("qdel", *held)


def test_a_job_that_is_exiting_says_what_it_waits_for(make_cluster):
    cluster = make_cluster()
    scp = cluster.work / "scp"
    scp.write_text(f"#!/bin/sh\nuntil [ -e {cluster.work}/go ]; do sleep 0.1; done\n")
    scp.chmod(0o755)
    with (cluster.home / "pbs.conf").open("a") as conf:
        conf.write(f"PBS_SCP={scp}\n")
    cluster.restart("node1")
    job = cluster.submit("true", "-j", "oe", "-o", "far.example:/log")
    try:
        until(lambda: "copying its files" in cluster.job(job).get("comment", ""), "the comment")
        assert cluster.job(job)["job_state"] == "E"
    finally:
        (cluster.work / "go").touch()
    assert "copying" not in cluster.wait_for(job)["comment"]


def test_an_array_is_told_when_the_job_that_it_waits_for_fails(cluster):
    first = cluster.submit("exit 1", "-h")
    array = cluster.submit("true", "-J", "1-2", "-W", f"depend=afterok:{first}")
    cluster.run("qrls", first)
    assert first in cluster.wait_for(array)["comment"]


def test_a_job_that_can_never_fit_is_warned_of_at_submission(cluster):
    def hints():
        done = cluster.run("qsub", "-l", "ncpus=9999", input="true", env=HINTS)
        cluster.run("qdel", done.stdout.strip())
        return done.stderr

    # qsub goes without advice rather than wait long for a scheduler that is busy.
    advice = until(hints, "advice")
    assert "can ever meet" in advice
    assert "ncpus" in advice
