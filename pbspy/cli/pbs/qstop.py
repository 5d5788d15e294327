"""qstop: keep the jobs in queues from starting."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_queue import set_on_queues

MANUAL = """\
usage: qstop queue[@server]... | @server
       qstop --help | --version

Keep the jobs in queues from starting. @server means all its queues. For operators and managers.
"""


def qstop(command: Command) -> int:
    return set_on_queues(command, "started", False)


def main() -> None:
    run("qstop", MANUAL, qstop)
