"""No ordinary user can take a daemon's lock or file, or block a daemon through one."""

import asyncio
import fcntl
import os
import socket
import stat
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from pbspy.link import locks
from pbspy.link.network import Network
from pbspy.link.tls import MOM, Peer
from tests.support.accounts import acting_as
from tests.support.cluster import SCRIPTS
from tests.support.waiting import alive, until

DAEMONS = {"server": "pbs_server", "scheduler": "pbs_sched", "node1": "pbs_mom"}
# How a daemon of the first release holds its home.
HOLD_WITHOUT_GUARD = """
import fcntl, os, sys
descriptor = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT, 0o644)
fcntl.flock(descriptor, fcntl.LOCK_EX)
os.write(descriptor, b"%d\\n" % os.getpid())
print(flush=True)
sys.stdin.read()
"""
HOOK = "import pbs\npbs.event().accept()\n"


@pytest.fixture(scope="module")
def used(make_module_cluster):
    """A home that has seen some work, from commands and daemons that were started with no umask."""
    cluster = make_module_cluster(start=False)
    cluster.home = cluster.folder / "new/pbs"
    cluster.env["PBS_CONF_FILE"] = str(cluster.home / "pbs.conf")
    cluster.run("pbspy", "up", "--home", cluster.home, "--port", 0, umask=0)
    cluster.kill(*DAEMONS)
    for name in "sched_priv", "mom_priv", "server_logs", "sched_logs", "mom_logs", "spool":
        subprocess.run(["rm", "-r", cluster.home / name], check=True)
    with ExitStack() as stack:
        for name, program in DAEMONS.items():
            options = ["--name", name] if name == "node1" else []
            daemon = subprocess.Popen([SCRIPTS / program, *options], env=cluster.env, umask=0)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)
        until(lambda: all(map(cluster.pid, DAEMONS)), "the daemons")
        cluster.up()
        (cluster.work / "hook.py").write_text(HOOK)
        (cluster.work / "hook.json").write_text("{}")
        cluster.qmgr(
            "create hook h event = 'queuejob,execjob_begin'",
            "import hook h application/x-python default hook.py",
            "import hook h application/x-config default hook.json",
        )
        cluster.run("qsub", "-W", "block=true", "-o", "/nonexistent/out", "--", "/bin/true")
        cluster.run("pbsfs", "-d", umask=0)
        cluster.run("pbspy", "backup", cluster.folder / "saved/copy", umask=0)
        yield cluster


def everything_in(cluster):
    tops = cluster.folder / "new", cluster.folder / "saved"
    return [path for top in tops for path in (top, *top.rglob("*"))]


def test_whatever_the_umask_others_can_write_nothing_but_the_servers_socket(used):
    writable = [path for path in everything_in(used) if path.lstat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)]
    assert writable == [used.home / "server.sock"]


def test_others_can_read_only_the_logs_and_what_commands_need(used):
    files = [path for path in everything_in(used) if path.is_file()]
    with acting_as("nobody"):
        readable = [path for path in files if os.access(path, os.R_OK, effective_ids=True)]
    names = {str(path.relative_to(used.home)) for path in readable if not path.parent.name.endswith("_logs")}
    assert names == {"pbs.conf", "up.json", "aux/.tm_port", "mom_priv/mom.lock"}


def test_an_ordinary_user_sees_whether_the_mom_runs(used):
    pid = used.pid("node1")
    with acting_as("nobody"):
        assert locks.holder(used.home / "mom_priv/mom.lock") == pid


def test_a_second_daemon_is_refused(used):
    for program in DAEMONS.values():
        assert "another daemon holds" in used.run(program, check=False).stderr


def test_a_user_who_locks_all_that_its_group_can_read_stops_nothing(cluster):
    cluster.run("pbsfs", "-d")
    cluster.kill(*DAEMONS)
    with ExitStack() as stack:
        for path in cluster.home, *cluster.home.rglob("*"):
            if path.stat().st_mode & stat.S_IRGRP:
                with suppress(OSError):  # a socket cannot be opened
                    descriptor = os.open(path, os.O_RDONLY)
                    stack.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert [cluster.pid(daemon) for daemon in DAEMONS] == [None, None, None]
        cluster.up()
        cluster.run("pbsfs", "-d")
        cluster.run("qsub", "-W", "block=true", "--", "/bin/true")
        pids = [cluster.pid(daemon) for daemon in DAEMONS]
        cluster.down()
        assert not any(map(alive, pids))


def test_a_process_that_has_got_a_dead_daemons_pid_is_not_taken_for_it(tmp_path):
    lock = tmp_path / "mom.lock"
    lock.write_text(f"{os.getppid()}\n")
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert locks.holder(lock) is None


def test_a_running_daemon_of_the_first_release_is_seen_and_keeps_its_home(tmp_path):
    lock, pipe = Path(tmp_path, "mom.lock"), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", HOLD_WITHOUT_GUARD, lock], stdin=pipe, stdout=pipe) as old:
        old.stdout.readline()
        assert locks.holder(lock) == old.pid
        assert not locks.take_for_daemon(lock)


def test_a_mom_whose_port_is_taken_tells_the_server_of_another(head):
    async def listen(conf):
        port, listener = await Network(conf, MOM).listen_for_sisters("n1", None)
        listener.close()
        return port

    home = head.issue(Peer(MOM, "n1", "first")).path.parent.parent
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        taken = str(squatter.getsockname()[1])
        conf = {"PBS_HOME": str(home), "PBSPY_LINK_PORT": "1", "PBS_MOM_SERVICE_PORT": taken}
        assert asyncio.run(listen(conf)) not in (taken, "0")
