"""Directives that guard a node, vnode definition files, and the MOM's options."""

import os
import signal
import subprocess

import pytest

from pbspy.model import orders
from pbspy.model.hook import Hook
from pbspy.model.record import replace
from pbspy.model.run import Exit, Phase
from pbspy.mom import guards
from pbspy.mom.config import MomConfig
from tests.support.cluster import SCRIPTS
from tests.support.machine import unavailable
from tests.support.waiting import alive, until


def test_a_node_stays_busy_until_the_load_is_ideal():
    config, busy, states = MomConfig(max_load=4, ideal_load=2), False, []
    for load in 3, 4, 3, 2, 1.9, 3:
        busy = guards.is_busy(config, load, busy)
        states.append(busy)
    assert states == [False, True, True, True, False, False]
    assert guards.is_busy(MomConfig(ideal_load=2), 2, False)
    assert not guards.is_busy(MomConfig(), 1000, True)


def test_reject_root_scripts_lets_the_server_remove_hooks_but_not_add_or_change_them():
    kept, changed, removed = (Hook(name=name, script=b"old") for name in ("kept", "changed", "removed"))
    offered = [kept, replace(changed, script=b"new"), Hook(name="added")]
    used = guards.hooks_to_use(MomConfig(reject_root_scripts=True), offered, [kept, changed, removed])
    assert used == (kept, changed)
    assert [problem.split()[2] for problem in guards.refused_hooks(offered, used)] == ["changed", "added"]


def test_reject_root_scripts_keeps_roots_job_from_starting(bare_rig):
    if os.getuid():
        unavailable("a job of root's needs root")
    bare_rig.private("config", "$reject_root_scripts True\n")
    bare_rig.start_mom()
    _, report = bare_rig.run(": > ran")
    assert report.exit_status == Exit.RETRY and "$reject_root_scripts" in bare_rig.log()
    assert not (bare_rig.work / "ran").exists()


def test_attach_allow_false_refuses_pbs_attach(bare_rig):
    bare_rig.private("config", "$attach_allow false\n")
    bare_rig.start_mom()
    job = bare_rig.start("echo $PBS_MOMPORT > port.new; mv port.new port; exec sleep 1000")
    until((bare_rig.work / "port").exists)
    port = (bare_rig.work / "port").read_text().strip()
    attach = [SCRIPTS / "pbs_attach", "-m", port, "-j", job.id, "touch", bare_rig.work / "attached"]
    assert "tm_attach" in subprocess.run(attach, capture_output=True, text=True).stderr
    assert not (bare_rig.work / "attached").exists()


def test_suspendsig_replaces_stop_and_continue(bare_rig):
    bare_rig.private("config", f"$suspendsig {signal.SIGUSR1.value} usr2\n")
    bare_rig.start_mom()
    traps = "trap ': > suspended' USR1; trap ': > resumed' USR2"
    job = bare_rig.start(f"trap '' USR1 USR2; sleep 1000 & {traps}; : > ready; while :; do wait; done")
    until((bare_rig.work / "ready").exists)
    bare_rig.reached(job, Phase.RUNNING)
    for by, mark in ("user", "suspended"), ("", "resumed"):
        bare_rig.send(orders.Amend(replace(job, run=replace(job.run, suspended_by=by))))
        until((bare_rig.work / mark).exists)


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster()


def state(cluster, name):
    lines = cluster.run("pbsnodes", "-v", name, check=False).stdout.splitlines()
    return "".join(line.split()[-1] for line in lines if line.strip().startswith("state ="))


def reconfigure(cluster, text=""):
    (cluster.home / "mom_priv/config").write_text(text)
    os.kill(cluster.pid("node1"), signal.SIGHUP)


def problems(cluster):
    lines = cluster.run("pbspy", "status", "--home", cluster.home, check=False).stdout.splitlines()
    return "\n".join(line for line in lines if line.startswith("problem"))


def test_a_guard_is_honoured_or_is_a_problem(cluster):
    reconfigure(cluster, "$max_load 0\n$alien_kill true\n$clienthost head\n$reject_root_scripts on\n")
    until(lambda: state(cluster, "node1") == "busy")
    (cluster.work / "hook.py").write_text("open('/absent/mark', 'w')\n")
    cluster.qmgr("create hook h event=execjob_begin", "import hook h application/x-python default hook.py")
    found = until(lambda: "the hook h is new or changed" in (text := problems(cluster)) and text)
    assert "on node1: " in found and "line 2: $alien_kill is ignored" in found and "clienthost" not in found
    cluster.qmgr("delete hook h")
    job = cluster.submit("", "--", "/bin/true")
    until(lambda: "Not Running" in cluster.job(job).get("comment", ""))
    reconfigure(cluster)
    assert cluster.wait_for(job)["Exit_status"] == "0"
    until(lambda: not problems(cluster))


def test_a_vnode_file_is_inserted_used_and_removed(cluster):
    text = "$configversion 2\nnode1[0]: resources_available.ncpus = 2\n"
    (cluster.work / "v").write_text(text)
    cluster.run("pbs_mom", "-s", "insert", "numa", "v")
    for words in "insert numa v", "insert PBSnuma v", "insert ../config v", "show other", "insert other":
        done = cluster.run("pbs_mom", "-s", *words.split(), check=False)
        assert done.returncode == 1 and done.stderr.startswith("pbs_mom: ")
    assert cluster.run("pbs_mom", "-s", "list").stdout == "numa\n"
    assert cluster.run("pbs_mom", "-s", "show", "numa").stdout == text
    reconfigure(cluster)
    job = cluster.submit("", "-l", "select=1:ncpus=2:vnode=node1[0]", "--", "/bin/true")
    assert cluster.wait_for(job)["exec_vnode"] == "(node1[0]:ncpus=2)"
    cluster.run("pbs_mom", "-s", "remove", "numa")
    cluster.restart("node1")
    until(lambda: state(cluster, "node1[0]") == "Stale")


def test_r_kills_the_jobs_that_it_finds(own_rig):
    job = own_rig.start("echo $$ > pid.new; mv pid.new pid; exec sleep 1000")
    until((own_rig.work / "pid").exists)
    own_rig.kill_mom()
    own_rig.start_mom(options=["-r"])
    report = own_rig.reached(job, Phase.EXITED)
    assert report.exit_status == Exit.NODE_LOST and "started with -r" in report.note
    until(lambda: not alive(int((own_rig.work / "pid").read_text())))


@pytest.mark.parametrize("line", ["pbs_mom -M 15002", "pbs_server -t create", "pbs_sched -L log"])
def test_an_option_that_cannot_be_honoured_is_refused_by_name(cluster, line):
    done = cluster.run(*line.split(), check=False)
    assert done.returncode == 2 and f"argument {line.split()[1]}: " in done.stderr
