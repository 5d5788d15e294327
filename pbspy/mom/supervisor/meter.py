"""What a run has used on this node, and whether that is too much."""

import resource
import time

from pbspy.mom.supervisor.cgroup import Cgroup
from pbspy.mom.supervisor.plan import Used
from pbspy.mom.supervisor.processes import ProcessStat, Resident, descendants, proportional_memory, resident


class UsageMeter:
    def __init__(self, cgroup: Cgroup | None) -> None:
        self._cgroup = cgroup
        self._elapsed = 0.0
        self._running_since: float | None = None
        self._reaped_cpu = self._cpu = 0.0
        self._attached_cpu: dict[tuple[int, int], float] = {}
        self._mem = self._vmem = self._largest_process = 0  # as sampled; only these can end a job
        self._peak_with_files = 0  # the kernel's figure for the largest process, also between samples
        self._mapped_files = 0  # the most of that which a sample has found to be files
        self._unseen_mem = 0  # an estimate, for a run that no sample has caught

    @property
    def walltime(self) -> float:
        """Time spent suspended does not count."""
        return self._elapsed + (0 if self._running_since is None else time.monotonic() - self._running_since)

    def set_running(self, running: bool) -> None:
        self._elapsed = self.walltime
        self._running_since = time.monotonic() if running else None

    def count_reaped(self, usage: resource.struct_rusage) -> None:
        """The kernel's totals include what lived and peaked between two samples."""
        self._reaped_cpu += usage.ru_utime + usage.ru_stime
        self._cpu = max(self._cpu, self._reaped_cpu)
        # Until its exec a child is a copy of this process, so a lower peak says nothing about the job.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024:
            self._peak_with_files = max(self._peak_with_files, usage.ru_maxrss << 10)
        touched = (usage.ru_minflt + usage.ru_majflt) * resource.getpagesize()
        self._unseen_mem = max(self._unseen_mem, min(touched, usage.ru_maxrss << 10))

    def sample(self, members: list[ProcessStat], attached: set[tuple[int, int]]) -> None:
        outside = {p.pid: p for p in members if (p.pid, p.started) in attached}
        for root in outside.values():
            if root.parent not in outside:
                key = (root.pid, root.started)
                cpu = sum(p.cpu for p in descendants([root], members))
                self._attached_cpu[key] = max(self._attached_cpu.get(key, 0), cpu)
        self._cpu = max(self._cpu, self._reaped_cpu + sum(p.cpu for p in members if p.pid not in outside))
        self._vmem = max(self._vmem, sum(p.vmem for p in members))
        self._sample_memory({p.pid: resident(p.pid) for p in members}, has_attached=bool(outside))

    def _sample_memory(self, sizes: dict[int, Resident], *, has_attached: bool) -> None:
        for size in sizes.values():
            self._largest_process = max(self._largest_process, size.held)
            self._peak_with_files = max(self._peak_with_files, size.peak)
            self._mapped_files = max(self._mapped_files, size.files)
        if self._cgroup and self._cgroup.limits_memory:
            self._mem = max(self._mem, self._cgroup.memory)
            # What a process had before it was attached stays charged to its earlier cgroup.
            if not has_attached:
                return
        self._mem = max(self._mem, self._largest_process)
        if sum(size.held for size in sizes.values()) > self._mem:
            # Pages that forked workers share must count once. That figure is dear, so it is read last.
            self._mem = max(self._mem, _memory_of_all(sizes))

    def _peak_memory(self) -> int:
        brief = max(0, self._peak_with_files - self._mapped_files)
        if not (self._mem or brief):
            brief = self._unseen_mem
        if brief > self._mem and self._cgroup:
            brief = min(brief, self._cgroup.peak_with_cache or brief)
        return max(self._mem, brief)

    def used(self) -> Used:
        walltime = self.walltime
        mem = self._peak_memory()
        cpu = max(self._cpu + sum(self._attached_cpu.values()), self._cgroup.cpu if self._cgroup else 0)
        return Used(
            walltime=int(walltime),
            cput=round(cpu),
            mem=mem,
            vmem=max(self._vmem, mem),
            cpupercent=round(100 * cpu / max(walltime, 1)),
        )

    def exceeded(self, limits: dict[str, int]) -> tuple[str, str] | None:
        """The resource that is over its limit, and the words for it."""
        used = self.used()
        if self._cgroup and "mem" in limits and self._cgroup.out_of_memory:
            return "mem", f"mem exceeded limit {limits['mem'] >> 10}kb"
        if "walltime" in limits and self.walltime >= limits["walltime"]:
            return "walltime", f"walltime {used['walltime']} exceeded limit {limits['walltime']}"
        if used["cput"] > limits.get("cput", used["cput"]):
            return "cput", f"cput {used['cput']} exceeded limit {limits['cput']}"
        polled = {"mem": self._mem, "vmem": self._vmem, "pmem": self._largest_process}
        for name, size in polled.items():
            if size > limits.get(name, size):
                return name, f"{name} {size >> 10}kb exceeded limit {limits[name] >> 10}kb"
        return None


def _memory_of_all(sizes: dict[int, Resident]) -> int:
    anonymous = shared = 0
    for pid in sizes:
        # If it has just ended, the others are now charged with its shared pages.
        own, own_shared = proportional_memory(pid) or (resident(pid).anonymous, 0)
        anonymous += own
        shared += own_shared
    return anonymous + max(shared, *[size.shared for size in sizes.values()])
