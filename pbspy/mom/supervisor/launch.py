"""The command that starts a job, and the limits that its processes are born with."""

import fcntl
import os
import resource
import shlex
import termios
from collections.abc import Callable
from contextlib import suppress

from pbspy.mom.supervisor.account import Account
from pbspy.mom.supervisor.plan import Command, Plan

_PER_PROCESS = {
    "file": resource.RLIMIT_FSIZE,
    "pcput": resource.RLIMIT_CPU,
    "pvmem": resource.RLIMIT_AS,
}


def environment(plan: Plan, owner: Account, directory: str) -> dict[str, str]:
    variables = plan["environment"] | {
        "HOME": owner.home,
        "LOGNAME": owner.name,
        "USER": owner.name,
        "SHELL": plan["shell"] or owner.shell,
        "PBS_JOBDIR": directory,
    }
    variables.pop("PWD", None)
    return variables


def job_command(plan: Plan, variables: dict[str, str]) -> Command:
    if program := plan["executable"]:
        return Command(program=program, arguments=[program, *plan["arguments"]], environment=variables)
    shell = variables["SHELL"]
    return Command(program=shell, arguments=["-" + os.path.basename(shell)], environment=variables)


def shell_input(plan: Plan, shell: str) -> int:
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
    descriptor = os.memfd_create("job")
    os.pwrite(descriptor, os.fsencode(line), 0)
    return descriptor


def restrictions(
    limits: dict[str, int], cgroup_door: int | None, terminal: bool
) -> Callable[[], None] | None:
    """What a new process does to itself, as the owner, before it executes anything."""
    ceilings = {kind: limits[name] for name, kind in _PER_PROCESS.items() if name in limits}
    if not ceilings and "nice" not in limits and cgroup_door is None and not terminal:
        return None

    def restrict() -> None:
        if cgroup_door is not None:
            os.write(cgroup_door, b"0")
        if terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if "nice" in limits:
            # An owner may lower a job's priority, but not raise it.
            with suppress(PermissionError):
                os.nice(max(-20, min(19, limits["nice"])))
        for kind, ceiling in ceilings.items():
            hard = resource.getrlimit(kind)[1]
            lowest = ceiling if hard == resource.RLIM_INFINITY else min(ceiling, hard)
            resource.setrlimit(kind, (lowest, lowest))

    return restrict
