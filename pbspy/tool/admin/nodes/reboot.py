"""`pbspy reboot`: have the server drain, reboot, check and resume nodes, and follow how that goes."""

import argparse
import sys
import time

from pbspy.ifl import Outage, PbsError, connect
from pbspy.ifl.calls.reboots import CANCEL_REBOOTS, REBOOT, REBOOTS, RebootRow, RebootWish
from pbspy.model.values import parse_duration
from pbspy.tool.admin.nodes import named_nodes, parser_for
from pbspy.tool.failure import SubcommandFailure

_PAUSE = 2
_PATIENCE = 60


def _seconds(text: str) -> int:
    try:
        return parse_duration(text)
    except PbsError as error:
        raise argparse.ArgumentTypeError(error.hint) from None


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = parser_for(
        "reboot",
        "Drain these nodes, reboot their hosts, check them and put them back into service. The server does "
        "the work, so this may be interrupted, and run again to go on following it.",
        hosts="+",
    )
    add = parser.add_argument
    add("--at-most", type=int, metavar="N", help="take no more hosts than this out of service at a time")
    add("--timeout", type=_seconds, default=1800, metavar="[[HH:]MM:]SS", help="for a boot; default: 30:00")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--no-wait", action="store_true", help="return once the server has the request")
    mode.add_argument("--cancel", action="store_true", help="call off the reboots that have not begun")
    return parser.parse_args(argv)


def words_for(row: RebootRow) -> str:
    match row["stage"]:
        case "waiting":
            return "waits for its turn"
        case "draining" if row["jobs"]:
            return f"draining, with {row['jobs']} job{'s' if row['jobs'] > 1 else ''} left"
        case "draining":
            return "drained" if row["connected"] else "drained, and waits for its MOM"
        case "rebooting":
            return "rebooting"
        case "failed":
            return f"failed: {row['comment']}"
        case "done" if row["offline"]:
            return f"rebooted, and stays offline: {row['comment'] or 'no reason is given'}"
        case "done":
            return "rebooted"
    return "no reboot is pending"


def is_settled(rows: list[RebootRow], at_most: int | None) -> bool:
    """Nothing more will happen without the admin."""
    stages = [row["stage"] for row in rows]
    if "draining" in stages or "rebooting" in stages:
        return False
    return "waiting" not in stages or (at_most is not None and stages.count("failed") >= at_most)


def _show(rows: list[RebootRow], shown: dict[str, str]) -> None:
    for row in rows:
        if shown.get(row["mom"]) != (words := words_for(row)):
            shown[row["mom"]] = words
            print(f"{row['mom']}: {words}", flush=True)


def _follow(names: list[str], rows: list[RebootRow], at_most: int | None) -> list[RebootRow]:
    shown: dict[str, str] = {}
    is_away = False
    _show(rows, shown)
    while not is_settled(rows, at_most):
        time.sleep(_PAUSE)
        try:
            with connect(timeout=_PATIENCE) as client:
                rows = REBOOTS.make(client, names)
            is_away = False
        except Outage:
            if not is_away:
                print("pbspy reboot: waiting for the server", file=sys.stderr)
            is_away = True
        _show(rows, shown)
    return rows


def main(argv: list[str]) -> int:
    options = _parse(argv)
    with connect() as client:
        names = named_nodes(client, options.hosts)
        try:
            if options.cancel:
                rows = CANCEL_REBOOTS.make(client, names)
            else:
                wish = RebootWish(nodes=names, at_most=options.at_most, timeout=options.timeout)
                rows = REBOOT.make(client, wish)
        except Outage:
            raise
        except PbsError as error:
            raise SubcommandFailure("; ".join([error.text, *client.hints()])) from None
    if options.cancel or options.no_wait:
        _show(rows, {})
        return 0
    try:
        rows = _follow(names, rows, options.at_most)
    except KeyboardInterrupt:
        print("pbspy reboot: the server goes on; --cancel calls the rest off", file=sys.stderr)
        raise
    if undone := [row for row in rows if row["stage"] != "done"]:
        raise SubcommandFailure(f"{len(undone)} of {len(rows)} hosts are not rebooted and checked")
    return 0
