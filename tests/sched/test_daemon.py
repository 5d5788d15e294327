"""pbs_sched as a process."""

import os
import signal
import time

from pbspy.sched.daemon import _wrong_user
from tests.support.waiting import until

CLOSED = """
from pbspy.sched.api import Refusal, Setting, hookimpl

UNTIL = Setting("closed_until", int, 2**40)

@hookimpl
def settings():
    return [UNTIL]

@hookimpl
def admit(cluster):
    if cluster.now < cluster.setting(UNTIL):
        cluster.wake_at(cluster.setting(UNTIL))
        return Refusal(f"closed until {cluster.setting(UNTIL)}")
"""


def rewrite(cluster, name, text):
    folder = cluster.home / "sched_priv"
    (folder / name).write_text(text)
    os.kill(int((folder / "sched.lock").read_text()), signal.SIGHUP)


def status(cluster):
    done = cluster.run("pbspy", "status", "--home", cluster.home, check=False)
    return done.stdout + done.stderr


def test_sighup_loads_policies_and_settings_and_a_mistake_changes_nothing(cluster):
    rewrite(cluster, "plugins/closed.py", CLOSED)
    rewrite(cluster, "sched_config", "closed_until: 9000000000\n")
    job = cluster.submit("true")
    until(lambda: cluster.job(job).get("comment") == "Not Running: closed until 9000000000")

    rewrite(cluster, "sched_config", "closed_until: 0\nstrict_ordering: perhaps\n")
    until(lambda: "sched_config, line 2: strict_ordering" in status(cluster))
    assert cluster.job(job)["job_state"] == "Q"

    rewrite(cluster, "sched_config", f"closed_until: {int(time.time()) + 2}\n")
    cluster.wait_for(job, "F")
    assert "sched_config" not in status(cluster)


MOODY = """
import os, time
from pbspy.sched.api import hookimpl

@hookimpl
def job_fields():
    return ["name"]

@hookimpl
def admit(shape, cluster):
    while shape.job.name == "hang" and not os.path.exists("{go_on}"):
        time.sleep(0.05)
    if shape.job.name == "refused":
        raise OSError("no directory service")
    if shape.job.name == "spoiled":
        shape.job.resources["walltime"] = float("nan")

@hookimpl
def begin_cycle(cluster):
    if os.path.exists("{crash}"):
        cluster.mirror.new_guesses = 1
"""


def test_status_doctor_and_why_tell_what_keeps_the_scheduler_from_its_work(cluster):
    go_on, crash = cluster.work / "go_on", cluster.work / "crash"
    rewrite(cluster, "plugins/moody.py", MOODY.format(go_on=go_on, crash=crash))
    refused, spoiled = (cluster.submit("true", "-N", name) for name in ("refused", "spoiled"))
    assert cluster.wait_for(spoiled, "H")["comment"].startswith("Set aside: error in the scheduler: ")
    until(lambda: cluster.job(refused).get("comment") == "Not Running: Policy moody failed in admit")
    assert "Policy moody failed in admit" in cluster.run("pbspy", "why", refused, check=False).stdout
    assert spoiled in status(cluster)
    until(
        lambda: "FIX  scheduler" in cluster.run("pbspy", "doctor", check=False).stdout, "the policy's fault"
    )

    hanging = cluster.submit("true", "-N", "hang")
    until(lambda: "stuck in policy moody, in admit" in cluster.log("scheduler"))
    until(lambda: "the scheduler is stuck in policy moody, in admit" in status(cluster))
    assert "FIX  scheduler" in cluster.run("pbspy", "doctor", check=False).stdout
    assert "stuck in policy moody" in cluster.run("pbspy", "why", hanging, check=False).stdout
    go_on.touch()
    cluster.wait_for(hanging, "F")
    assert "stuck" not in status(cluster)

    crash.touch()
    waiting = cluster.submit("true")
    until(lambda: "the scheduler keeps failing" in status(cluster))
    assert cluster.log("scheduler").count("starting afresh") == 1
    crash.unlink()
    cluster.wait_for(waiting, "F")


def test_the_log_has_the_cycles_and_decisions_that_log_events_asks_for(make_cluster):
    cluster = make_cluster(nodes=1, ncpus=2)

    def log():
        return "".join(path.read_text() for path in sorted((cluster.home / "sched_logs").iterdir()))

    cluster.run("qmgr", "-c", "create queue fast queue_type=e,enabled=t,started=t,priority=200")
    rewrite(cluster, "sched_config", "strict_ordering: true\n")
    until(lambda: ";0040;pbs_sched;Sched;reconfigure;Scheduler is reconfiguring" in log())
    victim = cluster.submit("sleep 100", "-l", "ncpus=2,walltime=200")
    cluster.wait_for(victim, "R")
    urgent = cluster.submit("sleep 100", "-q", "fast", "-l", "walltime=200")
    until(lambda: "top job" in log() and log().endswith(";0080;pbs_sched;Req;;Leaving Scheduling Cycle\n"))
    cycle = next(each for each in log().split("Starting Scheduling Cycle\n") if "preempted" in each)
    assert [line.split(";", 4)[4].partition(" at ")[0] for line in cycle.splitlines()[:5]] == [
        f"{urgent};Considering job to run",
        f"{victim};Job preempted by suspension",
        f"{urgent};Job run",
        f"{victim};Job is a top job and will run",
        ";Leaving Scheduling Cycle",
    ]

    cluster.run("qmgr", "-c", "set sched log_events=639")
    small = cluster.submit("true", "-l", "walltime=10")
    until(lambda: f"{small};Job run" in log())
    cycles = log().count("Scheduling Cycle")
    small = cluster.submit("true", "-l", "walltime=10")
    until(lambda: f"{small};Job run" in log())
    assert log().count("Scheduling Cycle") == cycles

    cluster.run("qmgr", "-c", "set server job_sort_formula=ncpus/8")
    cluster.run("qmgr", "-c", "set sched log_events=767")
    large = cluster.submit("true", "-l", "ncpus=3")
    until(lambda: cluster.job(large).get("comment"))
    small = cluster.submit("true", "-l", "walltime=10")
    until(lambda: f"{small};Job run" in log())
    assert log().count(f";{large};") == log().count(f";{large};Considering job to run") == 1
    cluster.run("qmgr", "-c", "set sched log_events=1023")
    until(lambda: f";0100;pbs_sched;Job;{large};Insufficient amount of resource: ncpus" in log())
    assert f";0100;pbs_sched;Job;{large};Formula Evaluation = 0.3750\n" in log()


def test_a_service_user_that_the_scheduler_does_not_become_is_a_problem(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 0)
    assert "PBS_DAEMON_SERVICE_USER" in _wrong_user({"PBS_DAEMON_SERVICE_USER": "pbs"})
    assert _wrong_user({"PBS_DAEMON_SERVICE_USER": "root"}) is _wrong_user({}) is None
