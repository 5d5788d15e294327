import os
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from pbspy.ifl import protocol
from pbspy.tool.host.home import Home
from pbspy.tool.host.processes import processes_of
from tests.support.waiting import alive, until

DAEMONS = "server", "scheduler", "node1"


def nodes_of(cluster):
    with cluster.connect() as client:
        nodes = {node.name: node.as_dict() for node in client.status(protocol.STATUS_NODE)}
    return {name: (node["state"], node["resources_available.ncpus"]) for name, node in nodes.items()}


def start_sleeper(cluster, name, *options):
    """A running job, and the pid of a process that has left its session and environment."""
    trace = cluster.work / name
    job = cluster.submit(f"(setsid env -i sleep 300 & echo $! > {trace}); sleep 300", *options)
    return job, int(until(lambda: trace.exists() and trace.read_text()))


def test_up_again_starts_only_what_is_missing_and_keeps_the_admins_changes(cluster):
    assert nodes_of(cluster) == {"node1": ("free", "4")}
    cluster.qmgr("set queue workq enabled = false", "set node node1 resources_available.ncpus = 6")
    before = {name: cluster.pid(name) for name in DAEMONS}
    cluster.kill("scheduler")
    status = cluster.run("pbspy", "status", check=False)
    assert status.returncode == 1
    assert "scheduler is not running" in status.stdout

    assert "Started scheduler." in cluster.up().stdout

    assert [cluster.pid(name) == before[name] for name in DAEMONS] == [True, False, True]
    assert "enabled = False" in cluster.qmgr("list queue workq")
    assert nodes_of(cluster) == {"node1": ("free", "6")}
    assert f"running, pid {before['node1']}; free" in cluster.run("pbspy", "status").stdout


def test_later_options_work_or_are_refused_by_name(cluster):
    cluster.up("--nodes", 2, "--ncpus", 2)
    assert nodes_of(cluster) == {"node1": ("free", "2"), "node2": ("free", "2")}
    for option, value in ("--nodes", 1), ("--port", 1), ("--db", f"postgresql:///x?host={cluster.work}"):
        refusal = cluster.up(option, value, check=False)
        assert refusal.returncode == 1
        assert refusal.stderr.startswith(f"pbspy up: {option}")


def test_an_interrupted_first_start_is_completed(cluster):
    home = Home(cluster.home)
    cluster.qmgr("unset server default_queue")
    home.remember(home.settings()._replace(created=None))
    cluster.up()
    assert cluster.job(cluster.submit("true", "-h"))["queue"] == "workq"


def test_clusters_that_start_at_once_get_their_own_loopback_ports(make_cluster):
    clusters = [make_cluster(start=False) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda cluster: cluster.up("--port", 0).stdout, clusters * 2))
    assert sum("Started" in report for report in reports) == 2
    ports = {int(Home(cluster.home).conf()["PBS_BATCH_SERVICE_PORT"]) for cluster in clusters}
    with open("/proc/net/tcp") as table:
        listening = {line.split()[1] for line in table if line.split()[3] == "0A"}
    assert len(ports) == 2
    assert {f"0100007F:{port:04X}" for port in ports} <= listening


def test_a_taken_port_is_named(make_cluster):
    cluster = make_cluster(start=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = cluster.up("--port", port, check=False)
    assert f"port {port}: Address already in use; choose another with --port" in refusal.stderr


def test_a_daemon_that_cannot_start_gives_its_reason_and_leaves_nothing(make_cluster):
    cluster = make_cluster(start=False)
    refusal = cluster.up("--port", 0, "--db", f"postgresql:///x?host={cluster.work}", check=False)
    assert refusal.returncode == 1
    assert "server did not start" in refusal.stderr
    assert "No such file or directory" in refusal.stderr
    until(lambda: not processes_of(Home(cluster.home)))
    cluster.up()
    assert "sqlite" in cluster.run("pbspy", "status").stdout.lower()


@pytest.mark.parametrize(
    "option", ["--nodes=0", "--ncpus=two", "--mem=lots", "--port=65536", "--db=mysql://"]
)
def test_a_bad_option_creates_nothing(make_cluster, option):
    cluster = make_cluster(start=False)
    refusal = cluster.up(option, check=False)
    assert refusal.returncode == 2
    assert f"argument {option.partition('=')[0]}:" in refusal.stderr
    assert not cluster.home.exists()


def test_a_home_of_another_batch_system_is_left_alone(make_cluster):
    cluster = make_cluster(start=False)
    (cluster.home / "server_priv").mkdir(parents=True)
    for command in "up", "down", "status":
        assert "holds no cluster" in cluster.run("pbspy", command, check=False).stderr
    assert os.listdir(cluster.home) == ["server_priv"]


def test_a_long_awkward_path_and_a_strict_umask_work(make_cluster):
    cluster = make_cluster(start=False)
    cluster.home = cluster.folder / ("it's a $long path " * 8)
    cluster.env["PBS_CONF_FILE"] = str(cluster.home / "pbs.conf")
    cluster.run("pbspy", "up", "--port", 0, umask=0o077, env={"PBS_HOME": str(cluster.work)})
    assert cluster.run("sh", "-c", '. "$PBS_CONF_FILE"; printf %s "$PBS_HOME"').stdout == str(cluster.home)
    modes = [stat.S_IMODE((cluster.home / name).stat().st_mode) for name in (".", "pbs.conf", "daemons")]
    assert modes == [0o755, 0o644, 0o700]
    assert "hello" in cluster.output(cluster.submit("echo hello"))


def test_down_requeues_what_may_run_again_and_deletes_the_rest(cluster):
    rerunnable, first = start_sleeper(cluster, "first")
    final, second = start_sleeper(cluster, "second", "-r", "n")
    cluster.qmgr("set server scheduling = false")
    pids = [first, second, *map(cluster.pid, DAEMONS)]

    report = cluster.down().stdout

    assert f"Requeued {rerunnable}." in report
    assert f"Deleted {final}." in report
    assert not any(map(alive, pids))
    assert [record.kind for record in cluster.accounting("RE")] in (["R", "E"], ["E", "R"])
    cluster.up()
    assert [cluster.job(job)["job_state"] for job in (rerunnable, final)] == ["Q", "F"]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_down_leaves_nothing_when_the_server_cannot_help(cluster, fault):
    job, pid = start_sleeper(cluster, "trace", "-r", "n")
    pids = [process.pid for process in processes_of(Home(cluster.home))]
    assert pid in pids
    os.kill(cluster.pid("server"), fault)

    cluster.down()

    assert not any(map(alive, pids))
    cluster.up()
    assert cluster.wait_for(job)["Exit_status"] != "0"


def test_down_can_keep_jobs_running(cluster):
    job, pid = start_sleeper(cluster, "trace")
    cluster.down("--keep-jobs")
    assert not any(map(cluster.pid, DAEMONS))
    cluster.up()
    assert alive(pid)
    assert (cluster.job(job)["job_state"], cluster.job(job)["run_count"]) == ("R", "1")
