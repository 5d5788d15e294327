"""The job commands as processes. The conformance cases cover what they share with OpenPBS."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import pbspy
from pbspy.ifl import load_conf, protocol
from tests.support.cluster import Cluster

COMMANDS = {
    "qsub": ("-- /bin/true", 162),
    "qdel": ("1", 162),
    "qhold": ("1", 162),
    "qrls": ("1", 162),
    "qalter": ("-N a 1", 162),
    "qmove": ("a 1", 162),
    "qorder": ("1 2", 1),
    "qrerun": ("1", 162),
    "qrun": ("1", 2),
    "qselect": ("", 162),
    "qsig": ("1", 162),
    "qmsg": ("a 1", 162),
    "qenable": ("a", 2),
    "qdisable": ("a", 2),
    "qstart": ("a", 2),
    "qstop": ("a", 2),
    "qterm": ("", 2),
    "pbs_release_nodes": ("-j 1 -a", 162),
}
CHEAP_MODULES = {"__future__", "_socket", "_signal", "errno", "itertools", "pwd"}
# Runs a command to its end and then lists the modules that it added.
LIST_MODULES = """
import os, sys
before = set(sys.modules)
def leave(status, leave=os._exit):
    print(*set(sys.modules) - before, file=sys.stderr, flush=True)
    leave(status)
