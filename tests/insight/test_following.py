"""`pbspy logs`, `wait` and `run`."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.waiting import until

GATED = "echo one; echo oops >&2; cat {gate}; printf 'three\\377'"


@contextmanager
def running(submitter, *argv, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        ["pbspy", *argv], env=submitter.cluster.env, cwd=submitter.cluster.work, **pipes | options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def gate(submitter):
    os.mkfifo(path := submitter.cluster.work / "gate")
    yield path
    path.unlink()


@pytest.mark.parametrize("options", ["", "-k oed"])
def test_logs_follow_a_job_from_before_its_start_to_its_file(submitter, gate, options):
    job = submitter.submit(f"-h {options}", GATED.format(gate=gate))
    assert "has not started" in submitter.run("pbspy", "logs", job, check=False).stderr
    with running(submitter, "logs", "-f", job) as follower:
        submitter.run("qrls", job)
        assert follower.stdout.readline() == b"one\n"
        assert until(lambda: submitter.run("pbspy", "logs", "-e", job).stdout) == "oops\n"
        assert submitter.json("logs", job) == {"job": job, "stream": "stdout", "text": "one\n"}
        gate.write_text("two\n")
        assert (follower.stdout.read(), follower.wait()) == (b"two\nthree\xff", 0)
    assert submitter.run("pbspy", "logs", "-e", job).stdout == "oops\n"


def test_logs_of_a_job_that_runs_again_have_each_line_once(submitter, gate):
    job = submitter.start("-j oe", f"echo begun; exec cat {gate}")
    with running(submitter, "logs", "-f", job) as follower:
        assert follower.stdout.readline() == b"begun\n"
        submitter.run("qrerun", job)
        assert follower.stdout.readline() == b"begun\n"
        assert submitter.run("pbspy", "logs", "-e", job).stdout == "begun\n" * 2
        gate.write_text("done\n")
        assert follower.stdout.read() == b"done\n"


def test_logs_are_the_owner_s_only(submitter):
    assert "belongs to" in submitter.as_stranger("output", job=submitter.start())


def test_a_stranger_cannot_read_a_script(submitter):
    assert "belongs to" in submitter.as_stranger("script", job=submitter.finish())


def test_logs_of_much_output_and_of_subjobs(submitter):
    array = submitter.start("-J 1-2", "seq 200000; exec sleep 600")
    assert "name a subjob" in submitter.run("pbspy", "logs", array, check=False).stderr
    subjob, wanted = array.replace("[]", "[1]"), "".join(f"{n}\n" for n in range(1, 200001))
    until(lambda: submitter.run("pbspy", "logs", subjob).stdout == wanted)
    submitter.run("qdel", array)
    submitter.cluster.wait_for(array)
    assert submitter.run("pbspy", "logs", subjob).stdout == wanted


def test_logs_say_where_a_file_should_have_been(submitter):
    job = submitter.finish("-o gone")
    (submitter.cluster.work / "gone").unlink()
    assert "gone here: No such file" in submitter.run("pbspy", "logs", job, check=False).stderr


def test_wait_gives_the_first_failure(submitter):
    jobs = [submitter.submit(script=script) for script in ("true", "exit 7", "kill -9 $$")]
    submitter.run("qdel", held := submitter.submit("-h"))
    done = submitter.run("pbspy", "wait", "--json", *jobs, held, check=False)
    results = json.loads(done.stdout)
    assert done.returncode == 7
    assert [(each["exit_status"], each["exit_code"]) for each in results] == [
        (0, 0),
        (7, 7),
        (265, 137),
        (None, 3),
    ]
    assert (
        submitter.run("pbspy", "wait", "--timeout", "1", submitter.submit("-h"), check=False).returncode
        == 124
    )
    assert submitter.run("pbspy", "wait", "99999", check=False).stderr == "pbspy wait: Unknown Job Id 99999\n"


def test_wait_sees_a_job_end_while_an_earlier_one_goes_on(submitter):
    held, failed = submitter.submit("-h"), submitter.finish(script="exit 7")

    def codes():
        done = submitter.run("pbspy", "wait", "--json", "--timeout", "1", held, failed, check=False)
        return [each["exit_code"] for each in json.loads(done.stdout)]

    # On a busy machine the second may pass before the server has said anything.
    assert until(lambda: (found := codes()) != [124, 124] and found) == [124, 7]


def test_wait_logs_and_run_outlast_the_server(submitter, gate):
    job = submitter.start(script=f"echo one; cat {gate}; exit 9")
    with (
        running(submitter, "wait", job) as waiter,
        running(submitter, "logs", "-f", job) as follower,
        running(submitter, "run", "sh", "-c", "echo ready; cat") as runner,
    ):
        assert (follower.stdout.readline(), runner.stdout.readline()) == (b"one\n", b"ready\n")
        submitter.cluster.kill("server")
        assert b"trying until it is back" in waiter.stderr.readline()
        submitter.cluster.up()
        gate.write_text("two\n")
        assert (waiter.wait(), follower.stdout.read()) == (9, b"two\n")
        assert (runner.communicate(b"still")[0], runner.returncode) == (b"still", 0)


def test_run_keeps_streams_apart_and_bytes_whole(submitter):
    data = os.urandom(3 << 20)
    with running(
        submitter, "run", "--json", "-l", "ncpus=2", "--", "sh", "-c", "cat; echo $NCPUS $PWD >&2; exit 5"
    ) as run:
        output, errors = run.communicate(data)
    said, result = errors.decode().splitlines()
    assert (output == data, said, run.returncode) == (True, f"2 {submitter.cluster.work}", 5)
    assert submitter.cluster.wait_for(json.loads(result)["job"])["Exit_status"] == "5"


@pytest.mark.parametrize(
    "argv, code, output, complaint",
    [
        (["head", "-c", "3"], 0, "yyy", ""),
        (["sh", "-c", "kill -9 $$"], 137, "", ""),
        (["no-such-program"], 254, "", "cannot execute no-such-program"),
        (["-l", "walltime=1", "sleep", "60"], 1, "", "walltime"),
        (["-l", "select=2:ncpus=4", "pbsdsh", "-n", "1", "--", "echo", "sister"], 0, "sister\n", ""),
        (["-o", "file", "true"], 2, "", "-o is for batch jobs"),
        (["-q", "none", "true"], 170, "", "Unknown queue"),
        ([], 2, "", "name a command"),
    ],
)
def test_run_ends_as_its_command_does(submitter, argv, code, output, complaint):
    done = submitter.run("pbspy", "run", *argv, input="y" * (1 << 20), check=False)
    assert (done.returncode, done.stdout) == (code, output) and complaint in done.stderr


@pytest.mark.parametrize("how", ["interrupt", "kill", "close"])
def test_the_job_goes_when_run_does(submitter, how):
    with running(submitter, "run", "yes") as run:
        assert run.stdout.readline() == b"y\n"
        if how == "close":
            run.stdout.close()
        else:
            run.send_signal(signal.SIGINT if how == "interrupt" else signal.SIGKILL)
        assert run.wait() == {"interrupt": 130, "kill": -9, "close": 141}[how]
    with submitter.cluster.connect() as client:
        until(lambda: not client.select_jobs())


def test_run_says_if_its_job_is_deleted_before_it_starts(submitter):
    with running(submitter, "run", "-h", "true") as run, submitter.cluster.connect() as client:
        client.delete_jobs(until(client.select_jobs))
        assert run.wait() == 255 and b"gave up on job" in run.stderr.read()


def test_run_on_a_terminal_gives_the_job_one(submitter):
    terminal, device = os.openpty()
    script = "test -t 0 && echo terminal && read word && exit $word"
    with running(submitter, "run", "sh", "-c", script, stdin=device, stdout=device, stderr=device) as run:
        # A job that is slow to start gets a hint first.
        with open(terminal, "rb", buffering=0, closefd=False) as screen:
            assert next(line for line in screen if not line.startswith(b"hint:")) == b"terminal\r\n"
        os.write(terminal, b"6\r")
        assert run.wait() == 6
    os.close(device)
    os.close(terminal)
