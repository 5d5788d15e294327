"""pbs_rsub: ask for a reservation."""

from __future__ import annotations

import getpass
import os
import sys
import time

from pbspy.cli.lib.command import Command, Failure, run
from pbspy.cli.lib.hostrange import expand_hosts
from pbspy.cli.lib.ids import split_destination
from pbspy.cli.lib.options import Option, UsageError, illegal, parse_options
from pbspy.cli.lib.reservation_options import date, report_verdict, settings
from pbspy.cli.submit.variables import variable_list
from pbspy.ifl import PbsError, errors, protocol
from pbspy.ifl.client import Client

MANUAL = """\
usage: pbs_rsub [-R start] [-E end] [-D duration] [-l resources] [-r rule] [option...]
       pbs_rsub [-R start] [-E end] [-D duration] [-r rule] [option...] --hosts host...
       pbs_rsub [option...] -W qmove=job_id | --job job_id
       pbs_rsub --help | --version

Reserve nodes for a span of time. Jobs use them through the reservation's queue.

  -R, -E TIME       start and end: [[[[CC]YY]MM]DD]hhmm[.SS], or now
  -D DURATION       any two of -R, -E and -D will do
  -l RESOURCES      as for qsub: select=2:ncpus=4,place=scatter
  -r RULE           repeat, in the zone PBS_TZID: FREQ=WEEKLY;BYDAY=MO,TH;COUNT=10
  --hosts HOST...   maintenance, for operators: whole hosts, such as node[01-16]
  -W qmove=JOB      reserve what a waiting job needs as soon as possible, and move the job in
  --job JOB         keep a running job's nodes until its walltime is up
  -W delete_idle_time=DURATION   end it once it has had no job for that long
  -I SECONDS        wait for the verdict; if negative, withdraw the request after that long
  --dry-run         book nothing; show the earliest window and nodes that would fit
  -N NAME           its name
  -U, -G, -H LIST   the users, groups and hosts that may submit to it: [+|-]name,...
  -m POINTS         mail when it is (c)onfirmed, (b)egins, (e)nds or is (a)borted; or (n)ever
  -M LIST           to whom
  -u, -g LIST       the owner's user and group name on the server
  -q @SERVER        another server than the default
"""
ASAP_PATIENCE = "-10"
_NOT_FOR_USERS = ("Submit_Host", "Variable_List", "reserve_count", "reserve_standing")
_LONG = ("hosts", "job=", "dry-run")


def pbs_rsub(command: Command) -> int:
    options, operands = parse_options(command.argv, "D:E:G:H:I:M:N:R:U:W:g:l:m:q:r:u:", _LONG)
    chosen = dict(options)
    if not options or (operands and "hosts" not in chosen):
        raise UsageError(hint=f"{operands[0]!r} is not an option" if operands else "")
    hosts = _hosts(chosen, operands) if "hosts" in chosen else []
    attributes = _attributes(options)
    server = _server(chosen.get("q"))
    if chosen.keys() & {"u", "g"} and (hosts or attributes.keys() & {"qmove", "reserve_job"}):
        raise UsageError("-u and -g do not go with --hosts, --job or -W qmove")
    if "qmove" in attributes:
        _check_asap(attributes, chosen)
    for name in {"qmove", "reserve_job"} & attributes.keys():
        if not (found := command.job_id(attributes[name])):
            return 2
        attributes[name] = found[0]
        server = server or found[1]
    client = command.connect(server)
    if "qmove" in attributes and (problem := _why_not_movable(client, attributes["qmove"])):
        sys.stderr.write(f"{problem}\n")
        return 2
    where = _claim_hosts(client, hosts, attributes) if hosts else ""
    if "dry-run" in chosen:
        return _dry_run(client, attributes, maintenance=bool(hosts))
    answer = client.submit_reservation(attributes, "m" if hosts else "")
    name, _, verdict = answer.partition(" ")
    if hosts and verdict == "UNCONFIRMED":
        # OpenPBS leaves this to the command.
        client.confirm_reservation(name, where)
        answer = f"{name} CONFIRMED"
    report_verdict(command, answer)
    return 0


