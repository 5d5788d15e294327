import grp
import os
import pwd

import pytest

from pbspy.sched.testing import Site
from pbspy_plugins import dynamic_resources
from tests.support.waiting import until


@pytest.fixture
def program(tmp_path):
    def write(body):
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    path = tmp_path / "count"
    return write


def make_site(path, type="long"):
    site = Site(config=f'server_dyn_res: "tokens !{path}"', policies={"dynamic": dynamic_resources})
    site.resource("tokens", type, "")
    return site


def test_jobs_started_since_a_reading_count_against_it(program):
    site = make_site(program("echo 3"))
    first, second = site.submit(tokens=2), site.submit(tokens=2)
    assert site.states(first, second) == "RQ"
    assert (
        site.comment(second) == "Not Running: Insufficient amount of server resource: tokens (R: 2 A: 1 T: 3)"
    )


def test_a_waiting_job_starts_when_the_resource_appears(program):
    site = make_site(program("echo 1gb"), "size")
    job = site.submit(tokens="2gb")
    assert site.states(job) == "Q"
    program("echo 2048mb")
    site.advance(dynamic_resources.REFRESH)
    assert site.states(job) == "R"


@pytest.mark.parametrize(
    ("type", "reading", "asked", "lack"),
    [
        ("size", "100gb", "101gb", "R: 101gb A: 100gb T: 100gb"),
        ("string", "red", "blue", "blue != red"),
        ("float", "plenty", "1.2", "R: 1.2 A: 0 T: 0"),
        ("size", "plenty", "2gb", "R: 2gb A: 0kb T: 0kb"),
        ("long", "-1", "1", "R: 1 A: -1 T: -1"),
        ("boolean", "perhaps", "true", "True != False"),
    ],
)
def test_a_request_beyond_the_whole_reading_is_told_so_as_in_pbs(program, type, reading, asked, lack):
    site = make_site(program(f"echo {reading}"), type)
    comment = site.comment(site.submit(tokens=asked))
    assert comment == f"Can Never Run: Insufficient amount of server resource: tokens ({lack})"


def test_a_job_keeps_its_turn_while_the_program_runs(program):
    site = make_site(program("echo 1"))
    running = site.submit("3:ncpus=4")
    site.cycle()
    licensed, later = site.submit("3:ncpus=4", tokens=1), site.submit("3:ncpus=4")
    site.advance(3 * dynamic_resources.REFRESH)
    site.finish(running)
    assert site.states(licensed, later) == "RQ"


def test_the_program_is_tried_once_and_then_not_run_while_no_job_asks(program, tmp_path):
    site = make_site(program(f"echo >> {tmp_path}/ran"))
    site.advance(3 * dynamic_resources.REFRESH)
    assert site.states(site.submit()) == "R"
    assert (tmp_path / "ran").read_text() == "\n"
    assert "printed nothing" in site.core.problems[0]


def test_a_program_that_has_hung_gets_a_rest(program):
    site = make_site(program("exec sleep 600"))
    site.set_scheduler(server_dyn_res_alarm=1)
    job = site.submit(tokens=1)
    site.cycle()
    program("echo 1")
    site.submit()
    assert site.states(job) == "Q"
    site.advance(2 * dynamic_resources.REFRESH)
    assert site.states(job) == "R"


def test_words_must_match(program):
    site = make_site(program("echo red,green"), "string_array")
    assert site.states(site.submit(tokens="blue"), site.submit(tokens="green")) == "QR"


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("echo plenty", "'plenty' is not a whole number"),
        ("exit 3", "printed nothing, and exited with status 3"),
        ("yes | tr -d '\\n'", "'yyyy"),
        ("exec sleep 600", "was stopped after 1 s"),
    ],
)
def test_a_failing_program_holds_back_only_the_jobs_that_need_it(program, body, problem):
    site = make_site(program(body))
    site.set_scheduler(server_dyn_res_alarm=1 if "sleep" in body else 60)
    jobs = site.submit(tokens=1), site.submit(tokens=0), site.submit()
    assert site.states(*jobs) == "QRR"
    assert problem in site.core.problems[0]


def test_a_program_that_others_can_change_is_not_run(program):
    path = program("echo 5")
    path.chmod(0o777)
    site = make_site(path)
    assert site.states(site.submit(tokens=1)) == "Q"
    assert "other users can change it" in site.core.problems[0]


@pytest.mark.parametrize(("mode", "state"), [(0o777, "Q"), (0o1777, "R")])
def test_nor_is_one_that_they_can_replace(program, tmp_path, mode, state):
    site = make_site(program("echo 5"))
    tmp_path.chmod(mode)
    assert site.states(site.submit(tokens=1)) == state


@pytest.mark.parametrize(("members", "state"), [([], "R"), (["bob"], "Q")])
def test_a_folder_may_be_open_to_a_group_of_one(program, tmp_path, monkeypatch, members, state):
    if os.geteuid() == 0:
        os.chown(tmp_path, -1, 4242)
    user = pwd.getpwuid(os.geteuid()).pw_name
    monkeypatch.setattr(grp, "getgrgid", lambda gid: grp.struct_group((user, "x", gid, members)))
    site = make_site(program("echo 5"))
    tmp_path.chmod(0o775)
    assert site.states(site.submit(tokens=1)) == state


def test_the_real_scheduler_goes_on_while_a_program_hangs(program, cluster, tmp_path):
    path = program(f"touch {tmp_path}/began; exec sleep 600")
    cluster.qmgr("create resource tokens type=long")
    cluster.qmgr("set sched default server_dyn_res_alarm = 600")
    (cluster.home / "sched_priv/sched_config").write_text(f'server_dyn_res: "tokens !{path}"\n')
    cluster.restart("scheduler")
    licensed = cluster.submit("true", "-l", "tokens=1")
    until((tmp_path / "began").exists)
    cluster.wait_for(cluster.submit("sleep 600"), "R")
    assert cluster.job(licensed)["job_state"] == "Q"
