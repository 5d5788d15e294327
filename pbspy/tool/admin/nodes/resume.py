"""`pbspy resume`: put drained nodes back into service."""

from pbspy.ifl import connect, protocol
from pbspy.tool.admin.nodes import named_nodes, parser_for


def main(argv: list[str]) -> int:
    options = parser_for(
        "resume", "Let these nodes take jobs again, and clear the reason.", hosts="+"
    ).parse_args(argv)
    changes = [("comment", "", "", protocol.OP_SET), ("state", "", "offline", protocol.OP_REMOVE)]
    with connect() as client:
        for name in named_nodes(client, options.hosts):
            client.manage(protocol.VERB_SET, protocol.OBJECT_NODE, name, changes)
    return 0
