"""A run's control groups, in trees that have been delegated to the MOM.

Version 2 has one folder for a run, and version 1 has one in the tree of each controller. A file that this
kernel or tree lacks reads as zero; polling covers for it.
"""

import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pbspy.mom.supervisor import device_filter, processes
from pbspy.mom.supervisor.plan import Device, PlanTerms

_PERIOD = 100_000  # microseconds
# A job with ncpus=0 is meant to run beside the others, so it gets a little processor time.
_LEAST_QUOTA = _PERIOD // 5
_CHARGE_BATCH = 1 << 20  # the kernel counts memory in batches, which are smaller than this


def write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)


def read(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.read().strip()
    return ""


class Cgroup(ABC):
    def __init__(self, folders: Mapping[str, str]) -> None:
        """By controller. Several may have one folder."""
        self._folders = folders
        self._distinct = list(dict.fromkeys(folders.values()))

    def create(self, max_processes: int | None = None) -> None:
        self.remove()  # one that an earlier attempt has left would bring its counts and limits along
        for folder in self._distinct:
            os.makedirs(folder, 0o755, exist_ok=True)
        if max_processes is not None:
            self._set("pids.max", max_processes)

    def restrict(self, terms: PlanTerms) -> None:
        if "cpus" in terms:
            write(self._path("cpuset.mems"), terms["mems"])
            write(self._path("cpuset.cpus"), terms["cpus"])
        limits = terms["limits"]
        self._limit_cpu(max(limits["ncpus"] * _PERIOD, _LEAST_QUOTA) if "ncpus" in limits else None)
        swap = max(0, limits.get("vmem", 0) - limits["mem"]) if "mem" in limits else None
        self.limit_memory(limits.get("mem"), swap)

    def adopt(self, pid: int) -> None:
        """Move a process here with its threads, but not its children. 0 stands for the caller."""
        for folder in self._distinct:
            write(f"{folder}/cgroup.procs", pid)

    def pids(self) -> set[int]:
        return {int(word) for word in read(f"{self._distinct[0]}/cgroup.procs").split()} - {0}

    @property
    def is_full(self) -> bool:
        """The kernel holds only forks to `pids.max`, and not the processes that are moved here."""
        most = read(self._path("pids.max"))
        return most.isdecimal() and self._number("pids.current") >= int(most)

    def kill(self) -> None:
        """Before Linux 5.14 this has to be repeated until there are no `pids`."""
        with suppress(OSError):
            write(f"{self._distinct[0]}/cgroup.kill", 1)
            return
        with suppress(OSError):
            self._set("pids.max", 0)
        found = [process for pid in self.pids() if (process := processes.look_up(pid))]
        # A pid may have gone to a stranger before it was looked up.
        still_here = self.pids()
        for process in found:
            if process.pid in still_here:
                processes.send(process, signal.SIGKILL)

    def remove(self) -> None:
        for folder in self._distinct:
            with suppress(OSError):
                os.rmdir(folder)

    @abstractmethod
    def deny(self, devices: Sequence[Device]) -> None:
        """Nothing in the group can open these from now on."""

    @abstractmethod
    def limit_memory(self, most: int | None, swap: int | None) -> None:
        """In bytes. `swap` comes on top of `most`."""

    @abstractmethod
    def _limit_cpu(self, quota: int | None) -> None: ...

    @property
    @abstractmethod
    def limits_memory(self) -> bool: ...

    @property
    @abstractmethod
    def cpu(self) -> float: ...

    @property
    @abstractmethod
    def memory(self) -> int:
        """Without the page cache, which the kernel can take back."""

    @property
    @abstractmethod
    def peak_with_cache(self) -> int: ...

    @property
    @abstractmethod
    def oom_kills(self) -> int:
        """Also those for the whole node's lack of memory."""

    @property
    @abstractmethod
    def out_of_memory(self) -> bool:
        """The kernel has killed a process for this group's own limit."""

    def _path(self, name: str) -> str:
        """A file's name begins with its controller's. Empty if the run lacks that."""
        folder = self._folders.get(name.partition(".")[0])
        return f"{folder}/{name}" if folder else ""

    def _set(self, name: str, value: object) -> None:
        with suppress(FileNotFoundError):
            write(self._path(name), value)

    def _number(self, name: str) -> int:
        return int(read(self._path(name)) or 0)

    def _figures(self, name: str) -> dict[str, int]:
        rows = (line.split() for line in read(self._path(name)).splitlines())
        return {row[0]: int(row[1]) for row in rows}


class CgroupV2(Cgroup):
    def __init__(self, folder: str) -> None:
        super().__init__(dict.fromkeys(("cpu", "cpuset", "memory", "pids"), folder))

    def deny(self, devices: Sequence[Device]) -> None:
        device_filter.attach(self._distinct[0], devices)

    def limit_memory(self, most: int | None, swap: int | None) -> None:
        self._set("memory.max", "max" if most is None else most)
        self._set("memory.swap.max", "max" if swap is None else swap)

    def _limit_cpu(self, quota: int | None) -> None:
        self._set("cpu.max", f"{quota or 'max'} {_PERIOD}")

    @property
    def limits_memory(self) -> bool:
        return os.path.exists(self._path("memory.max"))

    @property
    def cpu(self) -> float:
        return self._figures("cpu.stat").get("usage_usec", 0) / 1e6

    @property
    def memory(self) -> int:
        figures = self._figures("memory.stat")
        return figures.get("anon", 0) + figures.get("shmem", 0)

    @property
    def peak_with_cache(self) -> int:
        return self._number("memory.peak")

    @property
    def oom_kills(self) -> int:
        return self._figures("memory.events").get("oom_kill", 0)

    @property
    def out_of_memory(self) -> bool:
        return self.oom_kills > 0 and self._figures("memory.events").get("oom", 0) > 0


class CgroupV1(Cgroup):
    def deny(self, devices: Sequence[Device]) -> None:
        for major, minor in devices:
            write(self._path("devices.deny"), f"c {major}:{minor} rwm")

    def limit_memory(self, most: int | None, swap: int | None) -> None:
        # The limit on memory and swap together may at no moment be the lower one.
        together = "memory.memsw.limit_in_bytes"
        self._set(together, -1)
        self._set("memory.limit_in_bytes", -1 if most is None else most)
        if most is not None and swap is not None:
            self._set(together, most + swap)
            if not swap and not os.path.exists(self._path(together)):
                self._set("memory.swappiness", 0)

    def _limit_cpu(self, quota: int | None) -> None:
        self._set("cpu.cfs_quota_us", quota or -1)  # a new group has our period

    @property
    def limits_memory(self) -> bool:
        return os.path.exists(self._path("memory.limit_in_bytes"))

    @property
    def cpu(self) -> float:
        return self._number("cpuacct.usage") / 1e9

    @property
    def memory(self) -> int:
        figures = self._figures("memory.stat")
        return figures.get("total_rss", 0) + figures.get("total_shmem", 0)

    @property
    def peak_with_cache(self) -> int:
        return self._number("memory.max_usage_in_bytes")

    @property
    def oom_kills(self) -> int:
        return self._figures("memory.oom_control").get("oom_kill", 0)

    @property
    def out_of_memory(self) -> bool:
        return self.oom_kills > 0 and any(
            0
            < self._number(f"{kind}.limit_in_bytes")
            <= self._number(f"{kind}.max_usage_in_bytes") + _CHARGE_BATCH
            for kind in ("memory", "memory.memsw")
        )


def cgroup_at(v2_folder: str, v1_folders: Mapping[str, str]) -> Cgroup | None:
    if v1_folders:
        return CgroupV1(v1_folders)
    return CgroupV2(v2_folder) if v2_folder else None
