"""`pbspy finalise`."""

import argparse

from pbspy.ifl import connect
from pbspy.ifl.calls.admin import FINALISE


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pbspy finalise",
        description="End an upgrade by raising the store's format. From then on a server of the previous "
        "release refuses the store, so make a backup first.",
    )
    parser.add_argument("--force", action="store_true", help="even if some daemons are not upgraded yet")
    options = parser.parse_args(argv)
    with connect() as client:
        done = FINALISE.make(client, {"force": options.force})
    if done["raised"]:
        print(f"The upgrade is finalised. The store has format {done['format']}.")
    else:
        print(f"There is nothing to finalise. The store has format {done['format']}.")
    return 0
