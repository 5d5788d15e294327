"""A busy home that a release made opens whole. save_home.py makes one, and none is ever changed."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

from pbspy.ifl import PbsError
from pbspy.model.kinds import format_users
from pbspy.tool.host.home import Home
from pbspy.tool.onehost.port import reserve_port
from tests.support.machine import unavailable
from tests.support.waiting import until
from tests.tool.saved_home import HOMES, SAVED_IN, server_alone, shown

# These count from the start of the server, to which every node is down until its MOM calls.
FROM_THE_START = "/last_state_change_time", "/reserve_retry"
# Release 0.1.0 counted a queue's finished jobs, which PBS does not.
CORRECTED = re.compile(r"/Queue/\w+/total_jobs")
NODE_STATE = re.compile(r"/nodes/\w+/state")


@pytest.fixture(params=sorted(HOMES.glob("release-*")), ids=lambda path: path.name)
def saved(request):
    return request.param


@pytest.fixture
def facts(saved):
    return json.loads((saved / "facts.json").read_text())


@pytest.fixture
def cluster(saved, database_url, make_cluster, request):
    """The saved home, not yet started, as its host would find it after a power cut."""
    cluster = make_cluster(start=False)
    cluster.env["TZ"] = "UTC"
    source = shutil.copytree(saved / "home", cluster.folder / "saved")
    with closing(sqlite3.connect(source / "server_priv/pbspy.db")) as database:
        database.executescript((saved / "store.sql").read_text())
    if database_url:
        # The tables in PostgreSQL must be those of the release too.
        restore = request.getfixturevalue("old") / "pbspy", "restore", source
        cluster.run(*restore, "--home", cluster.home, "--db", database_url)
        (source / "server_priv/pbspy.db").unlink()
    shutil.copytree(source, cluster.home, dirs_exist_ok=True)
    Home(cluster.home).lay_out()
    for path in [cluster.home / "pbs.conf", *cluster.home.glob("**/runs/*.run")]:
        path.write_text(path.read_text().replace(f"{SAVED_IN}/pbs", str(cluster.home)))
    return cluster


@contextmanager
def on_a_free_port(cluster):
    with reserve_port("127.0.0.1", 0, or_any=False) as holder:
        Home(cluster.home).update_conf({"PBS_BATCH_SERVICE_PORT": str(holder.getsockname()[1])})
        yield


def test_every_field_is_shown_as_the_release_showed_it(cluster, facts):
    with on_a_free_port(cluster), server_alone(cluster):
        today = shown(cluster)
    for command, fields in facts["shown"].items():
        released = {name: value for name, value in fields.items() if not name.endswith(FROM_THE_START)}
        released = {name: value for name, value in released.items() if not CORRECTED.fullmatch(name)}
        # No MOM has called since this server started, which PBS calls unknown.
        released |= {
            name: f"state-unknown,{value}" for name, value in released.items() if NODE_STATE.fullmatch(name)
        }
        # Access lists are now shown sorted, as in PBS.
        released |= {
            name: format_users(value.split(","))
            for name, value in released.items()
            if name.endswith("/acl_users")
        }
        assert {name: today[command].get(name, "(missing)") for name in released} == released, command


def test_the_work_goes_on(cluster, facts, saved):
    if os.geteuid():
        unavailable("the saved jobs are root's")
    jobs = facts["jobs"]
    cluster.up()

    # Only the MOM's record knew how this one ended, and only its spool had the output.
    # The folder that the output was meant for is gone.
    assert cluster.wait_for(jobs["unreported"])["Exit_status"] == "7"
    assert (cluster.home / f"undelivered/{jobs['unreported']}.OU").read_text() == "all done\n"

    # The reboot ended what ran. What may be run again is, from its stored script.
    assert cluster.wait_for(jobs["not_rerunnable"])["run_count"] == "1"
    for name in "running", "suspended":
        job = cluster.wait_for(jobs[name])
        assert (job["run_count"], job["Exit_status"]) == ("2", "0")
    assert cluster.wait_for(jobs["dependent"])["Exit_status"] == "6"
    cluster.wait_for(jobs["array"])
    subjobs = [jobs["array"].replace("[]", f"[{index}]") for index in (1, 2, 3, 4)]
    assert [cluster.job(subjob)["Exit_status"] for subjob in subjobs] == ["0", "1", "0", "0"]
    assert [len(cluster.accounting("S", subjob)) for subjob in subjobs] == [1, 1, 2, 1]

    assert [cluster.job(jobs[name])["job_state"] for name in ("held", "waiting", "reserved")] == list("HWQ")
    cluster.run("qrls", jobs["held"])
    assert cluster.wait_for(jobs["held"])["Exit_status"] == "5"
    cluster.run("qstart", "gate", "long")
    for name in "queued", "routing":
        job = cluster.wait_for(jobs[name])
        assert (job["queue"], job["Exit_status"]) == ("long", "0")

    # Both hooks still run, and no id is given out again.
    new = cluster.submit("true")
    assert int(new.partition(".")[0]) > int(jobs["reserved"].partition(".")[0])
    assert cluster.wait_for(new)["Account_Name"] == "from_the_hook"
    until(lambda: f"{new};greeted" in cluster.log("node1") + cluster.log("node2"), "the MOM's hook")

    with cluster.connect() as client:
        assert json.loads(client.call("quarantined"))["records"] == []
        assert json.loads(client.call("bearer", facts["token"]))["user"] == "root"
        with pytest.raises(PbsError):
            client.call("bearer", facts["revoked_token"])

    for path in (saved / "home/server_priv/accounting").iterdir():
        assert (cluster.home / "server_priv/accounting" / path.name).read_text().startswith(path.read_text())
    ended = [record.subject for record in cluster.accounting("E")]
    assert len(ended) == len(set(ended))
    assert cluster.run("pbs_rstat", "-f").stdout.count("reserve_state = RESV_CONFIRMED") == 3
    until(lambda: not list(cluster.home.glob("**/runs/*.run")), "the MOMs to forget the runs")
