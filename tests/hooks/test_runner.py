"""A hook that misbehaves costs only its own event. These use real hook processes."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import time
import zlib
from itertools import count
from unittest import mock

import pytest

from pbspy.hooks.daemon import worker_handle
from pbspy.hooks.daemon.runner import HookRunner
from pbspy.hooks.messages.calls import Call
from pbspy.model.hook import Hook
from pbspy.model.job import Job
from tests.support.waiting import alive, until

OBEDIENT = rb"""import os, pbs, re, subprocess, sys, time
e = pbs.event()
exec(re.sub(r"\\(.)", r"\1", e.job.Variable_List["DO"]))
"""
NATIVE = "from pbspy.hooks.api import hookimpl\n@hookimpl\ndef queuejob(event):\n    event.reject({!r})\n"


def script(name, source=OBEDIENT, events=("queuejob",), **options):
    return Hook(name=name, script=source, events=events, alarm=90, **options)


def doing(statement, event="queuejob"):
    variables = "DO=" + "".join("\\" * (c in ",\\\"'") + c for c in statement)
    job = Job(id="1.s", number=1, variables=os.fsencode(variables))
    return Call(event, job=job, requested=[("Variable_List", "", variables, 0)])


@pytest.fixture(scope="module")
def wait():
    with asyncio.Runner() as loop:
        yield loop.run


@pytest.fixture(scope="module")
def start(wait):
    runners = []

    async def started(*hooks, folder=None, **options):
        runners.append(runner := HookRunner(folder, **options))
        await runner.start()
        runner.configure(hooks)
        await runner.ready()
        return runner

    async def close():
        for runner in runners:
            runner.close()

    yield lambda *hooks, **options: wait(started(*hooks, **options))
    wait(close())


@pytest.fixture(scope="module")
def runner(start):
    return start(
        script("h", events=("queuejob", "execjob_begin")),
    )


def pid_of_worker(wait, runner, event="queuejob"):
    return int(wait(runner.run(doing("e.reject(os.getpid())", event))).rejection)


def test_server_hooks_share_a_warm_worker_and_node_hooks_do_not(wait, runner):
    assert pid_of_worker(wait, runner) == pid_of_worker(wait, runner) != os.getpid()
    assert pid_of_worker(wait, runner, "execjob_begin") != pid_of_worker(wait, runner, "execjob_begin")


@pytest.mark.parametrize(
    "statement",
    [
        "1 / 0",
        "os._exit(0)",
        "os.kill(os.getpid(), 11)",
        "os.closerange(0, 1000)",
        "raise KeyboardInterrupt",
        "f = lambda: f(); f()",
    ],
)
def test_a_crash_rejects_one_job(wait, runner, statement):
    verdict = wait(runner.run(doing(statement)))
    assert verdict.failed and "hook 'h' encountered an exception" in verdict.rejection
    assert wait(runner.run(doing("pass"))).rejection is None


@pytest.mark.parametrize(
    "statement", ["time.sleep(600)", "while True: print('x' * 999)", "os.fork(); time.sleep(600)"]
)
def test_a_hook_that_never_ends_is_killed_and_its_line_is_logged(wait, runner, caplog, tmp_path, statement):
    caplog.set_level(logging.INFO)

    async def overdue():
        """The alarm's time passes at once, but only when the hook has begun."""
        event = asyncio.ensure_future(runner.run(doing(f"open('{tmp_path}/begun', 'w')\n{statement}")))
        await asyncio.to_thread(until, (tmp_path / "begun").exists)
        with mock.patch.object(worker_handle, "monotonic", lambda: time.monotonic() + 90):
            return await event

    assert "got an alarm call" in wait(overdue()).rejection
    assert "alarm call while running queuejob hook 'h', request rejected" in caplog.text
    assert 'File "<hook h>", line 3' in caplog.text
    assert len(caplog.records) < 1010
    assert wait(runner.run(doing("pass"))).rejection is None


