import bz2
import gzip
import json
import lzma
import random
from xml.etree import ElementTree

import pytest

from pbspy.simulate.command import main

# Submit time, run time, processors and requested time, on 4 processors.
JOBS = [(0, 100, 3, 100), (1, 100, 4, 100), (2, 90, 1, 90), (2, 20, 1, 20)]
NODES = """create node n1; set node n1 state = offline
set node n1 resources_available.ncpus = 4
set sched sched_host = svr
"""


def swf(jobs):
    lines = [
        f"{number} {submit} -1 {run} {procs} -1 -1 {procs} {asked} -1 1 1 1 -1 -1 -1 -1 -1\n"
        for number, (submit, run, procs, asked) in enumerate(jobs, 1)
    ]
    return "; MaxProcs: 4\n" + "".join(lines)


def record(submit, run, user="alice", queue="workq", select="1:ncpus=4", id="1.svr"):
    epoch = 1_780_000_000
    return (
        f"06/10/2026 12:00:00;E;{id};user={user} group=staff queue={queue} qtime={epoch}"
        f" etime={epoch + submit}"
        f' account="a b" start={epoch + 5000} Resource_List.select={select} Resource_List.place=free'
        f" Resource_List.walltime=01:00:00 end={epoch + 5000 + run} resources_used.walltime={run}\n"
    )


