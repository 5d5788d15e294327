"""Homes saved by earlier releases must open. Add one to homes/ with each new format, and never change one."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

HOMES = sorted(Path(__file__).with_name("homes").glob("format-*"))


@pytest.mark.parametrize("saved", HOMES, ids=lambda path: path.name)
def test_an_old_home_opens(saved, database_url, make_cluster):
    cluster = make_cluster(start=False)
    backup = shutil.copytree(saved, cluster.work / "backup")
    (backup / "server_priv").mkdir()
    with closing(sqlite3.connect(backup / "server_priv/pbspy.db")) as database:
        database.executescript((saved / "store.sql").read_text())
    cluster.run("pbspy", "restore", backup, *(["--db", database_url] if database_url else []))
    cluster.up()

    finished, held, array = map(cluster.job, ["0.head", "1.head", "2[].head"])
    assert (finished["job_state"], finished["Exit_status"]) == ("F", "3")
    assert (held["job_state"], held["Resource_List.licenses"]) == ("H", "2")
    assert (array["job_state"], array["array_indices_submitted"]) == ("H", "1-9:2")
    settings = cluster.qmgr("list queue long", "list node node1")
    assert "resources_max.walltime = 48:00:00" in settings
    assert "comment = rack 4" in settings
    assert int(cluster.submit("true", "-h").partition(".")[0]) > 2


@pytest.mark.parametrize(
    ("name", "text"), [("up.json", '{"format": 1000}'), ("pbs.conf", "PBSPY_FORMAT=1000")]
)
def test_a_home_from_a_newer_release_is_refused(make_cluster, name, text):
    cluster = make_cluster(start=False)
    shutil.copytree(HOMES[0], cluster.home)
    (cluster.home / name).write_text(text)
    assert "made by a newer pbspy" in cluster.up(check=False).stderr
    shutil.rmtree(cluster.home)  # `pbspy down` would refuse it too.
