"""`pbspy quarantine`: list, release and remove what the server has set aside."""

import argparse
import json
import time

from pbspy.ifl import Client, Outage, PbsError, connect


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
    found = json.loads(client.call("quarantined"))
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
    choice = {"kind": options.kind, "key": options.key}
    if options.verb == "release":
        name = client.call("release_quarantined", json.dumps(choice | {"next_number": options.next}))
        print(f"Released {name}.")
    else:
        print(f"Removed {client.call('remove_quarantined', json.dumps(choice))}.")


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
