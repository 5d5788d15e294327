"""The directives, the file of `pbs_cgroups`, and what a node makes of them, with plain files for cgroups."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pbspy.model.values import Size
from pbspy.mom import machine
from pbspy.mom.config import read_config
from pbspy.mom.containment import cgroup_tree, ulimits
from pbspy.mom.containment.cgroups_hook import translate
from pbspy.mom.containment.node import Containment
from pbspy.mom.containment.settings import ContainmentSettings, settings_from
from pbspy.mom.supervisor.cgroup import CgroupV1


def directives(*lines):
    return [tuple(line.split(" ", 1)) for line in lines]


def reviewed(folder, *lines):
    containment = Containment(folder)
    containment.review(directives(*lines))
    return containment


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "cgroup.controllers").write_text("cpuset cpu memory pids\n")
    (tmp_path / "cpuset.cpus.effective").write_text(f"{min(os.sched_getaffinity(0))}\n")
    (tmp_path / "cpuset.mems.effective").write_text("0\n")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("$hyperthreads on", "one of included, idle, counted"),
        ("$reserved_cpus 0..3", "like 0-3,8"),
        ("$reserved_mem 100%", "write it like"),
        ("$reserved_mem ", "write it like"),
        ("$max_processes 0", "at least 1"),
        ("$ulimit files 5", "not one of as, core"),
        ("$ulimit nofile", "write it like"),
        ("$ulimit nofile unlimited 9", "above the hard one"),
        ("$ulimit stack big", "neither a size"),
    ],
)
def test_a_bad_value_is_explained(line, words):
    with pytest.raises(ValueError, match=words):
        settings_from(directives(line))


def test_ulimits_go_on_top_of_openpbss():
    asked = settings_from(directives("$ulimit STACK 8MB unlimited", "$ulimit nofile 100 unlimited"))
    limits = ulimits.in_force(asked.ulimits)
    most = int(Path("/proc/sys/fs/nr_open").read_text())
    assert (limits["stack"], limits["nofile"], limits["memlock"]) == ((8 << 20, -1), (100, most), (-1, -1))


def test_nothing_is_pinned_or_fenced_unless_asked(tree):
    containment = reviewed(tree, f"$cgroup {tree}", "$reserved_cpus 0")
    assert containment.enforcement.enforces == ("mem", "ncpus", "processes")
    assert containment.enforcement.ceilings == {}
    assert (tree / "cgroup.subtree_control").read_text() == "+cpu +memory +pids"
    assert containment.problems == ["$reserved_cpus is ignored: it needs $pin_cores"]


def test_what_is_set_aside_is_not_offered(tree):
    shutil.copytree(tree, tree / "jobs")
    (tree / "jobs/memory.max").touch()
    containment = reviewed(tree, f"$cgroup {tree}", "$pin_cores on", "$reserved_mem 1mb 50%", "$strict on")
    left = machine.memory() // 2 - (1 << 20)
    enforcement = containment.enforcement
    assert (enforcement.enforces[-1], enforcement.unfit, containment.problems) == ("cores", "", [])
    assert (enforcement.ceilings["ncpus"], enforcement.ceilings["mem"]) == (1, Size(left, "kb"))
    assert (containment.tree.v2, (tree / "jobs/memory.max").read_text()) == (f"{tree}/jobs", str(left))


@pytest.mark.parametrize(
    ("controllers", "line", "problem"),
    [
        (
            "cpu memory pids",
            "$pin_cores on",
            "jobs are not pinned, because its cgroup has no cpuset controller",
        ),
        (
            "cpu memory pids",
            "$reserved_mem 9pb",
            "no memory is reserved, because $reserved_mem would leave none",
        ),
        ("cpu memory pids", "$gpus GPU-1", "GPUs are not fenced: the device files of GPU-1 are not known"),
    ],
)
def test_a_shortfall_is_named_and_under_strict_makes_the_node_unfit(tree, controllers, line, problem):
    (tree / "cgroup.controllers").write_text(controllers)
    lines = f"$cgroup {tree}", "$fence_gpus on", line
    lenient = reviewed(tree, *lines)
    assert (lenient.problems, lenient.enforcement.unfit) == ([problem], "")
    assert reviewed(tree, *lines, "$strict on").enforcement.unfit == f"$strict is set, and {problem}"


@pytest.mark.parametrize(
    ("line", "is_unfit"), [("$Pin_cores ture", True), ("fence_gpus true", True), ("$prologalarm soon", False)]
)
def test_strict_does_not_put_up_with_a_mistyped_directive(tree, line, is_unfit):
    (tree / "mom_priv").mkdir()
    (tree / "mom_priv/config").write_text(f"$cgroup {tree}\n{line}\n$strict true\n")
    config, [problem] = read_config(tree)
    containment = Containment(tree)
    containment.review(config.containment, mistakes=config.containment_mistakes)
    assert containment.enforcement.unfit == (f"$strict is set, and {problem}" if is_unfit else "")


def test_a_cgroup_that_is_made_afresh_is_noticed(tree):
    containment = reviewed(tree, f"$cgroup {tree}", "$fence_gpus on")
    for enabled, is_lost in ("cpu memory pids\n", False), ("\n", True):
        (tree / "cgroup.subtree_control").write_text(enabled)
        assert containment.falls_short is is_lost


def test_strict_needs_the_usual_controllers(tree):
    (tree / "cgroup.controllers").write_text("cpu\n")
    assert reviewed(tree, f"$cgroup {tree}").problems == []
    assert (
        "no controller for memory, pids" in reviewed(tree, f"$cgroup {tree}", "$strict on").enforcement.unfit
    )


def test_version_1_is_found_in_the_mount_table():
    mounts = cgroup_tree.v1_mounts(
        "tmpfs /sys/fs/cgroup tmpfs ro,mode=755 0 0\n"
        "cgroup2 /sys/fs/cgroup/unified cgroup2 rw,nsdelegate 0 0\n"
        "cgroup /sys/fs/cgroup/systemd cgroup rw,xattr,name=systemd 0 0\n"
        "cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,nosuid,cpu,cpuacct 0 0\n"
        "cgroup /sys/fs/cgroup/rdma cgroup rw,rdma 0 0\n"
    )
    assert mounts.keys() == {"unified", "name=systemd", "cpu", "cpuacct"}
    for folder, within in [
        ("/sys/fs/cgroup/system.slice/a.service", Path("system.slice/a.service")),
        ("/sys/fs/cgroup/cpu,cpuacct/pbs", Path("pbs")),
        ("/sys/fs/cgroup/cpu,cpuacct", None),
        ("/elsewhere", None),
    ]:
        assert cgroup_tree.path_in_each_tree(Path(folder), mounts.values()) == within


def test_version_1_tells_a_jobs_own_lack_of_memory_from_the_nodes(tmp_path):
    group = CgroupV1({"memory": str(tmp_path)})
    (tmp_path / "memory.oom_control").write_text("oom_kill_disable 0\nunder_oom 0\noom_kill 1\n")
    (tmp_path / "memory.limit_in_bytes").write_text(f"{100 << 20}\n")
    for peak, is_own in (50 << 20, False), (100 << 20, True):
        (tmp_path / "memory.max_usage_in_bytes").write_text(f"{peak}\n")
        assert group.out_of_memory == is_own


def hook(content, host="n1", vntype=""):
    found, problems, mistakes = translate(json.dumps(content).encode(), host, vntype)
    assert list(mistakes) == [problem for problem in problems if "no effect" not in problem]
    return settings_from(found), problems


def test_the_hooks_settings_are_mapped_and_the_rest_is_named():
    sections = {
        "cpuacct": {"enabled": True},
        "cpuset": {
            "enabled": True,
            "exclude_cpus": [0, "8-9"],
            "mem_hardwall": True,
            "memory_spread_page": False,
        },
        "devices": {"enabled": True, "allow": ["b *:* rwm", ["nvidiactl", "rwm"]]},
        "memory": {"enabled": True, "default": "256MB", "reserve_amount": "1GB", "reserve_percent": "2"},
        "memsw": {"enabled": False, "manage_cgswap": True},
        "hugetlb": {"enabled": True},
    }
    top = {
        "cgroup_prefix": "pbs_jobs",
        "use_hyperthreads": True,
        "vnode_per_numa_node": True,
        "cgroup": sections,
    }
    settings, [problem] = hook(top)
    assert settings == ContainmentSettings(
        pin_cores=True,
        hyperthreads="counted",
        reserved_cpus=frozenset({0, 8, 9}),
        mem_fences=True,
        reserved_bytes=1 << 30,
        reserved_percent=2,
        fence_gpus=True,
    )
    assert problem.partition("no effect: ")[2].split(", ") == [
        "cgroup_prefix",
        "vnode_per_numa_node",
        "cgroup.cpuset.mem_hardwall",
        "cgroup.devices.allow",
        "cgroup.memory.default",
        "cgroup.hugetlb",
    ]


@pytest.mark.parametrize(
    ("top", "section", "is_pinned"),
    [
        ({"exclude_hosts": ["n[12]"]}, {"enabled": True}, False),
        ({"run_only_on_hosts": ["n2"]}, {"enabled": True}, False),
        ({"exclude_vntypes": ["no_cgroups"]}, {"enabled": True}, True),
        ({}, {"enabled": True, "exclude_vntypes": ["gpu*"]}, False),
        ({}, {"enabled": "vntype in: cpu, gpu*"}, True),
        ({}, {"enabled": "host not in: n1"}, False),
        ({}, {"include_hosts": ["n1"]}, True),
        ({}, {}, False),
    ],
)
def test_the_hook_applies_only_where_its_file_says(top, section, is_pinned):
    settings, problems = hook(top | {"cgroup": {"cpuset": section}}, "n1.example.org", "gpu4")
    assert (settings.pin_cores, problems) == (is_pinned, [])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ([], "it is not a JSON object"),
        ({"cgroup": {"cpuset": 3}}, "cgroup.cpuset is not a JSON object"),
        ({"enabled": "maybe"}, "enabled is neither true nor false"),
        ({"exclude_hosts": "n1"}, "exclude_hosts is not a list"),
        (
            {"cgroup": {"memory": {"enabled": True, "reserve_amount": None}}},
            "reserve_amount or reserve_percent",
        ),
    ],
)
def test_a_bad_file_of_the_hook_is_explained(content, words):
    settings, [problem] = hook(content)
    assert settings == ContainmentSettings() and words in problem


def test_the_hooks_file_may_have_a_byte_order_mark_or_be_missing():
    text = '\ufeff{\r\n"cgroup": {"devices": {"enabled": true, "allow": ["c *:* rwm"]}}}\r\n'
    assert translate(text.encode(), "n1", "") == ([("$fence_gpus", "true")], [], ())
    as_shipped = settings_from(translate(b"", "n1", "").directives)
    assert (as_shipped.pin_cores, as_shipped.hyperthreads, as_shipped.reserved_bytes) == (
        True,
        "idle",
        1 << 30,
    )
