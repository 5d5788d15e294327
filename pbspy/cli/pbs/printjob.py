"""printjob: what the server has stored about a job."""

import os
import sys
from base64 import b64decode

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.listing import visible
from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.ifl import Client, Outage, PbsError, Status, errors, protocol
from pbspy.ifl.calls.insight import SCRIPT

MANUAL = """\
usage: printjob [-a | -s] job_id...
       printjob --help | --version

Print a live or finished job as the server has it. The path of a job's .JB file stands for its id.

  -a  leave out the attributes
  -s  print its script instead; for its owner, and for root on the server's host
"""
_RULE = "-" * 51
# PBS stores a state as its place in this list, and a suspended job as a running one.
_STATES = "TQHWREXBMF"


def _find(client: Client, job_id: str) -> Status:
    try:
        return client.status(protocol.STATUS_JOB, job_id)[0]
    except PbsError as error:
        if error.code != errors.JOB_FINISHED:
            raise
    return client.status(protocol.STATUS_JOB, job_id, extension="x")[0]


def _print_job(job: Status, *, with_attributes: bool) -> None:
    values = job.as_dict()
    state = _STATES.index(values["job_state"].replace("S", "R").replace("U", "R"))
    substate = int(values["substate"])
    lines = [
        _RULE,
        f"jobid:\t{job.name}",
        _RULE,
        f"state:\t\t{state:#x}",
        f"substate:\t{substate:#x} ({substate})",
        f"stime:\t\t{values.get('stime', 0)}",
        f"obittime:\t\t{values.get('obittime', 0)}",
        f"queue:\t\t{values['queue']}",
    ]
    if with_attributes:
        lines += ["--attributes--", *(f"{name} = {visible(value)}" for name, value in values.items())]
    print("\n".join(lines))


def _print_script(client: Client, job_id: str) -> None:
    script = b64decode(SCRIPT.make(client, {"job": job_id}))
    print(_RULE, f"Jobscript for jobid:{job_id}", _RULE, sep="\n", flush=True)
    sys.stdout.buffer.write(script)


def printjob(command: Command) -> int:
    options, operands = parse_options(command.argv, "as", status=1)
    letters = {letter for letter, _ in options}
    if not operands or len(letters) > 1:
        raise UsageError(status=1)
    status = 0
    for operand in operands:
        found = command.job_id(os.path.basename(operand).removesuffix(".JB"))
        if found is None:
            status = 1
            continue
        job_id, server = found
        try:
            if "s" in letters:
                _print_script(command.connect(server), job_id)
            else:
                _print_job(_find(command.connect(server), job_id), with_attributes="a" not in letters)
        except Outage:
            raise
        except PbsError as error:
            if error.code == errors.UNKNOWN_JOB:
                print(f"Job {job_id} not found", file=sys.stderr)
            else:
                command.report(error)
            status = 1
    return status


def main() -> None:
    run("printjob", MANUAL, printjob)
