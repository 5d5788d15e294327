"""pbs_python: the Python that runs the site's hooks."""

import os
import sys

from pbspy.cli.lib.command import Command, run

MANUAL = """\
usage: pbs_python [Python's options] [script [argument...]]
       pbs_python --hook -i INPUT [-s DATA] [-o OUTPUT] [-r RESOURCEDEF] script
       pbs_python --help | --version

Run the Python that runs the hooks, with its packages, which include pbs_ifl and pbspy.
With --hook, run a hook on an event from a file, such as a hook with `debug` writes.
To try a hook on a made-up job, use `pbspy hook test`.
"""


def pbs_python(command: Command) -> int:
    arguments = list(command.argv)
    if arguments[:1] == ["--hook"]:
        arguments[:1] = "-P", "-m", "pbspy.tool.admin.hook_replay"
    os.execv(sys.executable, [sys.executable, *arguments])


def main() -> None:
    run("pbs_python", MANUAL, pbs_python)
