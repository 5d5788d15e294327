"""kill -9 of the MOM, the zygote and the supervisor."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from pbspy.model import orders
from pbspy.model.run import Exit, Phase
from pbspy.mom.supervisor import record
from pbspy.mom.supervisor.processes import look_up
from tests.support.waiting import alive, until

WAITER = "echo begun; echo $$ >> pids; until [ -e go ]; do sleep 0.05; done; exit 7"


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text().strip()))


def facts(rig, job):
    return record.read(f"{rig.home}/n1/mom_priv/runs/{job.id}.1.run")


def test_a_job_outlives_its_mom_and_zygote(own_rig):
    rig = own_rig
    job = rig.start(WAITER)
    supervisor = look_up(look_up(pid_in(rig.work / "pids")).parent)
    assert b"pbs_mom" not in Path(f"/proc/{supervisor.pid}/cmdline").read_bytes()
    os.kill(supervisor.parent, signal.SIGKILL)
    assert rig.run("exit 2")[1].exit_status == 2
    spool_id = rig.hellos["n1"].spool_id
    rig.send(orders.Quit())
    assert rig.moms["n1"].wait() == 0
    rig.start_mom()
    assert rig.hellos["n1"].spool_id == spool_id
    assert (job.run_id, Phase.RUNNING) in [(report.run, report.phase) for report in rig.hellos["n1"].runs]
    rig.order_start(job, WAITER)
    (rig.work / "go").touch()
    assert rig.finish(job).exit_status == 7
    assert rig.output(job) == "begun\n"


def test_a_job_ends_while_the_mom_is_down_and_the_epilogue_runs_once(own_rig):
    rig = own_rig
    rig.private("epilogue", f'#!/bin/sh\necho "$1 ${{10}}" >> {rig.work}/epilogue\n', 0o755)
    job = rig.start(WAITER)
    supervisor = look_up(pid_in(rig.work / "pids")).parent
    rig.kill_mom()
    (rig.work / "go").touch()
    until(lambda: facts(rig, job).get("exited"))
    os.kill(supervisor, signal.SIGKILL)
    rig.start_mom()
    assert rig.finish(job).exit_status == 7
    assert rig.output(job) == "begun\n"
    assert (rig.work / "epilogue").read_text() == f"{job.id} 7\n"


def test_without_its_supervisor_a_job_is_killed_and_keeps_its_saved_usage(own_rig):
    rig = own_rig
    hold = f"""{sys.executable} -S -c 'import time; held = b"x" * (40 << 20); time.sleep(100)'"""
    job = rig.start(f"(setsid sh -c 'echo $$ > escaped; exec sleep 100' &); {hold} & {WAITER}")
    script, escaped = pid_in(rig.work / "pids"), pid_in(rig.work / "escaped")
    until(lambda: facts(rig, job).get("used", {}).get("mem", 0) > 40 << 20)
    rig.kill_mom()
    os.kill(look_up(script).parent, signal.SIGKILL)
    rig.start_mom()
    report = rig.finish(job)
    assert report.exit_status == Exit.NODE_LOST
    assert report.usage.walltime >= 1
    assert report.usage.mem > 40 << 20
    assert not alive(script)
    assert not alive(escaped)
    assert rig.output(job) == "begun\n"


def test_a_torn_line_in_a_record_is_skipped(tmp_path):
    path = str(tmp_path / "run")
    record.create(path, b'{"launched": true}')
    record.append_line(path, b'{"status": 0, "exi\0\0\0')
    record.append(path, {"status": 3})
    assert record.read(path) == {"format": 1, "launched": True, "status": 3}


def test_a_record_from_a_newer_release_is_refused(own_rig):
    own_rig.kill_mom()
    own_rig.private("runs/1.srv.1.run", '{"format": 99}')
    command = [Path(sys.executable).with_name("pbs_mom"), "--home", own_rig.home / "n1"]
    done = subprocess.run(command, env={"PBS_CONF_FILE": own_rig.conf}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "written by a newer pbspy" in done.stderr


def test_a_deposed_server_is_not_obeyed(bare_rig):
    rig = bare_rig
    rig.epoch = 5
    rig.start_mom()
    until(lambda: '"epoch":5' in (rig.home / "n1/mom_priv/runs/identity.json").read_text())
    deposed, job = rig.links["n1"], rig.job()
    bodies = map(msgspec.msgpack.encode, [orders.Welcome("srv", 4), orders.Start(job, b"true", {}, 10)])
    deposed.sendall(b"".join(len(body).to_bytes(4) + body for body in bodies))
    rig.until(lambda: rig.links["n1"] is not deposed)
    assert "epoch 4 is older than 5" in rig.log()
    assert not rig.hellos["n1"].runs
    assert not rig.reports


def test_gpus_stay_with_their_jobs_across_a_restart(bare_rig):
    rig = bare_rig
    (tool := rig.work / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b; echo GPU-c\n")
    tool.chmod(0o755)
    rig.start_mom(PATH=str(rig.work))
    assert rig.hellos["n1"].resources["ngpus"] == 3
    show = 'echo "[$CUDA_VISIBLE_DEVICES]"'
    first = rig.start(f"{show}; {WAITER}", share={"ngpus": 2})
    pid_in(rig.work / "pids")
    rig.kill_mom()
    rig.start_mom(PATH=str(rig.work))
    assert rig.output(rig.run(show, share={"ngpus": 1})[0]) == "[GPU-c]\n"
    assert rig.output(rig.run(show, variables={b"CUDA_VISIBLE_DEVICES": b"0"})[0]) == "[]\n"
    assert rig.run(show, share={"ngpus": 2})[1].exit_status == Exit.RETRY
    (rig.work / "go").touch()
    rig.finish(first)
    assert rig.output(first) == "[GPU-a,GPU-b]\nbegun\n"
