"""`server_dyn_res`: a program says how much of a resource, such as licences, is free.

No cycle waits for the program. Each goes by the last reading, less what has started since that
reading began; otherwise lesser jobs would take the nodes while the best one waited for its answer.
"""

import grp
import os
import pwd
import re
import select
import shlex
import signal
import stat
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pbspy.ifl.errors import BadValue
from pbspy.model.job import Job
from pbspy.model.resources import Resource, format_resource
from pbspy.model.values import Size, Value, amount
from pbspy.sched.api import Cluster, JobShape, Refusal, Setting, hookimpl

REFRESH = 15  # seconds between readings while a job waits
LONGEST_LINE = 4096
LONGEST_ALARM = 20 * 86400  # poll(2) takes milliseconds as an int


def _parse_line(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"\s*([^\s!]+)\s*!\s*(\S.*)", text)):
        raise ValueError('write a resource, "!" and a program, as in "licences !/usr/local/bin/count"')
    shlex.split(match[2])  # refuses an open quote
    return match[1], match[2]


PROGRAMS = Setting("server_dyn_res", _parse_line, ("", ""))


class Program:
    def __init__(self, command: str) -> None:
        self.command = command
        self._process: subprocess.Popen[bytes] | None = None

    def first_line(self, seconds: int) -> str:
        """Raises OSError to say why there is none."""
        self._check_owner()
        deadline = time.monotonic() + seconds
        with subprocess.Popen(
            ["/bin/sh", "-c", self.command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as self._process:
            assert self._process.stdout
            line = _read_line(self._process.stdout.fileno(), deadline)
            self._process.stdout.close()
            try:
                status = self._process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                self.kill()
                raise TimeoutError(f"was stopped after {seconds} s (server_dyn_res_alarm)") from None
        if not line:
            raise OSError(f"printed nothing, and exited with status {status}")
        return line

    def kill(self) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _check_owner(self) -> None:
        path = Path(shlex.split(self.command)[0])
        if not path.is_absolute():
            return
        if _others_can_change(path):
            raise PermissionError("is not run, because other users can change it")
        for folder in *path.parents, *path.resolve().parents:
            if _others_can_change(folder):
                raise PermissionError(f"is not run, because other users can change {folder}")


def _others_can_change(path: Path) -> bool:
    status = path.stat()
    # In a sticky folder, such as /tmp, only a file's owner can replace it.
    is_sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
    by_group = status.st_mode & stat.S_IWGRP and not _is_trusted_group(status.st_gid)
    is_writable = bool(by_group or status.st_mode & stat.S_IWOTH) and not is_sticky
    return is_writable or status.st_uid not in (0, os.geteuid())


def _is_trusted_group(gid: int) -> bool:
    """Root's, or the private group of the scheduler's user, whose folders a umask of 002 leaves writable."""
    with suppress(KeyError):
        group, user = grp.getgrgid(gid), pwd.getpwuid(os.geteuid()).pw_name
        return gid == 0 or {group.gr_name, *group.gr_mem} == {user}
    return False


def _read_line(pipe: int, deadline: float) -> str:
    data = b""
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    while b"\n" not in data and len(data) < LONGEST_LINE:
        ready = poll.poll(1000 * max(0, deadline - time.monotonic()))
        if not (ready and (more := os.read(pipe, LONGEST_LINE))):
            break
        data += more
    return data.partition(b"\n")[0].decode(errors="replace").strip()


@dataclass
class Gauge:
    program: Program
    value: Value | None = None
    expires: int = 0
    failure: str = ""
    started: int | float = 0  # all that jobs have ever been given
    started_before_reading: int | float = 0
    reading: bool = False
    due: bool = True  # at first too, so that a fault shows before any job has to wait for it
    rests_until: int = 0  # after it has hung

    def free(self) -> int | float:
        return max(0, amount(self.value) - (self.started - self.started_before_reading))


class DynamicResources:
    def __init__(self) -> None:
        self._gauges: dict[str, Gauge] = {}

    @hookimpl
    def settings(self) -> list[Setting[tuple[str, str]]]:
        return [PROGRAMS]

    @hookimpl
    def configured(self, cluster: Cluster) -> None:
        commands = dict(cluster.settings(PROGRAMS))
        for name, gauge in list(self._gauges.items()):
            if commands.get(name) != gauge.program.command:
                self._gauges.pop(name).program.kill()
                cluster.report(f"server_dyn_res {name}", None)
        for name, command in commands.items():
            self._gauges.setdefault(name, Gauge(Program(command)))

    @hookimpl
    def begin_cycle(self, cluster: Cluster) -> None:
        for name, gauge in self._gauges.items():
            resource = cluster.catalog.get(name)
            problem = gauge.failure if resource else f"there is no resource {name}"
            if problem:
                line = cluster.line_of(PROGRAMS, (name, gauge.program.command))
                problem = f"sched_config, line {line}: server_dyn_res: {problem}"
            cluster.report(f"server_dyn_res {name}", problem or None)
            wanted = any(name in shape.job.resources for shape in cluster.shapes)
            if not wanted or cluster.now > gauge.expires:
                gauge.value = None
            if resource and wanted:
                cluster.wake_at(cluster.now + REFRESH)
                if not cluster.following_up:
                    gauge.due = True
            # The upper bound is for a clock that has been set back.
            is_resting = (
                0 < gauge.rests_until - cluster.now <= cluster.scheduler.server_dyn_res_alarm + REFRESH
            )
            if resource and gauge.due and not gauge.reading and not is_resting:
                _start_reading(gauge, resource, cluster)

    @hookimpl
    def steady(self) -> bool:
        return not self._gauges

    @hookimpl
    def admit(self, shape: JobShape, cluster: Cluster) -> Refusal | None:
        for name, gauge in self._gauges.items():
            asked = shape.job.resources.get(name)
            if asked is None or name not in cluster.catalog:
                continue
            if lack := _lack(cluster.catalog[name], asked, gauge):
                reason = f"Insufficient amount of server resource: {name} ({lack})"
                culprit = gauge.failure or f"what {gauge.program.command} reports at present"
                return Refusal(
                    reason, never=_is_beyond_the_reading(cluster.catalog[name], asked, gauge), culprit=culprit
                )
        return None

    @hookimpl
    def job_started(self, job: Job) -> None:
        for name, gauge in self._gauges.items():
            gauge.started += amount(job.resources.get(name))

    @hookimpl
    def shutdown(self) -> None:
        for gauge in self._gauges.values():
            gauge.program.kill()


def _start_reading(gauge: Gauge, resource: Resource, cluster: Cluster) -> None:
    gauge.reading = True
    gauge.due = False
    started = gauge.started
    alarm = min(cluster.scheduler.server_dyn_res_alarm, LONGEST_ALARM)
    if alarm == 0:  # As in PBS, that switches the alarm off.
        alarm = LONGEST_ALARM
    expires = cluster.now + 2 * (alarm + REFRESH)
    rested = cluster.now + alarm + REFRESH

    def read() -> tuple[Value | None, str, int]:
        try:
            return resource.parse(gauge.program.first_line(alarm)), "", 0
        except TimeoutError as error:
            return None, f"{gauge.program.command}: {error}", rested
        except OSError as error:
            return None, f"{gauge.program.command}: {error.strerror or error}", 0
        except BadValue as error:
            return None, f"{gauge.program.command}: {error.hint[:200]}", 0

    def keep(result: tuple[Value | None, str, int]) -> None:
        gauge.value, gauge.failure, gauge.rests_until = result
        gauge.reading = False
        gauge.started_before_reading = started
        gauge.expires = expires

    cluster.in_background(read, keep)


def _is_beyond_the_reading(resource: Resource, asked: Value, gauge: Gauge) -> bool:
    """For a job that lacks it. PBS then says that the job can never run, though a later reading may do."""
    if gauge.value is None:
        return bool(gauge.failure)
    return not resource.numeric or amount(asked) > amount(gauge.value)


def _lack(resource: Resource, asked: Value, gauge: Gauge) -> str:
    """What stands in the job's way, if anything."""
    name = resource.name
    value = gauge.value
    if resource.numeric and not amount(asked):
        return ""
    request = format_resource(name, asked)
    if value is None and gauge.failure and resource.numeric:
        nothing = "0kb" if resource.type == "size" else "0"
        return f"R: {request} A: {nothing} T: {nothing}"
    if value is None and gauge.failure and asked is True:
        return "True != False"
    if value is None:
        return f"R: {request}, and " + ("server_dyn_res failed" if gauge.failure else "it is being read")
    if not resource.numeric:
        offered = set(value) if isinstance(value, tuple) else {value}
        matches = not offered.isdisjoint(asked if isinstance(asked, tuple) else [asked])
        return "" if matches else f"{request} != {format_resource(name, value)}"
    if amount(asked) <= gauge.free():
        return ""
    free: Value = min(gauge.free(), amount(value))  # A negative reading is shown as it is.
    if isinstance(value, Size):
        free = value if free == value.bytes else Size(int(gauge.free()), "kb")
    return f"R: {request} A: {format_resource(name, free)} T: {format_resource(name, value)}"
