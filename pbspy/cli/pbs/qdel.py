"""qdel: delete jobs."""

import sys

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.lists import is_number
from pbspy.cli.lib.options import UsageError, illegal, parse_options
from pbspy.ifl import Client, PbsError

MANUAL = """\
usage: qdel [-x] [-W force] [-W suppress_email=N] job_id...
       qdel --help | --version

Delete jobs, arrays or subjobs such as 7[3] and 7[10-20]. Running jobs get SIGTERM, then SIGKILL.

  -x                   remove the jobs from history too
  -W force             do not wait for the job's node
  -W suppress_email=N  mail about the first N jobs only (default 1000), or none if N is -1
"""

_DEFAULT_MAILS = 1000
_IDS_PER_REQUEST = 10_000


def _mail_limit(text: str) -> int | None:
    """The N of `suppress_email=N`, if `text` holds that. 0 is the same as no option."""
    _, found, rest = text.partition("suppress_email=")
    count = rest.partition(" ")[0]
    return int(count) if found and is_number(count.removeprefix("-")) else None


def _delete(client: Client, ids: list[str], extension: str, mails: int) -> dict[str, int]:
    if not mails:
        defaults = client.status_server(["default_qdel_arguments"]).as_dict()
        text = defaults.get("default_qdel_arguments", "")
        if text.strip() and _mail_limit(text) is None:
            sys.stderr.write(f"qdel: unsupported default_qdel_arguments '{text.split()[0]}'\n")
        mails = _mail_limit(text) or _DEFAULT_MAILS
    mails = max(mails, 0)
    failures: dict[str, int] = {}
    for group, letters in (ids[:mails], extension), (ids[mails:], "nomail" + extension):
        for start in range(0, len(group), _IDS_PER_REQUEST):
            failures.update(client.delete_jobs(group[start : start + _IDS_PER_REQUEST], letters))
    return failures


def _read_options(command: Command) -> tuple[str, int, list[str]]:
    options, operands = parse_options(command.argv, "xW:")
    mails = 0
    for letter, value in options:
        if letter == "x" or value == "force":
            continue
        if is_number(value):
            command.hint(f"-W {value} has no effect; the queue's kill_delay sets the time before SIGKILL")
        elif (limit := _mail_limit(value)) is not None:
            mails = limit
        else:
            raise illegal("W", "-W takes force or suppress_email=N")
    if not operands:
        raise UsageError
    extension = "force" if ("W", "force") in options else ""
    if ("x", "") in options:
        extension += "deletehist"
    return extension, mails, operands


def qdel(command: Command) -> int:
    extension, mails, operands = _read_options(command)
    status = 0
    by_server: dict[str, dict[str, int]] = {}
    for position, text in enumerate(operands):
        if found := command.job_id(text):
            by_server.setdefault(found[1], {}).setdefault(found[0], position)
        else:
            status = 1
    for server, positions in by_server.items():
        try:
            failures = _delete(command.connect(server), list(positions), extension, mails)
        except PbsError as error:
            status = command.report(error)
            continue
        for job_id in sorted(failures, key=lambda job_id: positions.get(job_id, 0)):
            status = command.report(PbsError(failures[job_id]), job_id)
    command.server_hints()
    return status


def main() -> None:
    run("qdel", MANUAL, qdel)
