def test_a_live_cluster_moves_to_postgresql_and_back(postgres_url, make_cluster):
    first, second, third = make_cluster(), make_cluster(start=False), make_cluster(start=False)
    first.qmgr("create queue other queue_type = execution")
    (first.home / "sched_priv" / "notes").write_text("kept")
    finished, held = first.submit("exit 3"), first.submit("echo from the backup", "-h")
    first.wait_for(finished)

    first.run("pbspy", "backup", "saved")
    second.run("pbspy", "restore", first.work / "saved", "--db", postgres_url)
    second.up()
    second.run("pbspy", "backup", "saved")
    third.run("pbspy", "restore", second.work / "saved")
    third.up()

    assert not (second.home / "server_priv/pbspy.db").exists()
    assert not (second.work / "saved/server_priv/db_url").exists()
    assert third.accounting("QSE") == first.accounting("QSE")
    assert third.job(finished)["Exit_status"] == "3"
    assert "Queue other" in third.qmgr("list queue other")
    assert (third.home / "sched_priv" / "notes").read_text() == "kept"
    third.run("qrls", held)
    assert "from the backup" in third.output(held)
    assert third.submit("true", "-h") not in (finished, held)


def test_nothing_is_overwritten(postgres_url, make_cluster):
    cluster = make_cluster(db=postgres_url)
    cluster.run("pbspy", "backup", "saved")
    cluster.down()
    for argv, complaint in [
        (["backup", "saved"], "is not empty"),
        (["restore", "saved"], "is not empty"),
        (["restore", "saved", "--home", "new", "--db", postgres_url], "already holds a cluster"),
        (["restore", "missing", "--home", "new"], "holds no cluster"),
    ]:
        assert complaint in cluster.run("pbspy", *argv, check=False).stderr
    assert [path.name for path in cluster.work.iterdir()] == ["saved"]


def test_a_site_is_saved_with_its_keys_and_its_conf_from_outside_the_home(cluster):
    cluster.down()
    (cluster.home / "up.json").unlink()
    (cluster.home / "trust").mkdir(0o700)
    (cluster.home / "trust/key").touch(0o600)
    of_the_node = {"mom_priv/prologue": 0o755, "mom_priv/epilogue": 0o700, "pbs_environment": 0o600}
    (cluster.home / "mom_priv/config.d").mkdir()
    of_the_node["mom_priv/config.d/vnodes"] = 0o600
    for name, mode in of_the_node.items():
        (cluster.home / name).touch(mode)
    conf = (cluster.home / "pbs.conf").rename(cluster.work / "pbs.conf")

    cluster.run("pbspy", "backup", "saved", env={"PBS_CONF_FILE": str(conf)})
    cluster.run("pbspy", "restore", "saved", "--home", "new")

    assert (cluster.work / "new/trust/key").stat().st_mode & 0o777 == 0o600
    assert f"PBS_HOME={cluster.work}/new\n" in (cluster.work / "new/pbs.conf").read_text()
    for name in of_the_node:
        assert (cluster.work / "new" / name).stat().st_mode == (cluster.home / name).stat().st_mode
