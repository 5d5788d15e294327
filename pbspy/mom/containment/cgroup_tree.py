"""The cgroups that the MOM may divide among its runs: finding them, and making them ready."""

import os
import subprocess
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pbspy.mom.containment import topology
from pbspy.mom.supervisor import cgroup

_TOP = Path("/sys/fs/cgroup")
_ALWAYS = ("pids", "memory", "cpu")
# Under version 1, systemd follows its units' processes in these, and would move any that it took for strays.
_TRACKING = ("unified", "name=systemd")
_SYSTEMCTL_PATIENCE = 10


class CgroupTree(NamedTuple):
    """One folder under version 2, or one for each controller under version 1."""

    v2: str
    v1: dict[str, str]
    controllers: frozenset[str]

    def below(self, name: str) -> "CgroupTree":
        v1 = {controller: f"{folder}/{name}" for controller, folder in self.v1.items()}
        return self._replace(v2=self.v2 and f"{self.v2}/{name}", v1=v1)

    @property
    def group(self) -> cgroup.Cgroup:
        return cgroup.CgroupV1(self.v1) if self.v1 else cgroup.CgroupV2(self.v2)

    @property
    def is_intact(self) -> bool:
        """systemd removes the group of a unit that ends, and makes it afresh with no controller enabled."""
        if self.v1:
            return all(os.path.isdir(folder) for folder in self.v1.values())
        enabled = cgroup.read(f"{self.v2}/cgroup.subtree_control").split()
        return os.path.isdir(self.v2) and self.controllers <= {*enabled, "devices"}

    def allowed(self, kind: str) -> frozenset[int]:
        """The "cpus" or "mems" that its cpusets may have."""
        path = (
            f"{self.v2}/cpuset.{kind}.effective"
            if self.v2
            else f"{self.v1['cpuset']}/cpuset.effective_{kind}"
        )
        return topology.parse_list(cgroup.read(path))


def open_tree(folder: Path, extras: Collection[str]) -> CgroupTree:
    """With whichever of the usual controllers and the `extras` it can have. Raises OSError if it is none."""
    if (folder / "cgroup.controllers").exists():
        return _open_v2(folder, {*_ALWAYS, *extras})
    mounts = v1_mounts(Path("/proc/self/mounts").read_text())
    within = path_in_each_tree(folder, mounts.values())
    existing = [name for name, mount in mounts.items() if within and (mount / within).is_dir()]
    if not (within and existing and mounts.keys() - set(_TRACKING)):
        raise FileNotFoundError(0, "there is no such cgroup")
    used = [name for name in _TRACKING if name in existing]
    used += [name for name in (*_ALWAYS, "cpuacct", *extras) if name in mounts]
    for name in used:
        for level in [*reversed(within.parents), within]:
            _make(mounts[name] / level)
    if not all(os.access(mounts[name] / within, os.W_OK) for name in used):
        raise PermissionError(0, "the MOM may not write there")
    return CgroupTree("", {name: str(mounts[name] / within) for name in used}, frozenset(used))


def with_memory_limit(tree: CgroupTree, most: int) -> CgroupTree:
    """A group for all runs together. The tree's own settings are systemd's."""
    inner = tree.below("jobs")
    for folder in inner.v1.values() or [inner.v2]:
        _make(Path(folder))
    inner.group.limit_memory(most, None)
    if inner.v2:
        _open_v2(Path(inner.v2), tree.controllers)
    return inner


def v1_mounts(table: str) -> dict[str, Path]:
    """By controller, from /proc/self/mounts. On a hybrid host, "unified" is the tree that has none."""
    mounts: dict[str, Path] = {}
    for line in table.splitlines():
        _, place, kind, options, *_ = line.split()
        names = {"cgroup": options.split(","), "cgroup2": ["unified"]}.get(kind, [])
        for name in set(names) & {*_TRACKING, *_ALWAYS, "cpuacct", "cpuset", "devices"}:
            mounts.setdefault(name, Path(place))
    return mounts


def path_in_each_tree(folder: Path, mounts: Collection[Path]) -> Path | None:
    """Under version 1, a folder is named either in one tree, or as it would be under version 2."""
    for top in *mounts, _TOP:
        if folder.is_relative_to(top):
            return folder.relative_to(top) if folder != top else None
    return None


@cache
def delegated_folder() -> Path | None:
    """Our own group, if systemd has given it to us to divide (`Delegate=yes`)."""
    with suppress(OSError, subprocess.SubprocessError):
        is_v2 = (_TOP / "cgroup.controllers").exists()
        mark = "0::/" if is_v2 else ":name=systemd:/"
        own = _TOP / Path("/proc/self/cgroup").read_text().partition(mark)[2].partition("\n")[0]
        group = own.parent if own.name == "daemon" else own
        if (is_v2 and {"user.delegate", "trusted.delegate"} & set(os.listxattr(group))) or _delegates(group):
            if is_v2:
                # The kernel lets a group have either processes or limited children.
                (group / "daemon").mkdir(exist_ok=True)
                (group / "daemon/cgroup.procs").write_text("0")
            return group
    return None


def _delegates(group: Path) -> bool:
    """systemd before 251 marks no group, so it has to be asked."""
    if group.suffix not in (".service", ".scope"):
        return False
    manager = "--user" if any(part.startswith("user@") for part in group.parent.parts) else "--system"
    question = ["systemctl", manager, "show", "--property=Delegate", "--", group.name]
    answer = subprocess.run(question, capture_output=True, timeout=_SYSTEMCTL_PATIENCE, check=False)
    return answer.stdout.strip() == b"Delegate=yes"


def _open_v2(folder: Path, wanted: Collection[str]) -> CgroupTree:
    def available(group: Path) -> set[str]:
        return set((group / "cgroup.controllers").read_text().split())

    if "cpuset" in wanted and "cpuset" not in available(folder) and folder.is_relative_to(_TOP):
        # systemd before 244 does not know this controller, and so neither delegates nor touches it.
        with suppress(OSError):
            for above in reversed(folder.relative_to(_TOP).parents):
                cgroup.write(f"{_TOP / above}/cgroup.subtree_control", "+cpuset")
    found = available(folder).intersection(wanted)
    if found:
        (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in sorted(found)))
    # Devices need no controller here.
    return CgroupTree(str(folder), {}, frozenset(found | {"devices"}.intersection(wanted)))


def _make(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    # In version 1 a new cpuset is empty, and can take neither processes nor children.
    for name in "cpuset.cpus", "cpuset.mems":
        if (folder / "cpuset.effective_cpus").exists() and not cgroup.read(f"{folder}/{name}"):
            cgroup.write(f"{folder}/{name}", cgroup.read(f"{folder.parent}/{name}"))