os._exit = leave
del sys.argv[0]
__import__("pbspy.cli.pbs." + sys.argv[0], fromlist=["main"]).main()
"""


@pytest.fixture(scope="module")
def site(make_module_cluster):
    return make_module_cluster()


@pytest.fixture
def stopped(tmp_path):
    site = Cluster(tmp_path)
    (site.home / "server_priv").mkdir(parents=True)
    (site.home / "pbs.conf").write_text(f"PBS_SERVER=head\nPBS_HOME={site.home}\nPBSPY_LISTEN=127.0.0.1\n")
    return site


@pytest.mark.parametrize("name", COMMANDS)
def test_an_outage_is_called_one_and_help_needs_no_server(stopped, name):
    arguments, status = COMMANDS[name]
    done = stopped.run(name, *arguments.split(), check=False)
    assert done.stderr == f"Connection refused\n{name}: cannot connect to server head (errno=15010)\n"
    assert (done.stdout, done.returncode) == ("", status)
    assert stopped.run(name, "--help").stdout.startswith(f"usage: {name} ")


@pytest.mark.parametrize("argv", ["qsub -h", "qsub -W block=true -o /dev/null -j oe", "qstat", "qstat -f"])
def test_qsub_and_qstat_load_nothing_costly(site, argv):
    root = str(Path(pbspy.__file__).parent.parent)
    probe = sys.executable, "-S", "-c", LIST_MODULES, *argv.split()
    done = site.run(*probe, input="true", env={"PYTHONPATH": root})
    loaded = set(done.stderr.split())
    assert "pbspy.ifl.client" in loaded
    ours = {name for name in loaded if name == "pbspy" or name.startswith(("pbspy.cli", "pbspy.ifl"))}
    assert loaded - ours <= CHEAP_MODULES
    assert len(ours) <= 27  # five of them are only folders


def test_an_id_is_written_in_one_piece_so_that_parallel_qsubs_can_share_their_output(site):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        argv, env = ["qsub", "-h", "--", "/bin/true"], site.env | {"PYTHONUNBUFFERED": "1"}
        subprocess.run(argv, stdout=theirs, env=env, cwd=site.work, check=True)
        assert ours.recv(1000).endswith(b"\n")


def test_every_byte_of_a_variable_reaches_the_job(site):
    value = b"a\"b\", c\\d 'e'\\,\n\t\xff$HOME\\"
    for options in ["-v", "AWKWARD"], ["-V"]:
        env = {"AWKWARD": os.fsdecode(value)}
        job = site.run("qsub", *options, input='printf %s "$AWKWARD" | od -An -tx1', env=env).stdout.strip()
        assert site.output(job).replace("\n", "").endswith(" " + value.hex(" "))


def test_a_torque_script_from_windows_runs_as_its_author_meant(site):
    lines = ["\ufeff#!/bin/sh", "#PBS -d sub -t 3,7  # two tasks", "#PBS -l nodes=1:ppn=2, walltime=90m"]
    lines += ['echo "$PBS_NP [$1] [$2]" > out.$PBS_ARRAYID', ""]
    (site.work / "sub").mkdir()
    (site.work / "my job.pbs").write_text("\r\n".join(lines))
    done = site.run("qsub", "-W", "block=true", "my job.pbs", "a b", "$c")
    assert done.stderr == ""
    assert {path.name: path.read_text() for path in site.work.glob("sub/out.*")} == {
        "out.3": "2 [a b] [$c]\n",
        "out.7": "2 [a b] [$c]\n",
    }


def test_hints_are_for_people_only(site):
    script = "#!/bin/sh\n#PBS -l ncpu=2\n"
    plain = site.run("qsub", input=script, check=False)
    hinted = site.run("qsub", input=script, env={"PBS_HINTS": "1"}, check=False)
    assert plain.stderr == "qsub: Unknown resource Resource_List.ncpu\n"
    assert hinted.stderr.startswith(plain.stderr)
    assert "ncpus" in hinted.stderr
    assert "line 2" in hinted.stderr
    assert plain.returncode == hinted.returncode == 187


def test_qdel_takes_more_ids_than_fit_in_a_request(site):
    jobs = [site.submit("true", "-h") for _ in range(2)]
    unknown = [str(number) for number in range(900_000, 912_000)]
    done = site.run("qdel", jobs[0], *unknown, jobs[1], check=False)
    assert [line.split()[-1].partition(".")[0] for line in done.stderr.splitlines()] == unknown
    assert done.returncode == 153
    assert [site.job(job)["job_state"] for job in jobs] == ["F", "F"]


def test_qorder_and_qmove(site):
    site.qmgr("create queue side queue_type=execution,enabled=true")
    first, second = site.submit("true", "-h"), site.submit("true", "-h")
    site.run("qmove", "side", second)
    assert site.run("qselect", "-q", "side").stdout.split() == [second]
    site.run("qorder", first, second)
    assert site.run("qselect", "-q", "side").stdout.split() == [first]


def test_a_closed_pipe_ends_a_command_quietly(site):
    site.submit("true", "-h")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(["qselect"], stdout=writer, stderr=subprocess.PIPE, env=site.env)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_blocking_qsub_outlasts_a_server_crash(cluster):
    script = 'until [ -e "$PBS_O_WORKDIR/go" ]; do sleep 0.1; done; echo finished; exit 42'
    argv = ["qsub", "-W", "block=true", "-o", "out", "--", "/bin/sh", "-c", script]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=cluster.env, cwd=cluster.work) as qsub:
        try:
            cluster.wait_for(qsub.stdout.readline().strip(), "R")
            cluster.restart("server")
            (cluster.work / "go").touch()
            assert qsub.wait(60) == 42
        finally:
            qsub.kill()
    assert (cluster.work / "out").read_text().endswith("finished\n")


def test_the_python_client_drives_a_job(site):
    with site.connect() as client:
        job = client.submit({"Job_Name": "api", "Hold_Types": "u"}, b"#" * 200_000 + b"\nexit 5\n")
        client.alter_job(job, {"Resource_List.walltime": "60"})
        assert client.select_jobs([("Job_Name", "", "api", protocol.OP_EQ)]) == [job]
        assert list(client.job_columns(job, ["job_state", "Account_Name"])) == [[job, "H", ""]]
        assert list(client.job_rows(job, ["Resource_List.walltime"])) == [
            [[job, "Resource_List.walltime=00:01:00"]]
        ]
        client.release_job(job)
        assert client.wait(job) == (5, "")


def can_bind_a_reserved_port():
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", 600))
        except OSError as error:
            return not isinstance(error, PermissionError)
    return True


def test_over_tcp_a_reserved_port_vouches_for_the_caller(site):
    job = site.submit("true", "-h", "-N", "tcp")
    selected = site.run("qselect", "-N", "tcp", env={"PBS_HOME": "/nonexistent"}, check=False)
    port = load_conf(str(site.home / "pbs.conf"))["PBS_BATCH_SERVICE_PORT"]
    tested = site.run("pbs_iff", "-t", "127.0.0.1", port, check=False)
    if can_bind_a_reserved_port():
        assert (selected.stdout.split(), tested.returncode) == ([job], 0)
    else:
        assert "PBS_AUTH_METHOD=munge" in selected.stderr
        assert "PBS_AUTH_METHOD=munge" in tested.stderr


def test_a_list_of_nodes_that_cannot_be_read_names_no_node(site):
    job = site.submit("true", "-l", "ncpus=99")
    done = site.run("qrun", "-H", "'(a)+(b)'", job, check=False)
    assert (done.returncode, done.stderr) == (2, "qrun: Unknown node  '(a)+(b)'\n")


def test_qselect_refuses_a_name_that_no_queue_or_user_can_have(site):
    done = site.run("qselect", "-q", "q" * 16, check=False)
    assert (done.returncode, done.stderr) == (2, f"qselect: illegally formed destination: {'q' * 16}\n")
    assert site.run("qselect", "-u", "u" * 257, check=False).stderr.startswith("qselect: illegal -u value\n")
