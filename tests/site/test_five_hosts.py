"""A head node, a standby and three compute hosts, set up as docs/admin.md says.

Building them takes longer than using them, so this is one story.
"""

import subprocess
from collections import Counter

from tests.site.hosts import DATABASE_PASSWORD
from tests.site.site import Site
from tests.support.waiting import until

# It notes each start, waits for the word, and only then uses its sisters.
LONG_JOB = """echo started >> starts
until [ -e go ]; do sleep 0.2; done
pbsdsh -- sh -c 'echo $(id -un)@$(hostname)'
exit 7"""
WAIT = """import sys, pbspy.ifl
client = pbspy.ifl.connect()
print("connected")
print(client.wait(sys.argv[1])[0])"""


def start_two_users_jobs(site):
    select = "-l select=3:ncpus=1 -l place=scatter -j oe -o result"
    jobs = {
        "alice": site.nodes[2].run(f"qsub {select}", "alice", LONG_JOB),
        "bob": site.standby.run(f"qsub {select}", "bob", LONG_JOB),
    }
    until(lambda: all((site.network.home(user) / "starts").exists() for user in jobs), "both jobs to start")
    assert [site.job(job_id)["Job_Owner"] for job_id in jobs.values()] == ["alice@n3", "bob@standby"]
    return jobs


def check_roots(site):
    """Root is a manager on both servers' hosts, whichever leads, and on no node."""
    for host in site.head, site.standby:
        host.run("qmgr -c 'set server comment = hello'; qmgr -c 'list hook'")
    assert "Unauthorized" in site.nodes[0].refusal("qmgr -c 'set server comment = mine'")
    # As it would be for a node that had taken the head's address, and so lacks its keys.
    assert "Unauthorized" in site.head.refusal("PBS_HOME=/nonexistent qmgr -c 'set server comment = mine'")


def freeze_the_leader(site):
    held = site.nodes[0].run("qsub -h -o /dev/null -e /dev/null -- /bin/true", "alice")
    waiting = subprocess.Popen(
        site.nodes[0].command(f"python -uc '{WAIT}' {held}", "alice"), stdout=subprocess.PIPE, text=True
    )
    assert waiting.stdout.readline() == "connected\n"
    site.head.signal("server", "STOP")
    job_id = site.run_a_job()
    assert "deposing the leader" in site.standby.log("server")
    site.nodes[0].run(f"qrls {held}", "alice")
    assert waiting.communicate(timeout=60)[0] == "0\n"
    check_roots(site)
    site.head.signal("server", "CONT")
    until(lambda: not site.head.runs("server"), "the old leader to exit")
    assert "lost the database" in site.head.log("server")
    site.head.start("server")
    site.await_standby(site.head)
    squatter = "import socket; socket.create_server(('', 15001))"
    assert "Address already in use" in site.head.attempt("python -", "bob", squatter).stderr
    return held, job_id


def unplug_the_leader(site):
    """Its scheduler goes too."""
    site.network.plug(site.standby, "down")
    job_id = site.run_a_job()
    site.await_leader(site.head, 2)
    site.network.plug(site.standby, "up")
    until(lambda: not site.standby.runs("server"), "the old leader to exit")
    return job_id


def restart_the_database(site):
    site.standby.start("server")
    site.await_standby(site.standby, 2)
    site.network.postgres(site.db, "restart -m immediate")
    until(lambda: not site.head.runs("server"), "the leader to exit")
    return site.run_a_job()


def finish_two_users_jobs(site, jobs):
    for user in jobs:
        (site.network.home(user) / "go").touch()
    for user, job_id in jobs.items():
        job, home = site.finished(job_id), site.network.home(user)
        assert (job["Exit_status"], job["run_count"]) == (7, 1)
        assert (home / "starts").read_text() == "started\n"
        assert sorted((home / "result").read_text().split()) == [f"{user}@n{n}" for n in (1, 2, 3)]
        assert (home / "result").stat().st_uid == home.stat().st_uid


def revoke_and_join_again(site):
    node = site.nodes[2]
    site.standby.run("pbspy revoke n3")
    assert "down" in site.node_status()["n3"]["state"]
    assert "has been revoked" in node.refusal("pbspy doctor")
    assert "has been used" in node.refusal("pbspy join", input=site.tokens[1])
    site.tokens.append(site.standby.run("pbspy invite n3"))
    node.run("pbspy join", input=site.tokens[-1])
    until(lambda: site.node_status()["n3"]["state"] == "free", "n3 to return")


def test_two_users_jobs_outlast_takeovers_and_a_mom_restart(make_network):
    site = Site(make_network("db", "head", "standby", "n1", "n2", "n3"))
    site.set_up(lease=7)  # so that a busy machine causes no takeover of its own
    found = site.node_status()["n2"]
    assert found["pcpus"] == int(subprocess.check_output("nproc", env={}))
    assert found["resources_available"]["mem"].endswith("kb")
    assert "FIX" not in site.nodes[0].attempt("pbspy doctor | grep -v permissions").stdout
    jobs = start_two_users_jobs(site)

    others = [*freeze_the_leader(site), unplug_the_leader(site), restart_the_database(site)]
    site.nodes[1].stop("mom")
    site.nodes[1].start("mom")
    finish_two_users_jobs(site, jobs)
    revoke_and_join_again(site)

    lines = [
        line
        for path in (site.network.folder / "accounting").iterdir()
        for line in path.read_text().splitlines()
    ]
    records = Counter(tuple(line.split(";")[1:3]) for line in lines if line.split(";")[2].endswith(".head"))
    assert records == {(kind, job_id): 1 for kind in "QSE" for job_id in [*jobs.values(), *others]}
    logs = "".join(host.log() for host in site.network.hosts.values())
    for secret in DATABASE_PASSWORD, "PRIVATE KEY", "MUNGE:", *(token[-32:] for token in site.tokens):
        assert secret not in logs
    assert "Traceback" not in logs
