"""The command that starts a job, and the birth of each task's first process."""

import fcntl
import os
import resource
import shlex
import signal
import termios
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from pbspy import linux
from pbspy.mom.supervisor import private_folders, processes
from pbspy.mom.supervisor.account import JobOwner
from pbspy.mom.supervisor.cgroup import Cgroup
from pbspy.mom.supervisor.plan import CANNOT_EXECUTE, UNLIMITED, ExecCommand, RunPlan

_PER_PROCESS = {
    "file": resource.RLIMIT_FSIZE,
    "pcput": resource.RLIMIT_CPU,
    "pvmem": resource.RLIMIT_AS,
}


def environment(plan: RunPlan, owner: JobOwner, directory: str) -> dict[str, str]:
    variables = plan["environment"] | {
        "HOME": owner.home,
        "LOGNAME": owner.name,
        "USER": owner.name,
        "SHELL": plan["shell"] or owner.shell,
        "PBS_JOBDIR": directory,
    }
    variables.pop("PWD", None)
    return variables


def job_command(plan: RunPlan, variables: dict[str, str]) -> ExecCommand:
    if program := plan["executable"]:
        return ExecCommand(program=program, arguments=[program, *plan["arguments"]], environment=variables)
    shell = variables["SHELL"]
    return ExecCommand(program=shell, arguments=["-" + os.path.basename(shell)], environment=variables)


def shell_input(plan: RunPlan, shell: str) -> int:
    """A descriptor with the line that a login shell reads once it has run its profile.

    The script replaces the shell, so signals reach its traps and its exit status is the job's.
    The profile may have set PATH afresh, so the PBS commands are added here.
    """
    words = shlex.join([plan["script_path"], *plan["arguments"]])
    path = '"${PATH}":' + shlex.quote(plan["commands"])
    if shell.endswith("csh"):
        words = words.replace("!", "\\!").replace("\n", "\\\n")
        line = f"setenv PATH {path}; exec {words} < /dev/null\n"
    else:
        line = f"export PATH={path.replace('{PATH}', 'PATH', 1)}; exec {words} < /dev/null\n"
    descriptor = linux.memory_file("job")
    os.pwrite(descriptor, os.fsencode(line), 0)
    return descriptor


class TaskSetup(NamedTuple):
    """What a task's first process is given."""

    streams: tuple[int, int, int]
    folders: Sequence[str]  # it starts in the first that it can enter, or else where the supervisor is
    controls_terminal: bool
    cgroup: Cgroup | None
    namespace: int | None  # the descriptor of the one with the run's private folders


def fork_task(plan: RunPlan, command: ExecCommand, owner: JobOwner, setup: TaskSetup) -> int:
    """Start a session, or raise OSError if this node cannot. The caller reaps it.

    Entering a folder and executing a program can block for ever, so nobody waits for either. A program that
    cannot be executed makes a task that says so and exits with 254.
    """
    reading, writing = os.pipe()
    with open(reading, "rb") as complaints:
        try:
            with linux.children_face_oom_killer():
                pid = os.fork()
                if pid == 0:
                    _be_born(plan, command, owner, setup, writing)
        finally:
            os.close(writing)
        complaint = complaints.read()
    if complaint:
        os.waitpid(pid, 0)
        raise OSError(os.fsdecode(complaint))
    return pid


def _be_born(
    plan: RunPlan, command: ExecCommand, owner: JobOwner, setup: TaskSetup, complaints: int
) -> NoReturn:
    try:
        os.setsid()
        if setup.cgroup:
            setup.cgroup.adopt(0)
        if setup.namespace is not None:
            private_folders.enter(setup.namespace)
        for number, descriptor in enumerate(setup.streams):
            os.dup2(descriptor, number)
        # This ends the supervisor's wait. It comes first because the owner can stop a process of hers.
        processes.close_descriptors(except_for=(0, 1, 2, *setup.streams))
        complaints = 2
        # Closing flushes a file that is written in place, and its file system may hang.
        processes.close_descriptors(except_for=(0, 1, 2))
        _execute(plan, command, owner, setup)
    except BaseException as error:
        reason = getattr(error, "strerror", None) or repr(error)
        if complaints == 2:
            os.write(2, os.fsencode(f"pbs_mom: cannot execute {command['program']}: {reason}\n"))
        else:
            os.write(complaints, os.fsencode(f"cannot start a process: {reason}"))
    finally:
        os._exit(CANNOT_EXECUTE)


def _execute(plan: RunPlan, command: ExecCommand, owner: JobOwner, setup: TaskSetup) -> None:
    _set_ulimits(plan.get("ulimits", {}))
    owner.become()
    os.umask(plan["umask"])
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    if setup.controls_terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for folder in setup.folders:
        with suppress(OSError):
            os.chdir(folder)
            break
    _restrict(plan["terms"]["limits"])
    os.execvpe(command["program"], command["arguments"], command["environment"])


def _set_ulimits(ulimits: dict[str, tuple[int, int]]) -> None:
    for name, wanted in ulimits.items():
        kind = getattr(resource, f"RLIMIT_{name.upper()}")
        soft, hard = [resource.RLIM_INFINITY if each == UNLIMITED else each for each in wanted]
        try:
            resource.setrlimit(kind, (soft, hard))
        except ValueError:
            # Only root can raise a hard limit.
            most = resource.getrlimit(kind)[1]
            resource.setrlimit(kind, (most if wanted[0] == UNLIMITED else min(soft, most), most))


def _restrict(limits: dict[str, int]) -> None:
    if "nice" in limits:
        # An owner may lower a job's priority, but not raise it.
        with suppress(PermissionError):
            os.nice(max(-20, min(19, limits["nice"])))
    for name, kind in _PER_PROCESS.items():
        if name in limits:
            hard = resource.getrlimit(kind)[1]
            lowest = limits[name] if hard == resource.RLIM_INFINITY else min(limits[name], hard)
            resource.setrlimit(kind, (lowest, lowest))
