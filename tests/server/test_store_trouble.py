"""What an admin and the users see of a store that is damaged, empty or frozen."""

import json
import subprocess
from contextlib import closing

from pbspy.server.store import connect
from tests.support.waiting import until


def test_damaged_rows_are_named_and_cleared_away_with_the_commands(cluster):
    finished, kept = cluster.submit("true"), cluster.submit("true")
    for job in finished, kept:
        cluster.wait_for(job)
    lost = cluster.submit("true", "-h")
    dependant = cluster.submit("true", "-W", f"depend=afterany:{lost}")
    cluster.qmgr("create hook guard event=queuejob")
    cluster.down()
    with closing(connect(cluster.home / "server_priv", None)) as database:
        database.run("UPDATE records SET body = substr(body, 1, 9) WHERE key IN (?, 'guard')", [lost])
        database.run("UPDATE history SET body = 'text' WHERE number = 0")
    cluster.up()

    listed = cluster.run("qstat", "-x").stdout
    assert [job.partition(".")[0] + "." in listed for job in (finished, kept, lost)] == [False, True, False]
    status = cluster.run("pbspy", "status", check=False).stdout
    assert f"`qdel -W force {lost}`" in status
    assert "`pbspy quarantine remove history 0`" in status
    with cluster.connect() as client:
        assert json.loads(client.call("metrics"))["quarantined"] == {"hook": 1, "job": 1, "history": 1}
    assert "a hook is set aside" in cluster.run("qsub", input="true", check=False).stderr
    assert "only be removed" in cluster.run("pbspy", "quarantine", "release", "job", lost, check=False).stderr

    cluster.qmgr("delete hook guard")
    cluster.run("qdel", "-W", "force", lost)
    assert "lists what is" in cluster.run("pbspy", "quarantine", "remove", "queue", "q", check=False).stderr
    cluster.run("pbspy", "quarantine", "remove", "history", "0")

    assert cluster.wait_for(dependant)["Exit_status"] == "0"
    cluster.run("qstat", "-x")
    assert cluster.run("pbspy", "quarantine").stdout == "Nothing is set aside.\n"
    assert cluster.log("server").count("Traceback") == 3

    cluster.down()
    (cluster.home / "server_priv/pbspy.db").unlink()
    assert "pbspy.db is missing" in cluster.up(check=False).stderr


def test_clients_are_told_the_truth_while_postgresql_does_not_answer(postgres_url, make_cluster):
    cluster = make_cluster(db=postgres_url)
    awaited = cluster.submit("true", "-h")
    with (
        subprocess.Popen(["pbspy", "wait", awaited], env=cluster.env) as waiter,
        closing(connect(cluster.home, postgres_url)) as admin,
    ):
        try:
            with admin.transaction():
                admin.run("LOCK TABLE records")
                under_way = cluster.run("qsub", "-h", "-N", "undecided", input="true", check=False)
                later = cluster.run("qsub", "-h", "-N", "refused", input="true", check=False)
            until(lambda: cluster.run("qstat", check=False).returncode == 0, "the server to serve again")
            cluster.run("qrls", awaited)
            assert waiter.wait(60) == 0
        finally:
            waiter.kill()

    assert "may still take effect" in under_way.stderr
    assert "was not carried out" in later.stderr
    listed = cluster.run("qstat").stdout
    assert ("undecided" in listed, "refused" in listed) == (True, False)

    with closing(connect(cluster.home, postgres_url)) as admin:
        admin.run("ALTER TABLE history RENAME TO elsewhere")
        unread = cluster.run("qstat", "-x", check=False, env={"PBS_HINTS": "1"})
        admin.run("ALTER TABLE elsewhere RENAME TO history")
    assert "cannot read its database now" in unread.stderr
    assert "Traceback" not in cluster.log("server")
