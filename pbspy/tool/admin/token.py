"""`pbspy token`: issue, list and revoke the bearer tokens that `pbspy web` asks for."""

import argparse
import json
import time

from pbspy.ifl import Client, PbsError, connect
from pbspy.ifl.calls.web import ISSUE_TOKEN, LIST_TOKENS, REVOKE_TOKEN, TokenRow, TokenWish
from pbspy.model.values import parse_duration
from pbspy.tool.admin.web import add_cluster_option, cluster_conf


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pbspy token",
        description="Print a new token for `pbspy web`, or list or revoke tokens. Whoever has a token has "
        "your rights in PBS. The server keeps only its hash, so it cannot be shown again.",
    )
    parser.add_argument("action", nargs="?", choices=["create", "list", "revoke"], default="create")
    parser.add_argument("ids", nargs="*", metavar="ID", help="what to revoke: ids, or the tokens themselves")
    parser.add_argument("--expires", metavar="DURATION", help="such as 12h or 90d (default: 30d)")
    parser.add_argument("--label", metavar="TEXT", help="what the token is for, to be shown in the list")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_cluster_option(parser)
    return parser


def _table(tokens: list[TokenRow]) -> str:
    rows = [("ID", "USER", "EXPIRES", "LABEL")]
    for token in tokens:
        expires = time.strftime("%Y-%m-%d %H:%M", time.localtime(token["expires"]))
        rows.append((token["id"], f"{token['user']}@{token['host']}", expires, token["label"]))
    width = max(len(row[1]) for row in rows)
    return "\n".join(f"{a:16}  {b:{width}}  {c:16}  {d}".rstrip() for a, b, c, d in rows)


def _as_json(answer: object) -> str:
    return json.dumps(answer, ensure_ascii=False, separators=(",", ":"))


def _act(client: Client, options: argparse.Namespace) -> None:
    if options.action == "create":
        lifetime = parse_duration("30d" if options.expires is None else options.expires)
        issued = ISSUE_TOKEN.make(client, TokenWish(lifetime=lifetime, label=options.label or ""))
        print(_as_json(issued) if options.json else issued["token"])
    elif options.action == "list":
        tokens = LIST_TOKENS.make(client, None)
        print(_as_json(tokens) if options.json else _table(tokens))
    else:
        ids = [text.strip().removeprefix("pbspy_").partition("_")[0] for text in options.ids]
        for token_id in ids:
            REVOKE_TOKEN.make(client, token_id)
        if options.json:
            print(json.dumps({"revoked": ids}))


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    if bool(options.ids) != (options.action == "revoke"):
        parser.error("only revoke takes ids, and it needs at least one")
    if options.action != "create" and (options.expires, options.label) != (None, None):
        parser.error("--expires and --label are for a new token")
    with connect(conf=cluster_conf(options.home)) as client:
        try:
            _act(client, options)
        except PbsError as error:
            error.hint = error.hint or "; ".join(client.hints())
            raise
    return 0
