"""Each check is shown a small, sound run, in the files of a real one, and then the same run spoilt."""

import json
import time

import pytest

from benchmarks.chaos.checks import violations
from benchmarks.chaos.evidence import read_evidence
from benchmarks.chaos.faults import KINDS, plan_faults
from benchmarks.chaos.workload import Job, plan_jobs

BOOTED = 1_900_000_000
JOBS = [
    Job("plain", ncpus=4, licences=2, rerunnable=False, ending=3),
    Job("again", megabytes=3000),
    Job("array", subjobs=1),
    Job("wide", nodes=2, ncpus=3, licences=1),
]


def record(second, kind, subject, **fields):
    stamp = time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(BOOTED + second))
    return f"{stamp};{kind};{subject};{' '.join(f'{name}={value}' for name, value in fields.items())}\n"


def attempt(job_id, name, hosts, start, end, kind, status, session, count=1):
    common = {"jobname": name, "start": BOOTED + start, "exec_host": hosts}
    used = {"walltime": f"00:00:{end - start:02}", "cput": "00:00:01", "mem": "900kb"}
    used = {f"resources_used.{resource}": value for resource, value in used.items()}
    return record(start, "S", job_id, **common) + record(
        end, kind, job_id, **common, session=session, Exit_status=status, **used, run_count=count
    )


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


PLAIN = attempt("1.h", "plain", "n1/0*4", 10, 15, "E", 3, 100)
SECOND_TRY = attempt("2.h", "again", "n1/0", 20, 22, "E", 0, 102, count=2)
REBOOT = json.dumps(["reboot a node", "n2", BOOTED + 12.5, BOOTED + 14, True])
SOUND = {
    "accounting/20300317": "".join(
        [
            *(
                record(9, "Q", job_id, jobname=job.name)
                for job_id, job in zip(["1.h", "2.h", "3[].h", "4.h"], JOBS, strict=True)
            ),
            PLAIN,
            attempt("2.h", "again", "n2/0", 11, 14, "R", -4, 0),
            record(13, "N", "n2", state="down", since=BOOTED + 13),
            record(14, "N", "n2", state="up"),
            SECOND_TRY,
            record(30, "S", "3[].h", jobname="array"),
            attempt("3[1].h", "array", "n1/0", 30, 31, "E", 0, 103),
            record(31, "E", "3[].h", jobname="array", Exit_status=0, run_count=0),
            attempt("4.h", "wide", "n2/0*3+n1/0*3", 40, 42, "E", 0, 104),
        ]
    ),
    "trace": """\
10.10 begin 1.h plain n1 100 0
11.10 begin 2.h again n2 101 0
12.00 cput 1.h plain n1 100 1
14.90 end 1.h plain n1 100 3
20.10 begin 2.h again n1 102 0
21.00 end 2.h again n1 102 0
30.10 begin 3[1].h array n1 103 0
30.20 end 3[1].h array n1 103 0
40.10 begin 4.h wide n2 104 0
40.50 join 4.h wide n1 104 0
41.00 end 4.h wide n2 104 0
""",
    "answers": lines(
        ["acknowledged", "plain", "1.h"],
        ["acknowledged", "again", "2.h"],
        ["acknowledged", "array", "3[].h"],
        ["acknowledged", "wide", "4.h"],
        ["usage", "1.h", "1", "00:00:02", "00:00:00", "800kb"],
        ["usage", "1.h", "1", "00:00:04", "00:00:01", "850kb"],
        ["final", "1.h", "F", "3", ""],
        *(["final", job_id, "F", "0", ""] for job_id in ("2.h", "3[].h", "3[1].h", "4.h")),
    ),
    "run.json": f"""{{"seed": 0, "jobs": 0, "node_fail_requeue": 12, "booted": {BOOTED},
        "mishaps": [], "blows": [{REBOOT}]}}""",
    **{
        f"output/{job_id}.OU": f"output of {job_id} in session {session}\n"
        for job_id, session in [("1.h", 100), ("2.h", 102), ("3[1].h", 103), ("4.h", 104)]
    },
}


def judge(folder, *edits):
    """Each edit replaces a text in whichever files have it."""
    files = SOUND
    for old, new in edits:
        assert any(old in text for text in files.values()), old
        files = {name: text.replace(old, new) for name, text in files.items()}
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    evidence = read_evidence(folder)
    evidence.jobs = {job.name: job for job in JOBS}
    return {check: "\n".join(found) for check, found in violations(evidence).items() if found}


def before(line, added):
    return line, added + line


def twice(line):
    return line, line + line


