"""`pbspy drain`: let nodes run empty."""

import time

from pbspy.ifl import connect, protocol
from pbspy.tool.admin.nodes import named_nodes, parser_for
from pbspy.tool.admin.nodes.listing import describe, print_table


def main(argv: list[str]) -> int:
    parser = parser_for("drain", "Start no more jobs on these nodes. Those that run go on.", hosts="+")
    parser.add_argument("--reason", required=True, help="shown with the node, and to jobs that wait for it")
    parser.add_argument("--wait", action="store_true", help="return when they are empty")
    options = parser.parse_args(argv)
    changes = [("comment", "", options.reason, protocol.OP_SET), ("state", "", "offline", protocol.OP_ADD)]
    with connect() as client:
        names = named_nodes(client, options.hosts)
        for name in names:
            client.manage(protocol.VERB_SET, protocol.OBJECT_NODE, name, changes)
        print_table(describe(client, names))
        while options.wait and any(node["jobs"] for node in describe(client, names)):
            time.sleep(1)
    return 0
