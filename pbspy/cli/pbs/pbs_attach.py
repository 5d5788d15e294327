"""pbs_attach: make a process that PBS did not start part of a job."""

from __future__ import annotations

import os
import signal

from pbspy.cli.lib.command import Command, Failure, run
from pbspy.cli.lib.options import UsageError, illegal, parse_options
from pbspy.ifl.tm import TmError, TmSession

MANUAL = """\
usage: pbs_attach [-j job] [-m port] -p pid
       pbs_attach [-j job] [-m port] [-P] [-s] command [argument...]
       pbs_attach --version

Add a process of yours and its descendants to a job that is running on this node.
They count towards its usage and limits, and end with it.

  -j job   default: PBS_JOBID, or else your only job on this node
  -m port  the MOM's; default: PBS_MOMPORT, or else that of the MOM in PBS_HOME
  -p pid   attach this process, and run nothing
  -P       attach the parent of pbs_attach too
  -s       run the command in a new session
"""


def _number(letter: str, text: str, largest: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 11 and 0 < int(text) <= largest):
        raise illegal(letter)
    return int(text)


def _port(command: Command, given: str | None) -> int:
    text = given or os.environ.get("PBS_MOMPORT")
    if not text:
        with open(os.path.join(command.conf.get("PBS_HOME", ""), "aux/.tm_port")) as file:
            text = file.read().strip()
    return _number("m", text, 65535)


def _attach(command: Command, flags: dict[str, str], pids: list[int]) -> None:
    job_id = flags.get("j", os.environ.get("PBS_JOBID", ""))
    aux_folder = "" if "m" in flags else os.path.dirname(os.environ.get("PBS_NODEFILE", ""))
    session = TmSession(_port(command, flags.get("m")), job_id, aux_folder=aux_folder)
    for pid in pids:
        try:
            session.attach(pid)
        except TmError as error:
            raise Failure(f"tm_attach: {error}") from None


def body(command: Command) -> int:
    options, words = parse_options(command.argv, "j:m:p:Ps", in_order=True)
    flags = dict(options)
    words = words[1:] if words[:1] == ["--"] else words
    if ("p" in flags) == bool(words) or ("p" in flags and flags.keys() & {"P", "s"}):
        raise UsageError()
    if "p" in flags:
        _attach(command, flags, [_number("p", flags["p"], 1 << 22)])
        return 0
    if "s" in flags:
        if child := os.fork():
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            return code if code >= 0 else 128 - code
        os.setsid()
    pids = [os.getpid()]
    if "P" in flags:
        pids.append(os.getppid())
    _attach(command, flags, pids)
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, which the command would inherit
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        raise Failure(f"cannot execute {words[0]}: {error.strerror}", 255) from None


def main() -> None:
    run("pbs_attach", MANUAL, body)