PLAIN_ENDS, AGAIN_ENDS = "14.90 end 1.h", "21.00 end 2.h"
SPOILT = {
    "no_job_lost": [
        ("1.h (plain) has no end record", (PLAIN, "")),
        ("3[1].h (array) has no end record", (";E;3[1].h", ";R;3[1].h")),
        ("1.h is not in the history", (lines(["final", "1.h", "F", "3", ""]), "")),
        ("wide could not be submitted", (lines(["acknowledged", "wide", "4.h"]), "")),
        ("was not run again", (SECOND_TRY, ""), (";R;2.h", ";E;2.h")),
    ],
    "no_attempt_started_twice": [
        ("as pid 999, with no attempt", before(AGAIN_ENDS, "20.50 begin 2.h again n1 999 0\n")),
        ("as pid 998, with no attempt", before(PLAIN_ENDS, "12.50 begin 2.h again n2 998 0\n")),
        ("not rerunnable, and began 2 times", before(AGAIN_ENDS, "20.50 begin 1.h plain n3 997 0\n")),
        ("began 2 times on n1", twice("40.50 join 4.h wide n1 104 0\n")),
    ],
    "no_resource_oversubscribed": [
        ("7 of 6 cpus of n1", before(PLAIN_ENDS, "13.00 join 4.h wide n1 104 0\n")),
        ("6000 of 4096 mb of n1", before(AGAIN_ENDS, "20.50 begin 2.h again n1 999 0\n")),
        ("3 of 2 licences", before("41.00 end", "40.90 tick 1.h plain n1 100 0\n")),
    ],
    "every_exit_status_true": [
        ("its script ended with 3", ("Exit_status=3", "Exit_status=0")),
        ("its script ended with None", ("14.90 end", "14.90 tick")),
        ("its script never began", ("n1 103", "n1 996")),
        ("none of its nodes failed", (REBOOT, "")),
        ("none of its nodes failed", (REBOOT, REBOOT.replace("true", "false"))),
        ("none of its nodes failed", (REBOOT, REBOOT.replace("n2", "n3"))),
        ("but its script began", ("Exit_status=-4", "Exit_status=-3")),
        ("within its walltime", ("Exit_status=3", "Exit_status=-29")),
        ("ran the script of again", ("1.h plain n1", "1.h again n1")),
        ("was run again", (";E;1.h", ";R;1.h")),
        ("'0' in the history", ('"F", "3"', '"F", "0"')),
        ("unlike its subjobs", ("Exit_status=0 run_count=0", "Exit_status=1 run_count=0")),
    ],
    "usage_never_lower": [
        ("mem=800), and then Usage(walltime=1", ('"00:00:04"', '"00:00:01"')),
        ("mem=950), and then", ("850kb", "950kb")),
        ("lasted 8 s", ("14.90 end", "18.90 end")),
        ("computed for 2 s", ("plain n1 100 1", "plain n1 100 2")),
    ],
    "each_record_once": [
        ("1.h has the records QSEE", twice(PLAIN.splitlines(True)[1])),
        ("1.h has the records QSSE", twice(PLAIN.splitlines(True)[0])),
        ("1.h has the records SE", (record(9, "Q", "1.h", jobname="plain"), "")),
        ("run counts [1, 3]", ("run_count=2", "run_count=3")),
        ("down up up", twice(record(14, "N", "n2", state="up"))),
        ("a damaged line", before(SECOND_TRY, PLAIN[:30])),
        ("given out 2 times", ('"wide", "4.h"', '"wide", "1.h"')),
        ("told that it was not", before(PLAIN, record(9, "Q", "5.h", jobname="plain"))),
    ],
    "output_delivered_once": [
        ("arrived 0 times", ("output of 1.h in session 100\n", "")),
        ("the task line of attempt 1 of 4.h", before("41.00 end", "40.90 waited 4.h wide n2 104 0\n")),
        ("arrived 2 times", twice("output of 1.h in session 100\n")),
    ],
    "nothing_crashed_or_stalled": [("it stalled", ('"mishaps": []', '"mishaps": ["it stalled"]'))],
}


def test_a_sound_run_passes(tmp_path):
    assert judge(tmp_path) == {}


@pytest.mark.parametrize(
    ("check", "words", "edits"),
    [(check, words, edits) for check, cases in SPOILT.items() for words, *edits in cases],
)
def test_each_violation_is_caught(tmp_path, check, words, edits):
    assert words in judge(tmp_path, *edits)[check]


@pytest.mark.parametrize(("down_since", "passes"), [(2, True), (3, False)])
def test_a_node_is_given_up_only_after_node_fail_requeue(tmp_path, down_since, passes):
    found = judge(tmp_path, (REBOOT, ""), (f"since={BOOTED + 13}", f"since={BOOTED + down_since}"))
    assert (found == {}) == passes


def test_two_attempts_may_have_one_pid_and_each_a_task(tmp_path):
    first = "11.10 begin 2.h again n2 102 0\n11.20 join 2.h again n3 102 0\n"
    edits = ("11.10 begin 2.h again n2 101 0\n", first), before(AGAIN_ENDS, "20.20 join 2.h again n3 102 0\n")
    assert judge(tmp_path, *edits) == {}


def test_a_seed_stands_for_one_workload_and_one_series_of_faults():
    jobs, faults = plan_jobs(7, 5000), plan_faults(7, 200, 5000, True, 60)
    assert (jobs, faults) == (plan_jobs(7, 5000), plan_faults(7, 200, 5000, True, 60))
    assert jobs != plan_jobs(8, 5000)
    assert sum(job.size for job in jobs) == 5000
    assert len(faults) == 200
    assert {fault.kind for fault in faults} == set(KINDS)
