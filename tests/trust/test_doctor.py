"""The faults that tests/site does not stage."""

import time
from types import SimpleNamespace

from pbspy.tool.admin import doctor, doctor_trust
from pbspy.tool.host.home import Home
from pbspy.trust import certificates
from tests.support.waiting import until


def test_a_personal_cluster_is_examined_too(cluster):
    assert "FIX" not in cluster.run("pbspy", "doctor").stdout
    cluster.kill("server")
    (cluster.home / "server_priv/db_url").write_text(f"postgresql://me:swordfish@/x?host={cluster.work}")
    report = cluster.run("pbspy", "doctor", check=False)
    (cluster.home / "server_priv/db_url").unlink()
    assert report.returncode == 1
    for cure in "run `pbspy up`", "no server answers", f"check {cluster.home}/server_priv/db_url":
        assert cure in report.stdout
    assert "swordfish" not in report.stdout


def test_a_clock_that_is_off_is_named(head, monkeypatch):
    for offset in 600, -600:
        monkeypatch.setattr(doctor, "time", SimpleNamespace(time=lambda offset=offset: time.time() + offset))
        examination = doctor.Examination(Home(head.cluster.home).conf())
        assert not list(examination.server())
        assert "run NTP" in next(examination.clock())


def test_an_expired_certificate_is_named(head):
    node = head.issue(certificates.holder_of(head.join("old").path), seconds=-60)
    conf = Home(head.cluster.home).conf() | {"PBS_MOM_NODE_NAME": "old"}
    problems = list(doctor_trust.certificates(conf, Home(node.path.parent.parent)))
    assert problems[0] == f"{node.path} has expired; join this node again"


def test_a_node_that_cannot_start_jobs_is_named_until_it_is_mended(cluster):
    spool = cluster.home / "spool"
    spool.rmdir()
    spool.touch()
    job = cluster.submit("true", "-l", "select=1:vnode=node1")
    with cluster.connect() as client:
        until(lambda: "no job can start on node1" in client.call("health"), "the problem")
    report = cluster.run("pbspy", "doctor", check=False).stdout
    assert "FIX  nodes         no job can start on node1" in report and "ok   server" in report

    spool.unlink()
    spool.mkdir()
    assert cluster.wait_for(job)["Exit_status"] == "0"
    assert "FIX" not in cluster.run("pbspy", "doctor").stdout
