"""What qsub and `pbspy run` share: a job from this process's command line, and the server's refusal of it."""

from __future__ import annotations

from pbspy.cli.lib.command import Command, exit_status
from pbspy.cli.submit.job_options import Origin
from pbspy.cli.submit.submission import Submission, prepare
from pbspy.ifl import Client, PbsError, errors


def _environment() -> dict[str, str]:
    """The bytes that qsub was given. os.environ may differ: Python sets LC_CTYPE, and decodes by locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = file.read().decode("utf-8", "surrogateescape").split("\0")
    return {
        name: value for name, equals, value in (entry.partition("=") for entry in entries) if name and equals
    }


def _default_arguments(client: Client) -> str:
    return client.status_server(["default_qsub_arguments"]).as_dict().get("default_qsub_arguments", "")


def prepare_job(command: Command, argv: list[str]) -> tuple[Submission, Origin]:
    try:
        conf = command.conf
    except PbsError:
        conf = {}  # A bad option comes first; connecting raises this again.
    origin = Origin(_environment(), conf)
    return prepare(argv, origin, lambda server: _default_arguments(command.connect(server))), origin


def report_refusal(command: Command, job: Submission, error: PbsError) -> int:
    if error.code == errors.UNKNOWN_ATTRIBUTE:
        command.report(PbsError(error.code, f"Error ({error.code}) submitting job", hint=error.text))
    else:
        command.report(error)
    subject = error.text.rpartition(" ")[2]
    if line := job.lines.get(subject) or job.lines.get(f"Resource_List.{subject}"):
        command.hint(f"{subject} is set on line {line} of the script")
    command.hint("\n".join(job.hints))
    return exit_status(error)
