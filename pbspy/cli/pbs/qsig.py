"""qsig: signal, suspend or resume running jobs."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_job import for_each_job
from pbspy.cli.lib.options import parse_options

MANUAL = """\
usage: qsig [-s signal] job_id...
       qsig --help | --version

Send a signal to all processes of running jobs.

  -s SIGNAL  a name or number (default SIGTERM), or suspend, resume, admin-suspend, admin-resume
"""


def qsig(command: Command) -> int:
    options, jobs = parse_options(command.argv, "s:")
    signal = dict(options).get("s", "SIGTERM")
    return for_each_job(command, jobs, lambda client, job_id: client.signal_job(job_id, signal))


def main() -> None:
    run("qsig", MANUAL, qsig)
