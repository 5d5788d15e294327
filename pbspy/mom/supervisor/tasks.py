"""The processes that a run has on this node: starting them, reaping them, and their shared output."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress

from pbspy.mom.supervisor import launch, output, private_folders, processes, workspace
from pbspy.mom.supervisor.account import JobOwner
from pbspy.mom.supervisor.cgroup import cgroup_at
from pbspy.mom.supervisor.in_place_writer import InPlaceWriter
from pbspy.mom.supervisor.meter import UsageMeter
from pbspy.mom.supervisor.pipes import Pipes
from pbspy.mom.supervisor.plan import CANNOT_EXECUTE, SCRIPT_TASK, SIGNALLED, ExecCommand, RunPlan
from pbspy.mom.supervisor.terminal import Terminal

_MAX_PUBLISHED = 16 << 20
_MAX_TERMINAL_BACKLOG = 1 << 20
_RELAY_PATIENCE = 0.2


def exit_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else SIGNALLED - code


class Tasks:
    def __init__(self, plan: RunPlan) -> None:
        self.cgroup = cgroup_at(plan["cgroup"], plan.get("cgroup_v1", {}))
        self.meter = UsageMeter(self.cgroup)
        self.tree = processes.ProcessTree()
        self.in_place_writer = InPlaceWriter(self.tree)
        self.spools: dict[int, str] = {}  # the paths of the streams that are not written in place
        self.terminal: Terminal | Pipes | None = None
        self.statuses: dict[int, int | None] = {}  # by task; None while it runs
        self.news: list[int] = []  # tasks whose end the MOM has not been told of
        self.is_confined = False
        self._plan = plan
        self._namespace: int | None = None  # the descriptor of the one with the run's private folders
        self._streams: list[int] = []
        self._owner: JobOwner | None = None
        self._running: dict[int, int] = {}  # tasks by pid
        self._attached: dict[int, processes.ProcessStat] = {}
        self._next_task = plan["first_task"]
        self._published: dict[tuple[int, str], str] = {}
        self._published_size = 0
        self._relayed: dict[tuple[str, int], int] = {}

    def confine(self) -> None:
        """Make what every task is put into."""
        plan = self._plan
        if self.cgroup:
            self.cgroup.create(plan.get("max_processes"))
            self.cgroup.restrict(plan["terms"])
            if denied := plan.get("denied_devices"):
                self.cgroup.deny(denied)
        if stores := plan.get("private_folders"):
            self._namespace = private_folders.create(stores, plan["kept_in_sight"])
        self.is_confined = True

    def release(self) -> None:
        """Once no task is left."""
        if self._namespace is not None:
            os.close(self._namespace)
            self._namespace = None
        if self.cgroup:
            self.cgroup.remove()

    def open_output(self, owner: JobOwner) -> None:
        plan = self._plan
        files = self._plan["terms"]["files"]
        if plan["caller"]:
            kind = Pipes if plan["caller"].get("run") == "pipes" else Terminal
            self.terminal = kind(plan["caller"], plan["job_id"], owner)
            if isinstance(self.terminal, Terminal) and "x11_cookie" in plan["caller"]:
                self.terminal.open_display(plan["caller"]["x11_cookie"], plan["tmpdir"], owner)
            return
        self._owner = owner
        for stream in files["streams"]:
            descriptor = output.open_in_place(owner, stream, plan["umask"], files["append"])
            if descriptor is None:
                descriptor = output.open_spool(owner, stream, plan["umask"])
                self.spools[descriptor] = stream["spool"]
            self._streams.append(descriptor)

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
            if self.outputs[stream] not in self.spools:
                self.in_place_writer.write(self._owner, self.outputs[stream], data)
                return
            # As the owner, so that quotas hold.
            with suppress(OSError), self._owner.acting():
                os.write(self.outputs[stream], data)

    def hang_up(self, status: int, logged_out: bool) -> None:
        if self.terminal:
            self.terminal.close(status, logged_out)
            self.terminal = None

    def close_output(self) -> None:
        self.in_place_writer.close()
        self.spools.clear()
        while self._streams:
            with suppress(OSError):
                os.close(self._streams.pop())

    def start(
        self,
        task: int,
        command: ExecCommand,
        owner: JobOwner,
        standard_input: int,
        folders: Sequence[str] = (),
    ) -> int:
        """The new session's id. Raises OSError if this node cannot start a process."""
        if self.cgroup and self.cgroup.is_full:
            raise OSError("the job has as many processes on this node as $max_processes allows")
        controls_terminal = isinstance(self.terminal, Terminal) and task == SCRIPT_TASK
        if self._namespace is not None and not folders:
            folders = workspace.task_folders(self._plan, owner)  # entering it loses the working directory
        streams = standard_input, *self.outputs
        setup = launch.TaskSetup(streams, folders, controls_terminal, self.cgroup, self._namespace)
        pid = launch.fork_task(self._plan, command, owner, setup)
        self._running[pid] = task
        self.statuses[task] = None
        return pid

    def fail(self, task: int, reason: str) -> None:
        """For a task that could not be started."""
        self.write(1, os.fsencode(f"pbs_mom: {reason}\n"))
        self._ended(task, CANNOT_EXECUTE)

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

    def sample(self) -> list[processes.ProcessStat]:
        members = self.tree.members()
        # Until its exec, a task has the supervisor's memory.
        measured = [process for process in members if process.executed or process.pid not in self._running]
        self.meter.sample(measured, self.tree.attached)
        living = {process.pid for process in members if not process.dead}
        for task in [task for task, process in self._attached.items() if process.pid not in living]:
            del self._attached[task]
            self._ended(task, 0)  # only its parent can know how
        return members

    def any_left(self) -> bool:
        """With nothing attached, the kernel knows without a search of /proc."""
        has_children = self.reap()
        self.in_place_writer.go_on()
        if has_children or self.in_place_writer.busy or (self.cgroup and self.cgroup.pids()):
            return True
        return bool(self.tree.attached) and any(not p.dead for p in self.sample())

    def kill(self) -> list[processes.ProcessStat]:
        """Returns those that were alive."""
        members = self.sample()
        if self.cgroup:
            self.cgroup.kill()
        for process in members:
            processes.send(process, signal.SIGKILL)
        self.in_place_writer.give_up_if_stuck()
        pids = {process.pid for process in members} | (self.cgroup.pids() if self.cgroup else set())
        if self.tree.writer_pid is not None and self.in_place_writer.is_stuck:
            pids.add(self.tree.writer_pid)
        return processes.living(pids)

    def kill_tracers(self) -> None:
        """One that is outside the job, and stopped, holds a process beyond SIGKILL."""
        for process in self.tree.members():
            if tracer := processes.tracer_of(process.pid):
                processes.send(tracer, signal.SIGKILL)

    def adopt_login(self, pid: int, started: int) -> bool:
        """Unlike `attach`, it fails if the kernel will not move the process."""
        process = processes.look_up(pid)
        if not process or process.started != started or pid in (1, os.getpid()):
            return False
        if self.cgroup:
            try:
                self.cgroup.adopt(pid)
            except OSError:
                return False
        self.tree.attach(process)
        return True

    def _ended(self, task: int, status: int) -> None:
        self.statuses[task] = status
        self.news.append(task)

    # What follows answers the MOM's questions on behalf of TM. None means no.

    def attach(self, pid: int, owner: JobOwner) -> int | None:
        process = processes.look_up(pid)
        if not process or pid == os.getpid() or processes.figure(pid, "status", b"Uid") != owner.uid:
            return None
        for task, known in self._attached.items():
            if (known.pid, known.started) == (pid, process.started):
                return task  # so a job has no more tasks running than it has processes
        task = self.new_number()
        self._attached[task] = process
        self.statuses[task] = None
        if pid not in {member.pid for member in self.tree.members()}:
            self.tree.attach(process)
            self._adopt(process, owner)
        return task

    def _adopt(self, root: processes.ProcessStat, owner: JobOwner) -> None:
        """What the kernel will not move is still polled."""
        if self.cgroup:
            for process in processes.descendants([root], self.tree.members()):
                if processes.figure(process.pid, "status", b"Uid") == owner.uid:
                    with suppress(OSError):
                        self.cgroup.adopt(process.pid)

    def signal_task(self, task: int, number: int) -> bool | None:
        if task not in self.statuses or not 0 <= number < signal.NSIG:
            return None
        members = self.tree.members()
        leaders = [pid for pid, running in self._running.items() if running == task]
        roots = [p for p in members if p.session in leaders]
        roots += [self._attached[task]] if task in self._attached else []
        for process in processes.descendants(roots, members):
            processes.send(process, number)
        return True

    def publish(self, task: int, name: str, data: str) -> bool | None:
        size = self._published_size + len(data) - len(self._published.get((task, name), ""))
        if (task, name) not in self._published:
            size += len(name) + 100
        if size > _MAX_PUBLISHED:
            return None
        self._published[task, name] = data
        self._published_size = size
        return True

    def published(self, task: int, name: str) -> str | None:
        return self._published.get((task, name))

    def relay(self, mom: str, stream: int, offset: int, data: str) -> int:
        """Add output from a sister unless it is here already. Returns the offset to go on from."""
        expected = self._relayed.get((mom, stream), 0)
        is_behind = self.in_place_writer.busy or (
            self.terminal and self.terminal.backlog > _MAX_TERMINAL_BACKLOG
        )
        if offset == expected and not is_behind:
            self.write(stream, data.encode("latin-1"))
            expected = self._relayed[mom, stream] = offset + len(data)
            self.in_place_writer.wait(_RELAY_PATIENCE)
        # The sister asks again until its output is in the file.
        return offset if self.in_place_writer.busy else expected
