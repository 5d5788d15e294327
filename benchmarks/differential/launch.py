"""Two ways to run a PBS command: as an installed program, or as a fork that calls pbspy's entry point."""

import os
import pwd
import signal
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from pbspy.cli.pbs.qmgr import directive

SCRIPT = "true\n"
PATIENCE = 60


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Launch(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    folder: Path
    user: pwd.struct_passwd | None  # None is root


def executed(launch: Launch) -> Outcome:
    user = launch.user
    done = subprocess.run(
        launch.argv,
        input=SCRIPT,
        capture_output=True,
        text=True,
        errors="backslashreplace",
        env=launch.env,
        cwd=launch.folder,
        timeout=PATIENCE,
        **({"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}),
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def forked(launch: Launch) -> Outcome:
    """Starting Python, and building qmgr's parser, would be most of the run's cost."""
    command = import_module(f"pbspy.cli.pbs.{os.path.basename(launch.argv[0])}")
    directive.parse("list server comment")
    sys.stdout.flush()
    with (
        tempfile.TemporaryFile("w+") as script,
        tempfile.TemporaryFile("w+", errors="backslashreplace") as out,
        tempfile.TemporaryFile("w+", errors="backslashreplace") as err,
    ):
        script.write(SCRIPT)
        script.seek(0)
        pid = os.fork()
        if pid == 0:
            try:
                for number, file in enumerate((script, out, err)):
                    os.dup2(file.fileno(), number)
                _become(launch)
                command.main()
            finally:
                os._exit(os.EX_SOFTWARE)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        out.seek(0)
        err.seek(0)
        return Outcome(status, out.read(), err.read())


def _become(launch: Launch) -> None:
    signal.alarm(PATIENCE)
    sys.argv = launch.argv
    os.environ.clear()
    os.environ.update(launch.env)
    os.chdir(launch.folder)
    if launch.user:
        os.setgroups([])
        os.setgid(launch.user.pw_gid)
        os.setuid(launch.user.pw_uid)
