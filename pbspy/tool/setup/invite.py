"""`pbspy invite`: print a token with which the named hosts can join, each once."""

import argparse
import sys
from pathlib import Path

from pbspy.cli.lib.hostrange import expand_hosts
from pbspy.ifl import Outage, PbsError, connect
from pbspy.ifl.calls.admin import INVITE, InvitationWish
from pbspy.ifl.calls.named import AnswerT, AskedT, NamedCall
from pbspy.link.network import server_addresses, server_hosts
from pbspy.link.tls import AUTHORITY_FILE, MOM, SERVER, trust_folder
from pbspy.model.values import parse_duration
from pbspy.tool.failure import SubcommandFailure
from pbspy.tool.setup.site_host import site_conf
from pbspy.trust.enrolment import JoinToken, digest_of

PATIENCE = 30


def host_names(patterns: list[str]) -> list[str]:
    try:
        return [name.lower() for name in expand_hosts(",".join(patterns))]
    except ValueError as error:
        raise SubcommandFailure(str(error)) from None


def call_server(conf: dict[str, str], call: NamedCall[AskedT, AnswerT], asked: AskedT) -> AnswerT:
    with connect(conf=conf, timeout=PATIENCE) as client:
        try:
            return call.make(client, asked)
        except Outage:
            raise
        except PbsError as error:
            raise SubcommandFailure("; ".join(client.hints()) or error.text) from None


def _seconds(text: str) -> int:
    try:
        return parse_duration(text)
    except PbsError as error:
        raise argparse.ArgumentTypeError(error.hint) from None


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pbspy invite", description="Print a token for `pbspy join`. Run it as root on a server's host."
    )
    add = parser.add_argument
    add("--server", action="store_true", help="the host is PBS_SECONDARY, or a new PBS_PRIMARY")
    add("--valid", type=_seconds, default=900, metavar="[[HH:]MM:]SS", help="default: 15:00; at most a day")
    add("hosts", nargs="+", metavar="HOST", help="a name, or a range such as node[01-64]")
    options = parser.parse_args(argv)
    conf = site_conf()
    names = host_names(options.hosts)
    if options.server and (strangers := set(names) - set(server_hosts(conf))):
        raise SubcommandFailure(
            f"{min(strangers)} is neither PBS_PRIMARY nor PBS_SECONDARY in {conf['PBS_CONF_FILE']}"
        )
    try:
        authority = (trust_folder(Path(conf["PBS_HOME"])) / AUTHORITY_FILE).read_bytes()
    except PermissionError:
        raise SubcommandFailure("run this as root on a server's host") from None
    token = JoinToken.new(SERVER if options.server else MOM, server_addresses(conf), authority)
    wish = InvitationWish(
        role="server" if options.server else "mom",
        names=names,
        digest=digest_of(token.secret),
        seconds=options.valid,
    )
    call_server(conf, INVITE, wish)
    print(token.spelled())
    if sys.stderr.isatty():
        print(
            f"Within {options.valid} s, run `pbspy join` as root on each host, and paste this.",
            file=sys.stderr,
        )
    return 0
