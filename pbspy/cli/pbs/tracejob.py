"""tracejob: gather what the daemons' logs and the accounting log say about a job."""

import os
import re
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from glob import escape, glob
from typing import NamedTuple

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.listing import visible
from pbspy.cli.lib.options import UsageError, illegal, parse_options

MANUAL = """\
usage: tracejob [-a] [-s] [-l] [-m] [-v] [-z] [-c count] [-f class] [-n days] [-p home] [-w columns] job...

Print a job's lines from the logs on this host, oldest first: S server, L scheduler, M MOM, A accounting.

  -n DAYS     look this many days back (default 1: today)
  -a -s -l -m leave out accounting, server, scheduler or MOM lines
  -f CLASS    leave out a class of event, by number or by name: error, system, admin, job, job_usage,
              security, sched, debug, debug2, resv, debug3, debug4
  -c COUNT    show only the last of a message that comes this often (default 15)
  -z          show every repeat
  -p HOME     read this PBS_HOME
  -w COLUMNS  wrap at this width (default: the terminal's, if there is one)
  -v          name the logs that cannot be read
"""
# The option that leaves a log out, the letter that marks its lines, and its folders.
_LOGS = (
    ("s", "S", ("server_logs",)),
    ("l", "L", ("sched_logs",)),
    ("m", "M", ("mom_logs", "nodes/*/mom_logs")),
    ("a", "A", ("server_priv/accounting",)),
)
_CLASSES = (
    *("error", "system", "admin", "job", "job_usage", "security"),
    *("sched", "debug", "debug2", "resv", "debug3", "debug4"),
)
_STAMP = r"(\d\d/\d\d)/(\d{4}) ([0-9:.]+);"
_LOG_LINE = re.compile(_STAMP + r"([0-9a-fA-F]+);[^;]*;[^;]*;([^;]*);(.*)")
_RECORD = re.compile(_STAMP + r"()\w;([^;]*);(.*)")
_MAX_DAYS = 36_500


class LogLine(NamedTuple):
    year: str
    day: str
    clock: str
    log: str
    message: str


def main() -> None:
    run("tracejob", MANUAL, tracejob)


def tracejob(command: Command) -> int:
    found, operands = parse_options(command.argv, "ac:f:lmn:p:svw:z")
    options = dict(found)
    if not operands:
        raise UsageError(status=1)
    days = min(_number(options, "n", 1), _MAX_DAYS)
    repeats = _number(options, "c", 15)
    width = _number(options, "w", os.get_terminal_size().columns if os.isatty(1) else 0)
    hidden = [_event_class(value) for letter, value in found if letter == "f"]
    logs = list(_log_files(command, options, days))
    status = 0
    for operand in operands:
        job = command.job_id(operand)
        if job is None:
            status = 1
            continue
        entries = [entry for mark, path in logs for entry in _entries(path, mark, job[0], hidden)]
        entries.sort(key=lambda entry: entry[:3])
        if entries:
            shown = entries if "z" in options else _without_repeats(entries, repeats)
            sys.stdout.write(f"\nJob: {job[0]}\n\n" + "".join(_format(entry, width) for entry in shown))
        else:
            period = f"{days} days" if days > 1 else f"{days} day"
            sys.stdout.flush()
            sys.stderr.write(f"\ntracejob: Couldn't find Job Id {job[0]} in logs of past {period}\n\n")
            status = 1
    return status


def _number(options: dict[str, str], letter: str, default: int) -> int:
    if letter not in options:
        return default
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", options[letter]):
        raise illegal(letter, "it takes a whole number above zero")
    return int(options[letter])


def _event_class(name: str) -> int:
    if name.lower() in _CLASSES:
        return 1 << _CLASSES.index(name.lower())
    try:
        return 0x8000 if name.lower() == "force" else int(name, 16)
    except ValueError:
        raise illegal("f", f"it takes a hexadecimal number or one of {', '.join(_CLASSES)}") from None


def _log_files(command: Command, options: dict[str, str], days: int) -> Iterator[tuple[str, str]]:
    home = options.get("p") or command.conf.get("PBS_HOME", "")
    today = date.fromtimestamp(time.time())
    first = f"{today - timedelta(days - 1):%Y%m%d}"
    for option, mark, folders in _LOGS:
        patterns = [os.path.join(escape(home), folder, "[0-9]" * 8) for folder in folders]
        paths = sorted(path for pattern in patterns for path in glob(pattern) if path[-8:] >= first)
        readable = [path for path in paths if os.access(path, os.R_OK)]
        if option not in options:
            yield from ((mark, path) for path in readable)
            if "v" in options and (not paths or readable != paths):
                command.error(
                    f"{os.path.join(home, folders[0])}: logs of these days are missing or unreadable"
                )


def _entries(path: str, mark: str, job_id: str, hidden: list[int]) -> Iterator[LogLine]:
    pattern = _RECORD if mark == "A" else _LOG_LINE
    number = job_id.partition(".")[0]
    with open(path, encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        for line in file:
            if f";{number}." in line and (found := pattern.match(line)):
                day, year, clock, event, subject, message = found.groups()
                same = subject == job_id or subject.startswith(job_id + ".")
                if same and not any(int(event or "0", 16) & mask for mask in hidden):
                    yield LogLine(year, day, clock, mark, message)


def _without_repeats(entries: list[LogLine], limit: int) -> list[LogLine]:
    counts = Counter(entry[3:] for entry in entries)
    last = {entry[3:]: entry for entry in entries}
    return [entry for entry in entries if counts[entry[3:]] < limit or last[entry[3:]] is entry]


def _format(entry: LogLine, width: int) -> str:
    label = f"{entry.day}/{entry.year} {entry.clock}  {entry.log}    "
    lines = [visible(entry.message)]
    if len(label) < width < len(label) + len(lines[0]):
        lines = textwrap.wrap(lines[0], width - len(label), break_long_words=False, break_on_hyphens=False)
    return label + f"\n{' ' * len(label)}".join(lines) + "\n"
