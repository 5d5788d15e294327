"""This machine's cores and NUMA nodes, as sysfs shows them."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

SYSTEM = Path("/sys/devices/system")
_MOST_CPUS = 1 << 16

# What one of a node's `ncpus` is: a core with all its threads, a core's first thread, or any thread.
Hyperthreads = Literal["included", "idle", "counted"]


class Core(NamedTuple):
    numa: int
    threads: tuple[int, ...]


class Slot(NamedTuple):
    """One of the node's `ncpus`."""

    numa: int
    core: int  # its core's first thread
    cpus: tuple[int, ...]


def parse_list(text: str) -> frozenset[int]:
    """The kernel's notation, as in `0-3,8`."""
    numbers: set[int] = set()
    for part in text.replace(",", " ").split():
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part, re.ASCII)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < _MOST_CPUS:
            raise ValueError(f"{part[:40]!r} is not a cpu or a range of them; write it like 0-3,8")
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(numbers)


def format_list(numbers: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def read_cores(usable: Collection[int], system: Path = SYSTEM) -> list[Core]:
    """Each with those of its threads that are usable. A kernel without NUMA has only node 0."""
    numa_of = {cpu: numa for numa, folder in _nodes(system) for cpu in _list_in(folder / "cpulist")}
    cores = set()
    for cpu in usable:
        siblings = _list_in(system / f"cpu/cpu{cpu}/topology/thread_siblings_list") | {cpu}
        cores.add(Core(numa_of.get(cpu, 0), tuple(sorted(each for each in siblings if each in usable))))
    return sorted(cores)


def read_memory(system: Path = SYSTEM) -> dict[int, int]:
    """The bytes of each NUMA node."""
    totals = {
        numa: re.search(r"MemTotal: *(\d+)", _text(folder / "meminfo")) for numa, folder in _nodes(system)
    }
    return {numa: int(total[1]) << 10 for numa, total in totals.items() if total}


def slots_of(cores: Iterable[Core], hyperthreads: Hyperthreads, reserved: frozenset[int]) -> list[Slot]:
    """A reserved thread takes its whole core with it."""
    slots = []
    for numa, threads in cores:
        if not reserved.isdisjoint(threads):
            continue
        if hyperthreads == "counted":
            slots += [Slot(numa, threads[0], (thread,)) for thread in threads]
        else:
            slots.append(Slot(numa, threads[0], threads if hyperthreads == "included" else threads[:1]))
    return slots


def _nodes(system: Path) -> list[tuple[int, Path]]:
    return [(int(folder.name.removeprefix("node")), folder) for folder in system.glob("node/node[0-9]*")]


def _list_in(path: Path) -> frozenset[int]:
    return parse_list(_text(path))


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
