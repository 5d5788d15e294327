"""Saves a busy home, made by the previous release, in tests/tool/homes. It needs root.

    unshare --mount --uts .venv/bin/python -m tests.tool.save_home

The namespaces give the cluster a folder and a host name that say nothing of this machine.
"""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.machine import hide_login_profile
from tests.support.waiting import until
from tests.tool.saved_home import HOMES, SAVED_IN, server_alone, shown
from tests.upgrade import previous

# Nothing in the home comes due before this year, the last that a standing reservation may reach.
YEAR = 2037
CENTURY_DAYS = 36500
FILES = (
    "pbs.conf",
    "up.json",
    "server_priv/accounting/*",
    "server_priv/hooks/*",
    "server_priv/plugins/*",
    "sched_priv/*",
    "**/mom_priv/hooks/*",
    "**/mom_priv/jobs/*",
    "**/mom_priv/runs/*",
    "**/spool/*",
    "**/aux/*",
)
SETTINGS = (
    f"set server job_history_enable = True, job_history_duration = {CENTURY_DAYS * 24}:00:00",
    'set server max_run = "[u:PBS_GENERIC=50]", comment = "a saved home", resources_default.mem = 100mb',
    "set server operators += olga@*.example.org, node_fail_requeue = 3600",
    "set sched preempt_order = SR",
    "create resource licenses type = long, flag = q",
    "create resource rack type = string, flag = h",
    "set server resources_available.licenses = 10",
    "create queue long queue_type = Execution, enabled = True, Priority = 7",
    "set queue long resources_max.walltime = 48:00:00, acl_users += ada",
    "create queue gate queue_type = Route, route_destinations = long, enabled = True",
    'set node node1 comment = "rack 4", resources_available.rack = r4',
    "create hook named event = queuejob, alarm = 20",
    "import hook named application/x-python default named.py",
    "import hook named application/x-config default named.json",
    "create hook greet event = execjob_begin, order = 3",
    "import hook greet application/x-python default greet.py",
)
HOOK_FILES = {
    "named.py": "import json, pbs\n"
    "pbs.event().job.Account_Name = json.load(open(pbs.hook_config_filename))['account']\n",
    "named.json": '{"account": "from_the_hook"}\n',
    "greet.py": "import pbs\npbs.logjobmsg(pbs.event().job.id, 'greeted')\n",
}


def make_room():
    if os.readlink("/proc/self/ns/uts") == os.readlink(f"/proc/{os.getppid()}/ns/uts"):
        sys.exit(__doc__)
    hide_login_profile()
    if os.readlink("/proc/self/ns/mnt") == os.readlink(f"/proc/{os.getppid()}/ns/mnt"):
        sys.exit(__doc__)
    socket.sethostname("localhost")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", SAVED_IN.parent], check=True)
    SAVED_IN.mkdir()


def install_release():
    scripts = previous.install(SAVED_IN / "release")
    # The one change to the release: its tokens would last a year at most.
    for path in scripts.parent.glob("lib/*/site-packages/pbspy/**/tokens.py"):
        path.write_text(path.read_text().replace("MAX_LIFETIME = 366 *", f"MAX_LIFETIME = {CENTURY_DAYS} *"))
    return scripts


def configure(cluster):
    for name, text in HOOK_FILES.items():
        (cluster.work / name).write_text(text)
    cluster.qmgr(*SETTINGS)
    (cluster.home / "sched_priv/sched_config").write_text(
        "fair_share: true\nfairshare_entity: project\nunknown_shares: 5\n"
    )
    (cluster.home / "sched_priv/resource_group").write_text("paint 1 root 10\n")
    cluster.run("pbsfs", "-s", "paint", "1234")
    cluster.restart("scheduler")


def reserve(cluster):
    """Returns the queue of an advance reservation."""
    when = "-R", f"{YEAR}01020900", "-D", "2:00:00"
    advance = cluster.run(
        "pbs_rsub", "-I", 30, *when, "-N", "course", "-U", "root,ada", "-l", "select=2:ncpus=1"
    )
    rule = "-r", "FREQ=WEEKLY;BYDAY=MO,TH;COUNT=6"
    standing = cluster.run("pbs_rsub", "-I", 30, *when, *rule, env={"PBS_TZID": "Europe/Berlin"})
    upkeep = cluster.run("pbs_rsub", "-R", f"{YEAR}06010600", "-D", "4:00:00", "--hosts", "node2")
    assert all(" CONFIRMED" in done.stdout for done in (advance, standing, upkeep))
    return advance.stdout.partition(".")[0]


