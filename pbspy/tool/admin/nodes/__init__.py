"""`pbspy nodes`, `drain`, `resume` and `reboot`."""

import argparse
from collections.abc import Sequence

from pbspy.cli.lib.hostrange import expand_hosts
from pbspy.ifl import Client, protocol
from pbspy.tool.failure import SubcommandFailure

HOSTS_HELP = "nodes or hosts, with ranges such as node[01-16]"


def named_nodes(client: Client, patterns: Sequence[str]) -> list[str]:
    """A host stands for all its nodes. No pattern means every node; an unknown name is refused."""
    found = client.status(protocol.STATUS_NODE, names=["resources_available.host"])
    nodes: dict[str, list[str]] = {}
    for node in found:
        nodes.setdefault(node.as_dict().get("resources_available.host", node.name), []).append(node.name)
    nodes = {node.name: [node.name] for node in found} | nodes
    names: list[str] = []
    try:
        for pattern in patterns:
            if pattern in nodes:
                names.append(pattern)
            else:
                names.extend(expand_hosts(pattern))
    except ValueError as error:
        raise SubcommandFailure(str(error)) from None
    if unknown := [name for name in names if name not in nodes]:
        raise SubcommandFailure(f"there is no node {', '.join(unknown[:10])}")
    return list(dict.fromkeys(node for name in names or nodes for node in nodes[name]))


def parser_for(command: str, description: str, *, hosts: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"pbspy {command}", description=description)
    parser.add_argument("hosts", nargs=hosts, metavar="HOSTS", help=HOSTS_HELP)
    return parser
