"""qalter: change jobs."""

import os

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.each_job import for_each_job
from pbspy.cli.lib.options import parse_options
from pbspy.cli.submit.job_options import LETTERS, Origin, translate
from pbspy.ifl import Client, PbsError, errors

MANUAL = """\
usage: qalter [options] job_id...
       qalter --help | --version

Change jobs. Either all of a job's changes are made, or none.

  -h TYPES           replace the holds: letters from u, o and s, or n for none
  -l NAME=VALUE,...  resources; those not named stay, and NAME= unsets one
  -W NAME=VALUE,...  depend=, max_run_subjobs= or any other attribute

-a, -A, -c, -e, -j, -k, -m, -M, -N, -o, -p, -P, -r, -R, -S and -u are as in `qsub --help`.
"""


def qalter(command: Command) -> int:
    options, jobs = parse_options(command.argv, LETTERS + "h:")
    origin = Origin(os.environ, command.conf if jobs else None)
    changes = dict(pair for letter, text in options for pair in translate(letter, text, origin))

    def alter(client: Client, job_id: str) -> None:
        try:
            client.alter_job(job_id, changes)
        except PbsError as error:
            if error.code == errors.UNKNOWN_ATTRIBUTE:  # PBS's line does not name it.
                raise PbsError(error.code, hint=error.text) from None
            raise

    return for_each_job(command, jobs, alter)


def main() -> None:
    run("qalter", MANUAL, qalter)
