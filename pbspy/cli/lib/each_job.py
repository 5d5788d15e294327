"""The loop of the commands that do one thing to each job named."""

from __future__ import annotations

from pbspy.cli.lib.options import UsageError
from pbspy.ifl import PbsError, errors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pbspy.cli.lib.command import Command
    from pbspy.ifl import Client


def report_for_job(command: Command, error: PbsError, job_id: str) -> int:
    # PBS does not say which job has finished.
    return command.report(error, "" if error.code == errors.JOB_FINISHED else job_id)


def for_each_job(
    command: Command,
    operands: Sequence[str],
    act: Callable[[Client, str], object],
    report: Callable[[Command, PbsError, str], int] = report_for_job,
) -> int:
    """Act on every job despite failures, and return the exit status of the last failure."""
    if not operands:
        raise UsageError
    status = 0
    for text in operands:
        found = command.job_id(text)
        if found is None:
            status = 1
            continue
        job_id, server = found
        try:
            act(command.connect(server), job_id)
        except PbsError as error:
            status = report(command, error, job_id)
    command.server_hints()
    return status
