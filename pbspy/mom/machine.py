"""What this machine has to offer."""

import os
from pathlib import Path

from pbspy.model.values import Resources, Size


def memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def kernel_limit(name: str, usual: int) -> int:
    """Such as "fs/nr_open". A sandbox may hide it."""
    try:
        return int(Path("/proc/sys", name).read_text())
    except OSError:
        return usual


def resources(gpus: int) -> Resources:
    found: Resources = {"arch": "linux", "mem": Size(memory(), "kb"), "ncpus": len(os.sched_getaffinity(0))}
    return found | ({"ngpus": gpus} if gpus else {})
