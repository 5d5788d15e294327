"""What this machine has to offer."""

import logging
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from pbspy.model.values import Resources, Size

log = logging.getLogger(__name__)

_CGROUP_MOUNT = Path("/sys/fs/cgroup")


def resources(gpus: int) -> Resources:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    found: Resources = {"arch": "linux", "mem": Size(memory, "kb"), "ncpus": len(os.sched_getaffinity(0))}
    return found | ({"ngpus": gpus} if gpus else {})


def find_gpus() -> tuple[str, ...]:
    """By UUID, because CUDA and the driver do not number them alike."""
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout
    except FileNotFoundError:
        return ()
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("offering no GPUs: %s", error)
        return ()
    return tuple(word for word in listing.split() if word.startswith("GPU-"))


def _delegated_cgroup() -> Path | None:
    """Our own group, if systemd has marked it as ours to divide (`Delegate=yes`)."""
    with suppress(OSError):
        own = _CGROUP_MOUNT / Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
        groups = [own]
        if own.name == "daemon":
            groups.append(own.parent)
        for group in groups:
            if {"user.delegate", "trusted.delegate"} & set(os.listxattr(group)):
                # The kernel lets a group have either processes or limited children.
                (group / "daemon").mkdir(exist_ok=True)
                (group / "daemon/cgroup.procs").write_text("0")
                return group
    return None


def cgroup_root(configured: str) -> tuple[str, bool]:
    """The folder for the runs' groups, or "" if there is none, and whether it can limit memory."""
    root = Path(configured) if configured else _delegated_cgroup()
    if root is None:
        return "", False
    try:
        wanted = {"cpu", "memory"} & set((root / "cgroup.controllers").read_text().split())
        if wanted:
            (root / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in sorted(wanted)))
    except OSError as error:
        log.warning("cannot use the cgroup %s, so limits are polled: %s", root, error.strerror)
        return "", False
    return str(root), "memory" in wanted
