"""`pbspy revoke`: shut nodes out of the cluster."""

import argparse

from pbspy.ifl.calls.admin import REVOKE
from pbspy.tool.setup.invite import call_server, host_names
from pbspy.tool.setup.site_host import site_conf


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pbspy revoke",
        description="Withdraw the certificates and unused tokens of nodes. Run it as root on a server.",
    )
    parser.add_argument("hosts", nargs="+", metavar="HOST", help="a name, or a range such as node[01-64]")
    names = host_names(parser.parse_args(argv).hosts)
    jobs = call_server(site_conf(), REVOKE, names)
    print(f"Revoked {', '.join(names)}.")
    if jobs:
        print(f"These jobs were running there; end them with qrerun or qdel -W force: {' '.join(jobs)}")
    return 0
