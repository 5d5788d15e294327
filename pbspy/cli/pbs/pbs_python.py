"""pbs_python: the Python that runs the site's hooks."""

import os
import sys

from pbspy.cli.lib.command import Command, Failure, run

MANUAL = """\
usage: pbs_python [Python's options] [script [argument...]]
       pbs_python --help | --version

Run the Python that runs the hooks, with its packages, which include pbs_ifl and pbspy.
To try a hook without a cluster, use `pbspy hook test`.
"""


def pbs_python(command: Command) -> int:
    if list(command.argv[:1]) == ["--hook"]:
        raise Failure("--hook is not supported: try a hook with `pbspy hook test FILE`", 2)
    os.execv(sys.executable, [sys.executable, *command.argv])


def main() -> None:
    run("pbs_python", MANUAL, pbs_python)
