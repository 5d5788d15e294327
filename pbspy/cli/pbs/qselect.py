"""qselect: list the jobs that match."""

import sys
import time
from collections.abc import Callable

from pbspy.cli.lib import lists
from pbspy.cli.lib.command import Command, Failure, run
from pbspy.cli.lib.dates import DATE_FORM, parse_date
from pbspy.cli.lib.ids import split_destination
from pbspy.cli.lib.options import UsageError, illegal, parse_options
from pbspy.cli.submit import job_options
from pbspy.ifl import protocol
from pbspy.ifl.dis import Attribute

MANUAL = """\
usage: qselect [-a [op]time] [-A account] [-c [op]interval] [-h holds] [-H] [-J] [-l name.op.value,...]
               [-N name] [-p [op]priority] [-P project] [-q queue[@server]] [-r y|n] [-s states]
               [-t letter[op]time] [-T] [-u user,...] [-x]
       qselect --help | --version

Print the ids of the jobs that match all options. op is .eq. (the default), .ne., .ge., .gt., .le. or .lt.

  -s STATES  any of these letters, such as QH
  -l LIST    resources, such as ncpus.ge.4,walltime.lt.1:00:00
  -t TEST    a time, such as -tc.gt.202701010000. Letters: a earliest start, c created, e eligible,
             m modified, q queued, s started, t estimated start, g time spent eligible (a duration)
  -x, -H     finished jobs too, or only those
  -J, -T     only arrays; subjobs in place of arrays
"""

_OPERATORS = {
    ".eq.": protocol.OP_EQ,
    ".ne.": protocol.OP_NE,
    ".ge.": protocol.OP_GE,
    ".gt.": protocol.OP_GT,
    ".le.": protocol.OP_LE,
    ".lt.": protocol.OP_LT,
}
_TIMES = {
    "a": "Execution_Time",
    "c": "ctime",
    "e": "etime",
    "g": "eligible_time",
    "m": "mtime",
    "q": "qtime",
    "s": "stime",
    "t": "estimated.start_time",
}
_MAX_QUEUE_NAME = 15
_MAX_USER_OR_HOST = 256
_STATES = "BEFHMQRSTUWX"


def _states(text: str) -> str:
    if not text or text.strip(_STATES):
        raise ValueError(f"give letters from {_STATES}")
    return text


def _users(text: str) -> str:
    users = lists.parse_names(text)
    if any(len(part) > _MAX_USER_OR_HOST for user in users for part in user.split("@")):
        raise ValueError(f"the name of a user or a host has at most {_MAX_USER_OR_HOST} characters")
    return ",".join(users)


_EQUALITIES: dict[str, tuple[str, Callable[[str], str]]] = {
    "A": ("Account_Name", str),
    "h": ("Hold_Types", job_options.hold_types),
    "N": ("Job_Name", job_options.job_name),
    "P": ("project", str),
    "r": ("Rerunable", job_options.rerunnable),
    "s": ("job_state", _states),
    "u": ("User_List", _users),
}


def _comparison(text: str) -> tuple[str, int]:
    op = _OPERATORS.get(text[:4].lower())
    return (text, protocol.OP_EQ) if op is None else (text[4:], op)


def _time_criterion(letter: str, text: str) -> Attribute:
    if letter not in _TIMES:
        raise ValueError(f"the first letter is one of {''.join(_TIMES)}")
    name, _, resource = _TIMES[letter].partition(".")
    value, op = _comparison(text)
    if letter != "g":
        moment = parse_date(value, time.time(), upcoming=letter in "at")
        if moment is None:
            raise ValueError(f"give a date that exists, as {DATE_FORM}")
        value = str(moment)
    return name, resource, value, op


def _resource_criterion(item: str) -> Attribute:
    name, dot, test = item.partition(".")
    if not name or (dot + test[:3]).lower() not in _OPERATORS or not test[3:]:
        raise UsageError(f"illegal -l value\nresource_list: {item}", hint="write it like ncpus.ge.4")
    value, op = _comparison(dot + test)
    return "Resource_List", name, value.strip("\"'"), op


def _criteria(letter: str, text: str) -> list[Attribute]:
    if letter == "l":
        return [_resource_criterion(item) for item in lists.split_commas(text)]
    if letter in "at":
        return [_time_criterion("a", text) if letter == "a" else _time_criterion(text[:1], text[1:])]
    if letter == "p":
        return [("Priority", "", *_comparison(text))]
    if letter == "c":
        value, op = _comparison(text)
        return [("Checkpoint", "", value if value == "u" else job_options.checkpoint(value), op)]
    if letter in _EQUALITIES:
        name, check = _EQUALITIES[letter]
        return [(name, "", check(text), protocol.OP_EQ)]
    if letter == "J":
        return [("array", "", "True", protocol.OP_EQ)]
    return [("job_state", "", "FM", protocol.OP_EQ)] if letter == "H" else []


def qselect(command: Command) -> int:
    options, operands = parse_options(command.argv, "a:A:c:h:HJl:N:p:P:q:r:s:t:Tu:x")
    if operands:
        raise UsageError
    criteria: list[Attribute] = []
    for letter, text in options:
        try:
            criteria += _criteria(letter, text)
        except ValueError as error:
            raise illegal(letter, f"-{letter}: {error}") from None
    chosen = dict(options)
    destination = split_destination(chosen.get("q", ""))
    if destination is None or len(destination[0]) > _MAX_QUEUE_NAME:
        raise Failure(f"illegally formed destination: {chosen['q']}", 2)
    queue, server = destination
    if queue:
        criteria.append(("destination", "", queue, protocol.OP_EQ))
    extension = "T" if "T" in chosen else ""
    if "x" in chosen or "H" in chosen:
        extension += "x"
    ids = command.connect(server).select_jobs(criteria, extension)
    sys.stdout.write("".join([f"{job_id}\n" for job_id in ids]))
    return 0


def main() -> None:
    run("qselect", MANUAL, qselect)
