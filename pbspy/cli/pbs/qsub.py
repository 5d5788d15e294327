"""qsub: submit a job."""

from __future__ import annotations

import os
import sys

from pbspy.cli.lib.command import Command, Failure, run
from pbspy.cli.lib.options import UsageError
from pbspy.cli.submit.job_options import Origin
from pbspy.cli.submit.qsub_options import parse_words
from pbspy.cli.submit.submission import Submission, file_hints
from pbspy.cli.submit.submitter import prepare_job, report_refusal
from pbspy.ifl import Client, Outage, PbsError

MANUAL = """\
usage: qsub [options] [script [argument...] | - | -- program [argument...]]
       qsub --help | --version

Submit a job and print its id. Without a script or a program, read the script from
standard input. Options also count in #PBS lines above the script's first command.

  -l NAME=VALUE,...  resources, such as select=2:ncpus=4:mem=8gb,walltime=1:00:00
  -q QUEUE[@SERVER]  where to send the job
  -N NAME            the job's name
  -A ACCOUNT         the account to charge
  -P PROJECT         the job's project
  -J RANGE[%N]       an array, such as 1-100, 1-9:2 or 3,7,20-22; N run at once
  -I                 an interactive session; with -X, its windows open on your display
  -h                 submit the job held
  -a TIME            do not start before [[[[CC]YY]MM]DD]hhmm[.SS]
  -p PRIORITY        from -1024 to 1023
  -r y|n             whether the job may be run again
  -o PATH, -e PATH   where standard output and standard error go
  -j oe|eo|n         join both in the output (oe) or the error file (eo)
  -k [o][e][d]|n     keep these on the node; with d, write them straight to PATH
  -R [o][e]          remove these if the job succeeds
  -m [a][b][e][j]|n  mail on abort, begin and end; with j, for subjobs too
  -M ADDRESS,...     who gets the mail
  -v NAME[=VALUE],.. pass these variables
  -V                 pass the whole environment
  -S SHELL           the shell that starts the script
  -u USER            the user to run as
  -W NAME=VALUE,...  depend=afterok:ID, block=true, umask=022, group_list=GROUP,
                     stagein=, stageout=, sandbox=PRIVATE, or any other attribute
  -C PREFIX          what starts a directive, in place of #PBS
  -c WHEN            checkpoint interval; stored only
  -f                 submit in the foreground, as qsub always does
  -z                 do not print the id
  --dry-run          submit nothing; say whether and when the job would start, and
                     what would start it now; with --json, as JSON

From Torque:
  -t RANGE[%N]       the same as -J
  -d DIR, -w DIR     start in DIR; -w also makes it PBS_O_WORKDIR
  -F "ARGUMENTS"     arguments for the script
"""


def _advise(command: Command, job: Submission, origin: Origin) -> None:
    if command.wants_hints:
        command.hint("\n".join(job.hints + file_hints(job, origin)))
        command.server_hints()


def _submit_interactive(command: Command, client: Client, job: Submission, origin: Origin) -> int:
    from pbspy.cli.submit.interactive import Listener

    loopback = client.is_pbspy and command.conf.get("PBSPY_LISTEN", "").startswith("127.")
    listener = Listener(loopback, openpbs=not client.is_pbspy)
    if job.display:
        if not client.is_pbspy:
            raise Failure("-X needs a pbspy server; use that server's own qsub", 2)
        listener.forward_x11(job.display)
    job.variables |= listener.variables
    if not client.is_pbspy:
        # OpenPBS's MOM does not start the job without this, even if it is empty.
        job.variables["PBS_O_INTERACTIVE_ENCRYPT_METHOD"] = ""
    job_id = client.submit(job.attributes | {"interactive": str(listener.port)}, b"", job.queue)
    _advise(command, job, origin)

    def exists() -> bool:
        try:
            return client.knows_job(job_id, finished=False)
        except Outage:
            return True

    def delete() -> None:
        client.close()  # It may have been idle for longer than the server allows.
        client.delete_jobs([job_id])

    return listener.attend(job_id, exists, delete)


def _submit_batch(command: Command, client: Client, job: Submission, origin: Origin) -> int:
    def announce() -> None:
        if not job.quiet:
            # One write even under PYTHONUNBUFFERED, since parallel qsubs may share their output.
            print(f"{job_id}\n", end="", flush=True)
        _advise(command, job, origin)

    if not job.block:
        job_id = client.submit(job.attributes, job.script, job.queue)
        announce()
        return 0
    from pbspy.cli.submit.blocking import Waiter

    waiter = Waiter(client)
    job_id = client.submit(job.attributes | {"block": str(waiter.port)}, job.script, job.queue)
    return waiter.attend(command, job_id, announce)


def _without(option: str, argv: list[str]) -> list[str]:
    """Only where the word is an option: not as a value, nor as an argument of the script."""
    for at in [at for at, word in enumerate(argv) if word == option]:
        try:
            if not parse_words([word for word in argv[:at] if word not in ("--dry-run", "--json")])[1]:
                return argv[:at] + argv[at + 1 :]
        except UsageError:
            pass
    return argv


def _dry_run(command: Command, argv: list[str]) -> int:
    from pbspy.insight.why import dry_run

    rest = _without("--json", argv)
    job, origin = prepare_job(command, rest)
    attributes = job.attributes | ({"interactive": "1"} if job.interactive else {})
    try:
        status = dry_run(command.connect(job.server), attributes, job.script, job.queue, rest != argv)
    except PbsError as error:
        return report_refusal(command, job, error)
    command.hint("\n".join(job.hints + file_hints(job, origin)))
    return status


def qsub(command: Command) -> int:
    argv = _without("--dry-run", list(command.argv))
    if len(argv) < len(command.argv):
        return _dry_run(command, argv)
    job, origin = prepare_job(command, argv)
    if job.interactive and not (os.isatty(0) and os.isatty(1)):
        sys.stderr.write(
            "qsub:\tstandard input and output must be a terminal for\n\tinteractive job submission\n"
        )
        return 1
    submit = _submit_interactive if job.interactive else _submit_batch
    try:
        return submit(command, command.connect(job.server), job, origin)
    except PbsError as error:
        return report_refusal(command, job, error)


def main() -> None:
    run("qsub", MANUAL, qsub)
