"""Finding and signalling processes through /proc.

Some of its files make their reader wait for as long as a hung file system holds the process that they are
about. A supervisor that waits enforces no limit, so it reads those only of a process that is not held.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from pbspy import linux
from pbspy.mom.supervisor.plan import Progress, Survivor

_TICKS = os.sysconf("SC_CLK_TCK")
_PF_FORKNOEXEC = 0x40

KILL_PAUSE = 0.05
_LONGEST_KILL_PAUSE = 1.0
_UNKNOWN_START = -1


class ProcessStat(NamedTuple):
    pid: int
    started: int  # with the pid, this names one process for as long as the machine is up
    parent: int
    session: int
    dead: bool
    cpu: float  # its own, and that of the children that it has waited for
    vmem: int
    executed: bool  # or else it is still a copy of its parent


class Resident(NamedTuple):
    """The bytes of a process that are in memory."""

    anonymous: int
    shared: int  # in tmpfs, or System V's
    files: int  # mapped from a disk, so the kernel can take them back
    peak: int  # of all three together

    @property
    def held(self) -> int:
        return self.anonymous + self.shared


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


@cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id", "rb", buffering=0) as file:
        return file.read().decode().strip()


def _is_held(status: bytes) -> bool:
    return b"\nState:\tD" in status


def _has_held_thread(pid: int) -> bool:
    """That thread may have locked the memory map, and with it `smaps` and `environ`."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return False
    return any(_is_held(_read(pid, f"task/{thread}/status")) for thread in threads)


def look_up(pid: int) -> ProcessStat | None:
    status = _read(pid, "status")
    if _is_held(status) and _after(b"VmExe", status) == 0:
        # Between two programs it closes its files, and `stat` is locked meanwhile.
        parent, session = _after(b"PPid", status) or 0, _after(b"NSsid", status) or 0
        return ProcessStat(pid, _UNKNOWN_START, parent, session, False, 0, 0, True)
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    if not fields:
        return None
    # A process whose main thread has ended shows as a zombie while its other threads go on.
    dead = fields[0] == b"Z" and fields[17] == b"1"
    cpu = sum(map(int, fields[11:15])) / _TICKS
    parent, session, started, vmem = (int(fields[n]) for n in (1, 3, 19, 20))
    executed = not int(fields[6]) & _PF_FORKNOEXEC
    return ProcessStat(pid, started, parent, session, dead, cpu, vmem, executed)


def everyone() -> list[ProcessStat]:
    return [process for name in os.listdir("/proc") if name.isdecimal() and (process := look_up(int(name)))]


def living(pids: Iterable[int]) -> list[ProcessStat]:
    return [process for pid in sorted(pids) if (process := look_up(pid)) and not process.dead]


def _is_same(process: ProcessStat | None, started: int) -> bool:
    return process is not None and (
        process.started == started or _UNKNOWN_START in (process.started, started)
    )


def is_alive(pid: int, started: int) -> bool:
    return any(_is_same(process, started) for process in living([pid]))


def name_of(pid: int) -> str:
    """Its owner has chosen it, so only what is plain is kept."""
    return "".join(chr(byte) if 32 <= byte < 127 else "?" for byte in _read(pid, "comm").rstrip(b"\n"))


def figure(pid: int, name: str, label: bytes) -> int | None:
    """The first number after `label` in a file such as `status`."""
    return _after(label, _read(pid, name))


def _after(label: bytes, text: bytes) -> int | None:
    words = text.partition(b"\n" + label + b":")[2].split(None, 1)
    return int(words[0]) if words else None


def resident(pid: int) -> Resident:
    status = _read(pid, "status")
    labels = b"RssAnon", b"RssShmem", b"RssFile", b"VmHWM"
    return Resident(*[(_after(label, status) or 0) << 10 for label in labels])


def proportional_memory(pid: int) -> tuple[int, int] | None:
    """Its part of the anonymous and of the shared memory that it maps, if we may look.

    Linux 4.18 cannot tell the second, and gives 0.
    """
    if _has_held_thread(pid):
        return 0, 0  # it counts in a later sample
    totals = _read(pid, "smaps_rollup")
    if (anonymous := _after(b"Pss_Anon", totals)) is not None:
        return anonymous << 10, (_after(b"Pss_Shmem", totals) or 0) << 10
    mappings = _read(pid, "smaps").split(b"\nPss:")[1:]
    parts = [min(int(each.split(None, 1)[0]), _after(b"Anonymous", each) or 0) for each in mappings]
    return (sum(parts) << 10, 0) if parts else None


def send(process: ProcessStat, number: int) -> None:
    """Signal this very process, and never a later one that has its pid."""
    linux.send_signal(process.pid, number, lambda: _is_same(look_up(process.pid), process.started))


