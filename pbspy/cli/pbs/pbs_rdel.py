"""pbs_rdel: delete reservations."""

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.cli.lib.reservation_options import reservation_id
from pbspy.ifl import PbsError

MANUAL = """\
usage: pbs_rdel [-q @server] resv_id...
       pbs_rdel --help | --version

Delete reservations, with their queues and all their jobs. A standing reservation goes as a whole;
pbs_ralter --skip drops one occurrence.

  -q @SERVER  another server than the default
"""


def pbs_rdel(command: Command) -> int:
    options, names = parse_options(command.argv, "q:")
    if not names:
        raise UsageError()
    server = dict(options).get("q", "").rpartition("@")[2]
    status = 0
    for text in names:
        found = reservation_id(command, f"{text}@{server}" if server and "@" not in text else text)
        if found is None:
            status = 1
            continue
        try:
            command.connect(found[1]).delete_reservation(found[0])
        except PbsError as error:
            status = command.report(error, found[0])
    return status


def main() -> None:
    run("pbs_rdel", MANUAL, pbs_rdel)
