"""What this node is asked to enforce, and how much of that it can. Features are probed, never versions."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from pbspy.model.node import Enforcement
from pbspy.model.values import Resources, Size
from pbspy.mom import machine
from pbspy.mom.containment import cgroup_tree, settings, topology, ulimits
from pbspy.mom.containment.cgroup_tree import CgroupTree
from pbspy.mom.containment.gpu_watch import GpuStock, GpuWatch
from pbspy.mom.containment.settings import ContainmentSettings, Directive
from pbspy.mom.containment.topology import Slot
from pbspy.mom.supervisor.plan import Device

log = logging.getLogger(__name__)

PRIVATE_FOLDERS = ("/tmp", "/dev/shm")
_CAP_SYS_ADMIN = 21
_CAP_SYS_RESOURCE = 24
_PROBED_DEVICE = (1, 3)
_BY_CONTROLLER = {"memory": "mem", "cpu": "ncpus", "pids": "processes"}


class Containment:
    """`review` replaces all that is found here. A run keeps what it was started with."""

    def __init__(self, private: Path) -> None:
        self.gpu_watch = GpuWatch(private / "gpu_count")
        self.settings = ContainmentSettings()
        self.tree: CgroupTree | None = None
        self.slots: list[Slot] = []  # none unless jobs are pinned
        self.numa_memory: dict[int, int] = {}  # of the NUMA nodes that jobs may use
        self.gpus = GpuStock()
        self.gpu_devices: dict[str, Device] | None = None  # by file, if they are fenced
        self.private_folders: tuple[str, ...] = ()
        self.ulimits: dict[str, tuple[int, int]] = {}
        self.max_processes = 0
        self.enforcement = Enforcement()
        self.problems: list[str] = []
        self._shortfalls: list[str] = []  # those of the problems that `$strict` does not put up with

    @property
    def falls_short(self) -> bool:
        return bool(self._shortfalls) or (self.tree is not None and not self.tree.is_intact)

    @property
    def has_gpus(self) -> bool:
        """Or has had. Any other node leaves the vendors' variables alone."""
        is_named = self.settings.gpus is not None
        return bool(self.settings.gpus if is_named else self.gpu_watch.most_cards)

    def review(
        self, directives: Sequence[Directive], remarks: Sequence[str] = (), mistakes: Sequence[str] = ()
    ) -> None:
        """`remarks` are further problems, of whatever the directives came from.

        `mistakes` say which directives could not be read, and are reported elsewhere.
        """
        self.settings = asked = settings.settings_from(directives)
        self._shortfalls = []
        self.tree = self._open_tree()
        memory_for_jobs = self._reserve_memory()
        self.slots = self._find_slots() if asked.pin_cores else []
        self.gpus = self.gpu_watch.stock(asked.gpus)
        self.gpu_devices = self._find_gpu_devices() if asked.fence_gpus else None
        self.private_folders = self._find_private_folders() if asked.private_tmp else ()
        self._set_process_limits()
        faults = [*mistakes, *self._shortfalls]
        self.enforcement = Enforcement(
            self._enforced(),
            self._ceilings(memory_for_jobs),
            self.gpus.fault and f"no GPU job can start, because {self.gpus.fault}",
            unfit=f"$strict is set, and {faults[0]}" if asked.strict and faults else "",
        )
        problems = [*self._shortfalls, *self._idle_directives(), *remarks]
        if self.has_gpus and self.gpus.fault:
            problems.insert(0, self.enforcement.gpu_fault)
        for problem in problems:
            if problem not in self.problems:
                log.warning("%s", problem)
        self.problems = problems

    def _open_tree(self) -> CgroupTree | None:
        asked = self.settings
        folder = Path(asked.cgroup) if asked.cgroup else cgroup_tree.delegated_folder()
        if folder is None:
            if asked.strict:
                self._shortfalls.append("the MOM has no cgroup; name one with $cgroup")
            return None
        extras = [name for name, on in (("cpuset", asked.pin_cores), ("devices", asked.fence_gpus)) if on]
        try:
            tree = cgroup_tree.open_tree(folder, extras)
        except OSError as error:
            complaint = f"cannot use the cgroup {folder}, so limits are polled: {error.strerror}"
            if asked.cgroup or asked.strict:
                self._shortfalls.append(complaint)
            else:
                log.warning("%s", complaint)  # the unit that the MOM was started from may be another's
            return None
        if asked.strict and (missing := _BY_CONTROLLER.keys() - tree.controllers):
            self._shortfalls.append(f"the cgroup {folder} has no controller for {', '.join(sorted(missing))}")
        return tree

    def _lacks(self, controller: str) -> str:
        if self.tree is None:
            return "the MOM has no cgroup; name one with $cgroup"
        return "" if controller in self.tree.controllers else f"its cgroup has no {controller} controller"

    def _reserve_memory(self) -> int | None:
        """What is left for jobs, if any is reserved."""
        asked = self.settings
        total = machine.memory()
        left = total - asked.reserved_bytes - int(total * asked.reserved_percent / 100)
        if left == total:
            return None
        if left <= 0:
            self._shortfalls.append("no memory is reserved, because $reserved_mem would leave none")
            return None
        if self.tree and "memory" in self.tree.controllers:
            try:
                self.tree = cgroup_tree.with_memory_limit(self.tree, left)
            except OSError as error:
                self._shortfalls.append(f"jobs are not kept out of the reserved memory: {error}")
        return left

    def _find_slots(self) -> list[Slot]:
        asked = self.settings
        if cause := self._lacks("cpuset"):
            self._shortfalls.append(f"jobs are not pinned, because {cause}")
            return []
        assert self.tree
        cores = topology.read_cores(self.tree.allowed("cpus") & os.sched_getaffinity(0))
        sizes = topology.read_memory()
        self.numa_memory = {numa: sizes.get(numa, 0) for numa in self.tree.allowed("mems")}
        if not (slots := topology.slots_of(cores, asked.hyperthreads, asked.reserved_cpus)):
            self._shortfalls.append("jobs are not pinned, because $reserved_cpus leaves no core")
        return slots

    def _find_gpu_devices(self) -> dict[str, Device] | None:
        gpus = (*self.gpu_watch.known, *self.gpus.offered)
        if not (gpus or self.gpu_watch.most_cards):
            return {}
        try:
            if not gpus:
                raise ValueError(self.gpus.fault or "none is found")
            if cause := self._lacks("devices"):
                raise ValueError(cause)
            if unknown := [gpu.name for gpu in gpus if not gpu.files]:
                raise ValueError(f"the device files of {unknown[0][:80]} are not known")
            self._probe_fence()
            # One that has vanished may have lost its files.
            needed = {path for gpu in self.gpus.offered for path in gpu.files}
            paths = {path for gpu in gpus for path in gpu.files if path in needed or os.path.exists(path)}
            numbers = {path: os.stat(path).st_rdev for path in paths}
        except (OSError, ValueError) as error:
            self._shortfalls.append(f"GPUs are not fenced: {error}")
            return None
        return {path: (os.major(number), os.minor(number)) for path, number in numbers.items()}

    def _probe_fence(self) -> None:
        assert self.tree
        probe = self.tree.below(f"probe.{os.getpid()}").group
        try:
            probe.create()
            probe.deny([_PROBED_DEVICE])
        except OSError as error:
            raise ValueError(f"the kernel does not let the MOM deny devices ({error.strerror})") from None
        finally:
            probe.remove()

    def _find_private_folders(self) -> tuple[str, ...]:
        if not _is_capable(_CAP_SYS_ADMIN):
            self._shortfalls.append("jobs have no private /tmp, because the MOM may not mount")
            return ()
        return tuple(os.path.realpath(folder) for folder in PRIVATE_FOLDERS if os.path.isdir(folder))

    def _set_process_limits(self) -> None:
        asked = self.settings
        self.ulimits = ulimits.in_force(asked.ulimits)
        if not _is_capable(_CAP_SYS_RESOURCE):
            for name in ulimits.beyond_reach({name: self.ulimits[name] for name in asked.ulimits}):
                self._shortfalls.append(
                    f"$ulimit {name} is above the MOM's own limit, which it may not raise"
                )
        kernels_most = min(
            machine.kernel_limit(f"kernel/{name}", 1 << 22) for name in ("pid_max", "threads-max")
        )
        self.max_processes = asked.max_processes or kernels_most // 4
        if asked.max_processes and (cause := self._lacks("pids")):
            self._shortfalls.append(f"$max_processes does not hold, because {cause}")

    def _idle_directives(self) -> list[str]:
        asked = self.settings
        given = {
            "$hyperthreads": asked.hyperthreads != ContainmentSettings().hyperthreads,
            "$reserved_cpus": asked.reserved_cpus,
            "$mem_fences": asked.mem_fences,
        }
        return [
            f"{name} is ignored: it needs $pin_cores" for name in given if given[name] and not asked.pin_cores
        ]

    def _enforced(self) -> tuple[str, ...]:
        words = [word for controller, word in _BY_CONTROLLER.items() if not self._lacks(controller)]
        further = {"cores": self.slots, "gpus": self.gpu_devices, "tmp": self.private_folders}
        return (*words, *[word for word, is_on in further.items() if is_on])

    def _ceilings(self, memory_for_jobs: int | None) -> Resources:
        ceilings: Resources = {}
        if self.slots:
            ceilings["ncpus"] = len(self.slots)
        if memory_for_jobs is not None:
            ceilings["mem"] = Size(memory_for_jobs >> 10 << 10, "kb")
        if self.has_gpus or self.gpus.fault:
            ceilings["ngpus"] = len(self.gpus.offered)
        return ceilings


def _is_capable(capability: int) -> bool:
    mask = Path("/proc/self/status").read_text().partition("\nCapEff:")[2].split()[0]
    return bool(int(mask, 16) >> capability & 1)
