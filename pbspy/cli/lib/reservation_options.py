"""What pbs_rsub, pbs_ralter, pbs_rstat and pbs_rdel share."""

from __future__ import annotations

import time

from pbspy.cli.lib.command import Command
from pbspy.cli.lib.dates import DATE_FORM, local_time, parse_date
from pbspy.cli.lib.ids import complete_id
from pbspy.cli.lib.lists import parse_names, parse_pairs, parse_resources
from pbspy.cli.lib.options import UsageError, illegal

_ATTRIBUTES = {
    "I": "interactive",
    "N": "Reserve_Name",
    "R": "reserve_start",
    "E": "reserve_end",
    "U": "Authorized_Users",
    "G": "Authorized_Groups",
    "H": "Authorized_Hosts",
    "u": "User_List",
    "g": "group_list",
    "m": "Mail_Points",
    "M": "Mail_Users",
}


def reservation_id(command: Command, text: str) -> tuple[str, str] | None:
    """A full id and its server. A malformed one is reported, and gives None."""
    found = complete_id(text, command.default_server, "RSM")
    if found is None or "[" in text:
        command.error(f"illegally formed reservation identifier: {text}")
        return None
    return found


def settings(letter: str, text: str, now: int) -> dict[str, str]:
    """The attributes that one option sets, by `name` or `name.resource`."""
    if letter in "lW":
        try:
            pairs = parse_resources(text) if letter == "l" else parse_pairs(text)
        except ValueError as error:
            raise illegal(letter, str(error)) from None
        return {f"Resource_List.{name}" if letter == "l" else name: value for name, value in pairs}
    if letter in "RE":
        moment = now if text.lower() == "now" else parse_date(text, now)
        if moment is None:
            raise UsageError(f"illegal -{letter} time value", hint=f"write {DATE_FORM}, or now")
        text = str(moment)
    elif letter == "I" and not (text.isascii() and text.removeprefix("-").isdigit()):
        raise UsageError("illegal -I time value", hint="give a number of seconds")
    elif letter == "m" and text != "n" and (not text or text.strip("abce")):
        raise illegal(letter, "give n, or letters of a, b, c and e")
    elif letter == "N" and len(text.split()) != 1:
        raise illegal(letter, "a name is one word")
    elif letter in "MUug" or (letter == "G" and text):
        try:
            parse_names(text)
        except ValueError as error:
            raise illegal(letter, str(error)) from None
    return {_ATTRIBUTES[letter]: text}


def report_verdict(command: Command, line: str) -> None:
    print(line, flush=True)
    command.server_hints()


def date(epoch: int | str) -> str:
    return time.asctime(local_time(int(epoch)))