def test_a_worker_that_reads_no_more_is_given_up_at_the_alarm(wait, start, monkeypatch):
    runner = start(script("h"))
    os.kill(pid := pid_of_worker(wait, runner), signal.SIGSTOP)
    monkeypatch.setattr(worker_handle, "_DUMP_SECONDS", 0)
    monkeypatch.setattr(worker_handle, "monotonic", count(step=90).__next__)
    too_long_for_the_socket = Call("queuejob", job=Job(id="", number=0), script=bytes(10 << 20))
    assert "got an alarm call" in wait(runner.run(too_long_for_the_socket)).rejection
    until(lambda: not alive(pid))


def test_a_hook_that_takes_too_much_memory_is_killed(wait, runner, caplog, monkeypatch):
    monkeypatch.setattr(worker_handle, "MEMORY_LIMIT", 100 << 20)
    assert wait(runner.run(doing("x = b'x' * (120 << 20); time.sleep(600)"))).failed
    assert "used more than 100 MB" in caplog.text


def test_a_worker_that_leaks_is_replaced_between_events(wait, runner):
    before = pid_of_worker(wait, runner)
    assert wait(runner.run(doing("[os.dup(0) for _ in range(300)]"))).rejection is None
    assert pid_of_worker(wait, runner) != before


def test_a_forked_child_does_not_answer_for_the_hook(wait, runner):
    assert wait(runner.run(doing("os.fork() and (os.wait(), e.reject('parent'))"))).rejection == "parent"
    assert wait(runner.run(doing("pass"))).rejection is None


def test_what_a_hook_leaves_in_the_background_outlives_its_event(wait, runner):
    statement = "e.reject((os.getpid(), subprocess.Popen(['sleep', '600']).pid))"
    own, child = map(
        int, wait(runner.run(doing(statement, "execjob_begin"))).rejection.strip("()").split(",")
    )
    until(lambda: not alive(own))
    assert alive(child)
    os.kill(child, signal.SIGKILL)


def test_a_worker_or_host_killed_while_idle_fails_no_job(wait, runner):
    pids = [
        int(pid)
        for pid in wait(runner.run(doing("e.reject(f'{os.getpid()} {os.getppid()}')"))).rejection.split()
    ]
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(alive, pids)))
    assert wait(runner.run(doing("pass"))).rejection is None


def test_any_bytes_survive_the_trip(wait, runner):
    verdict = wait(runner.run(doing("e.job.Variable_List['B'] = '\\udcff'")))
    assert verdict.changes[0][2].endswith("B=\udcff")
    echo = "B=\udcff,DO=e.reject(ascii(e.job.Variable_List[chr(66)]))"
    call = Call("queuejob", job=Job(id="", number=0), requested=[("Variable_List", "", echo, 0)])
    assert wait(runner.run(call)).rejection == r"'\udcff'"


def test_hooks_run_in_order_past_one_that_only_logs_and_dies(wait, start):
    append = (
        b"import pbs\nj = pbs.event().job\nj.Account_Name = (j.Account_Name or '') + pbs.event().hook_name"
    )
    runner = start(script("c", append, order=3), script("b", order=2, log_only=True), script("a", append))
    verdict = wait(runner.run(doing("os._exit(1)")))
    assert (verdict.rejection, verdict.changes) == (None, (("Account_Name", "", "ac", 0),))
    assert [runner.tallies[name]["queuejob"].failures for name in "abc"] == [0, 1, 0]


def test_a_plugin_that_breaks_while_loading_leaves_the_others_working(wait, start, tmp_path):
    (tmp_path / "a_exits.py").write_text("import os\nos._exit(3)\n")
    (tmp_path / "b_wrong.py").write_text("\nimport nosuch\n")
    (tmp_path / "c_good.py").write_text(NATIVE.format("first"))
    (tmp_path / "stray.toml").write_text("")
    runner = start(folder=tmp_path)
    assert wait(runner.run(doing("pass"))).rejection == "first"
    assert sorted(runner.problems) == ["a_exits", "b_wrong", "stray"]
    assert 'b_wrong.py", line 2' in runner.problems["b_wrong"]

    (tmp_path / "a_exits.py").unlink()
    (tmp_path / "c_good.py").write_text(NATIVE.format("second"))

    async def after_reload():
        runner.reload()
        return await runner.run(doing("pass"))

    assert wait(after_reload()).rejection == "second"
    assert "a_exits" not in runner.problems


