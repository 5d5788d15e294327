"""pbs_tmrsh: a stand-in for rsh and ssh, whose command is a task of the current job."""

from __future__ import annotations

import os
import pwd

from pbspy.cli.lib.command import Command, Failure, run
from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.ifl.channel import resolve
from pbspy.ifl.tm import TmError, TmSession

MANUAL = """\
usage: pbs_tmrsh [-n] [-x] [-l user] host [-n] [-l user] command [argument...]
       pbs_tmrsh --version

Inside a job, run a command on one of its hosts and exit with its status, or with 255 on an error.
The command writes to the job's output. MPI launchers can use this in place of ssh:
a command that is written for a shell, as theirs are, is given to one.

  -l user  must be your own name
  -n, -x   as in ssh; a task never has standard input or X11 forwarding
"""

_ERROR = 255


def _address(host: str) -> str | None:
    try:
        return resolve(host)
    except OSError:
        return None


def _line_of(host: str, hosts: list[str]) -> int:
    names = [name.lower() for name in hosts]
    short = [name.partition(".")[0] for name in names]
    numeric = host.replace(".", "").isdigit()
    if host.lower() in names:
        return names.index(host.lower())
    if not numeric and host.lower().partition(".")[0] in short:
        return short.index(host.lower().partition(".")[0])
    if numeric:
        for name in dict.fromkeys(names):
            if _address(name) == host:
                return names.index(name)
    raise Failure(f"host {host} is not a node of job {os.environ['PBS_JOBID']}", _ERROR)


def _arguments(words: list[str]) -> list[str]:
    """PBS passes words on untouched, but what launchers write for ssh needs a shell to unquote it."""
    quoted = any(len(word) > 1 and word[0] == word[-1] == '"' for word in words)
    is_line = any(mark in words[0] for mark in " \t;=$'\"(|&") and not os.path.isfile(words[0])
    return ["/bin/sh", "-c", " ".join(words)] if quoted or is_line else words


def body(command: Command) -> int:
    before, operands = parse_options(command.argv, "nxl:", in_order=True)
    after, words = parse_options(operands[1:], "nxl:", in_order=True)
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise UsageError(status=_ERROR)
    user = dict(before + after).get("l")
    if user is not None and user != pwd.getpwuid(os.getuid()).pw_name:
        raise Failure(f"cannot run a task as {user}", _ERROR)
    try:
        session = TmSession.inside_job()
        with open(os.environ.get("PBS_NODEFILE", "")) as file:
            node = _line_of(operands[0], file.read().split())
        task = session.wait(session.spawn(node, _arguments(words), {})).unsigned()
        status = session.wait(session.obit(node, task)).integer()
    except TmError as error:
        raise Failure(str(error), _ERROR) from None
    except OSError as error:
        raise Failure(f"cannot read PBS_NODEFILE: {error.strerror}", _ERROR) from None
    return status if status < 256 else 128 + status % 128


def main() -> None:
    run("pbs_tmrsh", MANUAL, body)
