"""`pbspy nodes`: each node's state, and who is draining it, why and until when."""

import json
import time
from collections.abc import Sequence
from typing import Any

from pbspy.cli.lib.listing import visible
from pbspy.ifl import Client, connect, protocol
from pbspy.tool.admin.nodes import named_nodes, parser_for

_TIMES = ("offline_since", "drained_at")
_TEXTS = ("offline_by", "limits_enforced_by", "mom_release")
_COLUMNS = {
    "name": "NODE",
    "state": "STATE",
    "jobs": "JOBS",
    "limits_enforced_by": "LIMITS",
    "enforces": "ENFORCES",
    "mom_release": "RELEASE",
    "offline_since": "SINCE",
    "drained_at": "EMPTY BY",
    "offline_by": "BY",
    "reason": "REASON",
}


def describe(client: Client, names: Sequence[str]) -> list[dict[str, Any]]:
    asked = ["state", "drain_state", "jobs", "comment", "enforces", "gpu_fault", *_TIMES, *_TEXTS]
    found = {node.name: node.as_dict() for node in client.status(protocol.STATUS_NODE, names=asked)}
    return [
        {
            "name": name,
            "state": node["state"].replace("offline", node.get("drain_state", "offline")),
            "jobs": list(
                dict.fromkeys(slot.rpartition("/")[0] for slot in node.get("jobs", "").split(", ") if slot)
            ),
            "reason": "; ".join(filter(None, [node.get("comment"), node.get("gpu_fault")])) or None,
            "enforces": [word for word in node.get("enforces", "").split(",") if word],
            **{key: node.get(key) for key in _TEXTS},
            **{key: int(node[key]) if key in node else None for key in _TIMES},
        }
        for name in names
        if (node := found.get(name))
    ]


def print_table(nodes: list[dict[str, Any]]) -> None:
    rows = [list(_COLUMNS.values()), *([_cell(key, node[key]) for key in _COLUMNS] for node in nodes)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(key: str, value: Any) -> str:
    if value is None:
        return "-"
    if key == "enforces":
        return ",".join(value) or "-"
    if key in _TIMES:
        return time.strftime("%b %d %H:%M", time.localtime(value))
    return visible(str(len(value) if key == "jobs" else value))


def main(argv: list[str]) -> int:
    parser = parser_for("nodes", "List nodes, with those that are draining or drained.", hosts="*")
    parser.add_argument("--json", action="store_true", help="with times in seconds since the epoch")
    options = parser.parse_args(argv)
    with connect() as client:
        nodes = describe(client, named_nodes(client, options.hosts))
    if options.json:
        print(json.dumps(nodes, indent=2))
    else:
        print_table(nodes)
    return 0
