"""pbs_rstat: list reservations."""

import time

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.dates import local_time
from pbspy.cli.lib.options import parse_options
from pbspy.cli.lib.reservation_options import date, reservation_id
from pbspy.ifl import PbsError, errors, protocol
from pbspy.ifl.status import Status

MANUAL = """\
usage: pbs_rstat [-B | -f | -S] [resv_id...]
       pbs_rstat --help | --version

List reservations. A standing reservation shows its next occurrence.

  -S      a line for each (the default)
  -B      ids only
  -f, -F  every attribute
"""
_HEADING = f"Resv ID    Queue    User     State             Start / Duration / End              \n{'-' * 69}"
_SHORT = ("queue", "Reserve_Owner", "reserve_state", "reserve_start", "reserve_duration", "reserve_end")
_DATES = ("reserve_start", "reserve_end", "ctime", "mtime", "reserve_retry")
_STATES = {
    "1": ("UN", "UNCONFIRMED"),
    "2": ("CO", "CONFIRMED"),
    "3": ("WT", "WAIT"),
    "4": ("TR", "TIME_TO_RUN"),
    "5": ("RN", "RUNNING"),
    "6": ("FN", "FINISHED"),
    "7": ("BD", "BEING_DELETED"),
    "8": ("DE", "DELETED"),
    "9": ("DJ", "DELETING_JOBS"),
    "10": ("DG", "DEGRADED"),
    "11": ("AL", "BEING_ALTERED"),
    "12": ("IC", "IN_CONFLICT"),
}
_NO_STATE = "NO", "NONE"


def pbs_rstat(command: Command) -> int:
    options, names = parse_options(command.argv, "BFSf", status=1)
    layout = options[-1][0].upper() if options else "S"
    wanted = {"S": _SHORT, "B": ("queue",), "F": ()}[layout]
    status = 0
    headed = layout != "S"
    unknown, has_shown = 0, False
    for text in names or [""]:
        found = reservation_id(command, text) if names else ("", "")
        if found is None:
            status = 1
            continue
        try:
            reservations = command.connect(found[1]).status(protocol.STATUS_RESV, found[0], wanted)
        except PbsError as error:
            if error.code == errors.UNKNOWN_RESERVATION:
                unknown = command.report(error)
            else:
                status = command.report(error)
            continue
        has_shown = True
        if reservations and not headed:
            print(_HEADING)
            headed = True
        for each in reservations:
            if layout == "S":
                print(short(each, time.time()))
            elif layout == "F":
                print(full(each))
            else:
                print(_title(each))
    # PBS exits with 0 for any unknown id. Here a script can still ask whether one reservation exists.
    return status if status or has_shown else unknown


def _title(reservation: Status) -> str:
    return f"Resv ID: {reservation.name}"


def full(reservation: Status) -> str:
    lines = [_title(reservation)]
    for name, value in reservation.as_dict().items():
        if name == "reserve_state":
            value = f"RESV_{_STATES.get(value, _NO_STATE)[1]}"
        lines.append(f"{name} = {date(value) if name in _DATES else value}")
    return "\n".join([*lines, ""])


def short(reservation: Status, now: float) -> str:
    values = reservation.as_dict()
    queue, owner, state, start, duration, end = (values.get(name, "") for name in _SHORT)
    return (
        f"{reservation.name:<10.10} {queue:<8} {owner:<8.8} {_STATES.get(state, _NO_STATE)[0]:<5} "
        f"{_near_date(start, now):>17} / {duration} / {_near_date(end, now):<17}"
    )


def _near_date(epoch: str, now: float) -> str:
    """At most 17 characters. The nearer it is, the less needs saying."""
    if not epoch:
        return "--"
    then = local_time(int(epoch))
    today = time.localtime(now)
    if then.tm_year != today.tm_year:
        return time.strftime("%b %d %Y %H:%M", then)
    if then.tm_yday == today.tm_yday:
        return time.strftime("Today %H:%M", then)
    same_week = time.strftime("%U", then) == time.strftime("%U", today)
    return time.strftime("%a %H:%M" if same_week else "%a %b %d %H:%M", then)


def main() -> None:
    run("pbs_rstat", MANUAL, pbs_rstat)
