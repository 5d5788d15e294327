"""Output, staging, and the site's prologue and epilogue."""

import os
import pwd
import signal

import pytest

from pbspy.model import orders
from pbspy.model.run import Exit, Phase
from tests.support.waiting import until


def test_joined_output_is_written_in_place(rig):
    job = rig.start(
        "echo out; echo err >&2; until [ -e live.go ]; do sleep 0.05; done", keep="oed", join="oe"
    )
    rig.reached(job, Phase.RUNNING)
    until(lambda: rig.output(job) == "out\nerr\n")
    (rig.work / "live.go").touch()
    assert rig.finish(job).output_written
    assert not (rig.work / f"{job.number}.err").exists()


@pytest.mark.parametrize("keep", ["n", "od", "ed", "oed"])
def test_both_streams_can_go_to_one_file(rig, keep):
    (rig.work / "both").write_text("stale\n")
    paths = {"output_path": f"srv:{rig.work}/both", "error_path": f"srv:{rig.work}/./both"}
    rig.run("echo out; echo err >&2", keep=keep, **paths)
    assert sorted((rig.work / "both").read_text().split()) == ["err", "out"]


def test_both_streams_can_go_to_one_file_on_another_host(bare_rig):
    rig = bare_rig
    scp = rig.work / "scp"
    scp.write_text(f'#!/bin/sh\ncp "$5" {rig.work}/arrived\n')
    scp.chmod(0o755)
    rig.conf.write_text(f"{rig.conf.read_text()}PBS_SCP={scp}\n")
    rig.start_mom()
    assert rig.run("echo out; echo err >&2", output_path="far:/log", error_path="far:/log")[1].copied
    assert (rig.work / "arrived").read_text() == "out\nerr\n"


def test_sandbox_o_workdir_starts_the_job_where_it_was_submitted(rig):
    variables = {b"PBS_O_WORKDIR": bytes(rig.work)}
    job, _ = rig.run("pwd", sandbox="O_WORKDIR", workdir=None, variables=variables)
    assert rig.output(job) == f"{rig.work}\n"


def test_a_folder_named_without_a_slash_takes_the_file(rig):
    job, _ = rig.run("echo inside", output_path=f"srv:{rig.work}")
    assert (rig.work / f"{job.id}.OU").read_text() == "inside\n"


def test_keep_does_not_override_a_path_that_was_given(rig):
    assert rig.output(rig.run("echo here", keep="oe")[0]) == "here\n"


@pytest.mark.parametrize("keep", ["n", "oed"])
@pytest.mark.parametrize("status", [0, 1])
def test_remove_on_success(rig, status, keep):
    job, _ = rig.run(f"exit {status}", remove="e", keep=keep)
    assert rig.output(job) == ""
    assert (rig.work / f"{job.number}.err").exists() == bool(status)


@pytest.mark.parametrize("keep", ["n", "oed"])
@pytest.mark.parametrize("name", ["missing/log", "fifo"])
def test_output_that_cannot_be_delivered_is_kept_and_named(rig, name, keep):
    if not (rig.work / "fifo").exists():
        os.mkfifo(rig.work / "fifo")
    job, report = rig.run("echo precious", output_path=f"srv:{rig.work}/{name}", keep=keep)
    kept = rig.home / "n1/undelivered" / f"{job.id}.OU"
    assert (report.exit_status, report.copied) == (0, False)
    assert str(kept) in report.note
    assert kept.read_text() == "precious\n"


def test_staging_through_a_sandbox(own_rig):
    rig, work = own_rig, own_rig.work
    rig.private("config", f"$jobdir_root {work}\n$usecp *.far:/export {work}\n$bogus\n")
    rig.moms["n1"].send_signal(signal.SIGHUP)
    until(lambda: "line 3: $bogus is ignored" in rig.log())
    (work / "in").write_text("input\n")
    (work / "results").mkdir()
    _, report = rig.run(
        "tr a-z A-Z < data > a.dat; touch b.dat c.log",
        id="1[2].srv",
        sandbox="PRIVATE",
        workdir=None,
        stagein=("data@a.far:/export/in",),
        stageout=(f"*.dat@srv:{work}/results",),
    )
    assert report.copied
    assert sorted(os.listdir(work / "results")) == ["a.dat", "b.dat"]
    assert (work / "results/a.dat").read_text() == "INPUT\n"
    assert report.directory.startswith(f"{work}/pbs.1[2].srv.")
    until(lambda: not os.path.exists(report.directory))


def test_only_the_staged_copies_are_removed(rig):
    (folder := rig.work / "folder").mkdir()
    (folder / "own").touch()
    (original := rig.work / "original").write_text("data")
    stagein = (f"{folder}@srv:{original}", f"{original}@srv:{original}")
    job, report = rig.run("cat folder/original", stagein=stagein, stageout=(f"{original}@srv:{rig.work}",))
    assert report.copied
    assert rig.output(job) == original.read_text() == "data"
    assert os.listdir(folder) == ["own"]


def test_failed_staging(rig):
    job = rig.start("touch never", stagein=(f"{rig.work}/copy@srv:{rig.work}/absent",))
    report = rig.reached(job, Phase.EXITED)
    assert report.stagein_failed
    assert "absent" in report.note
    assert not (rig.work / "never").exists()
    job, report = rig.run("echo ran", stageout=(f"{rig.work}/absent@srv:{rig.work}/copy",))
    assert (report.exit_status, report.copied, rig.output(job)) == (0, False, "ran\n")


