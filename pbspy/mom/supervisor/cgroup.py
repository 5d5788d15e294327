"""A run's control group (version 2), in a tree that has been delegated to the MOM."""

import os
from contextlib import suppress

_PERIOD = 100_000  # microseconds
# A job with ncpus=0 is meant to run beside the others, so it gets a little processor time.
_LEAST_QUOTA = _PERIOD // 5


class Cgroup:
    """A file that this kernel or tree lacks reads as zero; polling covers for it."""

    def __init__(self, path: str) -> None:
        self._path = path

    def create(self) -> None:
        os.makedirs(self._path, 0o755, exist_ok=True)

    @property
    def limits_memory(self) -> bool:
        return os.path.exists(f"{self._path}/memory.max")

    def restrict(self, limits: dict[str, int]) -> None:
        settings = {"memory.max": "max", "memory.swap.max": "max", "cpu.max": f"max {_PERIOD}"}
        if "mem" in limits:
            settings["memory.max"] = str(limits["mem"])
            settings["memory.swap.max"] = str(max(0, limits.get("vmem", 0) - limits["mem"]))
        if "ncpus" in limits:
            settings["cpu.max"] = f"{max(limits['ncpus'] * _PERIOD, _LEAST_QUOTA)} {_PERIOD}"
        for name, value in settings.items():
            with suppress(FileNotFoundError):
                self._write(name, value)

    def join(self) -> None:
        """Move the calling process here."""
        self._write("cgroup.procs", 0)

    @property
    def cpu(self) -> float:
        return self._figure("cpu.stat", "usage_usec") / 1e6

    @property
    def memory(self) -> int:
        """Without the page cache, which `memory.peak` would charge to any job that reads a large file."""
        return self._figure("memory.stat", "anon") + self._figure("memory.stat", "shmem")

    @property
    def out_of_memory(self) -> bool:
        return self._figure("memory.events", "oom") > 0 and self._figure("memory.events", "oom_kill") > 0

    def kill(self) -> None:
        with suppress(OSError):
            self._write("cgroup.kill", 1)

    def remove(self) -> None:
        with suppress(OSError):
            os.rmdir(self._path)

    def _write(self, name: str, value: object) -> None:
        descriptor = os.open(f"{self._path}/{name}", os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, str(value).encode())
        finally:
            os.close(descriptor)

    def _figure(self, name: str, key: str) -> int:
        with suppress(OSError), open(f"{self._path}/{name}") as file:
            return int(dict(line.split() for line in file).get(key, 0))
        return 0
