"""`pbspy init`: prepare the server's host of a cluster of many hosts."""

import argparse
from contextlib import closing

from pbspy.ifl.conf import DEFAULT_PORT
from pbspy.link.network import DEFAULT_LINK_PORT, DEFAULT_MOM_PORT
from pbspy.link.tls import AUTHORITY_FILE, trust_folder
from pbspy.server.store import StoreError, connect
from pbspy.tool.failure import SubcommandFailure
from pbspy.tool.host.home import FORMAT, Home
from pbspy.tool.onehost.up import database_url
from pbspy.tool.setup import site_host
from pbspy.trust import certificates
from pbspy.trust.layout import SHARED_MARK, spelled_authority


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pbspy init",
        description="Prepare this host to be a cluster's server: its home, /etc/pbs.conf, a certificate "
        "authority and systemd units. Run again, it makes only what is missing.",
    )
    site_host.add_host_options(parser)
    add = parser.add_argument
    add("--db", type=database_url, metavar="URL", help="postgresql://... (default: SQLite, in the home)")
    add("--secondary", type=site_host.host_name, metavar="HOST", help="the standby's host; it needs --db")
    return parser.parse_args(argv)


def _check(home: Home, options: argparse.Namespace, conf: dict[str, str]) -> None:
    trust = trust_folder(home.path)
    if (trust / AUTHORITY_FILE).exists() and not (trust / certificates.AUTHORITY_KEY_FILE).exists():
        raise SubcommandFailure("this host has joined a cluster as a node")
    if options.name in (options.secondary, conf.get("PBS_SECONDARY")):
        raise SubcommandFailure(f"{options.name} cannot be both the primary and the standby")
    if options.secondary and not (options.db or home.database_url()):
        raise SubcommandFailure("--secondary needs --db: both servers must reach one PostgreSQL database")
    if options.db:
        if (home.server_priv / "pbspy.db").exists():
            raise SubcommandFailure(
                "--db: this cluster's jobs are in SQLite; move them with `pbspy backup` and `restore`"
            )
        try:
            with closing(connect(home.server_priv, options.db)) as database:
                is_empty = not database.has_table("pbspy")
        except StoreError as error:
            raise SubcommandFailure(str(error)) from None
        if is_empty and home.database_url() not in (None, options.db):
            raise SubcommandFailure(
                "--db: this cluster's jobs are in another database; move them with `pbspy backup`"
            )


def main(argv: list[str]) -> int:
    options = _parse(argv)
    home = site_host.claim_home(options.home)
    defaults = {
        "PBSPY_FORMAT": str(FORMAT),
        "PBS_SERVER": options.name,
        "PBS_BATCH_SERVICE_PORT": str(DEFAULT_PORT),
        "PBS_MOM_SERVICE_PORT": str(DEFAULT_MOM_PORT),
        "PBSPY_LINK_PORT": str(DEFAULT_LINK_PORT),
        "PBS_AUTH_METHOD": "munge",
        "PBS_SUPPORTED_AUTH_METHODS": "munge",
    }
    with home.locked():
        earlier = home.conf() if home.conf_file.exists() else {}
        _check(home, options, earlier)
        values = {key: earlier.get(key, value) for key, value in defaults.items()}
        values |= {"PBS_PRIMARY": options.name} | (
            {"PBS_SECONDARY": options.secondary} if options.secondary else {}
        )
        site_host.write_conf(home, values)
        home.lay_out()
        if options.db:
            home.set_database_url(options.db)
        if options.secondary:
            (home.server_priv / SHARED_MARK).touch(0o644)
        trust = trust_folder(home.path)
        if not (trust / AUTHORITY_FILE).exists():
            certificates.create_authority(trust, values["PBS_SERVER"])
        authority = certificates.Authority(trust)
        authority.equip(options.name)
        home.update_conf({"PBSPY_AUTHORITY": spelled_authority(authority.certificate)})
        has_systemd = site_host.install_units(home, *site_host.SERVER_UNITS)
    print(f"Prepared the cluster {values['PBS_SERVER']} in {home.path}.")
    print(f"To start it: {site_host.how_to_start(has_systemd, *site_host.SERVER_UNITS)}")
    print("To add nodes: pbspy invite HOST...")
    return 0
