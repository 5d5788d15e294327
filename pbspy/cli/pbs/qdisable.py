"""qdisable: make queues refuse new jobs."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_queue import set_on_queues

MANUAL = """\
usage: qdisable queue[@server]... | @server
       qdisable --help | --version

Make queues refuse new jobs. @server means all its queues. For operators and managers.
"""


def qdisable(command: Command) -> int:
    return set_on_queues(command, "enabled", False)


def main() -> None:
    run("qdisable", MANUAL, qdisable)
