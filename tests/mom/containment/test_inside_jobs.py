"""What holds for jobs without a cgroup. tests/guest has those with one."""

import resource
import subprocess
import sys

import pytest

from pbspy.model.values import Size


def test_process_limits_are_openpbss_as_far_as_the_mom_can_raise_them(rig):
    job, _ = rig.run("ulimit -Sn; ulimit -Ss; ulimit -Sc; cat /proc/self/oom_score_adj")
    files, stack, core, oom_score = rig.output(job).split()
    assert int(files) == 16384 or int(files) == resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 16384
    assert stack == "unlimited" or int(stack) << 10 == resource.getrlimit(resource.RLIMIT_STACK)[1]
    assert core == "0" and int(oom_score) >= 0


def test_a_mapped_file_is_not_the_jobs_memory(rig):
    if subprocess.check_output(["stat", "-fc%T", rig.work], text=True).strip() == "tmpfs":
        pytest.skip("a file in tmpfs is memory")
    with open(rig.work / "mapped", "wb") as file:
        file.truncate(60 << 20)
    program = """import mmap, time
pages = mmap.mmap((file := open("mapped")).fileno(), 0, prot=mmap.PROT_READ)
pages.find(b"x"); time.sleep(1.2)"""
    limit = Size(30 << 20, "mb")
    _, report = rig.run(
        f"{sys.executable} -S -c '{program}'", share={"mem": limit}, resources={"pmem": limit}
    )
    assert report.exit_status == 0
    assert report.usage.mem < 30 << 20
