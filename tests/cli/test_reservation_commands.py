"""What the conformance cases do not cover, on a real cluster."""

import re
import shlex
import time

import pytest

from pbspy.cli.pbs.pbs_rstat import short
from pbspy.ifl.status import Status
from tests.support.waiting import until

HINTS = {"PBS_HINTS": "1"}


@pytest.fixture(scope="module")
def shared(make_module_cluster):
    return make_module_cluster(nodes=3)


@pytest.fixture
def cluster(shared):
    yield shared
    if names := listed(shared):
        shared.run("pbs_rdel", *names)
    until(lambda: not listed(shared))


def listed(cluster):
    return cluster.run("pbs_rstat", "-B").stdout.replace("Resv ID:", "").split()


def reserve(cluster, *options):
    name, verdict = cluster.run("pbs_rsub", *options, env={"PBS_TZID": "UTC"}).stdout.split()
    assert verdict == "CONFIRMED"
    return name


def shown(cluster, name):
    lines = cluster.run("pbs_rstat", "-f", name).stdout.splitlines()
    return dict(line.split(" = ", 1) for line in lines if " = " in line)


def test_an_unknown_id_is_a_failure(cluster):
    done = cluster.run("pbs_rstat", "R99999", check=False)
    assert (done.returncode, done.stderr) == (236, "pbs_rstat: Unknown Reservation Id\n")


def test_an_unknown_id_beside_a_known_one_is_only_reported(cluster):
    name = reserve(cluster, "-I", 60, "-R", "now", "-D", 600)
    done = cluster.run("pbs_rstat", "-B", "R99999", name)
    assert (done.stdout, done.stderr) == (f"Resv ID: {name}\n", "pbs_rstat: Unknown Reservation Id\n")


def test_an_end_without_a_date_comes_after_the_start_and_force_moves_it_at_once(cluster):
    now = time.time()
    start, end = (time.strftime("%H%M", time.localtime(now + shift)) for shift in (-600, 600))
    name = reserve(cluster, "-I", 60, "-R", start, "-E", end)
    assert shown(cluster, name)["reserve_duration"] == "1200"
    assert (
        cluster.run("pbs_ralter", "-W", "force", "-D", 60, name).stdout
        == f"pbs_ralter: {name} ALTER REQUESTED\n"
    )
    assert shown(cluster, name)["reserve_state"] == "RESV_CONFIRMED"
    done = cluster.run("pbs_ralter", "-W", "force", "-D", 60, "-l", "select=1:ncpus=1", name, check=False)
    assert (done.returncode, done.stderr) == (181, "pbs_ralter: No support for requested service\n")


def test_the_log_follows_a_reservation_under_its_id(cluster):
    name = reserve(cluster, "-I", 60, "-R", "now", "-D", 600)
    cluster.run("pbs_ralter", "-I", 30, "-D", 700, name)
    assert shown(cluster, name)["interactive"] == "30"
    log = "".join(path.read_text() for path in sorted((cluster.home / "server_logs").iterdir()))
    date = r"\w{3} \w{3} \d\d [\d:]{8} \d{4}"
    lines = re.findall(f";Resv;{re.escape(name)};(.*)", log)
    assert [re.sub(r" on \(.*", "", re.sub(date, "DATE", line)) for line in lines] == [
        "New reservation submitted start=DATE end=DATE",
        "Reservation confirmed",
        "Reservation period starting",
        "Attempting to modify reservation end=DATE",
        "Reservation alter confirmed,",
    ]


@pytest.mark.parametrize(
    "options, complaint",
    [
        ("-W reserve_count=5", "reserve_count cannot be set"),
        ("-W reserve_timezone=UTC", "reserve_timezone is for a rule"),
        ("--hosts ''", "missing host(s)"),
        ("-g wheel --hosts node1", "-u and -g do not go with"),
    ],
)
def test_what_would_have_no_effect_is_refused(cluster, options, complaint):
    done = cluster.run("pbs_rsub", "-R", "now", "-D", 60, *shlex.split(options), env=HINTS, check=False)
    assert complaint in done.stderr
    assert (done.returncode, listed(cluster)) == (2, [])


def test_a_date_in_another_year_is_shown_whole():
    start = int(time.mktime((2031, 6, 10, 12, 0, 0, 0, 0, -1)))
    values = {"reserve_start": start, "reserve_end": start + 60, "reserve_duration": 60}
    status = Status(4, "R1.head", [(name, "", str(value), 0) for name, value in values.items()])
    assert short(status, start - 400 * 86400).endswith("Jun 10 2031 12:00 / 60 / Jun 10 2031 12:01")


