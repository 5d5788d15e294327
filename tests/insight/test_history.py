"""`pbspy history`, `retry` and `top`."""

import csv
import io
import json
import os
import subprocess

import pytest

from pbspy.insight.columns import totals
from pbspy.insight.text import Table, printable, size, span
from tests.support.waiting import until


def ids(submitter, *options):
    return [row["id"] for row in submitter.json("history", *options)]


def on_a_terminal(submitter, *argv, until_shown, then_type=b""):
    """What the command shows."""
    terminal, device = os.openpty()
    env = submitter.cluster.env | {"TERM": "xterm", "NO_COLOR": "", "LINES": "12"}
    with subprocess.Popen(["pbspy", *argv], stdin=device, stdout=device, stderr=device, env=env) as process:
        screen = b""
        while until_shown not in screen:
            screen += os.read(terminal, 1 << 16)
        os.write(terminal, then_type)
        assert process.wait(60) == 0
    os.close(device)
    os.close(terminal)
    return screen


def test_filters_and_typed_values(submitter):
    good = submitter.finish("-P lab -l ncpus=2,mem=1gb,walltime=600")
    bad = submitter.finish("-P lab", "exit 3")
    submitter.run("qdel", dropped := submitter.submit("-P lab -h"))
    assert ids(submitter, "-P", "lab", "--since", "7D") == [dropped, bad, good]
    assert ids(submitter, "-P", "lab", "--failed") == [dropped, bad]
    assert ids(submitter, "-P", "lab", "-q", "workq", "-n", "1") == [dropped]
    assert (
        ids(submitter, "--until", "1h")
        == ids(submitter, "-u", "no one")
        == ids(submitter, "--since", "2999-01-01")
        == []
    )
    [row] = submitter.json("history", good)
    wanted = {
        "ncpus": 2,
        "mem_requested": 1 << 30,
        "walltime_requested": 600,
        "exit_status": 0,
        "result": "ok",
    }
    assert row.items() >= wanted.items()
    assert submitter.json("history", bad, "-o", "ID, result") == [{"id": bad, "result": "exit 3"}]
    [total] = submitter.json("history", "-P", "lab", "--totals", "project")
    assert (total["project"], total["jobs"], total["failed"]) == ("lab", 3, 2)


def test_totals_compare_what_was_used_with_what_was_asked_for():
    row = {"user": "ann", "outcome": "ok", "ncpus": 4, "ngpus": 1, "walltime": 3600, "cput": 3600}
    rows = [row | {"mem": 1, "mem_requested": 4}, row | {"mem": 99, "mem_requested": None, "cput": 10800}]
    [total] = totals(rows, "user")
    assert (total["cpu_hours"], total["gpu_hours"], total["cpu_use"], total["mem_use"]) == (8, 2, 0.5, 0.25)


def test_an_array_s_failures_are_listed_and_run_again(submitter):
    script = '#PBS -J 1-5\n#PBS -l walltime=90\necho "$1 $WORD"\n'
    script += "[ -e $PBS_O_WORKDIR/mended ] || exit $((PBS_ARRAY_INDEX % 2 ? 0 : PBS_ARRAY_INDEX))\n"
    (submitter.cluster.work / "sweep").write_text(script)
    submitter.cluster.wait_for(
        array := submitter.run(
            "qsub", "-v", "WORD='a,b'", "-e", "err.$PBS_JOBID", "sweep", "first"
        ).stdout.strip()
    )
    assert [row["result"] for row in submitter.json("history", array)] == [
        "3 ok, 2 failed: [2,4]",
        "exit 2",
        "exit 4",
    ]
    assert len(ids(submitter, "--subjobs", "--failed", "-n", "2")) == 2
    (submitter.cluster.work / "mended").touch()
    again = submitter.json("retry", array)
    assert (again["retries"], again["indices"]) == (array, "2,4")
    assert submitter.run("pbspy", "wait", again["job"]).returncode == 0
    subjob, number = again["job"].replace("[]", "[4]"), again["job"].partition("[")[0]
    assert (submitter.cluster.work / f"sweep.o{number}.4").read_text() == "first a,b\n"
    assert (submitter.cluster.work / f"err.{subjob}").exists()
    assert submitter.json("history", subjob)[0]["walltime_requested"] == 90
    assert "has failed" in submitter.run("pbspy", "retry", again["job"], check=False).stderr
    one = submitter.json("retry", array.replace("[]", "[2]"))
    submitter.run("pbspy", "wait", one["job"])
    assert (submitter.cluster.work / f"sweep.o{one['job'].partition('[')[0]}.2").exists()


