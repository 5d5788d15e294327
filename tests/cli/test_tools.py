"""printjob, pbs_hostn and pbs_python."""

import socket
import sys

import pytest

from pbspy.cli.lib.command import Command, execute
from pbspy.cli.pbs import pbs_hostn
from tests.support.cluster import Cluster


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster()


def test_printjob_shows_a_live_or_finished_job_by_its_id_or_file(cluster):
    job = cluster.submit("true", "-h", "-N", "stored")
    brief = cluster.run("printjob", "-a", job).stdout
    assert f"jobid:\t{job}\n" in brief and "state:\t\t0x2\nsubstate:\t0x14 (20)\n" in brief
    assert "Job_Name" not in brief

    cluster.run("qdel", job)

    whole = cluster.run("printjob", f"/var/spool/pbs/mom_priv/jobs/{job}.JB").stdout
    assert "state:\t\t0x9\n" in whole and "--attributes--\nJob_Name = stored\n" in whole


def test_printjob_shows_a_script_of_any_length(cluster):
    script = "#!/bin/sh\n" + "# é\n" * 400_000
    job = cluster.submit(script, "-h")
    assert cluster.run("printjob", "-s", job).stdout.split("\n", 3)[1::2] == [
        f"Jobscript for jobid:{job}",
        script,
    ]


def test_printjob_goes_on_after_a_job_that_it_cannot_show(cluster):
    job = cluster.run("qsub", "-h", "--", "/bin/true").stdout.strip()
    done = cluster.run("printjob", "-s", "999999", job, check=False)
    server = job.partition(".")[2]
    assert done.stderr == f"Job 999999.{server} not found\nprintjob: {job} has no script\n"
    assert (done.returncode, done.stdout) == (1, "")


def test_pbs_hostn_prints_what_the_resolver_says(monkeypatch, capsys):
    def look_up(name):
        if name != "n1":
            raise socket.gaierror("no such name")
        return "n1.example", ["n1"], ["10.0.0.10"]

    def hostn(*words):
        assert execute(Command("pbs_hostn", words), pbs_hostn.MANUAL, pbs_hostn.pbs_hostn) == 0
        return capsys.readouterr()

    monkeypatch.setattr(socket, "gethostbyname_ex", look_up)
    monkeypatch.setattr(socket, "gethostbyaddr", lambda address: ("back.example", [], [address]))
    assert hostn("n1").out == "n1.example\n"
    assert hostn("-v", "n1").out.splitlines() == [
        "primary name: n1.example (from gethostbyname())",
        "aliases:           n1",
        "     address length:  4 bytes",
        "     address:            10.0.0.10   (167772170 dec)  name:  back.example",
    ]
    assert hostn("n2") == ("", "no name entry found for n2\n")


def test_pbs_python_is_our_python_and_needs_no_cluster(tmp_path):
    host = Cluster(tmp_path)
    program = "import sys, pbs_ifl; print(sys.prefix, sys.argv[1:]); sys.exit(7)"
    done = host.run("pbs_python", "-c", program, "--version", check=False)
    assert (done.returncode, done.stdout) == (7, f"{sys.prefix} ['--version']\n")
    (tmp_path / "event.in").write_text("pbs.event().type=exechost_startup\n")
    (tmp_path / "a.py").write_text("import pbs\npbs.event().accept()\n")
    done = host.run("pbs_python", "--hook", "-i", str(tmp_path / "event.in"), str(tmp_path / "a.py"))
    assert done.stdout == "pbs.event().accept=True\npbs.event().reject=False\n"
