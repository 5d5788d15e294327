"""What a run has used on this node, and whether that is too much."""

import resource
import time

from pbspy.mom.supervisor.cgroup import Cgroup
from pbspy.mom.supervisor.plan import Used
from pbspy.mom.supervisor.processes import ProcessStat, descendants, figure, look_up


class UsageMeter:
    def __init__(self, cgroup: Cgroup | None) -> None:
        self._cgroup = cgroup
        self._elapsed = 0.0
        self._running_since: float | None = None
        self._reaped_cpu = self._cpu = 0.0
        self._attached_cpu: dict[tuple[int, int], float] = {}
        self._mem = self._vmem = self._largest_process = 0
        self._unseen_mem = 0  # an estimate, for a run that no sample has caught; no limit goes by it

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
            self._largest_process = max(self._largest_process, usage.ru_maxrss << 10)
            self._mem = max(self._mem, self._largest_process)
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
        peaks = [(figure(p.pid, "status", b"VmHWM") or 0) << 10 for p in members]
        self._largest_process = max([self._largest_process, *peaks])
        self._mem = max(self._mem, self._largest_process)
        if self._cgroup and self._cgroup.limits_memory:
            self._mem = max(self._mem, self._cgroup.memory)
        elif sum(p.mem for p in members) > self._mem:
            # Pages that forked workers share must count once. That figure is dear, so it is read last.
            self._mem = max(self._mem, sum(map(_proportional_memory, members)))

    def used(self) -> Used:
        walltime = self.walltime
        mem = self._mem or self._unseen_mem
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


def _proportional_memory(process: ProcessStat) -> int:
    if (kilobytes := figure(process.pid, "smaps_rollup", b"Pss")) is not None:
        return kilobytes << 10
    # Either we may not look, or it has just ended and the others are now charged with its shared pages.
    still = look_up(process.pid)
    return still.mem if still else 0