def submit_jobs(cluster, reservation_queue):
    """Those that run wait for a file to go, and so end at once when they are run again elsewhere."""

    def submit(name, script, *options):
        return cluster.submit(script, "-N", name, "-m", "n", *options)

    def hold_on(name):
        (cluster.work / name).touch()
        return f"while [ -e {cluster.work / name} ]; do sleep 0.2; done\n"

    jobs, waits = {}, hold_on("running")
    jobs["failed"] = submit(
        "failed", "exit 3\n", "-l", "walltime=1:00:00", "-v", "COLOUR=blue", "-P", "paint"
    )
    jobs["finished_array"] = submit("finished_array", "exit $PBS_ARRAY_INDEX\n", "-J", "0-1")
    jobs["deleted"] = submit("deleted", "true\n", "-h")
    cluster.run("qdel", jobs["deleted"])
    for job in jobs.values():
        cluster.wait_for(job)

    wide = "-l", "select=2:ncpus=1,place=scatter,licenses=2"
    jobs["running"] = submit("running", waits, *wide)
    jobs["not_rerunnable"] = submit("not_rerunnable", waits, "-r", "n")
    jobs["suspended"] = submit("suspended", waits)
    jobs["unreported"] = submit("unreported", hold_on("unreported") + "echo all done; exit 7\n")
    for name in "running", "not_rerunnable", "suspended", "unreported":
        until(lambda name=name: "session_id" in cluster.job(jobs[name]), name)
    cluster.run("qsig", "-s", "suspend", jobs["suspended"])

    script = f"[ $PBS_ARRAY_INDEX -le 2 ] && exit $((PBS_ARRAY_INDEX - 1))\n{waits}"
    jobs["array"] = submit("array", script, "-J", "1-4%1")
    until(lambda: "session_id" in cluster.job(jobs["array"].replace("[]", "[3]")), "the third subjob")

    jobs["held"] = submit("held", "exit 5\n", "-h", "-p", "-5", "-j", "oe", "-W", "umask=027")
    jobs["dependent"] = submit("dependent", "exit 6\n", "-W", f"depend=afterok:{jobs['running']}")
    jobs["waiting"] = submit("waiting", "true\n", "-a", f"{YEAR}01010000")
    jobs["queued"] = submit("queued", "true\n", "-q", "long", "-l", "select=1:rack=r4,walltime=2:00:00")
    jobs["routing"] = submit("routing", "true\n", "-q", "gate")
    jobs["reserved"] = submit("reserved", "true\n", "-q", reservation_queue)
    cluster.run("pbspy", "drain", "node3", "--reason", "bad fan")
    return jobs


def cut_the_power(cluster, unreported):
    """The server goes first, so that one job's end is only in the records of its MOM."""
    previous.stop(cluster, "scheduler", "server")
    (cluster.work / "unreported").unlink()
    [record] = cluster.home.glob(f"**/runs/{unreported}.*.run")
    until(lambda: '"exited": true' in record.read_text(), "the job to exit")
    cluster.kill("node1", "node2", "node3")


def save(cluster, folder):
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    for path in [path for pattern in FILES for path in cluster.home.glob(pattern)]:
        if path.is_file() and path.suffix not in (".lock", ".guard"):
            copy = folder / "home" / path.relative_to(cluster.home)
            copy.parent.mkdir(parents=True, exist_ok=True)
            # With another boot id, no MOM takes a saved process id for one of its own.
            copy.write_bytes(path.read_bytes().replace(boot, b"an-earlier-boot"))
    with closing(sqlite3.connect(cluster.home / "server_priv/pbspy.db")) as database:
        (folder / "store.sql").write_text("\n".join(database.iterdump()) + "\n")


def main():
    make_room()
    cluster, folder = Cluster(SAVED_IN), HOMES / f"release-{previous.RELEASE}"
    if folder.exists():
        sys.exit(f"{folder} exists, and a saved home is never changed")
    cluster.env = {name: cluster.env[name] for name in ("PBS_CONF_FILE", "LOGNAME", "USER", "SHELL")}
    cluster.env |= {"PATH": f"{install_release()}:/usr/bin:/bin", "HOME": "/root", "TZ": "UTC"}
    cluster.up("--nodes", 3, "--ncpus", 4, "--mem", "8gb", "--port", 0)
    try:
        configure(cluster)
        create = "pbspy", "token", "create", "--json", "--expires", f"{CENTURY_DAYS}d", "--label"
        token = json.loads(cluster.run(*create, "portal").stdout)["token"]
        revoked = json.loads(cluster.run(*create, "lost").stdout)["token"]
        cluster.run("pbspy", "token", "revoke", revoked)
        jobs = submit_jobs(cluster, reserve(cluster))
        cut_the_power(cluster, jobs["unreported"])
        save(cluster, folder)
        with server_alone(cluster):
            facts = {"jobs": jobs, "token": token, "revoked_token": revoked, "shown": shown(cluster)}
        (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        cluster.down()


if __name__ == "__main__":
    main()
