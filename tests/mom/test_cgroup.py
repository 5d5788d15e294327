"""A folder of plain files stands in for the kernel's cgroup tree."""

import shutil

from pbspy.model import orders
from pbspy.model.record import replace
from pbspy.model.run import Exit, Share
from pbspy.model.values import Size
from tests.support.waiting import until


def test_a_delegated_cgroup_limits_and_measures_a_job(bare_rig):
    rig = bare_rig
    group = (root := rig.work / "cgroup") / "job.1.srv.n1"
    group.mkdir(parents=True)
    (root / "cgroup.controllers").write_text("cpuset cpu io memory\n")
    for name in "cgroup.procs", "memory.max", "memory.swap.max", "cpu.max":
        (group / name).touch()
    rig.private("config", f"$cgroup {root}")
    rig.start_mom()
    assert rig.hellos["n1"].limits == "cgroup"
    assert (root / "cgroup.subtree_control").read_text() == "+cpu +memory"
    killed_by_the_kernel = f"""
        cd {group}; grep . cgroup.procs memory.max memory.swap.max cpu.max
        echo usage_usec 42000000 > cpu.stat; printf 'oom 1\\noom_kill 1\\n' > memory.events; kill -9 $$
    """
    job, report = rig.run(killed_by_the_kernel, share={"mem": Size(1 << 30, "gb"), "ncpus": 2})
    assert rig.output(job).splitlines() == [
        "cgroup.procs:0",
        f"memory.max:{1 << 30}",
        "memory.swap.max:0",
        "cpu.max:200000 100000",
    ]
    assert (report.exit_status, report.usage.cput) == (Exit.OVER_MEM, 42)

    shutil.copytree(group, second := root / "job.2.srv.n1")
    (second / "memory.events").write_text("oom 0\noom_kill 2\n")
    job, report = rig.run("true", share={"mem": Size(1 << 30, "gb")})
    assert report.exit_status == 0
    assert (
        rig.output(job, "err") == "=>> PBS: the node ran out of memory, and killed 2 of the job's processes\n"
    )

    # The kernel would let the supervisor move any number of tasks in.
    shutil.copytree(second, third := root / "job.3.srv.n1")
    job, _ = rig.run(f"echo 5 > {third}/pids.max; echo 5 > {third}/pids.current; pbsdsh echo started")
    assert "started" not in rig.output(job) and "$max_processes" in rig.output(job, "err")

    # What changes while a job is prepared holds as well.
    shutil.copytree(second, fourth := root / "job.4.srv.n1")
    waits = f": > {rig.work}/preparing; until grep -q ^1024 {fourth}/memory.max; do sleep 0.05; done"
    rig.private("prologue", f"#!/bin/sh\n{waits}\n", 0o755)
    job = rig.start("true", share={"mem": Size(1 << 30, "gb")})
    until((rig.work / "preparing").exists)
    placement = ((Share("n1", {"ncpus": 1, "mem": Size(1024 * 10**6, "kb")}),),)
    rig.send(orders.Amend(replace(job, run=replace(job.run, placement=placement))))
    assert rig.finish(job).exit_status == 0


def test_without_one_limits_are_polled(bare_rig):
    bare_rig.private("config", f"$cgroup {bare_rig.work}")
    bare_rig.start_mom()
    assert bare_rig.hellos["n1"].limits == "polling"
    assert "cannot use the cgroup" in bare_rig.log()
