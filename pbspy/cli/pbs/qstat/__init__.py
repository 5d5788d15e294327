"""qstat: show jobs, queues and servers. A layout's module is loaded only when it is used."""

from __future__ import annotations

import sys

from pbspy.cli.lib.command import PBS_VERSION, Command, Failure, run
from pbspy.cli.lib.ids import split_destination
from pbspy.cli.pbs.qstat.request import QstatRequest
from pbspy.cli.pbs.qstat.views import FullView, TableView
from pbspy.ifl import Outage, PbsError, errors, protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pbspy.cli.pbs.qstat.views import Filter
    from pbspy.ifl import Client, Status

MANUAL = """\
usage: qstat [-p] [-w] [-J] [-t] [-x] [-E] [job... | destination...]
       qstat [-a | -i | -r | -H] [-T] [-u users] [-n] [-s] [-1] [-G | -M] [-w] [job... | destination...]
       qstat -f [-w | -1] [-F json | -F dsv [-D delimiter]] [-u users] [job... | destination...]
       qstat -Q | -B [-f] [-w] [-F json | -F dsv [-D delimiter]] [queue... | server...]
       qstat -q [-G | -M] [queue...]

Show jobs. A destination is queue, queue@server or @server.

Which jobs
  -x        finished ones too           -H  finished ones only
  -r        running or suspended        -i  not running
  -u USERS  of these owners             -t  with subjobs
  -J        arrays only; with -t, subjobs only
  -E        in the order of their ids, not of the operands
What to show
  -a        what each job asked for     -p  progress in place of cpu time
  -n        its hosts                   -s  its comment, which says why it waits
  -T        its estimated start         -G, -M  sizes in gigabytes or megawords
  -f        every attribute             -F  the same as JSON or delimited values
  -w        wide columns and whole ids; with -f, no wrapping
  -1        -n or -s on the job's line; with -f, no wrapping
Other objects
  -Q        queues                      -q  queues and their limits
  -B        servers
"""
_OUTAGE = 255


def main() -> None:
    run("qstat", MANUAL, qstat, outage_status=_OUTAGE)


def qstat(command: Command) -> int:
    request = QstatRequest(command.argv)
    return _show_summaries(command, request) if request.subject else _show_jobs(command, request)


def _each(command: Command, operands: list[str], show: Callable[[str], int]) -> int:
    """Show every operand, whatever happens to the others, and return the last failure."""
    status = 0
    for operand in operands or [""]:
        try:
            outcome = show(operand)
        except Outage as outage:
            command.report(outage)
            outcome = _OUTAGE
        except Failure as failure:
            command.error(failure.message)
            outcome = failure.status
        # An outage must never pass for an unknown job.
        status = status if status == _OUTAGE else outcome or status
    return status


def _destination(operand: str) -> tuple[str, str]:
    found = split_destination(operand)
    if found is None:
        raise Failure(f"illegally formed destination: {operand}")
    return found


def _full_view(command: Command, request: QstatRequest, title: str, section: str) -> FullView:
    from pbspy.cli.pbs.qstat import full

    if request.form == "json":
        from pbspy.cli.lib.json_text import json_heading
        from pbspy.cli.pbs.qstat.json_listing import JsonListing

        return FullView(JsonListing(section, json_heading(PBS_VERSION, command.default_server)))
    if request.form == "dsv":
        return FullView(full.DelimitedListing(title, request.delimiter))
    return FullView(full.TextListing(title, wrap=not request.given("w1")))


def _table_view(request: QstatRequest) -> TableView:
    from pbspy.cli.pbs.qstat.job_tables import PlainTable, RequestTable

    table = RequestTable if request.shows_requests else PlainTable
    return TableView(table(request.flags), by_start="T" in request.flags)


def _filter(request: QstatRequest) -> Filter:
    """A job that is named is shown whatever its state or owner, except as -H and -J say."""
    if not request.given("HJ"):
        return None

    def keep(job_id: str, state: str) -> bool:
        if "H" in request.flags and state not in request.states:
            return False
        return "J" not in request.flags or ("[" in job_id and ("[]" in job_id) != ("t" in request.flags))

    return keep


def _id_order(operand: str) -> list[tuple[int, str]]:
    return [(len(number), number) for number in operand.partition(".")[0].rstrip("]").split("[")]


def _show_jobs(command: Command, request: QstatRequest) -> int:
    view = _full_view(command, request, "Job Id", "Jobs") if request.full else _table_view(request)
    keep = _filter(request)

    def show(operand: str) -> int:
        names_job = operand[:1].isdigit()
        found = command.job_id(operand) if names_job else _destination(operand)
        if found is None:
            return 1
        name, server = found
        jobs = name if names_job else request.criteria(name) or name
        try:
            view.show_jobs(command.connect(server), jobs, request.extension, keep)
        except Outage:
            raise
        except PbsError as error:
            return _refused(command, error, name if names_job else operand)
        return 0

    operands = sorted(request.operands, key=_id_order) if "E" in request.flags else request.operands
    status = _each(command, operands, show)
    view.end()
    return status


def _refused(command: Command, error: PbsError, subject: str) -> int:
    if error.code == errors.JOB_FINISHED:
        text = f"{subject} Job has finished, use -x or -H to obtain historical job information"
        return command.report(PbsError(error.code, text))
    if error.code == errors.UNKNOWN_QUEUE:
        return command.report(PbsError(error.code, "Unknown queue destination"), subject)
    if error.code == errors.NO_HISTORY:
        command.error(f"{error.text} {subject}")
        command.hint("a manager can turn it on: qmgr -c 'set server job_history_enable = true'")
        # PBS counts this as success, and tools that poll with -x rely on that.
        return 0
    return command.report(error, subject)


def _show_summaries(command: Command, request: QstatRequest) -> int:
    from pbspy.cli.pbs.qstat import summaries

    title = "Server" if request.subject == "B" else "Queue"
    heading = summaries.SERVER_HEADING if request.subject == "B" else summaries.QUEUE_HEADING
    view = _full_view(command, request, title, title) if request.full else None

    def show(operand: str) -> int:
        nonlocal heading
        try:
            client, objects = _fetch_summaries(command, request, operand)
        except Outage:
            raise
        except PbsError as error:
            return command.report(error, operand)
        if view:
            view.show(client, objects)
        elif request.subject == "q":
            unit = {"G": "gb", "M": "mw"}.get(request.given("GM"), "")
            sys.stdout.write(summaries.limits_table(client.server, objects, unit))
        elif objects:
            lines = [summaries.line(item, wide="w" in request.flags) for item in objects]
            sys.stdout.write(heading + "".join(lines))
            heading = ""
        return 0

    status = _each(command, request.operands, show)
    if view:
        view.end()
    return status


def _fetch_summaries(command: Command, request: QstatRequest, operand: str) -> tuple[Client, list[Status]]:
    if request.subject == "B":
        client = command.connect(operand.removeprefix("@"))
        return client, client.status(protocol.STATUS_SERVER)
    queue, server = _destination(operand)
    client = command.connect(server)
    return client, client.status(protocol.STATUS_QUEUE, queue)
