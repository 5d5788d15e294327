"""qorder: swap the places of two jobs."""

from pbspy.cli.lib.command import Command, Failure, run
from pbspy.cli.lib.each_job import report_for_job
from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.ifl import Outage, PbsError
from pbspy.ifl.hosts import same_host

MANUAL = """\
usage: qorder job_id job_id
       qorder --help | --version

Swap the places of two jobs that are not running, within a queue or between two.
"""


def qorder(command: Command) -> int:
    _, operands = parse_options(command.argv, "")
    if len(operands) != 2:
        raise UsageError
    first = command.job_id(operands[0])
    second = first and command.job_id(operands[1])
    if not first or not second:
        return 1
    if not same_host(first[1], second[1]):
        raise Failure("both jobs ids must specify the same server")
    try:
        command.connect(first[1]).order_jobs(first[0], second[0])
    except Outage:
        raise
    except PbsError as error:
        return report_for_job(command, error, f"{first[0]} or {second[0]}")
    return 0


def main() -> None:
    run("qorder", MANUAL, qorder, outage_status=1)
