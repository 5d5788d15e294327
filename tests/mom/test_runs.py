"""One run on one MOM, from Start to Forget."""

import os
import pwd
import re
import shutil
import sys
from pathlib import Path

import pytest

from pbspy.model import orders
from pbspy.model.record import replace
from pbspy.model.run import Exit, Phase
from pbspy.model.values import Size
from tests.support.machine import unavailable
from tests.support.waiting import alive, until

BURN = f"{sys.executable} -S -c 'import time\nwhile time.process_time() < 0.35: pass'"


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text().strip()))


def test_a_script_gets_its_arguments_and_its_output_is_delivered(rig):
    words = [b"two words", b"it's", b"$HOME", b"a\nb", b"\xff"]
    job, report = rig.run('printf "[%s]" "$@"; cat; echo oops >&2; umask >&2; exit 3', arguments=words)
    assert (report.exit_status, report.copied, report.output_written) == (3, True, True)
    assert rig.output(job) == "[two words][it's][$HOME][a\nb][\udcff]"
    assert rig.output(job, "err") == "oops\n0077\n"
    assert (rig.work / f"{job.number}.out").stat().st_mode & 0o777 == 0o600


def test_a_login_shell_starts_the_script_at_home_and_finds_the_commands(rig):
    job, _ = rig.run("pwd; command -v pbsdsh", shells=("/bin/bash",), workdir=None)
    home, pbsdsh = rig.output(job).splitlines()[-2:]
    assert Path(home).samefile(pwd.getpwuid(os.getuid()).pw_dir)
    assert pbsdsh.endswith("/bin/pbsdsh")


def test_the_environment_describes_this_job_whatever_was_exported(rig):
    given = {b"ODD": b"a,b\n\\'\xfe", b"PBS_JOBID": b"0.old", b"PBS_ARRAYID": b"9"}
    job, _ = rig.run("", executable="env", arguments=[b"-0"], variables=given, moms=("n1", "n1"))
    found = dict(entry.split("=", 1) for entry in rig.output(job).split("\0") if entry)
    assert found["ODD"] == "a,b\n\\'\udcfe"
    assert (found["PBS_JOBID"], found["PBS_NP"], found["PBS_NUM_NODES"], found["PBS_NUM_PPN"]) == (
        job.id,
        "2",
        "1",
        "2",
    )
    assert found["PBS_CONF_FILE"] == str(rig.conf)
    assert "PBS_ARRAYID" not in found
    assert "PYTEST_CURRENT_TEST" not in found


def test_the_walltime_in_the_environment_is_this_jobs(rig):
    inherited = {b"PBS_WALLTIME": b"5", b"PBS_ACCOUNT": b"old"}
    script = 'echo "[$PBS_WALLTIME$PBS_ACCOUNT]"'
    assert rig.output(rig.run(script, variables=inherited)[0]) == "[]\n"
    assert rig.output(rig.run(script, variables=inherited, resources={"walltime": 600})[0]) == "[600]\n"


def test_a_subjob_has_its_index_in_variables_and_paths(rig):
    paths = {"output_path": f"srv:{rig.work}/sub.^array_index^", "error_path": f"n1:{rig.work}/"}
    rig.run("echo $PBS_ARRAY_INDEX $PBS_ARRAYID $PBS_ARRAY_ID", id="900[4].srv", number=900, index=4, **paths)
    assert (rig.work / "sub.4").read_text() == "4 4 900[].srv\n"
    assert (rig.work / "900[4].srv.ER").exists()


def test_the_script_and_tmpdir_are_where_hooks_for_pbs_look(bare_rig):
    bare_rig.conf.write_text(f"{bare_rig.conf.read_text()}PBS_TMPDIR={bare_rig.work}\n")
    bare_rig.start_mom()
    script = f'echo "$TMPDIR"; cat {bare_rig.home}/n1/mom_priv/jobs/"$PBS_JOBID".SC'
    job, _ = bare_rig.run(script)
    assert bare_rig.output(job) == f"{bare_rig.work}/pbs.{job.id}\n{script}"


