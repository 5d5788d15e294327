"""qrls: release holds."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_job import for_each_job
from pbspy.cli.pbs.holds import parse_hold_options

MANUAL = """\
usage: qrls [-h types] job_id...
       qrls --help | --version

Release holds. A job can start once it has none left.

  -h TYPES  letters from u (user, the default), o (operator) and s (system)
"""


def qrls(command: Command) -> int:
    types, jobs = parse_hold_options(command)
    return for_each_job(command, jobs, lambda client, job_id: client.release_job(job_id, types))


def main() -> None:
    run("qrls", MANUAL, qrls)
