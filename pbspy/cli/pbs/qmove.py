"""qmove: move jobs to another queue."""

from pbspy.cli.lib.command import Command, Failure, run
from pbspy.cli.lib.each_job import for_each_job
from pbspy.cli.lib.ids import split_destination
from pbspy.cli.lib.options import UsageError, parse_options

MANUAL = """\
usage: qmove queue[@server] job_id...
       qmove --help | --version

Move jobs that are not running to another queue.
"""


def qmove(command: Command) -> int:
    _, operands = parse_options(command.argv, "")
    if len(operands) < 2:
        raise UsageError
    destination, *jobs = operands
    if split_destination(destination) is None:
        raise Failure(f"illegally formed destination: {destination}", 2)
    return for_each_job(command, jobs, lambda client, job_id: client.move_job(job_id, destination))


def main() -> None:
    run("qmove", MANUAL, qmove)