def test_nothing_of_a_run_is_left_once_it_is_forgotten(rig):
    job, _ = rig.run(
        'cat "$PBS_NODEFILE"; mkdir -p "$TMPDIR/a/b"; touch "$TMPDIR/a/b/c"; chmod 500 "$TMPDIR/a/b"'
    )
    assert rig.output(job) == "n1\n"
    until(lambda: not any(job.id in name for _, *names in os.walk(rig.home) for name in names[0] + names[1]))


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({}, 256 + 10),
        ({"executable": "/no/such/program"}, 254),
        ({"workdir": "/no/such/folder"}, Exit.FAILED_TO_START),
        ({"user": "no-such-user"}, Exit.RETRY),
    ],
)
def test_exit_status(rig, fields, status):
    _, report = rig.run("kill -USR1 $$", **fields)
    assert report.exit_status == status
    assert ("no" in report.note) == (status < 0)


def test_a_run_that_cannot_be_planned_or_recorded_is_refused(own_rig):
    assert own_rig.run("true", umask=99)[1].exit_status == Exit.FAILED_TO_START
    runs = own_rig.home / "n1/mom_priv/runs"
    until(lambda: '"epoch":1' in (runs / "identity.json").read_text())
    runs.rename(own_rig.work / "runs")
    _, report = own_rig.run("true")
    assert report.exit_status == Exit.RETRY
    assert "cannot record the run" in report.note


def test_csh_passes_arguments_untouched(rig):
    if not (csh := shutil.which("tcsh")):
        unavailable("tcsh is not installed")
    job, _ = rig.run('#!/bin/sh\nprintf "[%s]" "$@"', shells=(csh,), arguments=[b"it's", b"a!b $c", b"d\ne"])
    assert rig.output(job).endswith("[it's][a!b $c][d\ne]")


def test_a_repeated_start_runs_nothing_twice(rig):
    job = rig.start("echo ran >> once")
    rig.order_start(job, "echo ran >> once")
    rig.reached(job, Phase.EXITED)
    rig.order_start(job, "echo ran >> once")
    rig.finish(job)
    assert (rig.work / "once").read_text() == "ran\n"


def test_a_new_attempt_replaces_the_old_one_and_appends(rig):
    old = rig.start("echo $$ > old.pid; exec sleep 100")
    pid = pid_in(rig.work / "old.pid")
    (rig.work / f"{old.number}.out").write_text("earlier\n")
    rig.jobs.append(new := replace(old, attempts=2, output_begun=True))
    rig.order_start(new, f"kill -0 {pid} 2>/dev/null || echo alone")
    rig.finish(new)
    assert rig.output(old) == "earlier\nalone\n"


def test_escaped_and_short_lived_processes_are_counted_and_killed(rig):
    script = f"""
        (setsid sh -c 'echo $$ > escaped.pid; exec sleep 100' &)
        for n in 1 2; do ( ({BURN}; touch burnt.$n) & ); done
        until [ -s escaped.pid -a -e burnt.1 -a -e burnt.2 ]; do sleep 0.05; done
        {sys.executable} -S -c 'b"x" * (80 << 20)'
    """
    _, report = rig.run(script)
    assert not alive(pid_in(rig.work / "escaped.pid"))
    assert report.usage.cput >= 1
    assert report.usage.mem >= 80 << 20


def test_a_job_that_no_sample_catches_has_used_some_memory(rig):
    _, report = rig.run("", executable="true", share={"mem": Size(1 << 30, "gb")})
    assert report.exit_status == 0
    assert 0 < report.usage.mem < 5 << 20  # a supervisor has over 10 MB