def test_create_resv_from_job_keeps_the_nodes_of_a_job_that_fails_at_once(cluster):
    job = cluster.submit("exit 1", "-l", "walltime=600,ncpus=2", "-W", "create_resv_from_job=true")
    queue = cluster.wait_for(job)["queue"]
    found = shown(cluster, queue)
    assert (found["reserve_job"], found["reserve_state"]) == (job, "RESV_RUNNING")
    assert cluster.output(cluster.submit("echo again", "-q", queue, "-l", "ncpus=2")) == "again\n"


def test_a_denial_and_a_dry_run_name_what_is_in_the_way(cluster):
    name = reserve(cluster, "-I", 60, "-R", "now", "-D", 600, "-l", "select=3:ncpus=4")
    denied = cluster.run("pbs_rsub", "-I", 60, "-R", "now", "-D", 60, env=HINTS)
    assert denied.stdout.endswith(" DENIED\n")
    assert f"in the way: reservation {name}" in denied.stderr
    trial = cluster.run("pbs_rsub", "--dry-run", "-D", 60, check=False)
    assert trial.returncode == 1
    assert f"reserve_start = {shown(cluster, name)['reserve_end']}\n" in trial.stdout
    assert "resv_nodes = (node1:ncpus=1)\n" in trial.stdout
    until(lambda: listed(cluster) == [name], "the denied reservation to go")


def test_recurring_maintenance_on_a_range_of_hosts_survives_a_kill_and_can_be_skipped(cluster):
    other = reserve(cluster, "-I", 60, "-R", "now", "-D", 600, "-l", "select=1:vnode=node2")
    weekly = "-R", "now", "-D", 600, "-r", "FREQ=WEEKLY;COUNT=10", "--hosts", "node[2-3]"
    assert f"reservations_in_conflict = {other}\n" in cluster.run("pbs_rsub", "--dry-run", *weekly).stdout
    name = reserve(cluster, *weekly)
    until(lambda: shown(cluster, name)["reserve_state"] == "RESV_RUNNING", "the first occurrence")
    cluster.restart("server")
    assert cluster.run("pbs_ralter", "--skip", name).stdout == f"pbs_ralter: {name} SKIPPED\n"
    found = shown(cluster, name)
    assert (found["reserve_index"], found["resv_nodes"]) == ("2", "(node2:ncpus=4)+(node3:ncpus=4)")
    until(lambda: "".join(record.kind for record in cluster.accounting(subject=name)) == "UYBFY")


def test_hooks_and_mail_follow_a_reservation(cluster):
    seen, mail, hook = (cluster.work / name for name in ("seen", "mail", "hook.py"))
    mailer = cluster.work / "mailer"
    mailer.write_text(f"#!/bin/sh\ncat >> {mail}\n")
    mailer.chmod(0o755)
    hook.write_text(
        "import pbs\n"
        "e = pbs.event()\n"
        "names = 'RESVSUB', 'RESV_CONFIRM', 'RESV_BEGIN', 'MODIFYRESV', 'RESV_END'\n"
        f"with open({str(seen)!r}, 'a') as file:\n"
        "    print(*[n for n in names if getattr(pbs, n) == e.type], file=file)\n"
        "if e.type == pbs.MODIFYRESV:\n"
        "    e.reject('no changes')\n"
    )
    cluster.qmgr(
        f"set server mailer = {mailer}",
        'create hook watch event = "resvsub,resv_confirm,resv_begin,modifyresv,resv_end"',
        f"import hook watch application/x-python default {hook}",
    )
    name = reserve(cluster, "-I", 60, "-R", "now", "-D", 600, "-m", "bc")
    until(lambda: "RESV_BEGIN" in seen.read_text())
    assert cluster.run("pbs_ralter", "-D", 60, name, check=False).stderr == "pbs_ralter: no changes\n"
    cluster.run("pbs_rdel", name)
    until(lambda: "RESV_END" in seen.read_text())
    cluster.qmgr("delete hook watch")
    assert seen.read_text().split() == ["RESVSUB", "RESV_CONFIRM", "RESV_BEGIN", "MODIFYRESV", "RESV_END"]
    until(lambda: mail.exists() and "Reservation period starting" in mail.read_text())
    assert f"Subject: PBS RESERVATION {name}" in mail.read_text()
    assert "Reservation confirmed on (node1:ncpus=1)" in mail.read_text()
