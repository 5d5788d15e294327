"""Before an upgrade is finalised, the previous release can take the store back. Afterwards it refuses."""

import re
from contextlib import closing

from pbspy.ifl import protocol
from pbspy.model.software import RELEASE
from pbspy.server.core.jobs.dependencies.conditions import PAGE
from pbspy.server.core.txn import PORTION
from pbspy.server.store import connect
from pbspy.server.store.schema import NEWEST_FORMAT, stored_format
from pbspy.tool.host.home import Home
from tests.support.waiting import until
from tests.upgrade import previous

UNTIL_TOLD = 'echo begun; until [ -e "$PBS_O_WORKDIR/go" ]; do sleep 0.2; done; exit 7'
REFUSAL = f"the store has format {NEWEST_FORMAT}, from a newer pbspy"


def in_store(folder, query):
    home = Home(folder)
    with closing(connect(home.server_priv, home.database_url())) as database:
        return query(database)


def kinds(database):
    return {kind for (kind,) in database.run("SELECT DISTINCT kind FROM records")}


def conditions_of(cluster, job):
    return sorted(re.findall(r"(\d+\[?\d*\]?\.[^:,@]+)", cluster.job(job).get("depend", "")))


class Dependants:
    """Jobs that this release keeps otherwise than the previous one."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.targets = cluster.submit("true", "-h", "-J", f"1-{PAGE + 10}")
        self.awaited = [self.targets.replace("[]", f"[{index}]") for index in range(1, PAGE + 11)]
        self.many = cluster.submit("echo at last", "-W", f"depend=afterany:{':'.join(self.awaited)}")
        first = cluster.submit("true", "-h")
        self.rivals = [first, cluster.submit("true", "-h", "-W", f"depend=runone:{first}")]
        self.gate = cluster.submit("true", "-h")
        self.array = cluster.submit("true", "-J", "1-2", "-W", f"depend=afterok:{self.gate}")
        self.subjob = self.array.replace("[]", "[2]")
        cluster.run("qhold", self.subjob)

    def meet_all_but_the_last(self):
        self.cluster.run("qdel", self.targets.replace("[]", f"[1-{PAGE + 9}]"))

    def check(self):
        cluster = self.cluster
        assert cluster.job(self.many)["job_state"] == "H"
        assert conditions_of(cluster, self.many) == self.awaited[-1:]
        cluster.run("qdel", self.awaited[-1])
        assert cluster.output(self.many) == "at last\n"
        cluster.run("qrls", self.rivals[0])
        assert cluster.wait_for(self.rivals[0])["Exit_status"] == "0"
        assert "Exit_status" not in cluster.wait_for(self.rivals[1])
        cluster.run("qrls", self.subjob)
        assert cluster.job(self.subjob)["job_state"] == "H"
        cluster.run("qrls", self.gate)
        assert cluster.wait_for(self.array)["Exit_status"] == "0"


def test_the_way_back_is_open_until_the_upgrade_is_finalised(old, database_url, make_old_cluster):
    cluster = make_old_cluster(db=database_url)
    cluster.down("--keep-jobs")
    assert "waits to be finalised" in cluster.up("--no-finalise").stdout
    assert f"the upgrade to {RELEASE} waits to be finalised" in cluster.run("pbspy", "status").stdout
    running = cluster.submit(UNTIL_TOLD)
    dependants = Dependants(cluster)
    dependants.meet_all_but_the_last()
    cluster.wait_for(running, "R")

    # As when a standby of the previous release takes over: the rest of the cluster is new.
    cluster.kill("server")
    cluster.run(old / "pbspy", "up")
    assert previous.runs_from(cluster.pid("server"), old)
    assert "but the server still runs 0.1.0" in cluster.run("pbspy", "status").stdout
    dependants.check()

    cluster.down("--keep-jobs")
    cluster.run(old / "pbspy", "up")
    assert previous.runs_from(cluster.pid("node1"), old)
    (cluster.work / "go").touch()
    assert cluster.output(running) == "begun\n"
    assert (cluster.job(running)["Exit_status"], cluster.job(running)["run_count"]) == ("7", "1")
    assert in_store(cluster.home, stored_format) == 1


def test_up_finalises_after_a_backup_and_the_old_server_then_refuses(
    old, database_url, make_old_cluster, make_cluster
):
    cluster = make_old_cluster(db=database_url)
    previous.stop(cluster, "server")
    cluster.up()
    refused = cluster.run("pbspy", "finalise", check=False)
    assert f"Not all daemons run pbspy {RELEASE} yet: the scheduler, node1" in refused.stderr
    dependants = Dependants(cluster)
    assert "conditions" not in in_store(cluster.home, kinds)

    previous.stop(cluster, "scheduler", "node1")
    said = cluster.up().stdout
    [backup] = (cluster.home / "backups").iterdir()
    assert f"Finalised the upgrade to {RELEASE}. The previous release can still restore {backup}." in said
    assert (in_store(backup, stored_format), in_store(cluster.home, stored_format)) == (1, NEWEST_FORMAT)
    assert "upgrade" not in cluster.run("pbspy", "status").stdout
    assert "nothing to finalise" in cluster.run("pbspy", "finalise").stdout

    cluster.kill("server")
    assert REFUSAL in cluster.run(old / "pbspy", "up", check=False).stderr
    assert REFUSAL in cluster.run(old / "pbspy", "backup", "saved", check=False).stderr
    cluster.up()
    dependants.meet_all_but_the_last()
    dependants.check()

    restored = make_cluster(start=False)
    restored.run(old / "pbspy", "restore", backup)
    restored.run(old / "pbspy", "up")
    assert conditions_of(restored, dependants.many) == sorted(dependants.awaited)


def test_no_commit_leaves_a_long_task_half_done_before_finalising(old, make_old_cluster):
    cluster = make_old_cluster()
    previous.stop(cluster, "server")
    cluster.up()
    in_store(cluster.home, lambda database: database.run("CREATE TABLE stored (kind TEXT)"))
    spy = "CREATE TRIGGER spy AFTER INSERT ON records BEGIN INSERT INTO stored VALUES (new.kind); END"
    in_store(cluster.home, lambda database: database.run(spy))

    def has_stored_a_portion():
        target = cluster.submit("true", "-h")
        with cluster.connect() as client:
            waiting = [client.submit({"depend": f"afterok:{target}"}, b"true") for _ in range(PORTION + 50)]
            client.delete_job(target)
            until(lambda: not client.status(protocol.STATUS_JOB), f"{len(waiting)} dependants to go")
        return ("fanout",) in in_store(cluster.home, lambda database: database.run("SELECT * FROM stored"))

    assert not has_stored_a_portion()
    assert "is finalised" in cluster.run("pbspy", "finalise", "--force").stdout
    assert has_stored_a_portion()


def test_what_the_old_server_released_is_no_longer_set_aside(old, make_old_cluster):
    cluster = make_old_cluster()
    past_a_new_limit = old / "qsub", "-h", "-l", "walltime=2000000:00:00"
    released, deleted, kept = (cluster.run(*past_a_new_limit, input="true").stdout.strip() for _ in range(3))
    previous.stop(cluster, "server")
    cluster.up()
    assert cluster.run("pbspy", "quarantine").stdout.count("job ") >= 3

    previous.stop(cluster, "server")
    cluster.run(old / "pbspy", "up")
    assert "s" in cluster.job(kept)["Hold_Types"]
    cluster.run(old / "qalter", "-l", "walltime=60", released)
    cluster.run(old / "qrls", "-h", "s", released)
    cluster.run(old / "qdel", deleted)

    previous.stop(cluster, "server")
    cluster.up()
    assert re.findall(r"^job (\S+),", cluster.run("pbspy", "quarantine").stdout, re.MULTILINE) == [kept]


def test_a_new_store_and_its_backups_have_the_newest_format(old, cluster):
    assert "upgrade" not in cluster.run("pbspy", "status").stdout
    cluster.run("pbspy", "backup", "saved")
    assert in_store(cluster.work / "saved", stored_format) == NEWEST_FORMAT
    assert REFUSAL in cluster.run(old / "pbspy", "restore", "saved", "--home", "new", check=False).stderr
    assert not (cluster.home / "backups").exists()
