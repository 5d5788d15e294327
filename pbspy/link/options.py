"""The options that OpenPBS's daemons share, so that a site's start-up scripts work or say what to change."""

import argparse
from collections.abc import Mapping
from functools import partial
from typing import NoReturn

from pbspy.model.site_attributes import PBS_VERSION

IN_PBS_CONF = "set it in pbs.conf"
_DAILY_LOG = "the log is a file for each day in the daemon's home"


def daemon_parser(name: str, description: str, refused: Mapping[str, str]) -> argparse.ArgumentParser:
    """`refused` has the letters of OpenPBS's options that take a value and cannot be honoured, with why."""
    parser = argparse.ArgumentParser(name, description=description)
    parser.add_argument("--version", action="version", version=f"pbs_version = {PBS_VERSION}")
    parser.add_argument("-N", action="store_true", help="stay in the foreground, as it always does")
    for letter, why in ({"L": _DAILY_LOG} | dict(refused)).items():
        parser.add_argument(f"-{letter}", type=partial(_refuse, why), help=argparse.SUPPRESS)
    return parser


def _refuse(why: str, _: str) -> NoReturn:
    raise argparse.ArgumentTypeError(f"not supported; {why}")
