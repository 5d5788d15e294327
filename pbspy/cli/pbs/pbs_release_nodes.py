"""pbs_release_nodes: give back a running job's nodes."""

import os

from pbspy.cli.lib.command import Command, Failure, run
from pbspy.cli.lib.lists import is_number
from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.ifl import PbsError, errors

MANUAL = """\
usage: pbs_release_nodes [-j job_id] node... | -a | -k count | -k select=chunks
       pbs_release_nodes --help | --version

Give back nodes that a running job no longer needs. Its first node stays.

  -j JOB_ID  the job; by default the one in which this runs
  -a         release all but the first node
  -k KEEP    keep the first node and this many more, or these chunks, and release the rest
"""


def pbs_release_nodes(command: Command) -> int:
    options, nodes = parse_options(command.argv, "j:ak:")
    chosen = dict(options)
    if "k" in chosen and "a" in chosen:
        raise UsageError("-a and -k options cannot be used together")
    if "k" in chosen and nodes:
        raise UsageError("cannot supply node list with -k option")
    if [bool(nodes), "a" in chosen, "k" in chosen].count(True) != 1:
        raise UsageError
    keep = chosen.get("k", "").removeprefix("select=")
    if "k" in chosen and not (is_number(keep) or (keep and keep != chosen["k"])):
        raise PbsError(errors.INVALID_REQUEST, 'only a "select=" string is valid in -k option')
    text = chosen.get("j") or os.environ.get("PBS_JOBID")
    if not text:
        raise Failure("No jobid given", 2)
    found = command.job_id(text)
    if found is None:
        return 2
    job_id, server = found
    try:
        answer = command.connect(server).release_nodes(job_id, nodes, keep=keep)
    except PbsError as error:
        return command.report(error, job_id if error.code == errors.UNKNOWN_JOB else "", always_blank=True)
    if answer:
        print(f"{command.name}: {answer}")
    return 0


def main() -> None:
    run("pbs_release_nodes", MANUAL, pbs_release_nodes)