def test_a_job_over_its_walltime_is_killed_and_told_why(rig):
    job, report = rig.run("exec sleep 100", resources={"walltime": 1})
    assert report.exit_status == Exit.OVER_WALLTIME
    told = re.fullmatch(r"=>> PBS: job killed: walltime (\d+) exceeded limit 1\n", rig.output(job, "err"))
    assert 1 <= int(told[1]) <= report.usage.walltime


def lower_walltime_once_trapped(rig, trap, kill_delay):
    script = f"trap '{trap}' TERM; sleep 1000 & touch $PBS_JOBID; while :; do wait; done"
    job = rig.start(script, resources={"walltime": 1000}, kill_delay=kill_delay)
    until((rig.work / job.id).exists)
    rig.send(orders.Amend(replace(job, resources={"walltime": 1})))
    return job, rig.finish(job)


def test_a_lowered_walltime_gives_term(rig):
    job, report = lower_walltime_once_trapped(rig, "echo warned; kill -9 $!; exit", kill_delay=1000)
    assert report.exit_status == Exit.OVER_WALLTIME
    assert rig.output(job) == "warned\n"


def test_a_job_that_ignores_term_is_killed_after_the_delay(rig):
    _, report = lower_walltime_once_trapped(rig, "", kill_delay=1)
    assert report.exit_status == Exit.OVER_WALLTIME
    assert report.usage.walltime >= 2


def test_signals_messages_suspension_and_stop(rig):
    # It forks nothing in its loop: a shell that is stopped in a vfork does not show as stopped.
    script = "trap '' USR1; sleep 1000 & trap ': > caught' USR1; echo $$ > main.pid; while :; do wait; done"
    job = rig.start(script + " 2>/dev/null")
    pid = pid_in(rig.work / "main.pid")
    rig.send(orders.Signal(job.run_id, "SIGUSR1"))
    until((rig.work / "caught").exists)
    for by, stopped in ("user", True), ("", False), ("scheduler", True):
        rig.send(orders.Amend(replace(job, run=replace(job.run, suspended_by=by))))
        until(lambda stopped=stopped: (") T " in Path(f"/proc/{pid}/stat").read_text()) == stopped)
    rig.send(orders.Write(job.run_id, 3, b"hello"))
    rig.send(orders.Stop(job.run_id))
    assert rig.finish(job).exit_status == 256 + 15
    assert rig.output(job) == rig.output(job, "err") == "hello\n"


@pytest.mark.parametrize(
    ("name", "fields", "status"),
    [
        ("mem", {"share": {"mem": Size(30 << 20, "mb")}}, Exit.OVER_MEM),
        ("vmem", {"share": {"vmem": Size(30 << 20, "mb")}}, Exit.OVER_VMEM),
        ("cput", {"resources": {"cput": 1}}, Exit.OVER_CPUT),
    ],
)
def test_a_job_over_a_limit_is_killed_and_told_why(rig, name, fields, status):
    job, report = rig.run(f"""{sys.executable} -S -c 'held = b"x" * (60 << 20)\nwhile 1: pass'""", **fields)
    assert report.exit_status == status
    assert f"job killed: {name} " in rig.output(job, "err")


def test_memory_shared_by_forked_workers_counts_once(rig):
    program = 'import os, time; held = b"x" * (50 << 20); os.fork(); os.fork(); time.sleep(1.2)'
    _, report = rig.run(f"{sys.executable} -S -c '{program}'", share={"mem": Size(120 << 20, "mb")})
    assert report.exit_status == 0


def test_limits_on_each_process(rig):
    limits = {
        "pvmem": Size(4 << 30, "gb"),
        "file": Size(1 << 20, "mb"),
        "pcput": 50,
    }
    script = "ulimit -v; ulimit -t; nice; head -c 2000000 /dev/zero > large"
    job, _ = rig.run(script, resources=limits | {"nice": 3})
    assert rig.output(job).split() == ["4194304", "50", str(min(19, os.nice(0) + 3))]
    assert (rig.work / "large").stat().st_size == 1 << 20
