"""qrerun: stop running jobs and queue them again."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_job import for_each_job
from pbspy.cli.lib.options import UsageError, parse_options

MANUAL = """\
usage: qrerun [-W force] job_id...
       qrerun --help | --version

Stop running jobs and queue them again. For operators and managers.

  -W force  do not wait for the job's node
"""


def qrerun(command: Command) -> int:
    options, jobs = parse_options(command.argv, "W:")
    if any(value != "force" for _, value in options):
        raise UsageError(hint="-W takes only `force`")
    return for_each_job(command, jobs, lambda client, job_id: client.rerun_job(job_id, force=bool(options)))


def main() -> None:
    run("qrerun", MANUAL, qrerun)
