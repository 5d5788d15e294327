"""`pbspy restore`."""

import argparse
import shlex
from pathlib import Path

from pbspy.tool.host.copy import copy_home
from pbspy.tool.host.home import Home, add_home_option, find_home
from pbspy.tool.onehost.up import database_url


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="pbspy restore", description="Make a new home from a backup.")
    add_home_option(parser)
    parser.add_argument(
        "--db", type=database_url, metavar="URL", help="an empty PostgreSQL database (default: SQLite)"
    )
    parser.add_argument("backup", type=Path, metavar="FOLDER", help="what `pbspy backup` made")
    options = parser.parse_args(argv)
    home = find_home(options.home)
    copy_home(Home(options.backup), home.path, options.db, 0o755)
    if home.settings_file.exists():
        print(f"Restored. To start the cluster: pbspy up --home {shlex.quote(str(home.path))}")
    else:
        print(f"Restored. To prepare this host: pbspy init --home {shlex.quote(str(home.path))}")
    return 0
