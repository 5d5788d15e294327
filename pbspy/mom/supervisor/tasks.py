"""The processes that a run has on this node: starting them, reaping them, and their shared output."""

import os
import signal
from contextlib import suppress
from subprocess import SubprocessError

from pbspy.mom.supervisor import launch, output, processes
from pbspy.mom.supervisor.account import Account, spawn
from pbspy.mom.supervisor.cgroup import Cgroup
from pbspy.mom.supervisor.meter import Meter
from pbspy.mom.supervisor.pipes import Pipes
from pbspy.mom.supervisor.plan import CANNOT_EXECUTE, SCRIPT_TASK, SIGNALLED, Command, Plan
from pbspy.mom.supervisor.terminal import Terminal

_MAX_PUBLISHED = 16 << 20
_MAX_TERMINAL_BACKLOG = 1 << 20


def exit_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else SIGNALLED - code


class Tasks:
    def __init__(self, plan: Plan) -> None:
        self.cgroup = Cgroup(plan["cgroup"]) if plan["cgroup"] else None
        self.meter = Meter(self.cgroup)
        self.family = processes.Family()
        self.terminal: Terminal | Pipes | None = None
        self.statuses: dict[int, int | None] = {}  # by task; None while it runs
        self.news: list[int] = []  # tasks whose end the MOM has not been told of
        self._plan = plan
        self._streams: list[int] = []
        self._owner: Account | None = None
        self._running: dict[int, int] = {}  # tasks by pid
        self._attached: dict[int, processes.Process] = {}
        self._next_task = plan["first_task"]
        self._published: dict[tuple[int, str], str] = {}
        self._published_size = 0
        self._relayed: dict[tuple[str, int], int] = {}

    def open_output(self, owner: Account) -> None:
        plan, files = self._plan, self._plan["terms"]["files"]
        if plan["caller"]:
            kind = Pipes if plan["caller"].get("run") == "pipes" else Terminal
            self.terminal = kind(plan["caller"], plan["job_id"], owner)
            return
        self._owner = owner
        for stream in files["streams"]:
            self._streams.append(output.open_stream(owner, stream, plan["umask"], files["append"]))

    @property
    def has_output(self) -> bool:
        return bool(self.terminal or self._streams)

    @property
    def outputs(self) -> tuple[int, int]:
        if self.terminal:
            return self.terminal.outputs
        return self._streams[0], self._streams[-1]

    def write(self, stream: int, data: bytes) -> None:
        """Add to standard output (0) or standard error (1)."""
        if self.terminal:
            self.terminal.show(data, stream)
        elif self._streams and self._owner:
            # Quotas, set-id bits and the files of /proc go by who writes, not by who opened.
            with suppress(OSError), self._owner.acting():
                os.write(self.outputs[stream], data)

    def hang_up(self, status: int, logged_out: bool) -> None:
        if self.terminal:
            self.terminal.close(status, logged_out)
            self.terminal = None

    def close_output(self) -> None:
        while self._streams:
            with suppress(OSError):
                os.close(self._streams.pop())

    def start(self, task: int, command: Command, owner: Account, standard_input: int) -> int | None:
        """The new session's id. A program that cannot be executed makes a task that has failed."""
        door = self.cgroup.open_door() if self.cgroup else None
        controls_terminal = isinstance(self.terminal, Terminal) and task == SCRIPT_TASK
        restrict = launch.restrictions(self._plan["terms"]["limits"], door, controls_terminal)
        try:
            pid = spawn(command, owner, (standard_input, *self.outputs), self._plan["umask"], restrict)
        except (OSError, ValueError, SubprocessError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            self.write(1, os.fsencode(f"pbs_mom: cannot execute {command['program']}: {reason}\n"))
            self._ended(task, CANNOT_EXECUTE)
            return None
        finally:
            if door is not None:
                os.close(door)
        self._running[pid], self.statuses[task] = task, None
        return pid

    def new_number(self) -> int:
        self._next_task += self._plan["task_step"]
        return self._next_task - self._plan["task_step"]

    def reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self.meter.count_reaped(usage)
            if pid in self._running:
                self._ended(self._running.pop(pid), exit_status(status))

    def sample(self) -> list[processes.Process]:
        members = self.family.members()
        self.meter.sample(members, self.family.attached)
        living = {process.pid for process in members if not process.dead}
        for task in [task for task, process in self._attached.items() if process.pid not in living]:
            del self._attached[task]
            self._ended(task, 0)  # only its parent can know how
        return members

    def any_left(self) -> bool:
        """With nothing attached, the kernel knows without a search of /proc."""
        return self.reap() or (bool(self.family.attached) and any(not p.dead for p in self.sample()))

    def kill(self) -> None:
        members = self.sample()
        if self.cgroup:
            self.cgroup.kill()
        for process in members:
            processes.send(process, signal.SIGKILL)

    def _ended(self, task: int, status: int) -> None:
        self.statuses[task] = status
        self.news.append(task)

    # What follows answers the MOM's questions on behalf of TM. None means no.

    def attach(self, pid: int, owner: Account) -> int | None:
        process = processes.look_up(pid)
        if not process or pid == os.getpid() or processes.figure(pid, "status", b"Uid") != owner.uid:
            return None
        task = self.new_number()
        self._attached[task], self.statuses[task] = process, None
        if pid not in {member.pid for member in self.family.members()}:
            self.family.attach(process)
        return task

    def signal_task(self, task: int, number: int) -> bool | None:
        if task not in self.statuses or not 0 <= number < signal.NSIG:
            return None
        members = self.family.members()
        leaders = [pid for pid, running in self._running.items() if running == task]
        roots = [p for p in members if p.session in leaders]
        roots += [self._attached[task]] if task in self._attached else []
        for process in processes.descendants(roots, members):
            processes.send(process, number)
        return True

    def publish(self, task: int, name: str, data: str) -> bool | None:
        size = self._published_size + len(data) - len(self._published.get((task, name), ""))
        size += 0 if (task, name) in self._published else len(name) + 100
        if size > _MAX_PUBLISHED:
            return None
        self._published[task, name], self._published_size = data, size
        return True

    def published(self, task: int, name: str) -> str | None:
        return self._published.get((task, name))

    def relay(self, mom: str, stream: int, offset: int, data: str) -> int:
        """Add output from a sister unless it is here already. Returns the offset to go on from."""
        expected = self._relayed.get((mom, stream), 0)
        if offset == expected and not (self.terminal and self.terminal.backlog > _MAX_TERMINAL_BACKLOG):
            self.write(stream, data.encode("latin-1"))
            expected = self._relayed[mom, stream] = offset + len(data)
        return expected
