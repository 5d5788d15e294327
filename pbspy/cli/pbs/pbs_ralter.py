"""pbs_ralter: change a reservation, or the next occurrence of a standing one."""

import sys
import time

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.options import Option, UsageError, parse_options
from pbspy.cli.lib.reservation_options import report_verdict, reservation_id, settings
from pbspy.ifl import PbsError, errors

MANUAL = """\
usage: pbs_ralter [-R start] [-E end] [-D duration] [-l select=chunks] [option...] resv_id
       pbs_ralter --skip resv_id
       pbs_ralter --help | --version

Change a reservation. A change of time or size applies to the next occurrence only.

  -R, -E TIME      start and end: [[[[CC]YY]MM]DD]hhmm[.SS], or now; each keeps the other
  -D DURATION      keeps the start, unless -E is given too
  -l select=...    some of the chunks that it has
  -I SECONDS       wait for the verdict; if negative, withdraw the change after that long
  -W force         change the times even if that overbooks nodes; for operators and managers
  -W delete_idle_time=DURATION   end it once it has had no job for that long
  --skip           do without the next occurrence of a standing reservation
  -N NAME          its name
  -U, -G, -H LIST  the users, groups and hosts that may submit to it: [+|-]name,...
  -m POINTS        mail when it is (c)onfirmed, (b)egins, (e)nds or is (a)borted; or (n)ever
  -M LIST          to whom
"""


def pbs_ralter(command: Command) -> int:
    options, operands = parse_options(command.argv, "D:E:G:H:I:M:N:R:U:W:l:m:", ["skip"])
    if len(operands) != 1 or not options:
        raise UsageError()
    skip = ("skip", "") in options
    force = ("W", "force") in options
    if skip and len(options) > 1:
        raise UsageError("--skip takes no other option")
    attributes = _attributes([each for each in options if each not in (("skip", ""), ("W", "force"))])
    resources = [name for name in attributes if name.startswith("Resource_List.")]
    if resources not in ([], ["Resource_List.select"]):
        sys.stderr.write("pbs_ralter -l only allows for select\n")
        raise UsageError()
    # As in PBS, it is the server that refuses a `select` beside a time.
    if (
        force
        and resources
        and attributes.keys().isdisjoint(("reserve_start", "reserve_end", "reserve_duration"))
    ):
        raise UsageError(errors.TEXTS[errors.UNSUPPORTED], hint="-W force applies to times only")
    if not (found := reservation_id(command, operands[0])):
        return 2
    client = command.connect(found[1])
    if skip and not client.is_pbspy:
        raise PbsError(errors.UNSUPPORTED, f"server {client.server} is not pbspy")
    extension = ""
    if skip:
        extension = "skip"
    elif force:
        extension = "force"
    answer = client.alter_reservation(found[0], attributes, extension)
    report_verdict(command, f"pbs_ralter: {answer}")
    return 0


def _attributes(options: list[Option]) -> dict[str, str]:
    now = int(time.time())
    attributes = dict[str, str]()
    for letter, text in options:
        attributes |= {"reserve_duration": text} if letter == "D" else settings(letter, text, now)
    return attributes


def main() -> None:
    run("pbs_ralter", MANUAL, pbs_ralter)