def tracer_of(pid: int) -> ProcessStat | None:
    """The debugger that is attached to it, unless that is root's."""
    thread = figure(pid, "status", b"TracerPid")
    if not thread or not figure(thread, "status", b"Uid"):
        return None
    return look_up(figure(thread, "status", b"Tgid") or thread)


def close_descriptors(except_for: Collection[int]) -> None:
    """A child that may block must not keep its supervisor's sockets open."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in except_for:
            with suppress(OSError):
                os.close(descriptor)


def descendants(roots: Iterable[ProcessStat], among: Collection[ProcessStat]) -> list[ProcessStat]:
    """The roots and everything below them, parents first."""
    children = defaultdict(list)
    for process in among:
        children[process.parent].append(process)
    found = {process.pid: process for process in roots}
    queue = list(found)
    for pid in queue:
        for child in children[pid]:
            if child.pid not in found:
                found[child.pid] = child
                queue.append(child.pid)
    return list(found.values())


class ProcessTree:
    """The processes below this supervisor, and those that `pbs_attach` has added."""

    def __init__(self) -> None:
        self.attached: set[tuple[int, int]] = set()
        self.writer_pid: int | None = None  # a child that works for the supervisor, and is none of the job's
        # A stranger never joins the tree, so it is read once. A reused pid has another inode.
        self._strangers: set[tuple[int, int]] = set()

    def attach(self, process: ProcessStat) -> None:
        self.attached.add((process.pid, process.started))
        self._strangers.clear()

    def members(self) -> list[ProcessStat]:
        with os.scandir("/proc") as entries:
            listed = {int(entry.name): entry.inode() for entry in entries if entry.name.isdecimal()}
        self._strangers &= listed.items()
        unknown = sorted(pid for pid, _ in listed.items() - self._strangers)
        seen = [process for pid in unknown if (process := look_up(pid))]
        me = os.getpid()
        inside = descendants((p for p in seen if p.parent == me and p.pid != self.writer_pid), seen)
        starts = dict(self.attached)
        outside = descendants((p for p in seen if p.pid in starts and _is_same(p, starts[p.pid])), seen)
        self.attached = {(p.pid, p.started) for p in outside}
        members = {process.pid: process for process in inside + outside}
        self._remember_strangers([p for p in seen if p.pid not in members], listed)
        return list(members.values())

    def _remember_strangers(self, others: list[ProcessStat], listed: dict[int, int]) -> None:
        # One whose parent ended during the scan may be ours after all, so only unbroken lines count.
        known = {0} | {pid for pid, _ in self._strangers}
        for process in descendants((p for p in others if p.parent in known), others):
            self._strangers.add((process.pid, listed[process.pid]))

    def signal(self, *numbers: int) -> None:
        members = self.members()
        for number in numbers:
            for process in members:
                send(process, number)

    def freeze(self) -> None:
        """Stop them all, and whatever they start meanwhile."""
        stopped: set[int] = set()
        while fresh := [process for process in self.members() if process.pid not in stopped]:
            for process in fresh:
                send(process, signal.SIGSTOP)
                stopped.add(process.pid)


def kill_until_gone(
    any_left: Callable[[], object],
    kill: Callable[[], list[ProcessStat]],
    pause: Callable[[float], object],
    patience: float,
    given_up: Iterable[Survivor],
) -> list[Survivor]:
    """Returns those that outlast `patience`. `kill` gives those that it found alive."""
    began = time.monotonic()
    hopeless = {pid for pid, _, _ in given_up}
    while any_left():
        left = kill()
        waited = time.monotonic() - began
        if left and (waited > patience or all(process.pid in hopeless for process in left)):
            return [(process.pid, process.started, name_of(process.pid)) for process in left]
        pause(min(max(KILL_PAUSE, waited / 10), _LONGEST_KILL_PAUSE))
    return []


def kill_survivors(variable: str, progress: Progress, patience: float) -> list[Survivor]:
    """End what is left of a run whose supervisor died. Its processes have `variable`, as NAME=value."""
    leader = None
    if "session_started" in progress and progress.get("boot") == boot_id():
        leader = progress["session"], progress["session_started"]
    find = partial(_survivors, os.fsencode(variable), leader)

    def kill() -> list[ProcessStat]:
        left = find()
        for process in left:
            send(process, signal.SIGKILL)
        return left

    return kill_until_gone(find, kill, time.sleep, patience, progress.get("unkillable", []))


def _survivors(mark: bytes, leader: tuple[int, int] | None) -> list[ProcessStat]:
    """The leader and whatever has the mark, with their sessions and children."""
    seen = everyone()
    sessions = {p.session for p in seen if (p.pid, p.started) == leader or _has_variable(p.pid, mark)}
    return [p for p in descendants((p for p in seen if p.session in sessions), seen) if not p.dead]


def _has_variable(pid: int, mark: bytes) -> bool:
    return not _has_held_thread(pid) and mark in _read(pid, "environ").split(b"\0")
