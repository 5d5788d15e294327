"""qenable: let queues accept jobs."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_queue import set_on_queues

MANUAL = """\
usage: qenable queue[@server]... | @server
       qenable --help | --version

Let queues accept jobs. @server means all its queues. For operators and managers.
"""


def qenable(command: Command) -> int:
    return set_on_queues(command, "enabled", True)


def main() -> None:
    run("qenable", MANUAL, qenable)
