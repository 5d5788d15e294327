"""qrun: start jobs at once."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_job import for_each_job, report_for_job
from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.ifl import Client, PbsError, errors

MANUAL = """\
usage: qrun [-a] [-H vnodes] job_id...
       qrun --help | --version

Start jobs now, whatever the scheduling policy. For operators and managers.

  -H VNODES  bypass the scheduler: (node1:ncpus=2)+(node2:ncpus=2), or - for the last place
  -a         do not wait for the outcome
"""


def qrun(command: Command) -> int:
    options, jobs = parse_options(command.argv, "aH:", status=1)
    if not jobs:
        raise UsageError(status=1)
    chosen = dict(options)
    where = chosen.get("H", "")

    def start(client: Client, job_id: str) -> None:
        client.run_job(job_id, where, wait="a" not in chosen)
        if "a" in chosen:
            # A server may drop a request that it has not read when the connection closes.
            client.status_server(["server_state"])

    def report(command: Command, error: PbsError, job_id: str) -> int:
        if error.code == errors.UNKNOWN_NODE:
            command.report(PbsError(error.code), where)
        else:
            report_for_job(command, error, job_id)
        return 2

    return for_each_job(command, jobs, start, report)


def main() -> None:
    run("qrun", MANUAL, qrun)
