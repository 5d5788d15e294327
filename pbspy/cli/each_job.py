"""The loop of the commands that do one thing to each job named."""

from __future__ import annotations

from pbspy.cli.options import UsageError
from pbspy.ifl import PbsError, errors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pbspy.cli.command import Command
    from pbspy.ifl import Client


def for_each_job(command: Command, operands: Sequence[str], act: Callable[[Client, str], object]) -> int:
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
            # PBS does not say which job has finished.
            status = command.report(error, "" if error.code == errors.JOB_FINISHED else job_id)
    command.server_hints()
    return status
