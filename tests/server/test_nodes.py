"""Draining, nodes in the accounting log, limits named in comments, and a full disk."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from pbspy.server.core.site import nodes
from pbspy.server.status.site_view import node_state
from tests.server.sim import ROOT, changes, refusal
from tests.support.machine import unavailable
from tests.support.waiting import until


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=2)


def state_of(site, name):
    return ",".join(node_state(site.state, site.state.nodes[name]))


def test_a_node_sleeps_until_it_is_freed_or_its_mom_returns(site):
    site.apply(nodes.set_nodes, ROOT, "", changes("state=sleep"))
    job = site.submit()
    assert refusal(site.start, job, "n1").hint == "n1 is asleep"
    assert not site.state.nodes["n1"].usable

    site.apply(nodes.set_nodes, ROOT, "n2", changes("state=free"))
    site.moms["n1"].disconnect()
    assert (state_of(site, "n1"), state_of(site, "n2")) == ("down,sleep", "free")
    site.restart_server(reconnect=False)
    assert state_of(site, "n1") == "state-unknown,down,sleep"
    site.moms["n1"].connect()
    assert state_of(site, "n1") == "free"
    site.moms["n1"].disconnect()
    assert state_of(site, "n1") == "down"


def test_draining_is_not_drained(cluster):
    job = cluster.submit("exec sleep 600", "-l", "select=1:host=node1,walltime=1:00:00")
    started = int(cluster.wait_for(job, "R")["stime"])
    cluster.run("pbspy", "drain", "node[1-2]", "--reason", "new disks")
    busy, idle = json.loads(cluster.run("pbspy", "nodes", "--json").stdout)
    assert (busy["state"], busy["jobs"], busy["drained_at"]) == ("draining", [job], started + 3600)
    assert (idle["state"], idle["reason"], idle["drained_at"]) == ("drained", "new disks", None)
    assert idle["offline_by"] == cluster.job(job)["Job_Owner"]
    assert idle["limits_enforced_by"] in ("cgroup", "polling")
    assert "drain" not in cluster.run("pbsnodes", "-a").stdout

    waiting = cluster.submit("true")
    cluster.run("qdel", job)
    cluster.run("pbspy", "drain", "node1", "--reason", "new disks", "--wait")
    cluster.run("pbspy", "resume", "node1,node2")
    assert cluster.wait_for(waiting)["Exit_status"] == "0"
    records = [record.fields for record in cluster.accounting("N", "node2")]
    assert [(each["state"], each.get("reason")) for each in records] == [
        ("offline", "new disks"),
        ("online", None),
    ]


def test_one_unknown_name_drains_nothing(cluster):
    done = cluster.run("pbspy", "drain", "node[2-3]", "--reason", "x", check=False)
    assert (done.returncode, done.stderr) == (1, "pbspy drain: there is no node node3\n")
    assert cluster.run("pbsnodes", "-l").stdout == ""


def test_a_comment_may_have_several_lines_but_forges_none(cluster):
    comment = "fan 2\x1b[31m\nnode9"
    cluster.run("qmgr", "-c", f"set node node1 comment = '{comment}'")
    listed = json.loads(cluster.run("pbsnodes", "-F", "json", "node1").stdout)
    assert listed["nodes"]["node1"]["comment"] == comment
    for command in ["pbsnodes", "node1"], ["qmgr", "-c", "print node node1"], ["pbspy", "nodes"]:
        assert "fan 2^[[31m\\nnode9" in cluster.run(*command).stdout


def test_a_control_character_in_a_reason_is_escaped_in_the_accounting(site):
    site.apply(nodes.change_each, ROOT, ["n1"], changes("comment=a\x1bb", "state=offline"))
    assert site.accounting("N", "n1")[-1]["reason"] == "a%1Bb"


def test_a_node_that_goes_and_returns_is_recorded_once(site):
    site.restart_server()
    assert site.kinds("n1") == ""
    site.moms["n1"].disconnect()
    site.restart_server(reconnect=False)
    site.advance(60)
    site.restart_server()
    assert [each["state"] for each in site.accounting("N", "n1")] == ["down", "up"]
    assert [each["state"] for each in site.accounting("N", "n2")] == ["down", "up"]


@pytest.mark.parametrize(
    ("limit", "script", "words"),
    [
        ("file=1mb", "head -c 2000000 /dev/zero > $TMPDIR/large", "exceeded resource file"),
        ("pmem=40mb", f"{sys.executable} -c 'import time; x = b\"x\" * 10**8; time.sleep(600)'", "pmem"),
    ],
)
def test_the_comment_names_the_limit(cluster, limit, script, words):
    assert words in cluster.wait_for(cluster.submit(script, "-l", limit))["comment"]


def test_a_clean_stop_logs_no_error(make_cluster):
    cluster = make_cluster()
    finished = cluster.submit("true")
    cluster.wait_for(finished)
    held = cluster.submit("true", "-h")
    cluster.down()
    for daemon in "server", "scheduler", "node1":
        assert "Traceback" not in cluster.log(daemon)
    assert [record.subject for record in cluster.accounting("E")] == [finished]
    cluster.up()
    assert cluster.job(held)["job_state"] == "H"


def test_a_full_disk_refuses_new_work_and_loses_nothing(make_cluster):
    cluster = make_cluster(start=False)
    disk = cluster.home / "server_priv"
    cluster.up("--port", 0)
    cluster.down()
    saved = disk.rename(cluster.folder / "saved")
    disk.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=80m", "tmpfs", disk]).returncode:
        unavailable("mounting a small disk needs root")
    try:
        subprocess.run(["cp", "-a", f"{saved}/.", disk], check=True)
        cluster.up()
        jobs = [cluster.submit("echo ran", "-h") for _ in range(5)]
        cluster.restart("server")
        with open(disk / "filler", "wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free)

        refused = cluster.run("qsub", input="true", check=False)
        assert (refused.stdout, "disk is full" in refused.stderr) == ("", True)
        assert "is full" in cluster.run("pbspy", "status", check=False).stdout
        cluster.run("qrls", *jobs)
        assert [cluster.output(job) for job in jobs] == ["ran\n"] * 5
        cluster.restart("server")
        assert sorted(record.subject for record in cluster.accounting("E")) == sorted(jobs)

        (disk / "filler").unlink()
        until(lambda: (disk / "reserve").exists(), "the reserve to be refilled")
        assert cluster.output(cluster.submit("echo again")) == "again\n"
    finally:
        cluster.down()
        subprocess.run(["umount", "--lazy", disk], check=True)
