"""A folder of plain files stands in for the kernel's cgroup tree."""

import shutil

from pbspy.model.run import Exit
from pbspy.model.values import Size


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


def test_without_one_limits_are_polled(bare_rig):
    bare_rig.private("config", f"$cgroup {bare_rig.work}")
    bare_rig.start_mom()
    assert bare_rig.hellos["n1"].limits == "polling"
    assert "cannot use the cgroup" in bare_rig.log()
