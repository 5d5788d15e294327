"""`pbspy run -- COMMAND`: an interactive job that behaves like the command itself."""

import json
import os
import signal
import sys
from contextlib import suppress

from pbspy.cli.lib.command import Command, Failure, execute
from pbspy.cli.lib.options import UsageError
from pbspy.cli.submit.interactive import InteractiveSession, Listener, as_exit_code
from pbspy.cli.submit.job_options import MAX_NAME, is_name_character
from pbspy.cli.submit.qsub_options import parse_words
from pbspy.cli.submit.submitter import prepare_job, report_refusal
from pbspy.ifl import Client, Outage, PbsError
from pbspy.ifl.calls.insight import SUMMARY, AboutJob
from pbspy.insight.server import answer_to
from pbspy.insight.streams import join_streams
from pbspy.insight.text import printable

MANUAL = """\
usage: pbspy run [--json] [options of qsub] [--] COMMAND [ARGUMENT...]

Run a command as a job, in this folder and with this environment. Its input and output
are this command's, and so is its exit code. It gets a terminal if standard input,
output and error are all one.

  --json   end with a line of JSON on standard error: job, exit_status and exit_code
"""
LOST = 255
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NOT_FOR_RUN = "oejkRzFCSJt"


class _Interrupted(BaseException):
    """Its argument is the signal."""


def _interrupt(number: int, _: object) -> None:
    raise _Interrupted(number)


def main(argv: list[str]) -> int:
    return execute(Command("pbspy run", argv), MANUAL, _run)


def _arguments(argv: list[str]) -> list[str]:
    """As qsub would take them."""
    settings, operands = parse_words(argv)
    program = operands[1:] if operands[:1] == ["--"] else operands
    if not program:
        raise UsageError("name a command to run")
    for setting in settings:
        if setting.letter == "X":
            raise UsageError("-X needs a session; use qsub -I -X")
        if setting.letter in _NOT_FOR_RUN:
            raise UsageError(f"-{setting.letter} is for batch jobs; use qsub")
    name = "".join(c if is_name_character(c) else "_" for c in os.path.basename(program[0])[:MAX_NAME])
    return ["-I", "-V", "-d", ".", "-N", name or "run", *argv[: len(argv) - len(operands)], "--", *program]


def _run(command: Command) -> int:
    as_json = list(command.argv[:1]) == ["--json"]
    job, _ = prepare_job(command, _arguments(list(command.argv[as_json:])))
    client = command.connect(job.server)
    if not client.is_pbspy:
        raise Failure(f"server {client.server} is not pbspy")
    on_terminal = all(map(os.isatty, range(3)))
    listener = Listener(loopback=command.conf.get("PBSPY_LISTEN", "").startswith("127."))
    job.variables |= listener.variables | {"PBSPY_RUN": "terminal" if on_terminal else "pipes"}
    try:
        job_id = client.submit(job.attributes | {"interactive": str(listener.port)}, b"", job.queue)
    except PbsError as error:
        return report_refusal(command, job, error)
    status, code = _attend(command, client, listener, job_id, on_terminal)
    if as_json:
        print(json.dumps({"job": job_id, "exit_status": status, "exit_code": code}), file=sys.stderr)
    return code


def _attend(
    command: Command, client: Client, listener: Listener, job_id: str, on_terminal: bool
) -> tuple[int | None, int]:
    """The job's exit status, if it has one, and ours."""
    try:
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup must keep its promise
                signal.signal(number, _interrupt)
        command.server_hints()
        session = listener.await_node(job_id, _Queued(command, client, job_id))
        status = _join(session, on_terminal) if session else None
    except (_Interrupted, BrokenPipeError) as cause:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        client.close()
        client.delete_jobs([job_id])
        return None, 128 + (signal.SIGPIPE if isinstance(cause, BrokenPipeError) else int(cause.args[0]))
    if status is not None:
        return status, as_exit_code(status)
    what = "lost the connection to" if session else "gave up on"
    command.error(printable(f"{what} job {job_id}{_last_words(client, job_id)}"))
    return None, LOST


def _join(session: InteractiveSession, on_terminal: bool) -> int | None:
    if not on_terminal:
        return join_streams(session.node)
    session.run()
    return session.status


def _last_words(client: Client, job_id: str) -> str:
    client.close()
    with suppress(PbsError):
        row = answer_to(client, SUMMARY, AboutJob(job=job_id))
        if row["outcome"]:
            return f": {row['comment'] or row['outcome']}"
    return ""


class _Queued:
    """Whether the job is still worth waiting for. This is first asked once it has waited a moment."""

    def __init__(self, command: Command, client: Client, job_id: str) -> None:
        self._command = command
        self._client = client
        self._job_id = job_id
        self._told = False

    def __call__(self) -> bool:
        try:
            known = self._client.knows_job(self._job_id, finished=False)
        except Outage:
            return True
        if known and not self._told:
            self._told = True
            self._command.hint(f"waiting for job {self._job_id}; `pbspy why {self._job_id}` says why")
        return known
