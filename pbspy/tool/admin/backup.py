"""`pbspy backup`."""

import argparse
from pathlib import Path

from pbspy.tool.host.copy import copy_home
from pbspy.tool.host.home import add_home_option, find_home


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pbspy backup",
        description="Copy a cluster's store, accounting and configuration. The cluster may be running.",
    )
    add_home_option(parser)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a new folder for the backup")
    options = parser.parse_args(argv)
    home = find_home(options.home)
    folder = options.folder.resolve()
    copy_home(home, folder, None, 0o700)
    print(f"Saved the cluster in {home.path} to {folder}.")
    return 0
