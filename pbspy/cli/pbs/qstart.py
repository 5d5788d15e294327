"""qstart: let the jobs in queues start."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_queue import set_on_queues

MANUAL = """\
usage: qstart queue[@server]... | @server
       qstart --help | --version

Let the jobs in queues start. @server means all its queues. For operators and managers.
"""


def qstart(command: Command) -> int:
    return set_on_queues(command, "started", True)


def main() -> None:
    run("qstart", MANUAL, qstart)
