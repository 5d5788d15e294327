"""pbs_sched as a process."""

import os
import signal
import time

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
