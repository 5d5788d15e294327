"""qrun: start jobs at once."""

from pbspy.cli.command import Command, run
from pbspy.cli.options import UsageError, parse_options
from pbspy.ifl import PbsError, errors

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
    where, status = chosen.get("H", ""), 0
    for text in jobs:
        found = command.job_id(text)
        if found is None:
            status = 1
            continue
        job_id, server = found
        try:
            client = command.connect(server)
            client.run_job(job_id, where, wait="a" not in chosen)
            if "a" in chosen:
                # A server may drop a request that it has not read when the connection closes.
                client.status_server(["server_state"])
        except PbsError as error:
            if error.code == errors.UNKNOWN_NODE:
                command.report(PbsError(error.code), where)
            else:
                command.report(error, "" if error.code == errors.JOB_FINISHED else job_id)
            status = 2
    return status


def main() -> None:
    run("qrun", MANUAL, qrun)
