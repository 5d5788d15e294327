"""The faults that tests/site does not stage."""

import time
from types import SimpleNamespace

from pbspy.tool.admin import doctor, doctor_trust
from pbspy.tool.host.home import Home
from pbspy.trust import certificates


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