def test_only_the_owner_may_repeat_a_job_and_only_a_failed_one(submitter):
    bad = submitter.finish(script="exit 7")
    assert (
        submitter.run(
            "pbspy", "wait", submitter.run("pbspy", "retry", bad).stdout.strip(), check=False
        ).returncode
        == 7
    )
    assert "succeeded" in submitter.run("pbspy", "retry", submitter.finish(), check=False).stderr
    assert "belongs to" in submitter.as_stranger("resubmission", job=bad)


def test_users_text_stays_text(submitter):
    account = '=cmd|"x";@SUM(1)\u202e\t'
    with submitter.cluster.connect() as client:
        submitter.cluster.wait_for(
            job := client.submit({"Account_Name": account + "z", "executable": "true"})
        )
    text = submitter.run("pbspy", "history", job, "--csv", "-o", "account,exit_status").stdout
    assert list(csv.reader(io.StringIO(text)))[1] == ["'=cmd|\"x\";'@SUM(1)\\u202e\\tz", "0"]
    assert all(map(str.isprintable, submitter.run("pbspy", "history", job, "-o", "all").stdout.splitlines()))
    assert submitter.json("history", job)[0]["account"] == account + "z"
    assert printable("a\x1b[2J\x9b\udcff") == "a\\x1b[2J\\x9b\\udcff"


def test_colour_is_for_a_terminal(submitter):
    bad = submitter.finish(script="exit 1")
    assert "\x1b" not in submitter.run("pbspy", "history", bad).stdout
    assert b"\x1b[31m" + bad.encode() in on_a_terminal(submitter, "history", bad, until_shown=b"exit 1")


@pytest.mark.parametrize(
    "options, complaint",
    [
        ("--since lately", "is not like 7d"),
        ("-o id,cpus", "there is no column 'cpus'"),
        ("--csv --json", "not both"),
        ("1 --failed", "--failed does not go with a JOB"),
        ("-n 0", "is not a whole number"),
        ("99999[2-3]", "Unknown Job Id"),
        ("-u \udcff", "Invalid request"),
    ],
)
def test_mistakes_are_named(submitter, options, complaint):
    done = submitter.run("pbspy", "history", *options.split(), check=False)
    assert done.returncode and complaint in done.stderr and "Traceback" not in done.stderr


def test_pages_follow_on_from_each_other(submitter):
    submitter.cluster.wait_for(submitter.submit("-P paged -J 1-7", "true"))
    found, after = [], None
    with submitter.cluster.connect() as client:
        while after or not found:
            asked = {"project": "paged", "arrays": "subjobs", "limit": 2, "after": after}
            page = json.loads(client.call("history", json.dumps(asked)))
            found, after = found + [row["id"] for row in page["jobs"]], page["next"]
    assert len(set(found)) == len(found) == 7


def test_top_shows_nodes_queues_reservations_and_the_share(submitter):
    assert submitter.json("top")["fairshare"] is None
    submitter.configure("fair_share: true")
    submitter.start("-l ncpus=3,mem=2gb,walltime=600")
    submitter.submit("-h")
    name = submitter.reserve("-I 60 -R now -D 7200 -l select=1:ncpus=4")
    view = until(lambda: (view := submitter.json("top"))["reservations"][0]["state"] == "running" and view)
    assert view["resources"]["ncpus"] == {"used": 3, "total": 12}
    assert view["nodes"][0]["mem"] == {"used": 2 << 30, "total": 8 << 30}
    assert (view["queues"][0]["jobs"]["running"], view["jobs"]["held"]) == (1, 1)
    assert view["fairshare"]["share"] == 1
    text = submitter.run("pbspy", "top").stdout
    assert (
        all(word in text for word in (name, "m left", "is due 100%", "node3", "workq")) and "\x1b" not in text
    )
    screen = on_a_terminal(submitter, "top", "-d", "600", until_shown=b"\x1b[J", then_type=b"q")
    assert screen.count(b"\n") < 12 and b"node1" in screen


def test_values_for_people():
    assert [span(each) for each in (0, 59, 61, 7500, 90000)] == ["0s", "59s", "1m01s", "2h05m", "1d01h"]
    assert [size(each) for each in (0, 1536, 8 << 30, 200 << 20)] == ["0b", "1.5kb", "8gb", "200mb"]
    assert Table(["a", "b"], [1]).lines([(["日本", 10], "")]) == ["A      B", "日本  10"]