def _attributes(options: list[Option]) -> dict[str, str]:
    now = int(time.time())
    attributes = {}
    for letter, text in options:
        if letter == "D":
            attributes["Resource_List.walltime"] = text
        elif letter == "job":
            attributes["reserve_job"] = text
        elif letter == "r":
            attributes |= {"reserve_rrule": text, "reserve_standing": "1"}
            if not text:
                raise illegal("r", "the rule is empty")
        elif letter not in ("q", "hosts", "dry-run"):
            attributes |= (given := settings(letter, text, now))
            if fixed := given.keys() & _NOT_FOR_USERS:
                raise illegal(letter, f"{min(fixed)} cannot be set")
    chosen = dict(options)
    if "R" in chosen and "E" in chosen and len(chosen["E"].partition(".")[0]) == len("hhmm"):
        # At noon, `-R 0900 -E 1700` starts tomorrow, and so must end tomorrow.
        attributes |= settings("E", chosen["E"], max(now, int(attributes["reserve_start"])))
    if "reserve_timezone" in attributes and "reserve_rrule" not in attributes:
        raise illegal("W", "reserve_timezone is for a rule (-r)")
    variables = {"PBS_O_LOGNAME": getpass.getuser(), "PBS_O_HOST": os.uname().nodename}
    if "reserve_rrule" in attributes and (zone := os.environ.get("PBS_TZID")):
        attributes["reserve_timezone"] = variables["PBS_TZID"] = zone
    return attributes | {"Variable_List": variable_list(variables)}


def _server(destination: str | None) -> str:
    found = ("", "") if destination is None else split_destination(destination)
    if found is None or found[0]:
        raise illegal("q", "a reservation makes its own queue; -q takes only @SERVER")
    return found[1]


def _check_asap(attributes: dict[str, str], chosen: dict[str, str]) -> None:
    if "R" in chosen or "E" in chosen:
        raise UsageError("-Wqmove is not compatible with -R or -E option")
    if chosen.keys() & {"D", "l", "r"}:
        raise UsageError("-Wqmove is not compatible with -D, -l or -r option")
    if not attributes.setdefault("interactive", ASAP_PATIENCE).startswith(("-", "0")):
        raise Failure("-I <timeout> value must be negative when used with -Wqmove option.", 2)


def _why_not_movable(client: Client, job_id: str) -> str:
    """In PBS's words, which do not name the command."""
    try:
        [job] = client.status(protocol.STATUS_JOB, job_id, ["job_state"])
    except PbsError as error:
        if error.code not in (errors.UNKNOWN_JOB, errors.JOB_FINISHED):
            raise
        return "Job ID does not exist"
    return "" if job.as_dict()["job_state"] in "QHW" else "Job not in qmove state"


def _hosts(chosen: dict[str, str], operands: list[str]) -> list[str]:
    for letter in "lI":
        if letter in chosen:
            raise UsageError(f"can't use -{letter} with --hosts")
    if not any(operands):
        raise UsageError("missing host(s)")
    try:
        hosts = expand_hosts(",".join(operands))
    except ValueError as error:
        raise UsageError(str(error)) from None
    seen = set()
    for host in hosts:
        if host in seen:
            raise UsageError(f"Duplicate host: {host}")
        seen.add(host)
    return hosts


def _claim_hosts(client: Client, hosts: list[str], attributes: dict[str, str]) -> str:
    """Ask for all the processors of these hosts, and return them as vnodes."""
    vnodes: dict[str, dict[str, int]] = {}
    names = "resources_available.host", "resources_available.ncpus"
    for node in client.status(protocol.STATUS_NODE, "", names):
        values = node.as_dict()
        vnodes.setdefault(values.get(names[0], ""), {})[node.name] = int(values.get(names[1], 0))
    for host in hosts:
        if host not in vnodes:
            raise Failure(f"Host with resources not found: {host}", 2)
    chunks = (f"host={host}:ncpus={sum(vnodes[host].values())}" for host in hosts)
    attributes |= {"Resource_List.select": "+".join(chunks), "Resource_List.place": "exclhost"}
    shares = ("+".join(f"{name}:ncpus={ncpus}" for name, ncpus in vnodes[host].items()) for host in hosts)
    return "+".join(f"({chunk})" for chunk in shares)


def _dry_run(client: Client, attributes: dict[str, str], *, maintenance: bool) -> int:
    from pbspy.ifl.calls.submission import TRY_RESERVATION  # only a dry run pays for JSON

    found = TRY_RESERVATION.make(client, {"attributes": attributes, "maintenance": maintenance})
    if "start" not in found:
        print(f"Does not fit: {found['reason']}")
        return 1
    print(f"Does not fit as asked: {found['reason']}\nEarliest that fits:" if found["reason"] else "Fits:")
    lines = {
        "reserve_start": date(found["start"]),
        "reserve_end": date(found["end"]),
        "reserve_count": found["occurrences"],
        "resv_nodes": found["nodes"],
        "jobs_still_running": ",".join(found["jobs"]),
        "reservations_in_conflict": ",".join(found["reservations"]),
    }
    print("\n".join(f"{name} = {value}" for name, value in lines.items() if value))
    return 1 if found["reason"] else 0


def main() -> None:
    run("pbs_rsub", MANUAL, pbs_rsub)
