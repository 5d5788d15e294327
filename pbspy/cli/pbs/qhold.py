"""qhold: keep jobs from starting."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_job import for_each_job
from pbspy.cli.pbs.holds import parse_hold_options

MANUAL = """\
usage: qhold [-h types] job_id...
       qhold --help | --version

Keep jobs from starting. A running job goes on, and is held if it is queued again.

  -h TYPES  letters from u (user, the default), o (operator) and s (system)
"""


def qhold(command: Command) -> int:
    types, jobs = parse_hold_options(command)
    return for_each_job(command, jobs, lambda client, job_id: client.hold_job(job_id, types))


def main() -> None:
    run("qhold", MANUAL, qhold)