def test_a_host_that_cannot_start_rejects_jobs_until_it_can(wait, start, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(sys, "executable", "/bin/false")
        runner = start(script("h"))
        assert wait(runner.run(doing("pass"))).failed
    assert wait(runner.run(doing("e.reject('back')"))).rejection == "back"


def test_shipped_hooks_are_off_until_configured(start, tmp_path):
    assert not start(folder=tmp_path).wants("job_submit")
    (tmp_path / "walltime_rules.toml").write_text('default = "1h"')
    runner = start(folder=tmp_path)
    assert runner.wants("job_submit") and not runner.wants("queuejob")


def test_a_pool_runs_hooks_side_by_side(wait, start, tmp_path):
    runner = start(script("h"), workers=2)
    os.mkfifo(pipe := tmp_path / "pipe")

    async def meet():
        return await asyncio.gather(
            *(runner.run(doing(f"open('{pipe}', '{mode}').close()")) for mode in "rw")
        )

    assert [verdict.rejection for verdict in wait(meet())] == [None, None]


def test_a_looping_hook_dies_with_its_daemon(write, tmp_path):
    mark = tmp_path / "pid"
    hook = write(f"import os, time\nopen('{mark}', 'w').write(str(os.getpid()))\ntime.sleep(600)\n")
    command = [sys.executable, "-c", "from pbspy.tool.main import main; main()", "hook", "test", hook]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as daemon:
        pid = int(until(lambda: mark.exists() and mark.read_text()))
        daemon.kill()
    until(lambda: not alive(pid))


def test_a_slow_event_does_not_keep_the_next_waiting(wait, runner, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    async def meet():
        calls = (doing(f"open('{pipe}', '{mode}').close()") for mode in "rw")
        return await asyncio.gather(*map(runner.run, calls))

    assert [verdict.rejection for verdict in wait(meet())] == [None, None]


def test_what_a_script_spoils_does_not_reach_the_next_event(wait, start):
    runner = start(script("h"))
    for _ in range(3):
        assert wait(runner.run(doing("pbs.event = None; sys.path.append('/site')"))).rejection is None
    assert wait(runner.run(doing("e.reject(sys.path.count('/site'))"))).rejection == "1"
    assert wait(runner.run(doing("time.sleep = None; 1 / 0"))).failed
    assert wait(runner.run(doing("time.sleep(0)"))).rejection is None


@pytest.mark.parametrize(
    "statement",
    [
        "sys.stdout.close()",
        "sys.stdout.detach()",
        "import io; sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
        "print('no newline', end='')",
    ],
)
def test_the_next_hook_can_print_whatever_the_last_did_to_its_output(wait, runner, caplog, statement):
    caplog.set_level(logging.INFO)
    assert wait(runner.run(doing(statement))).rejection is None
    assert wait(runner.run(doing("print('heard')"))).rejection is None
    assert caplog.messages[-1] == "heard"


def test_a_script_that_no_longer_compiles_rejects_instead_of_letting_everything_through(start, wait):
    runner = start(script("guard", b"print 'old'"))
    assert "'guard' encountered an exception" in wait(runner.run(doing("pass"))).rejection
    assert "SyntaxError" in runner.problems["guard"]


def test_a_long_job_script_reaches_a_hook_whole(start, wait, tmp_path):
    (tmp_path / "digest.py").write_text(
        "import zlib\nfrom pbspy.hooks.api import hookimpl\n@hookimpl\ndef job_submit(event):\n"
        "    event.reject(str(zlib.crc32(event.script)))\n"
    )
    text = os.urandom((2 << 20) + 5)
    verdict = wait(start(folder=tmp_path).run(Call("job_submit", job=Job(id="1.s", number=1), script=text)))
    assert verdict.rejection == str(zlib.crc32(text))
