"""`pbspy quarantine`: list, release and remove what the server has set aside."""

import argparse
import time

from pbspy.ifl import Client, Outage, PbsError, connect
from pbspy.ifl.calls.admin import QUARANTINED, RELEASE_QUARANTINED, REMOVE_QUARANTINED, QuarantinedChoice


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pbspy quarantine",
        description="List the records that the server has set aside after an error or damage. "
        "A manager can release or remove each.",
    )
    verbs = parser.add_subparsers(dest="verb")
    release = verbs.add_parser("release", help="put a record back to work")
    remove = verbs.add_parser("remove", help="delete a record, whatever is wrong with it")
    for verb in release, remove:
        verb.add_argument("kind", metavar="KIND", help="as listed, such as job, node or history")
        verb.add_argument("key", metavar="NAME", help="its name or id, as listed")
    release.add_argument(
        "--next", type=int, metavar="NUMBER", help="for `numbers jobs`: the next job's number"
    )
    return parser.parse_args(argv)


def _list(client: Client) -> None:
    found = QUARANTINED.make(client, None)
    for record in found["records"]:
        since = time.strftime("%Y-%m-%d %H:%M", time.localtime(record["since"]))
        print(
            f"{record['kind']} {record['key']}, since {since}\n    {record['cause']}\n    {record['advice']}"
        )
    if found["more"]:
        print("There are more, which are listed once these are gone.")
    if not found["records"]:
        print("Nothing is set aside.")


def _settle(client: Client, options: argparse.Namespace) -> None:
    choice = QuarantinedChoice(kind=options.kind, key=options.key)
    if options.verb == "release":
        choice["next_number"] = options.next
        name = RELEASE_QUARANTINED.make(client, choice)
        print(f"Released {name}.")
    else:
        print(f"Removed {REMOVE_QUARANTINED.make(client, choice)}.")


def main(argv: list[str]) -> int:
    options = _parse(argv)
    with connect() as client:
        if options.verb is None:
            _list(client)
            return 0
        try:
            _settle(client, options)
        except Outage:
            raise
        except PbsError as error:
            error.hint = error.hint or "; ".join(client.hints())
            raise
    return 0
