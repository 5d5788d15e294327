"""qmsg: write a line into the output of running jobs."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_job import for_each_job
from pbspy.cli.lib.options import parse_options
from pbspy.ifl.protocol import STREAM_ERROR, STREAM_OUTPUT

MANUAL = """\
usage: qmsg [-O] [-E] message job_id...
       qmsg --help | --version

Write a line into the output of running jobs.

  -E  to standard error (the default)
  -O  to standard output
"""


def qmsg(command: Command) -> int:
    options, operands = parse_options(command.argv, "EO")
    stream = sum({STREAM_OUTPUT if letter == "O" else STREAM_ERROR for letter, _ in options}) or STREAM_ERROR
    return for_each_job(
        command, operands[1:], lambda client, job: client.message_job(job, operands[0], stream)
    )


def main() -> None:
    run("qmsg", MANUAL, qmsg)