@pytest.fixture
def simulate(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(arguments, files, status=0):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        assert main([*arguments.split(), "--json"]) == status
        out, run.notes = capsys.readouterr()
        return [json.loads(line) for line in out.splitlines()]

    return run


def test_the_figures_of_each_policy(simulate):
    fcfs, easy, shortest = simulate("log --policy fcfs,easy --policy shortest", {"log": swf(JOBS)})
    assert fcfs["mean_wait_s"] == round((99 + 198 + 198) / 4, 1)
    assert shortest["max_wait_s"] == 198
    assert easy == {
        "policy": "easy",
        "jobs": 4,
        "mean_wait_s": round((99 + 198) / 4, 1),
        "mean_bounded_slowdown": round((1 + 1.99 + 1 + 218 / 20) / 4, 2),
        "max_wait_s": 198,
        "utilisation": round(810 / (4 * 220), 4),
    }


def textbook_easy(jobs, procs):
    waits, queue, running, arrivals = [], [], [], list(jobs)

    def start(job):
        queue.remove(job)
        waits.append(now - job[0])
        running.append((now + job[1], now + job[3], job[2]))

    def free(at=-1):
        return procs - sum(size for _, due, size in running if due > at)

    while arrivals or queue:
        now = min([job[0] for job in arrivals] + [end for end, _, _ in running])
        running[:] = [run for run in running if run[0] > now]
        while arrivals and arrivals[0][0] == now:
            queue.append(arrivals.pop(0))
        while queue and queue[0][2] <= free():
            start(queue[0])
        reserved = min((due for _, due, _ in running if queue and free(due) >= queue[0][2]), default=0)
        for job in queue[1:]:
            if job[2] <= free() and (now + job[3] <= reserved or job[2] <= free(reserved) - queue[0][2]):
                start(job)
    return waits


@pytest.mark.parametrize("seed", range(3))
def test_easy_agrees_with_the_textbook(simulate, seed):
    chance = random.Random(seed)
    runs = [(chance.randrange(4000), chance.randint(1, 90), chance.randint(1, 16)) for _ in range(120)]
    jobs = sorted((*run, run[1] + chance.randrange(60)) for run in runs)
    waits = textbook_easy(jobs, 16)
    [result] = simulate("log --procs 16", {"log": swf(jobs)})
    assert (result["mean_wait_s"], result["max_wait_s"]) == (round(sum(waits) / 120, 1), max(waits))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_a_log_may_be_compressed_and_come_from_windows(simulate, suffix, module):
    packed = module.compress(swf(JOBS).replace("\n", "\r\n").encode("utf-8-sig"))
    assert simulate(f"log.{suffix}", {f"log.{suffix}": packed}) == simulate("log", {"log": swf(JOBS)})


def test_unusable_jobs_are_dropped_and_overruns_cut(simulate):
    [result] = simulate("log", {"log": swf([(0, 0, 1, 9), (0, 9, 5, 9), (0, 99, 4, 10), (0, 5, 4, 5)])})
    assert (result["jobs"], result["max_wait_s"]) == (2, 10)
    assert "dropped 1 job with no run time" in simulate.notes
    assert "dropped 1 job larger than 4 processors" in simulate.notes


def test_a_folder_of_accounting_logs(simulate):
    files = {
        "acct/20260609": "06/09/2026 12:00:00;Q;1.svr;queue=workq\n"
        + record(0, 100, select="2:ncpus=2:fpga=1"),
        "acct/20260610": record(10, 50, id="2[1].svr") + record(10, 50, id="2[].svr"),
    }
    [result] = simulate("acct --procs 4", files)
    assert (result["jobs"], result["max_wait_s"], result["utilisation"]) == (2, 90, 1)
    assert "ignored requests for fpga" in simulate.notes


def test_a_site_s_fairshare_is_tried_without_touching_its_folder(simulate, tmp_path):
    files = {
        "log": record(0, 100) + record(1, 100) + record(2, 10, "bob"),
        "priv/sched_config": "fair_share: true",
    }
    [result] = simulate("log --procs 4 --sched-priv priv", files)
    assert (result["policy"], result["max_wait_s"]) == ("site", 109)
    assert [path.name for path in (tmp_path / "priv").iterdir()] == ["sched_config"]


def test_a_site_s_plugin_is_tried_and_its_mistakes_are_shown(simulate):
    plugin = "from pbspy_plugins.score import job_score\n@job_score\ndef short(wall_time): return -wall_time"
    log = swf([(0, 100, 4, 100), (1, 100, 4, 100), (2, 10, 4, 10)])
    files = {"log": log, "priv/plugins/short.py": plugin, "priv/sched_config": "fairshare: true"}
    [result] = simulate("log --sched-priv priv", files)
    assert result["max_wait_s"] == 109
    assert "sched_config, line 1: there is no setting 'fairshare'" in simulate.notes


@pytest.mark.parametrize(("order", "jobs", "longest"), [("S", 2, 20), ("R", 2, 50), ("D", 1, 0)])
def test_preemption_in_a_site_s_queues(simulate, order, jobs, longest):
    site = f"{NODES}create queue rush\nset queue rush Priority = 200\nset sched preempt_order = {order}\n"
    log = record(0, 100) + record(30, 20, queue="rush")
    files = {"log": log, "site": site, "priv/sched_config": "preemptive_sched: true"}
    [result] = simulate("log --qmgr site --sched-priv priv", files)
    assert (result["jobs"], result["max_wait_s"]) == (jobs, longest)


def test_jobs_that_never_start_are_left_out_with_the_reason(simulate):
    limits = 'set server max_run = "[u:bob=0]"\nset server max_run = "[u:PBS_GENERIC=5]"\n'
    site = f"{NODES}{limits}set server colour = red\nset server scheduler_iteration = 86400"
    [result] = simulate("log --qmgr site", {"log": record(0, 100) + record(0, 9, "bob"), "site": site})
    assert result["jobs"] == 1
    assert "1 job that never started (Not Running: Server job limit reached for user bob)" in simulate.notes
    assert "site, line 6: skipped, since there is no attribute 'colour'" in simulate.notes


def test_the_plot_names_each_policy(simulate, tmp_path):
    simulate("a<b --policy fcfs,conservative --plot plot.svg", {"a<b": swf(JOBS)})
    texts = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {"a<b: 4 jobs on 4 processors", "fcfs", "conservative", "2.1 min"} <= texts


@pytest.mark.parametrize(
    ("arguments", "files", "message"),
    [
        ("log", {}, "log: No such file or directory"),
        ("log", {"log": "; MaxProcs: 4"}, "there is no job to replay"),
        ("log", {"log": swf(JOBS) + "1 2 3"}, "log, line 6: expected the 18 numbers"),
        (
            "log",
            {"log": swf([(0, "nan", 1, 1)])},
            "log, line 2: each field of an SWF record must be a number",
        ),
        ("log", {"log": gzip.compress(b"x")}, "must end in .gz, .bz2 or .xz"),
        ("log.xz", {"log.xz": lzma.compress(swf(JOBS).encode())[:-20]}, "log.xz: Compressed file ended"),
        ("log", {"log": record(0, 1)}, "give --procs"),
        ("log", {"log": record(0, 1, select="1:ncpus=x")}, "log, line 1: "),
        ("log --sched-priv nowhere", {}, "nowhere is not a folder"),
        ("log --qmgr site", {"site": "\nset queue q Priority = 1"}, "site, line 2: no earlier line creates"),
    ],
)
def test_bad_input_gets_a_message(simulate, arguments, files, message):
    simulate(arguments, files, status=1)
    assert message in simulate.notes