def test_other_hosts_are_reached_by_scp_and_a_stop_ends_a_slow_copy(bare_rig):
    rig = bare_rig
    scp = rig.work / "scp"
    scp.write_text(
        f'#!/bin/sh\necho "$@" >> {rig.work}/calls\ncase $5 in *slow) exec sleep 100;; esac\n'
        f"[ $(wc -l < {rig.work}/calls) -gt 1 ] || {{ echo 'port 22: Connection refused'; exit 255; }}\n"
    )
    scp.chmod(0o755)
    rig.conf.write_text(f"{rig.conf.read_text()}PBS_SCP={scp}\n")
    rig.start_mom()
    job, report = rig.run("true", output_path="far.example:/logs/out", join="oe")
    assert report.copied, "a host that refuses is tried again"
    arguments = (rig.work / "calls").read_text().split()
    assert arguments[-3:] == ["--", f"{rig.home}/n1/spool/{job.id}.OU", "far.example:/logs/out"]
    job = rig.start("true", stagein=(f"{rig.work}/x@far.example:/slow",))
    until(lambda: "slow" in (rig.work / "calls").read_text())
    rig.send(orders.Stop(job.run_id))
    assert not rig.finish(job).stagein_failed


def test_prologue_and_epilogue(own_rig):
    rig = own_rig
    rig.private(
        "prologue",
        '#!/bin/sh\necho "before $1 [$SECRET]"; case $1 in 2.*) exit 1;; 3.*) exit 2;; esac',
        0o755,
    )
    rig.private("epilogue", '#!/bin/sh\necho "after $4 $8 $9 ${10}"', 0o755)
    job, _ = rig.run("echo job; exit 5", variables={b"SECRET": b"x"})
    assert rig.output(job) == f"before {job.id} []\njob\nafter STDIN workq null 5\n"
    assert rig.run("true")[1].exit_status == Exit.FAILED_TO_START
    assert rig.run("true")[1].exit_status == Exit.RETRY
    rig.private("prologue", "#!/bin/sh\nexit 1", 0o777)
    assert rig.run("true")[1].exit_status == 0


def test_a_job_has_only_its_owners_rights_over_files(public_rig):
    rig, nobody = public_rig, pwd.getpwnam("nobody")
    (closed := rig.work / "closed").mkdir(0o700)
    (closed / "open").mkdir()
    (closed / "file").write_text("root's")
    (rig.work / "link").symlink_to(closed / "file")
    owner = {"user": "nobody", "group": ""}
    job, report = rig.run('id -u; id -G; touch "$TMPDIR/x"', error_path=f"srv:{rig.work}/link", **owner)
    assert rig.output(job).split() == [str(nobody.pw_uid), str(nobody.pw_gid)]
    assert (rig.work / f"{job.number}.out").stat().st_uid == nobody.pw_uid
    assert (report.exit_status, report.copied) == (0, False)
    assert not rig.run("echo x", output_path=f"srv:{rig.work}/link", keep="oed", **owner)[1].copied
    assert rig.run("true", stagein=(f"{rig.work}/copy@srv:{closed}/file",), **owner)[1].stagein_failed
    assert rig.run("true", workdir=f"{closed}/open", **owner)[1].exit_status == Exit.FAILED_TO_START
    assert (closed / "file").read_text() == "root's"


def test_a_copy_that_never_ends_is_given_up(bare_rig):
    rig = bare_rig
    rig.private("config", "$stagealarm 2\n")
    rig.start_mom()
    os.mkfifo(pipe := rig.work / "pipe")
    _, report = rig.run("echo kept > result", stageout=(f"{rig.work}/result@srv:{pipe}",))
    assert (report.exit_status, report.copied) == (0, False)
    assert "cp took over 2 s" in report.note
    assert (rig.work / "result").read_text() == "kept\n"


def test_output_to_a_full_pipe_does_not_lift_the_walltime(rig):
    os.mkfifo(pipe := rig.work / "unread")
    with open(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as end:
        while end.write(bytes(4096)):
            pass
        job = rig.start("sleep 100", error_path=f"srv:{pipe}", keep="oed", resources={"walltime": 1})
        assert rig.reached(job, Phase.EXITED).exit_status == Exit.OVER_WALLTIME
    rig.finish(job)


def test_a_message_is_written_with_the_owners_rights(public_rig):
    rig = public_rig
    (program := rig.work / "program").touch()
    program.chmod(0o4777)
    fields = {"user": "nobody", "group": "", "keep": "oed", "error_path": f"srv:{program}"}
    rig.run("exec sleep 100", resources={"walltime": 1}, attempts=2, output_begun=True, **fields)
    assert "job killed" in program.read_text()
    assert program.stat().st_mode & 0o7777 == 0o777  # it would stay set-uid only if root had written


def test_a_delivery_that_hangs_holds_up_no_other_job(rig):
    os.mkfifo(pipe := rig.work / "hung")
    with open(os.open(pipe, os.O_RDWR), "rb") as end:
        stuck = rig.start("head -c 500000 /dev/zero", output_path=f"srv:{pipe}")
        rig.reached(stuck, Phase.EXITED)
        rig.send(orders.Deliver(stuck.run_id, True))
        assert end.read(1) == b"\0"
        assert rig.output(rig.run("echo meanwhile")[0]) == "meanwhile\n"
        assert rig.reports["n1", stuck.run_id].phase == Phase.EXITED
        assert end.read(499_999) == bytes(499_999)
    assert rig.finish(stuck).copied


def test_a_user_cannot_take_the_name_of_a_jobs_tmpdir(public_rig):
    planted = public_rig.home / "n1/tmp/pbs.1.srv"
    planted.symlink_to(public_rig.work)
    os.chown(planted, 12345, -1, follow_symlinks=False)
    job, report = public_rig.run('stat -c "%F %u" "$TMPDIR"')
    assert (report.exit_status, public_rig.output(job)) == (0, "directory 0\n")
