"""pbsnodes: list nodes, take them out of service and bring them back."""

from __future__ import annotations

import sys

from pbspy.cli.lib.command import PBS_VERSION, Command, Failure, run
from pbspy.cli.lib.hostrange import expand_hosts
from pbspy.cli.lib.json_text import json_heading, json_object, json_string, text_resources
from pbspy.cli.lib.listing import visible
from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.cli.pbs.pbsnodes import hosts, layouts
from pbspy.cli.pbs.pbsnodes.hosts import Node
from pbspy.ifl import Client, Outage, PbsError, errors, protocol

MANUAL = """\
usage: pbsnodes [-s server] [-H | -v] [-S [-j] [-L]] [-F json | -F dsv [-D delimiter]] node...
       pbsnodes [-s server] -a [-v] [-S [-j] [-L]] [-F json | -F dsv [-D delimiter]]
       pbsnodes [-s server] -l [-n] [state] [host...]
       pbsnodes [-s server] [-o | -r] [-C comment] host...

Show nodes or change their state. A name may be a range, such as 'node[01-16,20]'.

  -a  all hosts                  -v  vnodes in place of hosts
  -H  each vnode of these hosts  -l  the hosts that are down or offline
  -S  one line for each node     -j  with -S: jobs, and free and total resources
  -L  with -S: cut nothing       -F  JSON or delimited values, separated by -D or |
  -o  take offline: running jobs go on, and no new ones start
  -r  bring back (also -c)       -C  set the comment; an empty one removes it
  -q  print no errors about single nodes

As in Torque, -N sets the comment too, -n does nothing, and -l takes a state: all, up, down, offline,
free, active, busy, job-exclusive or state-unknown.
"""
# What Torque's `-l STATE` lists: the hosts that are in any of these states.
_LISTED = {
    "active": ("job-busy", "job-exclusive", "busy"),
    "busy": ("busy",),
    "down": ("down",),
    "free": ("free",),
    "job-exclusive": ("job-busy", "job-exclusive"),
    "offline": ("offline",),
    "state-unknown": ("state-unknown",),
}
_UNKNOWN = errors.TEXTS[errors.UNKNOWN_NODE]


def main() -> None:
    run("pbsnodes", MANUAL, pbsnodes, outage_status=1)


def pbsnodes(command: Command) -> int:
    found, operands = parse_options(command.argv, "acC:D:F:HjlLnN:oqrs:Sv", status=1)
    options = {"r" if letter == "c" else letter: value for letter, value in found}
    if "N" in options:
        options["C"] = "" if options["N"] == "n" else options["N"]  # Torque clears a note with `-N n`
    if "F" in options:
        options["F"] = options["F"].lower()
    if mistake := _mistake(options, operands):
        raise UsageError(hint=mistake, status=1)
    client = command.connect(options.get("s", ""))
    if options.keys() & "orC":
        known = _vnodes(client) if "[" in "".join(operands) else []
        return _mark(command, client, options, _expand(operands, known))
    one_vnode = "v" in options and len(operands) == 1 and not {*"[,:."} & {*operands[0]}
    vnodes = _vnodes(client, operands[0] if one_vnode else "")
    if not vnodes and not operands:
        raise Failure(errors.TEXTS[errors.NO_NODES])
    if "l" in options:
        return _list_hosts(vnodes, options, operands)
    nodes, unknown = _choose(vnodes, options, _expand(operands, vnodes))
    if options.get("F") == "json":
        sys.stdout.write(_document(client, options, nodes, unknown))
    else:
        _complain_of(unknown, options)
        sys.stdout.write(_text(client, options, nodes))
    return 1 if unknown else 0


def _mistake(options: dict[str, str], operands: list[str]) -> str:
    marks = options.keys() & "orC"
    layout = options.keys() & "HvSjLFD"
    actions = [bool(marks), "a" in options, "l" in options]
    if actions.count(True) > 1 or options.keys() >= {"o", "r"}:
        return "choose one of -a, -l, -o and -r"
    if layout and (marks or "l" in options):
        return f"-{min(layout)} does not go with -l, -o, -r or -C"
    if "l" not in options and bool(operands) == ("a" in options):
        return "name some nodes, or give -a or -l"
    if options.get("F", "json") not in ("json", "dsv"):
        return "-F takes json or dsv"
    if "D" in options and not (options["D"] and options.get("F") == "dsv"):
        return "-D needs a delimiter and -F dsv"
    return ""


def _vnodes(client: Client, name: str = "") -> list[Node]:
    try:
        return [(node.name, node.as_dict()) for node in client.status(protocol.STATUS_NODE, name)]
    except PbsError as error:
        if error.code in (errors.NO_NODES, errors.UNKNOWN_NODE):
            return []
        raise


