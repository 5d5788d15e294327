"""qterm: shut a server down."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.ifl import PbsError, protocol

MANUAL = """\
usage: qterm [-t quick|delay|immediate] [-m] [-s] [-f|-F|-i] [server...]
       qterm --help | --version

Shut a server down. For operators and managers.

  -t quick      leave running jobs alone (the default)
  -t delay      queue rerunnable jobs again, and wait for the others
  -t immediate  queue rerunnable jobs again, and kill the others
  -m, -s        also stop the MOMs, the scheduler
  -f, -F, -i    OpenPBS failover: also stop the secondary, stop only it, leave it idle
"""

_MANNERS = {
    "quick": protocol.SHUTDOWN_QUICK,
    "delay": protocol.SHUTDOWN_DELAY,
    "immediate": protocol.SHUTDOWN_IMMEDIATE,
}
_FLAGS = {"s": protocol.SHUTDOWN_SCHEDULER, "m": protocol.SHUTDOWN_MOMS, "f": 0x40, "i": 0x80, "F": 0x100}


def qterm(command: Command) -> int:
    options, servers = parse_options(command.argv, "t:msfFi", status=1)
    chosen = dict(options)
    manner = _MANNERS.get(chosen.pop("t", "quick"))
    if manner is None or len(chosen.keys() & set("fFi")) > 1:
        raise UsageError(status=1)
    status = 0
    for server in servers or [""]:
        try:
            command.connect(server).shutdown(manner + sum(_FLAGS[letter] for letter in chosen))
        except PbsError as error:
            command.report(error, server, always_blank=True)
            status = 2
    return status


def main() -> None:
    run("qterm", MANUAL, qterm)
