"""`pbspy join`: make this host a node or the standby, with a token from `pbspy invite`."""

import argparse
import asyncio
import getpass
import sys
from pathlib import Path

from pbspy.link.tls import AUTHORITY_FILE, MOM, trust_folder
from pbspy.tool.failure import SubcommandFailure
from pbspy.tool.host.home import Home, make_folder, replace_file
from pbspy.tool.setup import site_host
from pbspy.trust import certificates, enrolment
from pbspy.trust.enrolment import Grant, JoinToken
from pbspy.trust.layout import SHARED_KEYS, unshared_accounting

_JOBS_CGROUP = "/sys/fs/cgroup/system.slice/pbspy-jobs.service"
_LONGEST_TOKEN = 4096


def _read_token() -> JoinToken:
    """Never from the command line, which every user of the host can see."""
    try:
        if sys.stdin.isatty():
            text = getpass.getpass("Token: ")
        else:
            text = sys.stdin.buffer.read(_LONGEST_TOKEN).decode(errors="replace")
    except EOFError:
        text = ""
    if not (token := JoinToken.parse(text)):
        raise SubcommandFailure(
            "standard input is not a token; give it the one line that `pbspy invite` printed"
        )
    return token


def _become_node(home: Home) -> str:
    has_systemd = site_host.install_units(home, "pbspy-mom", "pbspy-jobs")
    config = home.path / "mom_priv" / "config"
    make_folder(config.parent, 0o751)
    if Path("/run/systemd/system").is_dir() and not config.exists():
        replace_file(config, f"$cgroup {_JOBS_CGROUP}\n", 0o644)
    return site_host.how_to_start(has_systemd, "pbspy-mom")


def _become_server(home: Home, name: str, grant: Grant) -> str:
    trust = trust_folder(home.path)
    home.lay_out()
    home.set_database_url(grant.database_url)
    certificates.save_secret(trust / certificates.AUTHORITY_KEY_FILE, grant.authority_key)
    certificates.Authority(trust).equip(name)
    if problem := unshared_accounting(home.server_priv):
        print(f"Before the server can start: {problem}")
    has_systemd = site_host.install_units(home, *site_host.SERVER_UNITS)
    return site_host.how_to_start(has_systemd, *site_host.SERVER_UNITS)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pbspy join",
        description="Make this host a node or the standby. Give it a token on standard input.",
    )
    site_host.add_host_options(parser)
    options, extra = parser.parse_known_args(argv)
    if extra:  # argparse would repeat them, and one may be the token
        parser.error("it takes only --home and --name; give the token on standard input")
    token = _read_token()
    home = site_host.claim_home(options.home)
    trust = trust_folder(home.path)
    with home.locked():
        authority = asyncio.run(enrolment.fetch_authority(token))
        key = certificates.new_key()
        has_key = (trust / certificates.AUTHORITY_KEY_FILE).exists()
        if has_key and (trust / AUTHORITY_FILE).read_bytes() != authority:
            raise SubcommandFailure(
                f"this host is a server of another cluster; if that is over, remove {trust}"
            )
        grant = asyncio.run(enrolment.join(token, authority, options.name, key.public))
        values = {name: value for name, value in grant.conf.items() if name in SHARED_KEYS}
        site_host.write_conf(
            home, values | ({"PBS_MOM_NODE_NAME": options.name} if token.role == MOM else {})
        )
        certificates.save_secret(trust / AUTHORITY_FILE, authority)
        if token.role == MOM:
            certificates.save_secret(trust / f"{MOM}.pem", key.private + grant.certificate)
        start = _become_node(home) if token.role == MOM else _become_server(home, options.name, grant)
    print(
        f"{options.name} has joined {values['PBS_SERVER']} as a {'node' if token.role == MOM else 'server'}."
    )
    print(f"To start it: {start}")
    return 0
