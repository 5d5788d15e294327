"""The programs that a supervisor runs beside the job: prologue and epilogue, and those that copy files."""

import os
import signal
import time

from pbspy import linux
from pbspy.mom.supervisor import private_folders, workspace
from pbspy.mom.supervisor.account import PLAIN_PATH, JobOwner, spawn
from pbspy.mom.supervisor.plan import ExecCommand
from pbspy.mom.supervisor.staging import FileCopier
from pbspy.mom.supervisor.tasks import exit_status
from pbspy.mom.supervisor.watch import RunWatch

_MAX_COMPLAINT = 300


class SidePrograms:
    def __init__(self, watch: RunWatch) -> None:
        self._watch = watch
        self._plan = watch.plan
        self._progress = watch.progress

    def prologue(self) -> int | None:
        """Its status, or None if it was killed."""
        return self._site_script(self._plan["prologue"])

    def epilogue(self) -> None:
        progress = self._progress
        used = progress.get("used") or self._watch.tasks.meter.used()
        program, job, user, group, name, limits, queue, account = self._plan["epilogue"]
        spent = f"cpupercent={used['cpupercent']},cput={_clock(used['cput'])},mem={used['mem'] >> 10}kb"
        spent += f",vmem={used['vmem'] >> 10}kb,walltime={_clock(used['walltime'])}"
        session = str(progress.get("session", 0))
        status = str(progress["status"])
        self._site_script([program, job, user, group, name, session, limits, spent, queue, account, status])

    def copier(self, owner: JobOwner) -> FileCopier:
        files = self._plan["terms"]["files"]
        if "status" in self._progress and not self._progress.get("prepared"):
            files = files | {"stagein": [], "stageout": []}
        directory = workspace.job_directory(self._plan, owner)
        folders = self._progress.get("stagein_folders", [])
        return FileCopier(owner, files, directory, lambda command: self._tool(owner, command), folders)

    def remove_private_folders(self) -> None:
        if stores := self._plan.get("private_folders"):
            arguments = private_folders.removal(stores.values())
            self._tool(None, ExecCommand(program="rm", arguments=arguments, environment={"PATH": PLAIN_PATH}))

    def _site_script(self, arguments: list[str]) -> int | None:
        """With the MOM's rights and nothing of the job's environment."""
        tasks = self._watch.tasks
        environment = {"PATH": f"{PLAIN_PATH}:/usr/sbin:/sbin:{self._plan['commands']}"}
        for name in "PBS_CONF_FILE", "PBS_JOBID", "PBS_NODEFILE", "TMPDIR":
            environment[name] = self._plan["environment"][name]
        command = ExecCommand(program=arguments[0], arguments=arguments, environment=environment)
        os.chdir(os.path.dirname(arguments[0]))
        with open(os.devnull, "r+b", buffering=0) as nothing:
            outputs = tasks.outputs if tasks.has_output else (nothing.fileno(),) * 2
            pid = spawn(command, None, (nothing.fileno(), *outputs), 0o022)
        return self._wait_for(pid, self._plan["script_timeout"])

    def _tool(self, owner: JobOwner | None, command: ExecCommand) -> str:
        os.chdir("/")
        with open(linux.memory_file("complaint"), "r+b", buffering=0) as said, open(os.devnull) as nothing:
            try:
                pid = spawn(command, owner, (nothing.fileno(), said.fileno(), said.fileno()))
            except OSError as error:
                return f"cannot execute {command['program']}: {error.strerror}"
            limit = self._plan.get("copy_timeout", float("inf"))
            began = time.monotonic()
            status = self._wait_for(pid, limit)
            if status is None and time.monotonic() >= began + limit:
                return f"{command['program']} took over {limit} s, the node's $stagealarm"
            words = os.pread(said.fileno(), _MAX_COMPLAINT, 0).decode(errors="replace").split()
        return "" if status == 0 else " ".join(words) or f"{command['program']} failed"

    def _wait_for(self, pid: int, seconds: float) -> int | None:
        """A status, or None if the program was killed for taking too long or because the run was stopped."""
        watch = self._watch
        deadline = time.monotonic() + seconds
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            cancelled = watch.stopping and "status" not in self._progress and not watch.forgotten
            if cancelled or time.monotonic() >= deadline:
                os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                return None
            watch.pause(deadline - time.monotonic())
        return exit_status(ended[1])


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
