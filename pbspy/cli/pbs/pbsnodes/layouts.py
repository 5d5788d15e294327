"""The ways in which pbsnodes prints nodes."""

from __future__ import annotations

import time

from pbspy.cli.lib.json_text import json_object, json_scalar, json_string
from pbspy.cli.lib.listing import delimited, visible
from pbspy.cli.pbs.pbsnodes.hosts import Node, size_in_bytes

# A column is its name in dsv, its name in JSON, its width, and whether it is aligned to the right.
Column = tuple[str, str, int, bool]

_DATES = ("last_state_change_time", "last_used_time")
_TEXT_ATTRIBUTES = ("Mom", "comment", "queue", "partition", "pbs_version")
_COUNTED = ("ncpus", "nmics", "ngpus")

INVENTORY: tuple[Column, ...] = (
    ("state", "State", 15, False),
    ("OS", "OS", 8, False),
    ("hardware", "hardware", 8, False),
    ("host", "host", 15, False),
    ("queue", "queue", 10, False),
    ("mem", "Memory", 8, True),
    *((name, name, 7, True) for name in _COUNTED),
    ("comment", "comment", 0, False),
)
LOAD: tuple[Column, ...] = (
    ("state", "State", 15, False),
    ("njobs", "Total Jobs", 6, True),
    ("run", "Running Jobs", 5, True),
    ("susp", "Suspended Jobs", 6, True),
    ("mem(f/t)", "mem f/t", 12, True),
    *((f"{name}(f/t)", f"{name} f/t", 7, True) for name in _COUNTED),
    ("jobs", "jobs", 0, False),
)
INVENTORY_HEADING = """\
vnode           state           OS       hardware host            queue        mem     ncpus   nmics   ngpus\
  comment
--------------- --------------- -------- -------- --------------- ---------- -------- ------- ------- -------\
 ---------
"""
LOAD_HEADING = """\
                                                        mem       ncpus   nmics   ngpus
vnode           state           njobs   run   susp      f/t        f/t     f/t     f/t   jobs
--------------- --------------- ------ ----- ------ ------------ ------- ------- ------- -------
"""


def job_ids(attributes: dict[str, str]) -> list[str]:
    """The server names a job once for each cpu that it holds."""
    slots = attributes.get("jobs", "").replace(",", " ").split()
    return list(dict.fromkeys(slot.partition("/")[0] for slot in slots))


def as_text(node: Node) -> str:
    name, attributes = node
    lines = [
        f"     {key} = {time.ctime(int(value)) if key in _DATES and value.isdigit() else visible(value)}\n"
        for key, value in attributes.items()
    ]
    return f"{name}\n{''.join(lines)}\n"


def as_delimited(fields: list[tuple[str, str]], delimiter: str) -> str:
    tight = ((name, value.replace(", ", ",") if name == "jobs" else value) for name, value in fields)
    return delimiter.join(f"{name}={delimited(value, delimiter)}" for name, value in tight) + "\n"


def _json_list(items: list[str]) -> str:
    return f"[{', '.join(map(json_string, items))}]"


def as_json(attributes: dict[str, str], text_resources: frozenset[str]) -> str:
    members: dict[str, str] = {}
    nested: dict[str, list[tuple[str, str]]] = {}
    for name, value in attributes.items():
        attribute, _, resource = name.partition(".")
        is_text = name in _TEXT_ATTRIBUTES or resource in text_resources
        members[attribute] = json_string(value) if is_text else json_scalar(value)
        if resource:
            nested.setdefault(attribute, [])
            # PBS leaves out what is not in use.
            if attribute != "resources_assigned" or size_in_bytes(value) != 0:
                nested[attribute].append((resource, members[attribute]))
    members |= {attribute: json_object(resources, 3) for attribute, resources in nested.items()}
    if "jobs" in members:
        members["jobs"] = _json_list(job_ids(attributes))
    return json_object(members.items(), 2)


def _short_size(amount: int) -> str:
    """In the largest unit that it fills, to the nearest whole number."""
    power = max(1, min((amount.bit_length() - 1) // 10, 5))
    return f"{(amount + 1024**power // 2 - 1) // 1024**power}{' kmgtp'[power]}b"


def _amount(attributes: dict[str, str], name: str) -> int:
    return size_in_bytes(attributes.get(name, "0")) or 0


def inventory_cells(attributes: dict[str, str]) -> list[str]:
    labels = (*(f"resources_available.{name}" for name in ("OS", "hardware", "host")), "queue")
    return [
        *(attributes.get(name, "--") for name in ("state", *labels)),
        _short_size(_amount(attributes, "resources_available.mem")),
        *(attributes.get(f"resources_available.{name}", "0") for name in _COUNTED),
        attributes.get("comment", "--"),
    ]


def load_cells(attributes: dict[str, str], suspended: set[str]) -> list[str]:
    jobs = job_ids(attributes)
    stopped = len(suspended.intersection(jobs))
    cells = [attributes.get("state", "--"), str(len(jobs)), str(len(jobs) - stopped), str(stopped)]
    for name in ("mem", *_COUNTED):
        total = _amount(attributes, f"resources_available.{name}")
        free = max(total - _amount(attributes, f"resources_assigned.{name}"), 0)
        cells.append(f"{_short_size(free)}/{_short_size(total)}" if name == "mem" else f"{free}/{total}")
    return [*cells, ",".join(jobs) or "--"]


def summary_line(name: str, columns: tuple[Column, ...], cells: list[str], whole: bool) -> str:
    line = [f"{name if whole else name[:15]:15}"]
    for (key, _, width, right), cell in zip(columns, cells, strict=True):
        if key == "jobs":
            cell = ",".join(job.partition(".")[0] for job in cell.split(","))
        # A number that is cut would read as another number.
        text = visible(cell) if whole or right or not width else visible(cell)[:width]
        line.append(text.rjust(width) if right else text.ljust(width))
    return " ".join(line) + "\n"


def summary_json(columns: tuple[Column, ...], cells: list[str]) -> str:
    members = []
    for (key, name, _, right), cell in zip(columns, cells, strict=True):
        if key == "jobs":
            members.append((name, _json_list([] if cell == "--" else cell.split(","))))
        else:
            members.append((name, json_scalar(cell) if right else json_string(cell)))
    return json_object(members, 2)