def _expand(operands: list[str], vnodes: list[Node]) -> list[str]:
    """A vnode may itself be named like `host[0]`, and that wins over reading the name as a range."""
    literal = {name for name, _ in vnodes}
    names: list[str] = []
    try:
        for word in operands:
            names += [word] if word in literal else expand_hosts(word)
    except ValueError as error:
        raise Failure(str(error)) from None
    return names


def _mark(command: Command, client: Client, options: dict[str, str], names: list[str]) -> int:
    changes = [("comment", "", options["C"], protocol.OP_SET)] if "C" in options else []
    if options.keys() & "or":
        changes.append(("state", "", "offline", protocol.OP_ADD if "o" in options else protocol.OP_REMOVE))
    status = 0
    for name in names:
        try:
            client.manage(protocol.VERB_SET, protocol.OBJECT_HOST, name, changes)
        except Outage:
            raise
        except PbsError as error:
            status = 1
            if "q" not in options:
                sys.stderr.write(f"Error marking node {name} - {error.text}\n")
                command.server_hints()
    return status


def _list_hosts(vnodes: list[Node], options: dict[str, str], operands: list[str]) -> int:
    wanted = operands[0] if operands and operands[0] in ("all", "up", *_LISTED) else ""
    nodes, unknown = _choose(vnodes, options, _expand(operands[1:] if wanted else operands, vnodes))
    for host, attributes in nodes:
        if _is_listed((host, attributes), wanted):
            sys.stdout.write(f"{host:20} {attributes['state']} {visible(attributes.get('comment', ''))}\n")
    _complain_of(unknown, options)
    return 1 if unknown else 0


def _is_listed(host: Node, wanted: str) -> bool:
    if wanted in _LISTED:
        return any(state in _LISTED[wanted] for state in host[1]["state"].split(","))
    if wanted == "up":
        return not hosts.is_out_of_service(host)
    return wanted == "all" or hosts.is_out_of_service(host)


def _complain_of(unknown: list[str], options: dict[str, str]) -> None:
    if "q" not in options:
        for name in unknown:
            sys.stderr.write(f"Node: {name},  Error: {_UNKNOWN}\n")


def _choose(vnodes: list[Node], options: dict[str, str], names: list[str]) -> tuple[list[Node], list[str]]:
    """The nodes to show, and the names that match none."""
    groups = {vnode[0]: [vnode] for vnode in vnodes} if "v" in options else hosts.by_host(vnodes)
    names = names or list(groups)
    groups = {vnode[0]: [vnode] for vnode in vnodes} | groups
    nodes = []
    unknown = []
    for name in dict.fromkeys(names):
        host = name if name in groups else name.partition(":")[0].partition(".")[0]
        if host not in groups:
            unknown.append(name)
        elif options.keys() & "Hv":
            nodes += groups[host]
        else:
            nodes.append(hosts.as_host(host, groups[host]))
    return nodes, unknown


def _summaries(
    client: Client, options: dict[str, str], nodes: list[Node]
) -> tuple[tuple[layouts.Column, ...], list[tuple[str, list[str]]]]:
    if "j" not in options:
        return layouts.INVENTORY, [(name, layouts.inventory_cells(attributes)) for name, attributes in nodes]
    suspended = set(client.select_jobs([("job_state", "", "S", protocol.OP_EQ)], "T"))
    return layouts.LOAD, [(name, layouts.load_cells(attributes, suspended)) for name, attributes in nodes]


def _text(client: Client, options: dict[str, str], nodes: list[Node]) -> str:
    delimiter = options.get("D", "|")
    if "S" not in options:
        if "F" in options:
            return "".join(
                layouts.as_delimited([("Name", n), *values.items()], delimiter) for n, values in nodes
            )
        return "".join(map(layouts.as_text, nodes))
    columns, rows = _summaries(client, options, nodes)
    if "F" in options:
        keys = ["vnode", *(column[0] for column in columns)]
        records = (list(zip(keys, (name, *cells), strict=True)) for name, cells in rows)
        return "".join(layouts.as_delimited(record, delimiter) for record in records)
    lines = "".join(layouts.summary_line(name, columns, cells, "L" in options) for name, cells in rows)
    return lines and (layouts.LOAD_HEADING if "j" in options else layouts.INVENTORY_HEADING) + lines


def _document(client: Client, options: dict[str, str], nodes: list[Node], unknown: list[str]) -> str:
    if "S" in options:
        columns, rows = _summaries(client, options, nodes)
        members = [(name, layouts.summary_json(columns, cells)) for name, cells in rows]
    else:
        texts = text_resources(client)
        members = [(name, layouts.as_json(attributes, texts)) for name, attributes in nodes]
    members += [(name, json_object([(name, json_string(_UNKNOWN))], 2)) for name in unknown]
    return (
        json_object([*json_heading(PBS_VERSION, client.server), ("nodes", json_object(members, 1))], 0) + "\n"
    )
